"""Taking pytrees apart, mapping over them and putting them together."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from lowering.runtime.pytrees import (
    PyTreeDef,
    registry,
)
from plax._base.tracebacks import public
from plax.errors import ArgumentError

_IsLeaf: TypeAlias = Callable[..., bool] | None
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
    tree: Any, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[_KeyPath, Any]], Any]:
    """As `tree_flatten`, with the keys that lead to each leaf."""
    stops = is_leaf if is_leaf is None or is_leaf_takes_path else lambda path, node: is_leaf(node)
    pairs, structure = registry.flatten_with_path(tree, stops)
    return pairs, structure


def tree_leaves_with_path(
    tree: Any, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[_KeyPath, Any]]:
    """Each leaf, after the keys that lead to it."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def _leaves_like(structure: Any, tree: Any, name: str = "tree_map") -> list[Any]:
    try:
        return list(structure.flatten_up_to(tree))
    except ValueError:
        raise ArgumentError(
            f"{name}: the trees must have one structure, "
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
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: _IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """As `tree_map`, where `f` first takes the keys that lead to the leaf."""
    pairs, structure = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    columns = zip(pairs, *(_leaves_like(structure, other) for other in rest), strict=True)
    return structure.unflatten([f(*pair, *leaves) for pair, *leaves in columns])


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


@public
def tree_reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: Any,
    *,
    identity: Any = _MISSING,
    is_leaf: _IsLeaf = None,
) -> Any:
    """Combine the leaves in pairs, to logarithmic depth. `identity` is the result for none."""
    level = tree_leaves(tree, is_leaf)
    if not level and identity is _MISSING:
        raise ArgumentError("tree_reduce_associative: the tree has no leaves.\nGive identity=.")
    while len(level) > 1:
        level = [functools.reduce(operation, level[i : i + 2]) for i in range(0, len(level), 2)]
    return level[0] if level else identity


@public
def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: _IsLeaf = None) -> Any:
    """A tree like `full_tree`, in which each leaf of `prefix_tree` fills its subtree."""
    leaves, structure = tree_flatten(prefix_tree, is_leaf)
    pairs = zip(leaves, _leaves_like(structure, full_tree, "tree_broadcast"), strict=True)
    repeated = [leaf for leaf, subtree in pairs for _ in tree_leaves(subtree, is_leaf)]
    return tree_structure(full_tree, is_leaf).unflatten(repeated)


@public
def tree_transpose(outer_treedef: Any, inner_treedef: Any, pytree_to_transpose: Any) -> Any:
    """Turn an outer tree of inner trees inside out. An inner structure of None is inferred."""
    subtrees = _leaves_like(outer_treedef, pytree_to_transpose, "tree_transpose")
    if inner_treedef is None:
        inner_treedef = tree_structure(subtrees[0] if subtrees else None)
    rows = [_leaves_like(inner_treedef, subtree, "tree_transpose") for subtree in subtrees]
    return inner_treedef.unflatten(
        [outer_treedef.unflatten([row[i] for row in rows]) for i in range(inner_treedef.num_leaves)]
    )


def all_leaves(iterable: Iterable[Any], is_leaf: _IsLeaf = None) -> bool:
    """Whether each item is a leaf."""
    return all(tree_structure(item, is_leaf) == tree_structure(0) for item in iterable)


@public
def flatten_one_level_with_keys(tree: Any) -> tuple[Iterable[tuple[Any, Any]], Hashable]:
    """The children of a node, each after its key, and the node's static data."""
    found: tuple[Any, Any] | None = registry.flatten_one_level_with_keys(tree)
    if found is None:
        raise ArgumentError(f"a {type(tree).__name__} is a leaf, and has no children.")
    pairs, static = found
    if isinstance(tree, tuple) and static is type(tree):  # jaxlib 0.10.2 repeats one field's name
        paths = registry.flatten_with_path(tree, lambda path, node: bool(path))[0]
        pairs = tuple((key, child) for (key,), child in paths)
    return pairs, static


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Hashable]:
    """The children of a node, and its static data."""
    pairs, static = flatten_one_level_with_keys(tree)
    return [child for _, child in pairs], static


def treedef_children(treedef: Any) -> list[Any]:
    """The structures directly below the root."""
    return list(treedef.children())


def treedef_is_leaf(treedef: Any) -> bool:
    """Whether the structure has only a root."""
    return bool(treedef.num_nodes == 1)


def treedef_tuple(treedefs: Iterable[Any]) -> Any:
    """The structure of a tuple of trees with these structures."""
    return PyTreeDef.from_node_data_and_children(registry, (tuple, None), list(treedefs))


def key_name(key: Any) -> str:
    """One step of a path, without brackets or a dot."""
    return str(
        next((getattr(key, field) for field in ("idx", "key", "name") if hasattr(key, field)), key)
    )


def keystr(keys: _KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as Python would spell it, such as `['layers'][0].weight`, or `simple` keys."""
    return separator.join(map(key_name if simple else str, keys))
