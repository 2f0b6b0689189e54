"""Taking pytrees apart, mapping over them and putting them together."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from lowering.runtime.pytrees import PyTreeDef, registry
from plax._base.tracebacks import public
from plax.errors import ArgumentError

_IsLeaf: TypeAlias = Callable[..., bool] | None
_KeyPath: TypeAlias = tuple[Any, ...]
_MISSING: Any = object()


@public
def tree_flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """Take a pytree apart into its leaves and its structure.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.

    Returns:
        A list of the leaves, and the `PyTreeDef` from which `tree_unflatten` rebuilds the tree.
        Leaves come depth first, and those of a dict in the sorted order of its keys.

    Examples:
        >>> import plax
        >>> plax.tree.flatten({"w": [1, 2], "b": 3, "unused": None})
        ([3, 1, 2], PyTreeDef({'b': *, 'unused': None, 'w': [*, *]}))
    """
    leaves, structure = registry.flatten(tree, is_leaf)
    return leaves, structure


@public
def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """Build a pytree from a structure and leaves. It is the inverse of `tree_flatten`.

    Args:
        treedef: The structure, from `tree_flatten` or `tree_structure`.
        leaves: Exactly `treedef.num_leaves` values of any type, in the order of `tree_flatten`.

    Returns:
        A tree of that structure that holds these leaves.

    Examples:
        >>> import plax
        >>> structure = plax.tree.structure({"w": [0, 0], "b": 0})
        >>> plax.tree.unflatten(structure, "xyz")
        {'b': 'x', 'w': ['y', 'z']}
    """
    leaves = list(leaves)
    if len(leaves) != treedef.num_leaves:
        raise ArgumentError(
            f"tree_unflatten: {treedef} has {treedef.num_leaves} leaves, got {len(leaves)}."
        )
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of a pytree.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.

    Returns:
        A list of the leaves, depth first, with those of a dict in the sorted order of its keys.
        None is not a leaf.

    Examples:
        >>> import plax
        >>> plax.tree.leaves({"w": [1, 2], "b": 3, "unused": None})
        [3, 1, 2]
        >>> plax.tree.leaves({"w": [1, 2], "b": 3}, is_leaf=lambda x: isinstance(x, list))
        [3, [1, 2]]
    """
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: _IsLeaf = None) -> PyTreeDef:
    """The structure of a pytree: its containers and their keys, without the leaves.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.

    Returns:
        A hashable `PyTreeDef`, which is equal for trees that differ only in their leaves.

    Examples:
        >>> import plax
        >>> plax.tree.structure({"w": [1, 2], "b": 3})
        PyTreeDef({'b': *, 'w': [*, *]})
    """
    return tree_flatten(tree, is_leaf)[1]


@public
def tree_flatten_with_path(
    tree: Any, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[_KeyPath, Any]], PyTreeDef]:
    """Take a pytree apart as `tree_flatten` does, and give the path from the root to each leaf.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.
        is_leaf_takes_path: Whether to call it as `is_leaf(path, node)`.

    Returns:
        A list of pairs `(path, leaf)`, and the structure. A path is a tuple with a key for each
        level, such as a `DictKey`, `SequenceKey` or `GetAttrKey`. `keystr` makes text of it.
    """
    stops = is_leaf if is_leaf is None or is_leaf_takes_path else lambda path, node: is_leaf(node)
    pairs, structure = registry.flatten_with_path(tree, stops)
    return pairs, structure


def tree_leaves_with_path(
    tree: Any, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[_KeyPath, Any]]:
    """The leaves of a pytree, each with its path from the root.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.
        is_leaf_takes_path: Whether to call it as `is_leaf(path, node)`.

    Returns:
        A list of pairs `(path, leaf)`, as from `tree_flatten_with_path`.

    Examples:
        >>> import plax
        >>> for path, leaf in plax.tree.leaves_with_path({"w": [1, 2]}):
        ...     print(plax.tree_util.keystr(path), leaf)
        ['w'][0] 1
        ['w'][1] 2
    """
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def _flatten_up_to(structure: PyTreeDef, tree: Any, name: str = "tree_map") -> list[Any]:
    """The subtrees of `tree` that stand where `structure` has its leaves."""
    try:
        return list(structure.flatten_up_to(tree))
    except ValueError:
        raise ArgumentError(
            f"{name}: the trees must have one structure, "
            f"got {structure} and {tree_structure(tree)}."
        ) from None


