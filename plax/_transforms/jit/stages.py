"""The stages of `jit`, one by one: `jit(f).trace(*args).lower().compile()`."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.emit import emit
from lowering.emit.emitter import ANY_PLATFORM
from lowering.inspection.communication import Collectives, collectives_in
from lowering.partitioning.reassignment import on_devices
from lowering.pipeline import prepare
from lowering.runtime.bindings import mlir
from lowering.runtime.client import Device, default_device
from lowering.runtime.compile.options import UserOptions
from lowering.runtime.formats import Format, row_major
from lowering.runtime.mesh import Mesh, refining
from lowering.runtime.pytrees import PyTreeDef, registry
from lowering.runtime.sharding import NamedSharding, Placement, as_sharding
from lowering.target import target_for
from plax._base.options import TRACED, for_tracing, options
from plax._base.tracebacks import hide_our_frames, public
from plax._core.abstract import ShapedArray, ShapeDtypeStruct
from plax._core.array import Array, abstract_array, placement_of, tracer_of
from plax._core.buffers import check_moves, common_device_or_mesh
from plax._core.checks import faults_sought, with_results_checked
from plax._core.operation import check_may_run
from plax._core.program import Program, program_for
from plax._core.program_mesh import sharding_on_mesh
from plax._core.references import Ref, slot_of
from plax._core.static_arguments import check_choice
from plax._core.trace import current_trace
from plax._core.transfer_guard import is_guarded
from plax._sharding.constraints import moved
from plax._sharding.typeof import typeof
from plax._staging.arguments import enter_leaves
from plax._staging.float0 import hide_float0
from plax._staging.references import check_unaliased, hide
from plax._staging.selection import Selection
from plax._staging.signature import Signature
from plax._staging.traced import Traced, is_float0
from plax._transforms.jit.compiler_options import as_user_options
from plax._transforms.jit.fast_path import CALLS_BEFORE_SPECIALIZING, AnyRunner, FastPath, Runner
from plax._transforms.jit.inspection import described_outputs
from plax._transforms.jit.references import PureCall, ReferenceRunner
from plax.errors import ArgumentError, PlatformError
from plax.tree_util import tree_map
from txpr.errors import mismatch
from txpr.primitives.watch import Fault
from txpr.types import DType, Shape

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


@dataclasses.dataclass(frozen=True)
class ArgInfo:
    """One array among the arguments for which a function was traced.

    Args:
        shape, dtype: Those of the array.
        donated: Whether a call gives its memory to the results.
    """

    shape: Shape
    dtype: DType
    donated: bool


class TracedCall(NamedTuple):
    """What all stages know of a call. It holds none of the elements of the arguments."""

    traced: Traced
    # Of `(args, kwargs)`, without the static ones.
    structure: PyTreeDef
    arrays: list[Array]
    names: list[str]
    donated: tuple[int, ...]
    user_options: UserOptions
    # The device that `jit` was given, to which arguments are moved.
    device: Device | None
    ref_names: list[str]
    pure: PureCall
    # What the tape itself checks for: see `faults_sought`.
    faults: list[Fault]

    @staticmethod
    def of(
        call: Signature,
        traced: Traced,
        donated: tuple[int, ...],
        user_options: UserOptions,
        device: Device | None,
    ) -> "TracedCall":
        args = tuple(x for i, x in enumerate(call.args) if i not in call.statics)
        kwargs = {name: x for name, x in call.kwargs.items() if name not in call.statics}
        arrays = [abstract_array(x.type, x.weak_type, placement_of(x)) for x in call.arrays]
        structure = registry.flatten((args, kwargs))[1]
        pure = PureCall.of(traced, call.refs, arrays, donated)
        names = call.names()
        return TracedCall(
            traced,
            structure,
            arrays,
            names,
            donated,
            user_options,
            device,
            call.ref_names,
            pure,
            faults_sought(),
        )

    def entered(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], made: str
    ) -> tuple[list[Array], list[Ref]]:
        """The arrays and references of another call, of the same types. `made` is for errors."""
        leaves, structure = registry.flatten((args, kwargs))
        if structure != self.structure and any(map(is_float0, leaves)):
            args, kwargs = hide_float0((args, kwargs))
            leaves, structure = registry.flatten((args, kwargs))
        if refs := [x for x in leaves if type(x) is Ref]:
            leaves, structure = registry.flatten(hide((args, kwargs)))
        if structure != self.structure:
            raise ArgumentError(
                f"this function was {made} for (args, kwargs) of {self.structure}, "
                f"got {structure}.\n"
                "Pass the arguments as they were given then, without the static ones."
            )
        arrays = enter_leaves(leaves, "jit", lambda: self.names)
        for x, like, name in zip(arrays, self.arrays, self.names, strict=True):
            if x.type.plain is not like.type.plain:
                raise mismatch(x.shape, like.shape)(
                    f"this function was {made} for {name}: {like.type}, got {x.type}.\n"
                    "Call the jitted function, which compiles again for new types."
                )
        check_unaliased(self.traced.tape.name, refs, self.ref_names, self.traced.uses)
        return arrays, refs


def as_platforms(names: Sequence[str], caller: str) -> tuple[str, ...]:
    """The platforms that a program is to be lowered for, checked."""
    if isinstance(names, str) or not names or not set(names) <= set(_PLATFORMS):
        raise ArgumentError(
            f"{caller}: the platforms must be a tuple with some of {_PLATFORMS}, got {names!r:.60}."
        )
    return tuple(names)


def for_platforms(platforms: tuple[str, ...] | None) -> contextlib.AbstractContextManager[None]:
    """A context in which `platform_dependent` chooses for these, or with None for the present."""
    is_present = platforms == ((options.default_device or default_device()).backend,)
    return options.changed(lowering_platforms=None if is_present else platforms)


class Stage:
    """What is known of a function once it has been traced for one signature."""

    def __init__(self, call: TracedCall) -> None:
        self._call = call

    @property
    def in_tree(self) -> PyTreeDef:
        """The structure of `(args, kwargs)`, without the static arguments."""
        return self._call.structure

    @property
    def out_tree(self) -> PyTreeDef:
        """The structure of the result."""
        return self._call.traced.outputs.structure

    @property
    def in_avals(self) -> Any:
        """The type of each argument, as `(args, kwargs)`."""
        return self.in_tree.unflatten(
            ShapedArray(x.shape, x.dtype, x.weak_type) if x.type.is_plain else typeof(x)
            for x in self._arguments()
        )

    def _arguments(self) -> Sequence[Array]:
        return self._call.arrays

    @property
    def args_info(self) -> Any:
        """An `ArgInfo` for each argument, as `(args, kwargs)`."""
        donated = set(self._call.donated)
        return self.in_tree.unflatten(
            ArgInfo(x.shape, x.dtype, i in donated) for i, x in enumerate(self._call.arrays)
        )

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        """The positions of the donated arrays among the leaves of all arguments."""
        return self._call.donated

    @property
    def out_info(self) -> Any:
        """The result, as a pytree of `ShapeDtypeStruct`s."""
        return tree_map(
            lambda x: ShapeDtypeStruct(x.shape, x.dtype) if is_float0(x) else x,
            described_outputs(self._call.traced),
        )


class Recorded(Stage):
    """A function as a `tape`, for one signature. A call of it works under every transform."""

    def __init__(
        self, call: TracedCall, program: Callable[[], Program], again: Callable[[], "Recorded"]
    ) -> None:
        super().__init__(call)
        self.tape = self.jaxpr = call.traced.tape
        self._make_program, self._trace_again = program, again
        self._settings = dict(zip(TRACED, for_tracing(options), strict=True))

    @property
    def fun_name(self) -> str:
        """The name of the function."""
        return self.tape.name

    @property
    def out_avals(self) -> Any:
        """The type of each result."""
        return tree_map(lambda x: ShapedArray(x.shape, x.dtype, x.weak_type), self.out_info)

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays, refs = self._call.entered(args, kwargs, "traced")
        self._call.traced.check_integers(arrays)
        return self._call.traced.call(arrays, refs)

    @public
    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> "Lowered":
        """Write the function as StableHLO.

        Args:
            lowering_platforms: Some of "cpu", "cuda", "rocm" and "tpu", which need not be present.
                For several, the text is one that runs on any. By default, that of the arguments.

        Returns:
            A `Lowered`. It can be compiled only if the arguments are on one of those platforms.
        """
        if self._call.traced.captured:
            raise ArgumentError(
                f"lower: {self.fun_name} closes over a value that is being traced.\n"
                "Pass that value as an argument."
            )
        if lowering_platforms is None:
            return Lowered(self._call, self._make_program(), None)
        platforms = as_platforms(lowering_platforms, "lower")
        with options.changed(**self._settings), for_platforms(platforms):
            own = self._trace_again()
        return Lowered(own._call, own._make_program(), platforms)


class _StageWithProgram(Stage):
    """A stage at which it is settled where each argument lies."""

    def __init__(self, call: TracedCall, program: Program) -> None:
        super().__init__(call)
        self._program = program

    def _input_placements(self) -> Sequence[Placement]:
        where, count = self._program.device_or_mesh, len(self._call.arrays)
        if not isinstance(where, Mesh):
            return [where] * count
        first = len(self._call.pure.operands) - count  # after the contents of references
        return self._program.input_shardings[first : first + count]

    def _arguments(self) -> Sequence[Array]:
        if not isinstance(self._program.device_or_mesh, Mesh):
            return self._call.arrays
        pairs = zip(self._call.arrays, self._input_placements(), strict=True)
        return [abstract_array(x.type, x.weak_type, placement) for x, placement in pairs]


class Lowered(_StageWithProgram):
    """A function as StableHLO, for one signature."""

    def __init__(
        self, call: TracedCall, program: Program, platforms: tuple[str, ...] | None
    ) -> None:
        super().__init__(call, program)
        where = program.device_or_mesh
        self._devices = tuple(where.device_list) if isinstance(where, Mesh) else (where,)
        self._platforms = platforms or (self._devices[0].backend,)
        self._is_tuned = options.tuning
        self._compiled: dict[UserOptions, Compiled] = {}

    @public
    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """The program that XLA is given. For what XLA makes of it, use `compile().as_text()`.

        Args:
            dialect: None or "stablehlo"; or "hlo" for XLA's own language.
            debug_info: Whether each operation names the line of your program that it comes from.

        Returns:
            The text of the module.
        """
        check_choice("as_text", "dialect", dialect, (None, "stablehlo", "hlo"))
        is_as_run = self._platforms == (self._devices[0].backend,) and not debug_info
        text = self._program.module.text if is_as_run else self._written_anew(debug_info)
        return mlir.hlo_text(text, debug_info) if dialect == "hlo" else text

    def _written_anew(self, is_located: bool) -> str:
        program = self._program
        is_for_one = len(set(self._platforms)) == 1
        platform = self._platforms[0] if is_for_one else ANY_PLATFORM
        target, partition = target_for(platform, len(self._devices) > 1), program.partition
        prepared = prepare(program.tape, target, self._is_tuned and is_for_one, None, partition)
        return emit(prepared, platform, program.donated, partition, is_located=is_located).text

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
    def compile(
        self,
        compiler_options: Mapping[str, Any] | None = None,
        *,
        device_assignment: Sequence[Device] | None = None,
    ) -> "Compiled":
        """Compile the function now.

        Args:
            compiler_options: XLA's options by name, as for `jit`. They go over those given there.
            device_assignment: Devices to run on in the places of those that it was lowered for, as
                when that was for an `AbstractMesh`.

        Returns:
            A `Compiled`, which can be called and inspected.
        """
        if device_assignment is not None and tuple(device_assignment) != self._devices:
            return self._moved_to(list(device_assignment)).compile(compiler_options)
        if self._devices[0].backend not in self._platforms:
            raise PlatformError(
                f"compile: the function was lowered for {' and '.join(self._platforms)}, but would "
                f"run on {self._devices[0]}.\nLeave out lowering_platforms, or move the arguments."
            )
        added = as_user_options(compiler_options, "compile")
        merged = as_user_options(dict(self._call.user_options + added), "compile")
        if merged not in self._compiled:
            self._compiled[merged] = Compiled(self._call, self._program.with_options(merged))
        return self._compiled[merged]

    def _moved_to(self, devices: list[Device]) -> "Lowered":
        if len(devices) != len(self._devices) or not all(type(x) is Device for x in devices):
            raise ArgumentError(
                f"compile: the function was lowered for {len(self._devices)} devices, "
                f"got {devices!r:.200}."
            )
        traced, operands, donated = self._call.pure
        where: Device | Mesh = devices[0]
        if isinstance(old := self._program.device_or_mesh, Mesh):
            grid = np.array(devices, object).reshape(old.devices.shape)
            where = mesh = Mesh(grid, old.axis_names, old.axis_types)
            shardings = [x and NamedSharding(mesh, x.spec) for x in map(sharding_on_mesh, operands)]
            pairs = zip(operands, shardings, strict=True)
            operands = [abstract_array(x.type, x.weak_type, own) for x, own in pairs]
        tape = on_devices(traced.tape, tuple(device.id for device in devices))
        return Lowered(self._call, program_for(tape, operands, where, donated), self._platforms)

    def cost_analysis(self) -> dict[str, float]:
        """Compile the function, and give XLA's estimates, such as "flops"."""
        return self.compile().cost_analysis()


