"""Pytrees: nested tuples, lists, dicts and registered classes. Anything else is a leaf."""

import dataclasses
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from lowering.runtime.pytrees import (
    DictKey,
    FlattenedIndexKey,
    GetAttrKey,
    PyTreeDef,
    SequenceKey,
    registry,
)
from plax._boundary import public
from plax.errors import ArgumentError

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "tree_all",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_structure",
    "tree_unflatten",
]

_Class = TypeVar("_Class", bound=type)
_IsLeaf: TypeAlias = Callable[[Any], bool] | None
_KeyPath: TypeAlias = tuple[Any, ...]
_MISSING: Any = object()


@public
def tree_flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], Any]:
    """The leaves of `tree`, and its structure. A dict's entries come in the order of its keys."""
    leaves, structure = registry.flatten(tree, is_leaf)
    return leaves, structure


@public
def tree_unflatten(treedef: Any, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves."""
    leaves = list(leaves)
    if len(leaves) != treedef.num_leaves:
        raise ArgumentError(
            f"tree_unflatten: {treedef} has {treedef.num_leaves} leaves, got {len(leaves)}."
        )
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of `tree`."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: _IsLeaf = None) -> Any:
    """The structure of `tree`."""
    return tree_flatten(tree, is_leaf)[1]


@public
def tree_flatten_with_path(
    tree: Any, is_leaf: _IsLeaf = None
) -> tuple[list[tuple[_KeyPath, Any]], Any]:
    """As `tree_flatten`, with the keys that lead to each leaf."""
    stops = None if is_leaf is None else lambda path, node: is_leaf(node)
    pairs, structure = registry.flatten_with_path(tree, stops)
    return pairs, structure


def _leaves_like(structure: Any, tree: Any) -> list[Any]:
    try:
        return list(structure.flatten_up_to(tree))
    except ValueError:
        raise ArgumentError(
            f"tree_map: the trees must have one structure, "
            f"got {structure} and {tree_structure(tree)}."
        ) from None


@public
def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """Apply `f` to each leaf of `tree`, with what stands at the same place in the other trees.

    >>> from plax.tree_util import tree_map
    >>> tree_map(lambda a, b: a + b, {"w": 1, "b": [2]}, {"w": 10, "b": [20]})
    {'b': [22], 'w': 11}
    """
    leaves, structure = registry.flatten(tree, is_leaf)
    columns = zip(leaves, *(_leaves_like(structure, other) for other in rest), strict=True)
    return structure.unflatten([f(*column) for column in columns])


@public
def tree_map_with_path(
    f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None
) -> Any:
    """As `tree_map`, where `f` first takes the keys that lead to the leaf."""
    paths = iter([path for path, _ in tree_flatten_with_path(tree, is_leaf)[0]])
    return tree_map(lambda *leaves: f(next(paths), *leaves), tree, *rest, is_leaf=is_leaf)


@public
def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _MISSING,
    is_leaf: _IsLeaf = None,
) -> Any:
    """Fold `function` over the leaves."""
    start = () if initializer is _MISSING else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


@public
def tree_all(tree: Any, *, is_leaf: _IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def keystr(keys: _KeyPath) -> str:
    """A path as Python would spell it, such as `['layers'][0].weight`."""
    return "".join(map(str, keys))


def register_pytree_node(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Hashable]],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_with_keys_func: Callable[[Any], tuple[Iterable[Any], Hashable]] | None = None,
) -> None:
    """Make a class a node: it flattens to `(children, static)`, and is rebuilt from the reverse."""
    registry.register_node(nodetype, flatten_func, unflatten_func, flatten_with_keys_func)


def register_pytree_node_class(cls: _Class) -> _Class:
    """Make a node of a class that has `tree_flatten` and the class method `tree_unflatten`."""
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


@public
def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
) -> _Class:
    """Make a dataclass a node. By default, `metadata={"static": True}` marks a meta field."""
    if not dataclasses.is_dataclass(nodetype):
        raise ArgumentError(f"register_dataclass: {nodetype.__name__} is not a dataclass.")
    fields = [field for field in dataclasses.fields(nodetype) if field.init]
    if data_fields is None and meta_fields is None:
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
        data_fields = [field.name for field in fields if field.name not in meta_fields]
    data, static = list(data_fields or ()), list(meta_fields or ())
    if sorted(data + static) != sorted(field.name for field in fields):
        raise ArgumentError(
            f"register_dataclass: data_fields and meta_fields must together name each field of "
            f"{nodetype.__name__} once, got {data} and {static}."
        )
    registry.register_dataclass_node(nodetype, data, static)
    return nodetype


class Partial(functools.partial[Any]):
    """`functools.partial` as a pytree, whose leaves are those of its arguments."""


register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda function, children: Partial(function, *children[0], **children[1]),
)


def _register_mapping(
    cls: type, keys: Callable[[Any], Iterable[Any]], maker: Callable[[Any], tuple[Any, ...]]
) -> None:
    def with_keys(mapping: Any) -> tuple[list[tuple[Any, Any]], Hashable]:
        order = tuple(keys(mapping))
        return [(DictKey(key), mapping[key]) for key in order], (maker(mapping), order)

    def flatten(mapping: Any) -> tuple[list[Any], Hashable]:
        pairs, static = with_keys(mapping)
        return [value for _, value in pairs], static

    def unflatten(static: Any, values: Any) -> Any:
        return cls(*static[0], zip(static[1], values, strict=True))

    register_pytree_node(cls, flatten, unflatten, with_keys)


_register_mapping(OrderedDict, list, lambda _: ())
_register_mapping(defaultdict, sorted, lambda mapping: (mapping.default_factory,))