@public
def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """Apply a function to each leaf of a pytree, or to the corresponding leaves of several.

    Args:
        f: A function with one argument for each tree.
        tree: The pytree that gives the result its structure.
        *rest: Further trees of that structure. They may be deeper: where `tree` has a leaf, `f`
            gets their whole subtree.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.
            It is applied to `tree` only.

    Returns:
        A tree like `tree`, with the results of `f` for leaves. Dicts come back with sorted keys.

    Examples:
        >>> import plax
        >>> plax.tree.map(lambda a, b: a + b, {"w": 1, "b": [2]}, {"w": 10, "b": [20]})
        {'b': [22], 'w': 11}
    """
    leaves, structure = registry.flatten(tree, is_leaf)
    columns = zip(leaves, *(_flatten_up_to(structure, other) for other in rest), strict=True)
    return structure.unflatten([f(*column) for column in columns])


@public
def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: _IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Apply a function to each leaf as `tree_map` does, and tell it where the leaf is.

    Args:
        f: A function `(path, leaf, *others)`. The path is as for `tree_flatten_with_path`.
        tree: The pytree that gives the result its structure.
        *rest: Further trees of that structure, which give `others`.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.
        is_leaf_takes_path: Whether to call it as `is_leaf(path, node)`.

    Returns:
        A tree like `tree`, with the results of `f` for leaves.

    Examples:
        >>> import plax
        >>> plax.tree.map_with_path(lambda path, x: path[-1].key == "w", {"w": 1.0, "b": 2.0})
        {'b': False, 'w': True}
    """
    pairs, structure = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    columns = zip(pairs, *(_flatten_up_to(structure, other) for other in rest), strict=True)
    return structure.unflatten([f(*pair, *leaves) for pair, *leaves in columns])


@public
def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _MISSING,
    is_leaf: _IsLeaf = None,
) -> Any:
    """Combine the leaves of a pytree from left to right, as `functools.reduce` does.

    Args:
        function: A function `(accumulated, leaf)` that returns the next accumulated value.
        tree: A pytree: nested tuples, lists, dicts and registered classes.
        initializer: The value to start from. Without it the first leaf is, and a tree with no
            leaves is a TypeError.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.

    Returns:
        The last accumulated value.
    """
    start = () if initializer is _MISSING else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


@public
def tree_all(tree: Any, *, is_leaf: _IsLeaf = None) -> bool:
    """Whether every leaf of a pytree is true.

    Args:
        tree: A pytree whose leaves Python's `bool` accepts. Reduce larger arrays with `all` first.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.

    Returns:
        A Python bool, which is True for a tree with no leaves.

    Examples:
        >>> import plax, plax.numpy as np
        >>> grads = {"w": np.array([1.0, np.nan]), "b": np.array(0.0)}
        >>> plax.tree.all(plax.tree.map(lambda x: np.isfinite(x).all(), grads))
        False
    """
    return all(tree_leaves(tree, is_leaf))


@public
def tree_reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: Any,
    *,
    identity: Any = _MISSING,
    is_leaf: _IsLeaf = None,
) -> Any:
    """Combine the leaves of a pytree in pairs, so that the computation has logarithmic depth.

    Args:
        operation: An associative function of two values. Their order is kept, so it need not be
            commutative.
        tree: A pytree: nested tuples, lists, dicts and registered classes.
        identity: The result for a tree with no leaves, which is otherwise an error.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.

    Returns:
        All leaves combined into one value.
    """
    level = tree_leaves(tree, is_leaf)
    if not level and identity is _MISSING:
        raise ArgumentError("tree_reduce_associative: the tree has no leaves.\nGive identity=.")
    while len(level) > 1:
        level = [functools.reduce(operation, level[i : i + 2]) for i in range(0, len(level), 2)]
    return level[0] if level else identity


@public
def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: _IsLeaf = None) -> Any:
    """Expand a shallower tree to the structure of a full one, by repeating its leaves.

    Args:
        prefix_tree: A tree that is `full_tree` with some subtrees replaced by single leaves.
        full_tree: The tree whose structure is wanted. Its leaves are not used.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.
            It is applied to both trees.

    Returns:
        A tree like `full_tree`, in which each leaf of `prefix_tree` fills its subtree.

    Examples:
        >>> import plax
        >>> plax.tree.broadcast({"a": True, "b": False}, {"a": [1, 2], "b": 3})
        {'a': [True, True], 'b': False}
    """
    leaves, structure = tree_flatten(prefix_tree, is_leaf)
    pairs = zip(leaves, _flatten_up_to(structure, full_tree, "tree_broadcast"), strict=True)
    repeated = [leaf for leaf, subtree in pairs for _ in tree_leaves(subtree, is_leaf)]
    return tree_structure(full_tree, is_leaf).unflatten(repeated)


@public
def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Exchange the two levels of a tree of trees, such as a list of dicts for a dict of lists.

    Args:
        outer_treedef: The structure of the outer level.
        inner_treedef: The structure that all the inner trees share. None takes that of the first.
        pytree_to_transpose: A tree of the outer structure, with an inner tree for each leaf.

    Returns:
        A tree of the inner structure, with a tree of the outer structure for each leaf.

    Examples:
        >>> import plax
        >>> steps = [{"loss": 3, "lr": 1}, {"loss": 2, "lr": 1}]
        >>> plax.tree.transpose(plax.tree.structure([0, 0]), None, steps)
        {'loss': [3, 2], 'lr': [1, 1]}
    """
    try:
        subtrees = _flatten_up_to(outer_treedef, pytree_to_transpose, "tree_transpose")
    except ArgumentError:
        # A node that flattens its own children hides where the outer level ends.
        leaves, structure = registry.flatten(pytree_to_transpose)
        if inner_treedef is None or not _builds(
            outer_treedef.compose(inner_treedef), structure, leaves
        ):
            raise
        flat = treedef_tuple([inner_treedef] * outer_treedef.num_leaves)
        subtrees = flat.unflatten(leaves)
    if inner_treedef is None:
        inner_treedef = tree_structure(subtrees[0] if subtrees else None)
    rows = [_flatten_up_to(inner_treedef, subtree, "tree_transpose") for subtree in subtrees]
    return inner_treedef.unflatten(
        [outer_treedef.unflatten([row[i] for row in rows]) for i in range(inner_treedef.num_leaves)]
    )