class Compiled(_StageWithProgram):
    """An executable. It takes arguments of the types that it was lowered for, less the static."""

    def __init__(self, call: TracedCall, program: Program) -> None:
        super().__init__(call, program)
        runner = Runner(call.pure.traced, program, call.pure.operands)  # which compiles
        self._runner: AnyRunner = runner
        if call.traced.uses:
            self._runner = ReferenceRunner(call.traced, call.ref_names, lambda *_: runner.run)
        self._fast_path = FastPath(Selection(), donates=bool(call.donated))
        self._specialized: Callable[..., Any] | None = None
        # The contents of references come first among the program's outputs.
        self._first_output = len(call.pure.traced.outputs.weak) - len(call.traced.outputs.weak)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:  # as `public` would, at a cost that shows beside a small program
            return (self._specialized or self._look_up)(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    def _look_up(self, /, *args: Any, **kwargs: Any) -> Any:
        key = None
        if current_trace() is None:
            key, runner, found = self._fast_path.find(args, kwargs)
            if runner is not None:
                runner.calls += 1
                if runner.calls == CALLS_BEFORE_SPECIALIZING:
                    self._specialized = self._fast_path.specialized(
                        runner, args, kwargs, found, self._look_up
                    )
                return runner.run(found)
        arrays, refs = self._call.entered(args, kwargs, "compiled")
        used = [use.target(refs) for use in self._call.traced.uses]
        operands = [*arrays, *(slot_of(ref).contents for ref in used)]
        for x in operands:
            if (tracer := tracer_of(x)) is not None and tracer.trace.is_open:
                raise ArgumentError(
                    f"a compiled function cannot be traced by {tracer.trace}.\n"
                    "Transform the jitted function instead."
                )
        check_may_run(self._call.traced.tape.name)
        where = None if self._call.device else common_device_or_mesh(operands)
        expected = self._program.device_or_mesh
        if (
            where is not None
            and where is not expected
            and refining(expected, where) is not expected
        ):
            raise ArgumentError(
                f"this function was compiled for {expected}, got an argument on {where}.\n"
                "Move it with plax.device_put, or call the jitted function."
            )
        if is_guarded():  # then every call must come this way
            check_moves(operands, expected)
            key = None
        placed = self._placed(arrays) if isinstance(expected, Mesh) else arrays
        leaves: list[Any] = [*refs, *placed] if used else placed
        if faults_sought() and faults_sought() != self._call.faults:
            name = f"compiled {self._call.traced.tape.name}"
            return with_results_checked(name, lambda: self._runner.run(leaves))
        if key is not None and not (refs or used) and all(map(operator.is_, placed, arrays)):
            self._fast_path.remember(key, self._runner)
        return self._runner.run(leaves)

    def _placed(self, arrays: Sequence[Array]) -> list[Array]:
        """`arrays`, with those moved that are sharded otherwise than the program takes them."""
        pairs = zip(arrays, self._input_placements(), strict=True)
        return [x if placement_of(x) in (None, own) else moved(x, own) for x, own in pairs]

    @property
    def input_shardings(self) -> Any:
        """The sharding of each argument, as `(args, kwargs)`."""
        return self.in_tree.unflatten(map(as_sharding, self._input_placements()))

    @property
    def output_shardings(self) -> Any:
        """The sharding of each result, or None for one of `float0`."""
        outputs = self._call.traced.outputs
        placements = self._program.result_placements[self._first_output :]
        shardings = [outputs.sharding_at(i, as_sharding(x)) for i, x in enumerate(placements)]
        return outputs._replace(untraced=dict.fromkeys(outputs.untraced)).assemble(shardings)

    @property
    def input_formats(self) -> Any:
        """The sharding of each argument with its layout, which is row-major."""
        return tree_map(_format, self.in_avals, self.input_shardings)

    @property
    def output_formats(self) -> Any:
        """The sharding of each result with its layout, which is row-major."""
        return tree_map(_format, super().out_info, self.output_shardings)

    @property
    def out_info(self) -> Any:
        """The result, as a pytree of `ShapeDtypeStruct`s that have their shardings."""
        described = super().out_info
        return tree_map(lambda x, own: x.update(sharding=own), described, self.output_shardings)

    def runtime_executable(self) -> Any:
        """jaxlib's own object for the executable, whose interface may change with its version."""
        return self._program.executable.loaded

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


def _format(type: ShapedArray, sharding: Any) -> Format:
    return Format(None if sharding is None else row_major(type.ndim), sharding)
