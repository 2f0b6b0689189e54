"""Classes that `vmap` maps by rules of their own."""

import dataclasses

import numpy as np
import pytest

import plax
from plax.errors import ArgumentError, ShapeError
from plax.interpreters import batching
from tests.support import assert_same

DATA = np.arange(6, dtype="float32").reshape(2, 3)


@dataclasses.dataclass
class Table:
    """No pytree. Its slices are scaled by their positions, and its whole is negated."""

    axes: str
    data: object


def to_slice(slice_of, get_index, table, axis):
    data = slice_of(table.data + 1, table.axes.index(axis)) * get_index()
    return Table(table.axes.replace(axis, ""), data)


def from_slice(whole_of, size, table, axis):
    return Table(table.axes + axis, -whole_of(size, 2 * table.data, -1))


@pytest.fixture(autouse=True)
def registered():
    batching.register_vmappable(Table, str, int, to_slice, from_slice, None)
    yield
    batching.unregister_vmappable(Table)


def shifted(table, shift):
    return Table(table.axes, table.data + shift), shift


def test_the_rules_apply_beside_ordinary_arrays_and_under_transforms():
    def function(data):
        mapped = plax.vmap(shifted, ("r", 0), ("r", 0), axis_size=2)
        table, shifts = mapped(Table("rc", data), np.float32([10, 20]))
        assert table.axes == "cr"
        return table.data, shifts

    expected = -2 * ((DATA + 1) * np.float32([[0], [1]]) + np.float32([[10], [20]])).T
    for way in (function, plax.jit(function)):
        assert_same(way(DATA), (expected, np.float32([10, 20])))
    assert plax.grad(lambda x: function(x)[0].sum())(DATA).tolist() == [[0] * 3, [-2] * 3]
    assert_same(plax.vmap(plax.numpy.sum, chunk_size=1)(DATA), DATA.sum(1))


@pytest.mark.parametrize(
    ("in_axes", "size", "error", "words"),
    [
        (("r", None), None, ArgumentError, "needs an axis_size"),
        (("c", None), 2, ShapeError, r"axis 1 of f32\[2,3\]"),
        (("r",), 2, ArgumentError, "do not match"),
    ],
)
def test_mistakes(in_axes, size, error, words):
    with pytest.raises(error, match=words):
        plax.vmap(shifted, in_axes, ("r", None), axis_size=size)(Table("rc", DATA), 1.0)
