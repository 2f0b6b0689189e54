"""Values on which NumPy and XLA disagree. plax gives one answer, however it is run."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.support import WAYS

NAN, INF, MIN, MAX = np.nan, np.inf, -(2**31), 2**31 - 1
f32, i32 = np.float32, np.int32
LONG = np.where(np.arange(8192) == 77, NAN, 1).astype(f32)
MULTIPLES = 41 * np.arange(1, 200, dtype=f32)

EDGES = {
    "long max": (pnp.max, [LONG], f32(NAN)),
    "long min by rows": (lambda x: x.reshape(2, -1).min(1), [LONG], f32([NAN, 1])),
    "maximum in a long sum": (lambda x: pnp.maximum(x, 0.5).sum(), [LONG], f32(NAN)),
    "minimum in a long sum": (lambda x: pnp.minimum(-x, x).sum(), [LONG], f32(NAN)),
    "relu in a long sum": (lambda x: plax.nn.relu(x).sum(), [LONG], f32(NAN)),
    "div by zero": (lax.div, [i32([7, MIN, -7]), i32([0, -1, 2])], i32([-1, MIN, -3])),
    "rem by zero": (lax.rem, [i32([7, MIN, -7]), i32([0, -1, 2])], i32([7, 0, -1])),
    "unsigned div by zero": (lax.div, [np.uint8(7), np.uint8(0)], np.uint8(255)),
    "float to int": (
        lambda x: x.astype("i4"),
        [f32([NAN, INF, 3e9, -3e9, -1.9])],
        i32([0, MAX, MAX, MIN, -1]),
    ),
    "float to uint64": (lambda x: x.astype("u8"), [f32([-1, 2e19])], np.uint64([0, 2**64 - 1])),
    "integer powers wrap": (
        lax.pow,
        [i32([3, -1, 2, 1]), i32([64, -1, -1, -5])],
        i32([2038349057, -1, 0, 1]),
    ),
    "max of zeros": (lax.max, [f32([0.0, -0.0]), f32([-0.0, 0.0])], f32([0.0, 0.0])),
    "min of zeros": (lax.min, [f32([0.0, -0.0]), f32([-0.0, 0.0])], f32([-0.0, -0.0])),
    "sign": (lax.sign, [f32([-0.0, NAN, -3])], f32([-0.0, NAN, -1])),
    "round away": (lax.round, [f32([2.5, -0.5, 0.49999997])], f32([3, -1, 0])),
    "round even": (pnp.round, [f32([2.5, -0.5])], f32([2, -0.0])),
    "complex to bool": (lambda x: x.astype(bool), [np.complex64([1j, 0])], np.array([True, False])),
    "bfloat16 sum": (
        lambda x: x.astype(pnp.bfloat16).sum().astype(f32),
        [np.ones(5000, f32)],
        f32(4992),
    ),
    "long max pool": (
        lambda x: lax.reduce_window(x, -INF, lax.max, (4096,), (4096,), "VALID"),
        [LONG],
        f32([NAN, 1]),
    ),
    "sorting -NaN": (pnp.argsort, [f32([-NAN, 1, 0.0, -0.0, -INF])], i32([4, 2, 3, 1, 0])),
    "top_k of -NaN": (lambda x: lax.top_k(x, 3)[1], [f32([-0.0, 0.0, -NAN, -1])], i32([2, 0, 1])),
    "float16 mean": (pnp.mean, [np.full(4096, 100, np.float16)], np.float16(100)),
    "floor division": (lambda x: x // 41, [MULTIPLES], MULTIPLES // 41),
    "last write wins": (
        lambda i: pnp.zeros(2).at[i].set(f32([1, 2, 3])),
        [i32([0, 0, 0])],
        f32([3, 0]),
    ),
    "huge unsigned index": (lambda i: pnp.arange(3)[i], [np.uint32([2**32 - 1])], i32([2])),
    "huge unsigned start": (
        lambda i: lax.dynamic_slice(pnp.arange(3), [i], [1]),
        [np.uint32(2**31)],
        i32([2]),
    ),
    "slice of a slice": (
        lambda x, i, j: lax.dynamic_slice(lax.dynamic_slice(x, [i], [5]), [j], [2]),
        [np.arange(12, dtype=i32), i32(2), i32(6)],
        i32([5, 6]),
    ),
}


@pytest.mark.parametrize("way", [*WAYS, "folded"])
@pytest.mark.parametrize("name", EDGES)
def test_edge(name, way):
    function, args, expected = EDGES[name]
    if way == "folded":  # XLA computes with constants while compiling, by other code
        result = plax.jit(lambda: function(*map(pnp.asarray, args)))()
    else:
        result = WAYS[way](function)(*map(pnp.asarray, args))
    np.testing.assert_array_equal(np.asarray(result), expected, strict=True)
    is_zero = expected == 0
    assert (
        np.signbit(np.asarray(result)[is_zero]) == np.signbit(np.asarray(expected)[is_zero])
    ).all()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_max_over_zeros_is_negative_only_if_all_are(way):
    zeros = f32([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0]])
    assert np.signbit(way(lambda x: pnp.max(x, 1))(zeros)).tolist() == [False, False, True]


@pytest.mark.parametrize("name", ["sinh", "cosh"])
@pytest.mark.parametrize(("dtype", "last"), [("float32", 89.4), ("float64", 710.4)])
def test_hyperbolic_functions_keep_their_digits_until_they_overflow(name, dtype, last):
    x = np.linspace(-last, last, 4001).astype(dtype)
    got = plax.jit(getattr(pnp, name))(plax.from_numpy(x))
    np.testing.assert_array_max_ulp(np.asarray(got), getattr(np, name)(x), 8)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 4095), (4095, 1), (63, 65), (64, 64), (2, 2048), (700, 30)])
def test_extrema_keep_nan_and_infinity_around_the_size_where_xla_changes_kernel(shape, dtype):
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    x.flat[[5, 900, 901]] = NAN, INF, -INF

    def extrema(x):
        return x.max(), x.max(0), x.min(1)

    results = plax.jit(extrema)(plax.from_numpy(x))
    for got, want in zip(results, extrema(x), strict=True):
        np.testing.assert_array_equal(np.asarray(got), want, strict=True)
