"""What a call must share with an earlier one to reuse its tape, and tracing for such a call."""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from lowering.runtime.mesh import Mesh
from lowering.runtime.pytrees import registry
from plax._base.options import for_tracing, options
from plax._core.array import Array, placement_of
from plax._core.buffers import common_device_or_mesh
from plax._core.named_axes import axes_in_scope
from plax._core.references import Ref
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.arguments import enter_leaves, placeholder
from plax._staging.float0 import hide_float0, show_float0
from plax._staging.functions import argument_names, leaf_names, name_of, named_arguments
from plax._staging.references import are_references, hide, passed_in, show
from plax._staging.selection import Selection
from plax._staging.static_keys import holds_number, is_hashable, node_keys, static_key
from plax._staging.traced import Traced, close, is_float0
from plax.errors import ArgumentError
from txpr.lists import chosen
from txpr.memory import collector_paused


class Signature:
    """The arguments of one call, taken apart into `arrays`, `refs` and everything else.

    Calls with an equal `key` can share a tape. `static` is None for a transform that has no static
    arguments. If the call `is_abstract`, descriptions of arrays may stand for arrays.
    """

    __slots__ = (
        "_has_float0",
        "args",
        "arrays",
        "device_or_mesh",
        "fun",
        "key",
        "kwargs",
        "ref_names",
        "refs",
        "statics",
        "structure",
        "transform",
    )

    def __init__(
        self,
        transform: str,
        fun: Callable[..., Any],
        static: Selection | None,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        is_abstract: bool = False,
    ) -> None:
        self.transform, self.fun = transform, fun
        # By position or by name. None, which has no leaves, takes the place of each.
        self.statics: dict[int | str, Any] = {}
        static_keys: Hashable = None
        if static:
            self.statics = {i: args[i] for i in sorted(static.among(len(args)))}
            self.statics.update(
                (name, kwargs[name]) for name in sorted(static.names & kwargs.keys())
            )
            args = tuple(None if i in self.statics else x for i, x in enumerate(args))
            kwargs = {name: None if name in self.statics else x for name, x in kwargs.items()}
            static_keys = self._static_keys(len(args))

        leaves, self.structure = registry.flatten((args, kwargs))
        self._has_float0 = any(map(is_float0, leaves))
        if self._has_float0:
            args, kwargs = hide_float0((args, kwargs))
            leaves, self.structure = registry.flatten((args, kwargs))
        self.args, self.kwargs = args, kwargs
        self.refs: list[Ref] = []
        self.ref_names: list[str] = []
        for leaf in leaves:
            if type(leaf) is not Array:
                remedy = "Close over it." if static is None else "Close over it, or mark it static."
                leaves = list(map(placeholder, leaves)) if is_abstract else leaves
                leaves = self._without_references(leaves) if Ref in map(type, leaves) else leaves
                leaves = enter_leaves(leaves, transform, self.names, remedy)
                break
        self.arrays: list[Array] = leaves
        types, weak = tuple([x.type for x in leaves]), tuple([x.weak_type for x in leaves])
        placed = [ref.own.contents for ref in self.refs if ref.own is not None]
        self.device_or_mesh = common_device_or_mesh([*leaves, *placed] if placed else leaves)
        axes = axes_in_scope()
        surroundings = for_tracing(options), axes, self._mesh
        self.key = self.structure, types, weak, static_keys, surroundings

    def _without_references(self, leaves: list[Any]) -> list[Any]:
        """Make the references among `leaves` a part of the structure, and give the other leaves."""
        is_ref = are_references(leaves, f"{self.transform}({name_of(self.fun)})", self.names)
        self.refs, self.ref_names = chosen(leaves, is_ref), chosen(self.names(), is_ref)
        self.args, self.kwargs = hidden = hide(self.structure.unflatten(leaves))
        leaves, self.structure = registry.flatten(hidden)
        return leaves

    @property
    def _mesh(self) -> Mesh | None:
        return self.device_or_mesh if isinstance(self.device_or_mesh, Mesh) else None

    def _static_keys(self, count: int) -> Hashable:
        for slot, value in self.statics.items():
            if not is_hashable(value):
                name = slot if isinstance(slot, str) else argument_names(self.fun, count)[slot]
                is_array = isinstance(value, Array | np.ndarray)
                raise ArgumentError(
                    f"{self.transform}: the static argument {name} must be hashable, but this "
                    f"{type(value).__name__} is unhashable: {value!r:.60}.\n"
                    + (
                        "Pass an array as an ordinary argument, or make it a tuple."
                        if is_array
                        else "Use a tuple or a frozen dataclass, or do not mark it static."
                    )
                )
        return tuple([(slot, static_key(value)) for slot, value in self.statics.items()])

    def has_numbers_in_nodes(self) -> bool:
        """Whether `key` may be too coarse: structures that hold 1, 1.0 or True are equal."""
        return holds_number(node_keys(self.structure))

    def names(self) -> list[str]:
        return leaf_names(named_arguments(self.fun, self.args, self.kwargs))

    def leaf_positions(self, selection: Selection) -> tuple[int, ...]:
        """Which of the arrays belong to the selected arguments."""
        slots: list[int | str] = [*range(len(self.args)), *sorted(self.kwargs)]
        selected = {*selection.among(len(self.args)), *selection.names}
        trees = [tree for group in self.structure.children() for tree in group.children()]
        owners = [
            slot for slot, tree in zip(slots, trees, strict=True) for _ in range(tree.num_leaves)
        ]
        return tuple(i for i, slot in enumerate(owners) if slot in selected)

    def call_with(self, arrays: Sequence[Array], refs: Sequence[Ref] | None = None) -> Any:
        """Call the function with other `arrays`, and perhaps `refs`, than this call's."""
        args, kwargs = self.structure.unflatten(arrays)
        if self.refs:
            args, kwargs = show((args, kwargs), refs or self.refs)
        if self._has_float0:
            args, kwargs = show_float0((args, kwargs))
        args = [self.statics.get(i, x) for i, x in enumerate(args)]
        kwargs = {name: self.statics.get(name, x) for name, x in kwargs.items()}
        return self.fun(*args, **kwargs)

    def placements_key(self) -> Hashable:
        """Equal for calls whose arrays are on the same devices, with the same shardings."""
        placements = [*map(placement_of, self.arrays), *(ref.placement for ref in self.refs)]
        return tuple([x and x.cache_key for x in placements])

    def trace(self, kind: Kind = Kind.PROGRAM, may_write: bool = False) -> Traced:
        """Call the function on traced arrays of this call's types."""
        # Unless a mesh has been set, a bare PartitionSpec refers to that of the arguments.
        with (
            collector_paused() if kind.is_staging else contextlib.nullcontext(),
            options.changed(mesh=options.mesh or self._mesh),
            Trace(name_of(self.fun), self.transform, kind) as trace,
        ):
            pairs = zip(self.arrays, self.names(), strict=True)
            arrays = [trace.argument_like(x, name) for x, name in pairs]
            refs = [passed_in(trace, *x) for x in zip(self.refs, self.ref_names, strict=True)]
            return close(trace, self.call_with(arrays, refs), may_write=may_write)
