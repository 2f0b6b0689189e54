import collections
import dataclasses

import pytest

import plax
from plax import tree, tree_util

Point = collections.namedtuple("Point", "x y")


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(metadata={"static": True})


@tree_util.register_pytree_node_class
class Box:
    def __init__(self, item):
        self.item = item

    def tree_flatten(self):
        return [self.item], None

    @classmethod
    def tree_unflatten(cls, static, children):
        return cls(*children)


TREE = {
    "b": [Point(2.0, None), Layer(3.0, "first")],
    "a": collections.OrderedDict(z=0.0, y=1.0),
    "c": collections.defaultdict(list, k=4.0),
}


def test_flatten_and_rebuild():
    leaves, structure = tree.flatten(TREE)
    assert leaves == [0, 1, 2, 3, 4]
    assert tree.unflatten(structure, leaves) == TREE
    assert tree.reduce(max, TREE) == 4 and not tree.all(TREE)
    assert tree.leaves(TREE, lambda x: isinstance(x, Point))[2] == Point(2, None)


def test_paths():
    paths = tree.leaves(tree.map_with_path(lambda path, _: tree_util.keystr(path), TREE))
    assert paths == ["['a']['z']", "['a']['y']", "['b'][0].x", "['b'][1].weight", "['c']['k']"]


def test_nodes_pass_through_transforms():
    def f(box, scale):
        return scale(box.item["b"][1].weight) ** 2

    gradient = plax.jit(plax.grad(f))(Box(TREE), tree_util.Partial(plax.numpy.multiply, 2.0))
    assert gradient.item["b"][1] == Layer(24, "first")


def test_trees_must_match():
    with pytest.raises(ValueError, match="one structure"):
        tree.map(max, {"a": 1}, {"b": 1})
