"""The axes that `vmap`, `pmap` and `scan` go along: `in_axes`, `out_axes`, and their sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._core.array import Array
from plax._core.dispatch import apply
from plax._core.static_arguments import as_int
from plax.errors import ArgumentError, ShapeError
from txpr.lists import moving
from txpr.types import ArrayType


class AxisTree:
    """`in_axes` or `out_axes`: a pytree in which an axis, or None, may stand for a subtree."""

    def __init__(self, name: str, axes: Any, transform: str = "vmap") -> None:
        self._name = f"{transform}: {name}"
        self._given = axes
        leaves, self._structure = registry.flatten(axes, lambda x: x is None)
        if not all(x is None or type(x) is int or isinstance(x, np.integer) for x in leaves):
            raise ArgumentError(f"{self._name} must hold integers and None, got {axes!r:.80}.")
        self._axes = tuple(x if x is None else int(x) for x in leaves)
        self.key = self._structure, self._axes

    def for_leaves(self, tree: Any, what: str) -> list[int | None]:
        try:
            subtrees = self._structure.flatten_up_to(tree)
        except ValueError:
            raise ArgumentError(
                f"{self._name}={self._given!r} does not match {what}, "
                f"of structure {registry.flatten(tree)[1]}.\n"
                "Give one axis or None for each, or a pytree of them with the same containers."
            ) from None
        pairs = zip(self._axes, subtrees, strict=True)
        return [axis for axis, subtree in pairs for _ in registry.flatten(subtree)[0]]


def move_axis(x: Array, source: int, destination: int) -> Array:
    if source == destination:
        return x
    return apply("transpose", x, permutation=moving(x.ndim, [source], [destination]))


def checked_axis(axis: int, rank: int, role: str, what: str, transform: str = "vmap") -> int:
    if not -rank <= axis < rank:
        raise ShapeError(
            f"{transform}: {role} has axis {axis} for {what}, which is out of range for rank "
            f"{rank}.\n"
            "Choose an axis that it has, or None for a value that is not mapped."
        )
    return axis % rank


def first_axis_size(
    transform: str,
    types: Sequence[ArrayType],
    names: Sequence[str],
    option: str,
    stated: int | None,
) -> int:
    """The size that the first axes share, and that the `option` may also state."""
    sizes = {} if stated is None else {as_int(stated, f"{transform}: {option}"): option}
    for x, name in zip(types, names, strict=True):
        if x.ndim == 0:
            raise ShapeError(f"{transform}: {name} is {x}, which has no axis to go along.")
        sizes.setdefault(x.shape[0], name)
    mapping = "in_axes" if transform == "vmap" else "xs"
    if not sizes:
        raise ArgumentError(
            f"{transform}: {mapping} maps no array, so there is no size to go by.\n"
            f"Map at least one, or give {option}."
        )
    if len(sizes) > 1:
        listed = ", ".join(f"{size} for {name}" for size, name in sizes.items())
        raise ShapeError(
            f"{transform}: the mapped axes must have one size, got {listed}.\n"
            f"Check {mapping}, and leave out of it what is the same at every index."
        )
    return next(iter(sizes))
