"""Seeded random indices, against NumPy."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.support import assert_same

DATA = np.arange(120, dtype="f4").reshape(2, 3, 4, 5) % 7
UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def random_key(rng):
    def bound():
        return None if rng.random() < 0.5 else int(rng.integers(-6, 6))

    makers = [
        lambda: int(rng.integers(-2, 2)),
        lambda: slice(bound(), bound(), rng.choice([None, 2, -1, -3])),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: rng.integers(-2, 2, [(2,), (3, 1), ()][rng.integers(3)]),
        lambda: rng.random([(2,), (3,), (5,), (3, 4), ()][rng.integers(5)]) < 0.6,
    ]
    while True:
        key = tuple(makers[i]() for i in rng.integers(len(makers), size=rng.integers(1, 5)))
        try:
            DATA[key]
        except IndexError:
            continue
        return key


def uses(x, key, new):
    at = x.at[key]
    return x[key], at.set(new), *(getattr(at, name)(new) for name in UFUNCS)


@pytest.mark.parametrize("seed", range(20))
def test_reading_and_updating(seed):
    rng = np.random.default_rng(seed)
    for way in [plax.jit] + [lambda f: f] * 40:
        key = random_key(rng)
        new = rng.integers(0, 7, DATA[key].shape).astype("f4")
        updated = [DATA.copy() for _ in range(5)]
        updated[0][key] = new
        for ufunc, array in zip(UFUNCS.values(), updated[1:], strict=True):
            ufunc.at(array, key, new)
        results = way(lambda x, new, key=key: uses(x, key, new))(pnp.asarray(DATA), new)
        assert_same(results, (DATA[key], *updated))


@pytest.mark.parametrize(
    ("before", "shape", "after"),
    [
        ((), DATA.shape, ()),
        ((), (), ()),
        ((1, None), (3,), (slice(1, None, 2),)),
        ((...,), (3, 4), (-1,)),
    ],
)
def test_a_traced_mask_can_be_written_to(before, shape, after):
    mask = np.random.default_rng(0).random(shape) < 0.6
    key = (*before, mask, *after)
    updated = [DATA.copy() for _ in range(5)]
    updated[0][key] = 3
    for ufunc, array in zip(UFUNCS.values(), updated[1:], strict=True):
        ufunc.at(array, key, 3)

    def write(x, mask):
        return [getattr(x.at[*before, mask, *after], name)(3) for name in ("set", *UFUNCS)]

    assert_same(plax.jit(write)(DATA, mask), updated)


def test_a_row_can_be_written_by_a_traced_mask():
    write = plax.jit(lambda x: x.at[x[:, 0] > 1].set(x[0]))
    assert write(pnp.ndarange((3, 2))).tolist() == [[0, 1]] * 3


def test_a_function_is_applied_once_for_each_occurrence():
    def squared(x, places):
        return x.at[places].apply(pnp.square)

    x, places = pnp.full(3, 2.0), np.int32([0, 2, 0, 9, 0])
    assert plax.jit(squared)(x, places).tolist() == [256, 2, 4]
    assert plax.jit(lambda x: squared(x, x > 1))(x).tolist() == [4, 4, 4]
    assert plax.jit(plax.grad(lambda x: squared(x, places).sum()))(x).tolist() == [1024, 1, 4]


def test_out_of_range():
    x, far = pnp.asarray([1.0, 2, 3]), np.int32([-9, 1, 9])
    assert x[far].tolist() == [1, 2, 3]
    assert x.at[far].get(mode="fill", fill_value=0).tolist() == [0, 2, 0]
    assert x.at[far].add(10).tolist() == [1, 12, 3]
    assert x.at[far].add(10, mode="clip").tolist() == [11, 12, 13]
    assert plax.grad(lambda x: x[far].sum())(x).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "key",
    [3, -4, (0, 0), (..., ...), np.array([True, False]), np.float32([0]), "a", slice(0, 1, 0)],
)
def test_a_bad_index_is_an_index_error(key):
    with pytest.raises(IndexError):
        pnp.ones(3)[key]


def test_an_update_must_not_lose_its_fraction():
    with pytest.raises(plax.errors.DTypeError, match="astype"):
        pnp.arange(3).at[0].set(0.5)
    assert pnp.arange(2).at[0].set(3.0).tolist() == [3, 1]
    assert pnp.zeros(2, bool).at[0].set(1).tolist() == [True, False]


def test_a_mode_or_a_numpy_integer_makes_a_scalar_index_behave_as_an_array():
    x = pnp.asarray([[1.0, 2], [3, 4]])
    assert x.at[7, 0].get(mode="clip") == x[np.int32(7), 0] == 3
    assert x.at[..., 7].set(0, mode="drop").tolist() == x.tolist()


@pytest.mark.parametrize(
    ("start", "read", "is_written"), [(1, 1, True), (-4, 2, True), (np.uint8(5), 3, False)]
)
@pytest.mark.parametrize("before", [(1,), (..., None), (np.array([1, 0]),)])
def test_a_dynamic_slice_is_a_slice(before, start, read, is_written):
    def use(x, i):
        key = (*before, plax.ds(i, 2, 2))
        return x[key], x.at[key].add(100), x.at[key].apply(plax.numpy.negative)

    x, key = np.arange(12, dtype="int32").reshape(2, 6), (*before, slice(read, read + 3, 2))
    added, negated = x.copy(), x.copy()
    if is_written:
        added[key], negated[key] = x[key] + 100, -x[key]
    for way in (use, plax.jit(use)):
        assert_same(way(plax.numpy.asarray(x), start), (x[key], added, negated))


@pytest.mark.parametrize("arguments", [(0.5, 1), (0, -1), (0, 1, 0), (0, 4), (np.zeros(1, int), 1)])
def test_a_wrong_dynamic_slice_is_refused(arguments):
    with pytest.raises(IndexError, match="ds: "):
        plax.numpy.ones(3)[plax.ds(*arguments)]
