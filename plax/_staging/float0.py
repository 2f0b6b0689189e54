"""Tangents of integers among the arguments of a transform. No tape has them: they hold nothing."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from plax._core.array import from_literal
from plax._core.dtypes import float0
from plax._staging.traced import is_float0
from plax.tree_util import register_static, tree_map
from txpr.types import BOOL, ArrayType, Shape


@register_static
@dataclasses.dataclass(frozen=True)
class _Float0:
    """Stands for a `float0` array in a pytree, of which it thus makes the shape a static part."""

    shape: Shape


def hide_float0(tree: Any) -> Any:
    """`tree`, with each `float0` array as a part of its structure."""
    return tree_map(lambda x: _Float0(x.shape) if is_float0(x) else x, tree)


def show_float0(tree: Any) -> Any:
    """The inverse of `hide_float0`."""
    return tree_map(
        lambda x: np.zeros(x.shape, float0) if type(x) is _Float0 else x,
        tree,
        is_leaf=lambda x: type(x) is _Float0,
    )


def float0_as_bool(leaves: Iterable[Any]) -> list[Any]:
    """`leaves`, with booleans for each `float0` array, which a transform can then slice."""
    return [from_literal(ArrayType(x.shape, BOOL), False) if is_float0(x) else x for x in leaves]


def bool_as_float0(parts: Iterable[Any], leaves: Iterable[Any]) -> list[Any]:
    """Undo `float0_as_bool(leaves)`, for `parts` that have a slice or a block of each leaf."""
    pairs = zip(parts, leaves, strict=True)
    return [np.zeros(part.shape, float0) if is_float0(leaf) else part for part, leaf in pairs]