def _builds(recipe: PyTreeDef, structure: PyTreeDef, leaves: list[Any]) -> bool:
    """Whether putting `leaves` together by `recipe` gives a tree of this `structure`."""
    return (
        recipe.num_leaves == len(leaves) and tree_structure(recipe.unflatten(leaves)) == structure
    )


def all_leaves(iterable: Iterable[Any], is_leaf: _IsLeaf = None) -> bool:
    """Whether a sequence is flat, in that none of its items is a node.

    Args:
        iterable: The items to test.
        is_leaf: A function of a node. If it returns True, that node is a leaf and is not entered.

    Returns:
        True if each item is a leaf. None and empty containers are nodes, and give False.
    """
    return all(tree_structure(item, is_leaf) == tree_structure(0) for item in iterable)


@public
def flatten_one_level_with_keys(tree: Any) -> tuple[Iterable[tuple[Any, Any]], Hashable]:
    """Take one node of a pytree apart, and give the key of each child.

    Args:
        tree: A node. A leaf is an error.

    Returns:
        The pairs `(key, child)`, and the node's static data, such as the keys of a dict.
    """
    found: tuple[Any, Any] | None = registry.flatten_one_level_with_keys(tree)
    if found is None:
        raise ArgumentError(f"a {type(tree).__name__} is a leaf, and has no children.")
    pairs, static = found
    if isinstance(tree, tuple) and static is type(tree):  # jaxlib 0.10.2 repeats one field's name
        paths = registry.flatten_with_path(tree, lambda path, node: bool(path))[0]
        pairs = tuple((key, child) for (key,), child in paths)
    return pairs, static


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Hashable]:
    """Take one node of a pytree apart, and leave its children whole.

    Args:
        tree: A node. A leaf is an error.

    Returns:
        A list of the children, and the node's static data, such as the keys of a dict.
    """
    pairs, static = flatten_one_level_with_keys(tree)
    return [child for _, child in pairs], static


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the subtrees directly below a root.

    Args:
        treedef: The structure of a tree.

    Returns:
        A list with a `PyTreeDef` for each child, which is empty for a leaf.
    """
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether a structure consists of its root alone.

    Args:
        treedef: The structure of a tree.

    Returns:
        True for a leaf, and also for a node without children, such as None or `()`.
    """
    return treedef.num_nodes == 1


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """Join the structures of several trees into that of a tuple of them.

    Args:
        treedefs: A `PyTreeDef` for each item of the tuple.

    Returns:
        The `PyTreeDef` of the tuple. `treedef_children` takes it apart again.
    """
    return PyTreeDef.from_node_data_and_children(registry, (tuple, None), list(treedefs))


def key_name(key: Any) -> str:
    """One step of a path, without brackets or a dot."""
    return str(
        next((getattr(key, field) for field in ("idx", "key", "name") if hasattr(key, field)), key)
    )


def keystr(keys: _KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path to a leaf as text, such as `['layers'][0].weight`.

    Args:
        keys: The path, as from `tree_flatten_with_path`.
        simple: Whether to leave out the brackets, quotes and dots.
        separator: What to put between the keys.

    Returns:
        The keys, joined. With `simple=True, separator="/"` the path above is `layers/0/weight`.
    """
    return separator.join(map(key_name if simple else str, keys))
