"""The everyday functions of `plax.tree_util`, under shorter names."""

from plax.tree_util import tree_all as all
from plax.tree_util import tree_flatten as flatten
from plax.tree_util import tree_flatten_with_path as flatten_with_path
from plax.tree_util import tree_leaves as leaves
from plax.tree_util import tree_map as map
from plax.tree_util import tree_map_with_path as map_with_path
from plax.tree_util import tree_reduce as reduce
from plax.tree_util import tree_structure as structure
from plax.tree_util import tree_unflatten as unflatten

__all__ = [
    "all",
    "flatten",
    "flatten_with_path",
    "leaves",
    "map",
    "map_with_path",
    "reduce",
    "structure",
    "unflatten",
]
