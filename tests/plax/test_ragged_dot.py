"""Ragged products beyond the table of primitives: long runs, edges, work and mistakes."""

import numpy as np
import pytest

import plax
from plax import lax
from plax.errors import ArgumentError, DTypeError, ShapeError
from txpr.cost import total_flops

Numbers = lax.RaggedDotDimensionNumbers
SUMMED = Numbers((([0], [0]), ([], [])), [0], [])
ways = pytest.mark.parametrize("way", [lambda f: f, plax.jit], ids=["eager", "jit"])


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("float32")


def groups(sizes):
    ends = np.cumsum(np.maximum(sizes, 0))
    return list(map(slice, [0, *ends[:-1]], ends))


@ways
def test_products_and_gradients_over_several_tiles(way):
    x, w, weights = whole_numbers(150, 3), whole_numbers(5, 3, 2), whole_numbers(150, 2)

    @way
    def results(sizes):
        out, pull = plax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
        return out, *pull(weights)

    for sizes in [70, 0, 1, 33, 40], [0] * 5, [0, 0, 0, 0, 150], [-4, 100, 2**31 - 1, 2**31 - 1, 1]:
        out, to_x, to_w = np.zeros((150, 2)), np.zeros(x.shape), np.zeros(w.shape)
        for i, rows in enumerate(groups(sizes)):
            out[rows], to_x[rows] = x[rows] @ w[i], weights[rows] @ w[i].T
            to_w[i] = x[rows].T @ weights[rows]
        for got, wanted in zip(results(np.int32(sizes)), (out, to_x, to_w), strict=True):
            np.testing.assert_array_equal(got, wanted)


@ways
def test_an_infinity_stays_in_its_group(way):
    x, w = np.float32([[1], [np.inf], [2], [np.nan]]), np.float32([[[3]], [[np.nan]], [[1]], [[4]]])
    sizes = np.int32([1, 0, 1, 1])
    assert way(lax.ragged_dot)(x, w, sizes).ravel().tolist() == [3, np.inf, 8, 0]
    sums = way(lambda x: lax.ragged_dot_general(x, x, sizes, SUMMED))(x)
    assert sums.ravel().tolist() == [1, 0, np.inf, 4]


def test_each_batch_and_each_outer_index_has_its_own_groups():
    x, w = whole_numbers(2, 3, 6, 4), whole_numbers(2, 2, 4, 5)
    sizes = np.random.default_rng(0).integers(0, 4, (2, 3, 2))
    kept = lax.ragged_dot_general(x, w, sizes, Numbers((([3], [2]), ([0], [1])), [2], [0]))
    summed = lax.ragged_dot_general(x, x, sizes, Numbers((([1, 2], [1, 2]), ([0], [0])), [2], []))
    expected_kept, expected_summed = np.zeros((2, 3, 6, 5)), np.zeros((2, 2, 4, 4))
    for b, i in np.ndindex(2, 3):
        for g, rows in enumerate(groups(sizes[b, i])):
            expected_kept[b, i, rows] = x[b, i, rows] @ w[g, b]
            expected_summed[g, b] += x[b, i, rows].T @ x[b, i, rows]
    np.testing.assert_array_equal(kept, expected_kept)
    np.testing.assert_array_equal(summed, expected_summed)


def test_narrow_sums_are_rounded_once():
    x = plax.numpy.ones((2048, 1), "bfloat16") + 2**-7
    sums = plax.jit(lambda x: lax.ragged_dot_general(x, x, np.int32([2048] + [0] * 99), SUMMED))(x)
    assert (sums.dtype, sums[0].item()) == (x.dtype, 2080)


def test_the_work_of_a_gradient_does_not_grow_with_the_groups():
    def flops(count):
        loss = plax.grad(lambda *args: (lax.ragged_dot(*args) ** 2).sum(), (0, 1))
        args = whole_numbers(256, 32), whole_numbers(count, 32, 32), np.ones(count, "int32")
        return total_flops(plax.make_tape(loss)(*args))

    assert flops(64) < 1.01 * flops(1)


@pytest.mark.parametrize(
    ("sizes", "options", "error", "words"),
    [
        ([1, 1], {}, ShapeError, "rhs has 3 groups, and group_sizes has 2"),
        ([[1, 1, 1]], {}, ShapeError, "must be a vector"),
        ([1.0, 1.0, 1.0], {}, DTypeError, "group_sizes must be"),
        ([1, 1, 1], {"group_offset": [1]}, ArgumentError, "group_offset"),
    ],
)
def test_mistakes(sizes, options, error, words):
    with pytest.raises(error, match=words):
        lax.ragged_dot(np.ones((4, 2)), np.ones((3, 2, 5)), np.array(sizes), **options)
