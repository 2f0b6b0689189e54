"""Mistakes that array libraries have made in indexing, shapes and reductions."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.support import WAYS, assert_same

X = np.arange(12, dtype="f4").reshape(3, 4)
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


UPDATES = pytest.mark.parametrize("update", [assigned, lambda x, key, new: x.at[key].set(new)])
KEYS = [1, slice(1, 2), slice(1, None, 5), np.int32([1]), np.array([False, True, False])]


@every_way
@UPDATES
def test_an_update_replaces_exactly_and_keeps_the_other_elements(update, way):
    x = pnp.asarray([np.nan, 1e8, -np.inf])
    results = way(lambda x: [update(x, key, 1.0) for key in KEYS])(x)
    assert_same(results, [np.float32([np.nan, 1, -np.inf])] * len(KEYS), 0)


@UPDATES
@pytest.mark.parametrize("key", KEYS)
def test_an_update_passes_the_gradient_on(key, update):
    gradient = plax.grad(lambda x, new: update(x, key, new) @ pnp.asarray([2.0, 3, 5]), (0, 1))
    assert [x.tolist() for x in gradient(pnp.ones(3), 7.0)] == [[2, 0, 5], 3]


@every_way
def test_triu_keeps_the_upper_triangle(way):
    def triangles(xp):
        return lambda x: [f(x, k) for f in (xp.triu, xp.tril) for k in (-1, 0, 2)]

    assert_same(way(triangles(pnp))(X + 1), triangles(np)(X + 1))


def test_ties_in_a_maximum_are_split_alike_in_both_modes():
    x = pnp.asarray([3.0, 1, 3, 3, 3])
    for jacobian in (plax.jacfwd, plax.jacrev):
        assert jacobian(lambda x: lax.reduce_max(x, [0]))(x).tolist() == [0.25, 0, 0.25, 0.25, 0.25]


@pytest.mark.parametrize("jacobian", [plax.jacfwd, plax.jacrev])
def test_out_of_range_a_read_and_a_write_each_have_their_own_transpose(jacobian):
    x, far = pnp.ones(2), np.int32([-7, 7])
    assert jacobian(lambda x: x[far])(x).tolist() == [[1, 0], [0, 1]]
    assert jacobian(lambda new: x.at[far].add(new))(x).tolist() == [[0, 0], [0, 0]]


@every_way
def test_the_last_of_several_writes_wins_and_alone_has_a_gradient(way):
    def written(new, places):
        return pnp.zeros(2).at[places].set(new).sum()

    results = way(plax.value_and_grad(written))(np.float32([1, 2, 4, 8]), np.int32([1, 0, 1, 0]))
    assert [x.tolist() for x in results] == [12, [0, 0, 1, 1]]


@every_way
def test_broadcast_in_dim_follows_its_dimensions(way):
    results = way(lambda v: [lax.broadcast_in_dim(v, (2, 2), [i]) for i in (0, 1)])(X[0, :2])
    assert [x.tolist() for x in results] == [[[0, 0], [1, 1]], [[0, 1], [0, 1]]]


@every_way
def test_an_empty_list_of_axes_reduces_nothing(way):
    reductions = [pnp.sum, pnp.prod, pnp.max, pnp.mean, pnp.average, lax.reduce_sum, lax.reduce_min]
    assert_same(way(lambda x: [f(x, ()) for f in reductions])(X), [X] * len(reductions))


@every_way
def test_an_initial_value_counts_once(way):
    results = way(lambda x: (x.sum(initial=5), x.prod(1, initial=3)))(np.ones((2, 5000), "f4"))
    assert [x.tolist() for x in results] == [10005, [3, 3]]


@every_way
def test_a_window_larger_than_its_input_gives_an_empty_result(way):
    def windows(x):
        pooled = lax.reduce_window(x, 0.0, lax.add, (1, 1, 5), (1, 1, 2), "VALID")
        return pooled, lax.conv(x, pnp.ones((2, 1, 5)), (1,), "VALID")

    assert [y.shape for y in way(windows)(pnp.ones((1, 1, 3)))] == [(1, 1, 0), (1, 2, 0)]


@every_way
def test_argmax_finds_the_first_nan(way):
    x = np.float32([[1, np.nan, 9, np.nan], [np.nan] * 4, [-np.inf] * 4])
    assert [i.tolist() for i in way(lambda x: (x.argmax(1), x.argmin(1)))(x)] == [[1, 0, 0]] * 2


@every_way
def test_negative_indices_along_an_axis_count_from_the_end(way):
    places = np.int8([[-1], [-4], [2]])
    assert way(lambda x, i: pnp.take_along_axis(x, i, 1))(X, places).tolist() == [[3], [4], [10]]
    put = way(lambda x, i: pnp.put_along_axis(0 * x, i, 1, 1))(X, places)
    assert put.argmax(1).tolist() == [3, 0, 2]


@every_way
def test_flat_offsets_do_not_overflow_int32(way):
    side, last = 2**16, np.int32(2**16 - 1)

    def offsets(i):
        flat = pnp.ravel_multi_index((i, i), (side, side), mode="clip")
        return flat, *pnp.unravel_index(flat - 1, (side, side))

    assert [x.item() for x in way(offsets)(last)] == [2**32 - 1, last, last - 1]


def test_an_element_beyond_int32_is_read_and_written_by_wide_indices():
    huge = plax.ShapeDtypeStruct((2**16, 2**16), "int8")
    for use in (pnp.take, lambda x, i: pnp.put(x, i, 1, inplace=False)):
        tape = plax.make_tape(use)(huge, np.int32([-1]))
        (op,) = (op for op in tape.ops if op.name in ("gather", "scatter"))
        assert op.operands[1].dtype == "int64"


@pytest.mark.parametrize("way", [lambda f: f, plax.jit])
@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (lambda x: x[np.ones(4, bool)], IndexError),
        (lambda x: x[:, np.ones(1, bool)], IndexError),
        (lambda x: x.at[np.ones((4, 3), bool)].set(0), IndexError),
        (lambda x: x.at[x[0] > 0].set(0), IndexError),
        (lambda x: x @ x, ValueError),
        (lambda x: x @ x[:1], ValueError),
        (lambda x: pnp.vecdot(x, x[:, :1]), ValueError),
        (lambda x: lax.dot_general(x, x, (([0], [1]), ([], []))), ValueError),
        (lambda x: pnp.tensordot(x, x.T), ValueError),
        (lambda x: lax.concatenate([x, x[:, :3]], 0), ValueError),
        (lambda x: pnp.hstack([x, x[:1]]), ValueError),
    ],
)
def test_masks_and_contracted_and_concatenated_sizes_are_checked(action, kind, way):
    with pytest.raises(kind, match=r"\[3,4\]|\(3, 4\)|\([34],\)"):
        way(action)(pnp.asarray(X))
