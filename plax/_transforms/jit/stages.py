"""The stages of `jit`, for looking at: `jit(f).lower(*args).compile()`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from lowering.inspection.communication import Collectives, collectives_in
from lowering.runtime.bindings import mlir
from lowering.runtime.mesh import Mesh
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import as_sharding
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray
from plax._core.array import placement_of, tracer_of
from plax._core.buffers import are_same_devices, common_device_or_mesh
from plax._core.program import Program
from plax._core.static_arguments import check_choice
from plax._sharding.constraints import moved
from plax._staging.arguments import enter_leaves
from plax._staging.signature import Signature
from plax._staging.traced import Traced
from plax._transforms.jit.fast_path import Runner
from plax._transforms.jit.inspection import described_outputs
from plax.errors import ArgumentError
from txpr.errors import mismatch


class Stage:
    """What is known of a function once it has been traced for one signature."""

    def __init__(self, call: Signature, traced: Traced) -> None:
        args = tuple(x for i, x in enumerate(call.args) if i not in call.statics)
        kwargs = {name: x for name, x in call.kwargs.items() if name not in call.statics}
        self.in_tree = registry.flatten((args, kwargs))[1]
        self.out_tree = traced.outputs.structure
        self.in_avals = self.in_tree.unflatten(
            [ShapedArray(x.shape, x.dtype, x.weak_type) for x in call.arrays]
        )
        self._traced = traced

    @property
    def out_info(self) -> Any:
        """The result, as a pytree of `ShapeDtypeStruct`s."""
        return described_outputs(self._traced)


class Recorded(Stage):
    """A function as a `tape`, for one signature."""

    def __init__(self, call: Signature, traced: Traced, program: Callable[[], Program]) -> None:
        super().__init__(call, traced)
        self.tape = self.jaxpr = traced.tape
        self._lowered: Callable[[], Lowered] = lambda: Lowered(call, traced, program())

    @public
    def lower(self) -> "Lowered":
        """The function as StableHLO: a `Lowered`."""
        return self._lowered()


class Lowered(Stage):
    """A function as StableHLO, for one signature."""

    def __init__(self, call: Signature, traced: Traced, program: Program) -> None:
        super().__init__(call, traced)
        self._compiled = functools.cache(lambda: Compiled(call, traced, program))
        self._program = program

    @public
    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """The StableHLO that XLA is given.

        Args:
            dialect: None or "stablehlo". For what XLA makes of it, use `compile().as_text()`.
            debug_info: Changes nothing. `plax show --stage stablehlo` gives the text with source
                lines.

        Returns:
            The text of the module.
        """
        check_choice("as_text", "dialect", dialect, (None, "stablehlo"))
        return self._program.module.text

    @public
    def compiler_ir(self, dialect: str | None = None) -> Any:
        """The program that XLA is given, as one of jaxlib's objects.

        Args:
            dialect: None or "stablehlo" for an MLIR module, or "hlo" for an `XlaComputation`.

        Returns:
            An object whose interface is jaxlib's, and may change with its version.
        """
        check_choice("compiler_ir", "dialect", dialect, (None, "stablehlo", "hlo"))
        return mlir.as_hlo(self.as_text()) if dialect == "hlo" else self._parsed

    @functools.cached_property
    def _parsed(self) -> Any:
        """Kept here, as the operations of an MLIR module do not keep it alive."""
        return mlir.parse(self.as_text())

    @public
    def compile(self, compiler_options: Mapping[str, Any] | None = None) -> "Compiled":
        """Compile the function now.

        Args:
            compiler_options: Must be empty. Set XLA's options in the environment variable
                `XLA_FLAGS`.

        Returns:
            A `Compiled`, which can be called and inspected.
        """
        check_no_compiler_options("compile", compiler_options)
        return self._compiled()

    def cost_analysis(self) -> dict[str, float]:
        """Compile the function, and give XLA's estimates, such as "flops"."""
        return self.compile().cost_analysis()


