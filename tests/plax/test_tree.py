import collections
import dataclasses

import jax
import numpy as np
import pytest

import plax
from plax import tree, tree_util
from tests.support import assert_same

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


def with_nodes(util):
    @util.register_pytree_with_keys_class
    class Layer:
        def __init__(self, weight):
            self.weight = weight

        def tree_flatten_with_keys(self):
            return [(util.GetAttrKey("weight"), self.weight)], None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    label = util.register_static(type("Label", (str,), {}))
    return {"layers": [Layer(1), Layer((2, 3))], "label": label("net"), "none": None}


@pytest.mark.parametrize(
    "use",
    [
        lambda util, tree: [util.keystr(path) for path, _ in util.tree_leaves_with_path(tree)],
        lambda util, tree: util.tree_leaves(
            util.tree_map_with_path(
                lambda path, _: util.keystr(path, simple=True, separator="/"),
                tree,
                is_leaf=lambda path, _: len(path) == 2,
                is_leaf_takes_path=True,
            )
        ),
        lambda util, tree: util.tree_leaves(
            util.tree_broadcast({"layers": [7, 8], "label": 0, "none": 0}, tree)
        ),
        lambda util, tree: util.tree_reduce_associative(lambda a, b: a * b, tree),
        lambda util, tree: util.tree_reduce_associative(max, None, identity=5),
        lambda util, tree: util.tree_transpose(
            util.tree_structure([0, 0]), None, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
        ),
        lambda util, tree: str(
            util.treedef_tuple(util.treedef_children(util.tree_structure([1, (2,)])))
        ),
        lambda util, tree: (
            util.all_leaves([1, "a"]),
            util.all_leaves([1, None]),
            util.is_tree_node(list),
            util.is_tree_node(int),
        ),
        lambda util, tree: list(util.flatten_one_level({"b": [1], "a": 2})[0]),
    ],
)
def test_the_rarer_functions_are_jaxs(use):
    assert use(plax.tree_util, with_nodes(plax.tree_util)) == use(
        jax.tree_util, with_nodes(jax.tree_util)
    )


def test_each_field_of_a_namedtuple_has_its_own_key():
    pairs, _ = tree_util.flatten_one_level_with_keys(Point(None, (2, 3)))
    assert [(key.name, child) for key, child in pairs] == [("x", None), ("y", (2, 3))]


def test_a_tree_as_a_vector():
    tree = {"a": np.float16([[1, 2]]), "b": (np.int32(3), np.float32([]))}
    vector, unravel = plax.flatten_util.ravel_pytree(tree)
    assert_same(vector, np.float32([1, 2, 3]))
    assert_same(plax.jit(lambda f, x: f(x), static_argnums=0)(unravel, vector), tree)
    with pytest.raises(plax.errors.ShapeError, match=r"f32\[3\], got f32\[2\]"):
        unravel(vector[:2])


def test_transposing_through_a_node_that_flattens_its_children():
    @plax.tree_util.register_pytree_node_class
    class Flat:
        def __init__(self, tree):
            self.tree = tree

        def tree_flatten(self):
            return plax.tree.flatten(self.tree)

        @classmethod
        def tree_unflatten(cls, structure, leaves):
            return cls(structure.unflatten(leaves))

    outer, inner = map(plax.tree.structure, (Flat({"a": 0, "b": 0}), [0, 0]))
    parts = plax.tree.transpose(outer, inner, Flat({"a": [1, 2], "b": [3, 4]}))
    assert [part.tree for part in parts] == [{"a": 1, "b": 3}, {"a": 2, "b": 4}]
    with pytest.raises(ValueError, match="tree_transpose"):
        plax.tree.transpose(outer, inner, Flat({"a": [1, 2], "c": [3, 4]}))
