"""Which axes of a call's arrays vary in size: as the user has said, or as calls have shown."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._staging.functions import POSITIONAL, name_of, named_arguments, parameters_of
from plax._staging.signature import Signature
from plax._transforms.jit.cache import InAxes
from plax.errors import ArgumentError, ShapeError
from txpr.lists import without
from txpr.types import Axes, Shape

_OPTION = "jit: dynamic_axes"
# For so many kinds of arguments, the shapes of the first call are kept.
_MAX_STRUCTURES = 64


class VaryingAxes(abc.ABC):
    """A choice of axes for any call of one function."""

    @abc.abstractmethod
    def among(self, call: Signature, shapes: Sequence[Shape]) -> list[Axes]:
        """The axes that vary in each array of `call`, which the function sees in these `shapes`."""

    def of(self, call: Signature) -> list[Axes]:
        """The axes to pad in each array of `call`. An empty one has no padded form."""
        shapes = [x.shape for x in call.arrays]
        pairs = zip(self.among(call, shapes), shapes, strict=True)
        return [axes and tuple(axis for axis in axes if shape[axis]) for axes, shape in pairs]

    def transformed(self, in_axes: InAxes | None) -> VaryingAxes:
        """The choice for a transform of the function, which maps it over `in_axes` if given."""
        return self if in_axes is None else _Mapped(self, in_axes)


def varying_axes(given: Any) -> VaryingAxes:
    """Read the option `dynamic_axes`."""
    return _Observed() if isinstance(given, str) and given == "auto" else _Stated(given)


class _Observed(VaryingAxes):
    """The axes whose size has differed from that in the first call."""

    def __init__(self) -> None:
        # For each axis of each array: its only size so far, or None.
        self._sizes: dict[Hashable, list[list[int | None]]] = {}

    def among(self, call: Signature, shapes: Sequence[Shape]) -> list[Axes]:
        kind = call.structure, tuple([(x.dtype, x.ndim) for x in call.arrays])
        if kind not in self._sizes and len(self._sizes) >= _MAX_STRUCTURES:
            self._sizes.clear()
        known = self._sizes.setdefault(kind, list(map(list, shapes)))
        for sizes, shape in zip(known, shapes, strict=True):
            sizes[:] = [old if old == new else None for old, new in zip(sizes, shape, strict=True)]
        return [tuple(axis for axis, size in enumerate(sizes) if size is None) for sizes in known]

    def transformed(self, in_axes: InAxes | None) -> VaryingAxes:
        return _Observed()


class _Mapped(VaryingAxes):
    """The axes of a function, in the arguments of its `vmap`."""

    def __init__(self, inner: VaryingAxes, in_axes: InAxes) -> None:
        self._inner, self._in_axes = inner, in_axes

    def among(self, call: Signature, shapes: Sequence[Shape]) -> list[Axes]:
        given = self._in_axes.for_leaves(tuple(call.args), "the positional arguments")
        given += [0] * (len(shapes) - len(given))
        # An axis that is out of range is left for `vmap` to report.
        mapped = [
            [] if axis is None or not shape else [axis % len(shape)]
            for axis, shape in zip(given, shapes, strict=True)
        ]
        inner = self._inner.among(call, list(map(without, shapes, mapped)))
        return [
            tuple(without(range(len(shape)), own)[axis] for axis in axes)
            for axes, own, shape in zip(inner, mapped, shapes, strict=True)
        ]


def _is_axis(x: Any) -> bool:
    return type(x) is int or isinstance(x, np.integer)


class _Stated(VaryingAxes):
    """A pytree in which None, an axis or a tuple of axes may stand for a subtree of arguments."""

    def __init__(self, given: Any) -> None:
        if not all(map(_is_axis, registry.flatten(given)[0])):
            raise ArgumentError(
                f'{_OPTION} must be "auto", or hold integers and None, got {given!r:.80}.\n'
                "Give an entry for each argument, as in dynamic_axes=(None, 1)."
            )
        self._given = tuple(given) if isinstance(given, list) else given

    def among(self, call: Signature, shapes: Sequence[Shape]) -> list[Axes]:
        arguments = named_arguments(call.fun, call.args, call.kwargs)
        slots = [*range(len(call.args)), *sorted(call.kwargs)]
        chosen: list[Axes] = []
        for slot, (name, tree), entry in zip(slots, arguments, self._entries(call), strict=True):
            if slot in call.statics and entry is not None and not _is_axis(self._given):
                raise ArgumentError(
                    f"{_OPTION} has {entry!r} for {name}, which is static.\nGive None for it."
                )
            chosen += [] if slot in call.statics else _for_leaves(entry, tree, name)
        for position, (axes, shape) in enumerate(zip(chosen, shapes, strict=True)):
            if not axes:
                continue
            rank = len(shape)
            are_in_range = all(-rank <= axis < rank for axis in axes)
            if not are_in_range or len({axis % rank for axis in axes}) < len(axes):
                raise ShapeError(
                    f"{_OPTION} has {axes[0] if len(axes) == 1 else axes} for "
                    f"{call.names()[position]}, which has the shape {shape}.\n"
                    "Name axes that it has, each once, or None for an array that keeps its shape."
                )
            chosen[position] = tuple(axis % rank for axis in axes)
        return chosen

    def _entries(self, call: Signature) -> list[Any]:
        """The entry for each argument, in the order in which they flatten."""
        given, count, keywords = self._given, len(call.args), sorted(call.kwargs)
        if _is_axis(given):
            return [given] * (count + len(keywords))
        parameters = parameters_of(call.fun) or []
        names = [p.name for p in parameters if p.kind in POSITIONAL]
        if isinstance(given, dict):
            unknown = given.keys() - {p.name for p in parameters} - {*keywords}
            if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters):
                raise ArgumentError(
                    f"{_OPTION} names {min(map(repr, unknown))}, but the parameters of "
                    f"{name_of(call.fun)} are ({', '.join(p.name for p in parameters)})."
                )
            padded_names = [*names, *[None] * count]
            return [given.get(name) for name in (*padded_names[:count], *keywords)]
        entries = list(given) if isinstance(given, tuple) else []
        statics = [i for i in range(count) if i in call.statics]
        if len(entries) == count - len(statics):  # as `in_shardings` has them
            for position in statics:
                entries.insert(position, None)
        if not count <= len(entries) <= max(count, len(names)):
            listed = ", ".join(name for name, _ in named_arguments(call.fun, call.args, {}))
            raise ArgumentError(
                f"{_OPTION}={given!r} does not have an entry for each of the arguments ({listed}) "
                f"of {name_of(call.fun)}.\n"
                "Give None for one that keeps its shape, and a tuple for several axes of one "
                "array, as in dynamic_axes=(None, (0, 1))."
            )
        by_name = dict(zip(names[count:], entries[count:], strict=False))
        return [*entries[:count], *map(by_name.get, keywords)]


def _for_leaves(entry: Any, tree: Any, name: str) -> list[Axes]:
    """The axes that `entry` gives to each leaf of `tree`, which is in the argument `name`."""
    is_list_of_axes = isinstance(entry, tuple | list) and all(map(_is_axis, entry))
    if entry is None or _is_axis(entry) or (is_list_of_axes and not isinstance(tree, tuple | list)):
        axes = tuple(map(int, registry.flatten(entry)[0]))
        return [axes] * registry.flatten(tree)[1].num_leaves
    entries, node = registry.flatten(entry, lambda x: x is not entry)
    try:
        subtrees = node.flatten_up_to(tree)
    except ValueError:
        raise ArgumentError(
            f"{_OPTION} has {entry!r:.80} for a part of {name} with the structure "
            f"{registry.flatten(tree)[1]!s:.200}.\n"
            "Give one axis or None for all of it, or a pytree with the same containers. Beside a "
            "tuple of arrays, (1, 2) is an axis for each, and ((1, 2), (1, 2)) is two for each."
        ) from None
    return [
        axes for pair in zip(entries, subtrees, strict=True) for axes in _for_leaves(*pair, name)
    ]