def check_no_compiler_options(name: str, given: Mapping[str, Any] | None) -> None:
    if given:
        raise ArgumentError(
            f"{name}: plax does not pass compiler_options on.\n"
            "Set them for the whole process, in the environment variable XLA_FLAGS."
        )


class Compiled(Stage):
    """An executable. It takes arguments of the types that it was lowered for, less the static."""

    def __init__(self, call: Signature, traced: Traced, program: Program) -> None:
        super().__init__(call, traced)
        self._names = call.names()
        self._types = [x.type for x in call.arrays]
        self._program = program
        self._runner = Runner(traced, program, call.arrays)  # which compiles

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = registry.flatten((args, kwargs))
        if structure != self.in_tree:
            raise ArgumentError(
                f"this function was compiled for (args, kwargs) of {self.in_tree}, "
                f"got {structure}.\n"
                "Pass the arguments as they were given to lower, without the static ones."
            )
        arrays = enter_leaves(leaves, "jit", lambda: self._names)
        for x, type, name in zip(arrays, self._types, self._names, strict=True):
            if x.type is not type:
                raise mismatch(x.shape, type.shape)(
                    f"this function was compiled for {name}: {type}, got {x.type}.\n"
                    "Call the jitted function, which compiles again for new types."
                )
            if (tracer := tracer_of(x)) is not None and tracer.trace.is_open:
                raise ArgumentError(
                    f"a compiled function cannot be traced by {tracer.trace}.\n"
                    "Transform the jitted function instead."
                )
        where, expected = common_device_or_mesh(arrays), self._program.device_or_mesh
        if where is not None and not are_same_devices(where, expected):
            raise ArgumentError(
                f"this function was compiled for {expected}, got an argument on {where}.\n"
                "Move it with plax.device_put, or call the jitted function."
            )
        if isinstance(expected, Mesh):
            arrays = [
                moved(x, sharding) if placement_of(x) not in (None, sharding) else x
                for x, sharding in zip(arrays, self._program.input_shardings, strict=False)
            ]
        return self._runner.run(arrays)

    @property
    def input_shardings(self) -> Any:
        """The sharding of each argument, as `(args, kwargs)`."""
        where, count = self._program.device_or_mesh, len(self._types)
        placements = (
            self._program.input_shardings[:count] if isinstance(where, Mesh) else [where] * count
        )
        return self.in_tree.unflatten(map(as_sharding, placements))

    @property
    def output_shardings(self) -> Any:
        """The sharding of each result."""
        return self._traced.outputs.assemble(
            list(map(as_sharding, self._program.result_placements))
        )

    def as_text(self) -> str:
        """The HLO that XLA's optimiser made."""
        return self._program.executable.text()

    @public
    def collectives(self) -> Collectives:
        """Each exchange between devices, those that the compiler has inserted too, as they run.

        A record has a `kind`, the mesh `axes`, the `bytes` of its result on one device, how many
        `times` it runs, and the `file` and `line` that cause it: the first of its `sources`.

        >>> import plax, plax.numpy as np
        >>> rows = plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P("i"))
        >>> x = plax.device_put(np.ones((8, 3)), rows)
        >>> plax.jit(lambda x: x.sum(0)).lower(x).compile().collectives()
        all_reduce over i: 12 bytes, at ...
        """
        where = self._program.device_or_mesh
        if not isinstance(where, Mesh) or where.size == 1:
            return Collectives()
        return collectives_in(self.as_text(), where.shape_tuple, self._program.module.sources)

    def cost_analysis(self) -> dict[str, float]:
        """XLA's estimates, such as "flops" and "bytes accessed", with plax's for its kernels."""
        figures = dict(self._program.executable.cost())
        for name, added in self._program.module.kernel_cost.items():
            if added:
                figures[name] = max(figures.get(name, 0.0), 0.0) + added
        return figures

    def memory_analysis(self) -> Any:
        """XLA's figures, such as `temp_size_in_bytes` and `alias_size_in_bytes`."""
        figures = self._program.executable.memory()
        if figures is not None:
            figures.temp_size_in_bytes += self._program.module.slab_bytes
        return figures
