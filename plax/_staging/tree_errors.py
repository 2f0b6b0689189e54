"""Saying where two pytrees differ, for an error."""

from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._core.array import Array
from plax.tree_util._traversal import key_name
from txpr.types import KINDS, ArrayType


def _children(tree: Any) -> tuple[list[tuple[tuple[Any, ...], Any]], Any]:
    pairs, structure = registry.flatten_with_path(tree, lambda path, _: bool(path))
    return pairs, structure


class Verbatim(str):
    """A leaf whose `repr` is this text, without quotes."""

    __repr__ = str.__str__


def _shown(leaf: Any) -> Any:
    if type(leaf) is Verbatim:
        return leaf
    if type(leaf) is Array:
        return leaf.type
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype in KINDS:
        return ArrayType(leaf.shape, leaf.dtype)
    return Verbatim(type(leaf).__name__)


def is_pair(result: Any) -> bool:
    return isinstance(result, tuple | list) and len(result) == 2


def described(tree: Any) -> str:
    """`tree`, with types in place of its arrays."""
    leaves, structure = registry.flatten(tree)
    types = list(map(_shown, leaves))
    try:
        return f"{structure.unflatten(types)!r:.200}"
    except Exception:  # a class of the user's may insist on arrays
        return f"{structure!s:.200}"


def difference(name: str, a: Any, b: Any) -> tuple[str, str, str]:
    """The path to the first place where the structures of two trees differ, and what each has."""
    (left, node), (right, other) = _children(a), _children(b)
    if node == other:
        for (path, x), (_, y) in zip(left, right, strict=True):
            if path and registry.flatten(x)[1] != registry.flatten(y)[1]:
                return difference(f"{name}.{key_name(path[0])}", x, y)
    return name, described(a), described(b)
