"""The stages of `jit`, for looking at: `jit(f).lower(*args).compile()`."""

from typing import Any

from lowering.communication import Collectives, collectives_in
from lowering.runtime.mesh import Mesh
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import as_sharding
from plax._array import common_site
from plax._boundary import public
from plax._layouts import moved
from plax._program import Program
from plax._transforms.arguments import enter_leaves
from plax._transforms.signature import Signature
from plax._transforms.traced import Traced
from plax.errors import ArgumentError, DTypeError, ShapeError


class Lowered:
    """A function as StableHLO, for one signature."""

    def __init__(self, call: Signature, traced: Traced, program: Program) -> None:
        self._compiled = Compiled(call, traced, program)
        self._program = program

    def as_text(self) -> str:
        """The StableHLO that XLA is given."""
        return self._program.module.text

    @public
    def compile(self) -> "Compiled":
        _ = self._program.executable
        return self._compiled


class Compiled:
    """An executable. It takes arguments of the types that it was lowered for, less the static."""

    def __init__(self, call: Signature, traced: Traced, program: Program) -> None:
        args = tuple(x for i, x in enumerate(call.args) if i not in call.statics)
        kwargs = {name: x for name, x in call.kwargs.items() if name not in call.statics}
        self._structure = registry.flatten((args, kwargs))[1]
        self._names = call.names()
        self._types = [x._type for x in call.arrays]
        self._traced = traced
        self._program = program

    @public
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = registry.flatten((args, kwargs))
        if structure != self._structure:
            raise ArgumentError(
                f"this function was compiled for (args, kwargs) of {self._structure}, "
                f"got {structure}.\n"
                "Pass the arguments as they were given to lower, without the static ones."
            )
        arrays = enter_leaves(leaves, "jit", lambda: self._names)
        for x, type, name in zip(arrays, self._types, self._names, strict=True):
            if x._type is not type:
                raise (DTypeError if x.shape == type.shape else ShapeError)(
                    f"this function was compiled for {name}: {type}, got {x._type}.\n"
                    "Call the jitted function, which compiles again for new types."
                )
            if x._trace is not None and x._trace.is_open:
                raise ArgumentError(
                    f"a compiled function cannot be traced by {x._trace}.\n"
                    "Transform the jitted function instead."
                )
        site, expected = common_site(arrays), self._program.site
        if site is not None and getattr(site, "_grid", site) is not getattr(
            expected, "_grid", expected
        ):
            raise ArgumentError(
                f"this function was compiled for {expected}, got an argument on {site}.\n"
                "Move it with plax.device_put, or call the jitted function."
            )
        if isinstance(expected, Mesh):
            arrays = [
                moved(x, layout) if x._device not in (None, layout) else x
                for x, layout in zip(arrays, self._program.layouts, strict=False)
            ]
        self._traced.check_integers(arrays)
        outputs = self._traced.outputs
        return outputs.assemble(self._program.run(arrays, outputs.weak))

    @property
    def input_shardings(self) -> Any:
        """The sharding of each argument, as `(args, kwargs)`."""
        site, count = self._program.site, len(self._types)
        places = self._program.layouts[:count] if isinstance(site, Mesh) else [site] * count
        return self._structure.unflatten(map(as_sharding, places))

    @property
    def output_shardings(self) -> Any:
        """The sharding of each result."""
        return self._traced.outputs.assemble(
            list(map(as_sharding, self._program.executable.places))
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
        site = self._program.site
        if not isinstance(site, Mesh) or site.size == 1:
            return Collectives()
        return collectives_in(self.as_text(), site._axes, self._program.module.sources)

    def cost_analysis(self) -> dict[str, float]:
        """XLA's estimates, such as "flops" and "bytes accessed"."""
        return self._program.executable.cost()

    def memory_analysis(self) -> Any:
        """XLA's figures, such as `temp_size_in_bytes` and `alias_size_in_bytes`."""
        return self._program.executable.memory()
