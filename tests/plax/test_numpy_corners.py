"""Corners of `plax.numpy` where NumPy decides: whole numbers, empty input, masks and ranks."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax.errors import DTypeError
from tests.support import WAYS, assert_same, generator

in_every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@in_every_way
@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("count", [42, 50, 256])
def test_linspace_of_integers(count, endpoint, way):
    steps = count - endpoint
    starts = np.int32([0, -steps, 7, 2**24 + 1, 0, -100])
    stops = np.int32([steps, 2 * steps, 7 - steps, 2**24 + 1 + steps, 2**31 - 1, 33])
    got = way(lambda *ends: pnp.linspace(*ends, count, endpoint, dtype="int32"))(starts, stops)
    assert_same(got, np.linspace(starts, stops, count, endpoint, dtype="int32"))


@in_every_way
@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("count", "endpoint"), [(0, True), (0, False), (1, True), (1, False), (3, True)]
)
def test_the_step_of_linspace(count, endpoint, dtype, way):
    ends = np.float32([0, 1]), np.float32([1, 4])
    points, step = np.linspace(*ends, count, endpoint, True, dtype)
    got = way(lambda *ends: pnp.linspace(*ends, count, endpoint, True, dtype))(*ends)
    assert_same(got, (points, np.float32(step)))


@in_every_way
@pytest.mark.parametrize(("base", "steps"), [(2, 30), (3, 19), (7, 5), (10, 9)])
def test_whole_powers_stay_whole(base, steps, way):
    def spaces(power, stop):
        return (
            pnp.logspace(0, power, steps + 1, base=base, dtype="int32"),
            pnp.geomspace(1, stop, steps + 1, dtype="int32"),
        )

    assert_same(way(spaces)(steps, base**steps), [base ** np.arange(steps + 1, dtype="int32")] * 2)


@in_every_way
@pytest.mark.parametrize("period", [4, 7])
@pytest.mark.parametrize(("dtype", "offset"), [("int8", 0), ("int32", 2**24), ("int64", 2**60)])
def test_unwrap_of_integers(dtype, offset, period, way):
    x = (generator("unwrap").integers(-9, 9, (2, 20)) + offset).astype(dtype)
    got = way(lambda x: pnp.unwrap(x, period=period))(plax.from_numpy(x))
    assert_same(got, np.unwrap(x, period=period))


def test_grids_of_no_slices():
    assert pnp.mgrid[()].shape == np.mgrid[()].shape
    assert len(pnp.ogrid[()]) == len(np.ogrid[()])


MASKED = {
    **{name: getattr(pnp, name) for name in "sum prod mean var std all any".split()},
    **{f"nan{name}": getattr(pnp, f"nan{name}") for name in "sum prod mean var std".split()},
    **{
        name: lambda x, where, name=name: getattr(pnp, name)(x, initial=0, where=where)
        for name in "max min nanmax nanmin".split()
    },
    "add.reduce": pnp.add.reduce,
    "softmax": plax.nn.softmax,
    "log_softmax": plax.nn.log_softmax,
    "logsumexp": plax.nn.logsumexp,
    "logmeanexp": plax.nn.logmeanexp,
    "standardize": plax.nn.standardize,
}


@pytest.mark.parametrize("reduce", MASKED.values(), ids=MASKED)
def test_the_where_of_a_reduction_is_bool(reduce):
    x = pnp.ones(3)
    reduce(x, where=x > 0)
    for numbers in (np.int32([0, 2, 1]), x):
        with pytest.raises(DTypeError, match="where must be bool"):
            reduce(x, where=numbers)


PLACES = np.int32([2, 0])
INDEXING = {
    "read": lambda x: x[PLACES[:, None], PLACES],
    "beside a mask": lambda x: x[PLACES[:, None], np.array([True, False, True])],
    "get": lambda x: x.at[PLACES[:, None], PLACES].get(mode="fill"),
    "set": lambda x: x.at[PLACES[:, None], PLACES].set(x[0, :2]),
    "add": lambda x: x.at[PLACES[:, None], PLACES].add(x[0, :2]),
    "add to a slice": lambda x: x.at[1:].add(x[0]),
    "gradient": plax.grad(lambda x: x[PLACES[:, None], PLACES].sum()),
}


@in_every_way
@pytest.mark.parametrize("function", INDEXING.values(), ids=INDEXING)
def test_indexing_broadcasts_whatever_rank_promotion_says(function, way):
    x = pnp.ndarange((3, 3), "float32")
    expected = function(x)
    with plax.numpy_rank_promotion("raise"):
        assert_same(way(function)(x), expected)
