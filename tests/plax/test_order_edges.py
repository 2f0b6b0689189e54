"""Order and running reductions where they are awkward: NaN, ties, zeros, long axes, bad input."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.emit import emit
from plax import lax
from tests.support import WAYS, assert_same

NAN, INF = np.nan, np.inf
f32, i32 = np.float32, np.int32
AWKWARD = f32([0.0, -NAN, INF, -0.0, NAN, -2, -1e-45])


def slope(function):
    return plax.grad(lambda x: function(x).sum())


EDGES = {
    "argsort": (pnp.argsort, AWKWARD, i32([5, 6, 0, 3, 2, 1, 4])),
    "sort keeps signs": (
        lambda x: pnp.signbit(pnp.sort(x)),
        AWKWARD,
        f32([1, 1, 0, 1, 0, 1, 0]) > 0,
    ),
    "largest": (lambda x: lax.top_k(x, 5)[1], AWKWARD, i32([1, 4, 2, 0, 3])),
    "smallest": (lambda x: lax.top_k(x, 6, largest=False)[1], AWKWARD, i32([5, 6, 0, 3, 2, 1])),
    "extreme integers": (
        lambda x: lax.top_k(x, 3)[1],
        i32([-(2**31), 2**31 - 2, 1 - 2**31, 2**31 - 1]),
        i32([3, 1, 2]),
    ),
    "small integers": (lambda x: lax.top_k(x, 1)[1], i32([0, 1, -1, 2, 1]), i32([3])),
    "complex NaN": (pnp.argsort, np.complex64([2, complex(1, NAN), 1 + 5j]), i32([2, 1, 0])),
    "bfloat16 cumsum": (
        lambda x: pnp.cumsum(x.astype(pnp.bfloat16))[-1].astype(f32),
        np.ones(5000, f32),
        f32(4992),
    ),
    "long cumsum": (lambda x: pnp.cumsum(x)[-1], np.full(200_000, 0.1, f32), f32(20_000)),
    "long cumlogsumexp": (lambda x: lax.cumlogsumexp(x)[-1], np.zeros(2**17, f32), f32(11.783502)),
    "long cummax": (
        lambda x: pnp.isnan(lax.cummax(x)).sum(),
        np.where(np.arange(8192) == 192, NAN, 1).astype(f32),
        i32(8000),
    ),
    "cumlogsumexp of infinities": (
        lax.cumlogsumexp,
        f32([-INF, -INF, 1, INF, INF]),
        f32([-INF, -INF, 1, INF, INF]),
    ),
    "median of infinities": (
        lambda x: pnp.median(x, 1),
        f32([[1, 2, INF], [1, INF, INF]]),
        f32([2, INF]),
    ),
    "median near overflow": (pnp.median, f32([-3e38, 3e38]), f32(0)),
    "interp beside infinity": (
        lambda f: pnp.interp(f32([0, 1]), f32([0, 1]), f),
        f32([1, INF]),
        f32([1, INF]),
    ),
    "isin by value": (
        lambda x: pnp.isin(x, -pnp.arange(1, 50)),
        np.uint32([2**32 - 1]),
        np.array([False]),
    ),
    "search by value": (
        lambda x: pnp.searchsorted(x, i32([-1, 2])),
        np.uint32([1, 2**31]),
        i32([0, 1]),
    ),
    "elements on edges": (lambda x: pnp.histogram(x, 41)[0], np.arange(42.0), f32([1] * 40 + [2])),
    "unwrap half a turn": (lambda x: pnp.unwrap(x, period=82), f32([0, 41, 164]), f32([0, 41, 82])),
    "nanargmax of -inf": (pnp.nanargmax, f32([NAN, -INF]), i32(1)),
    "narrow kaiser": (lambda beta: pnp.kaiser(3, beta), f32(200), f32([0, 1, 0])),
    "slope of cummax at ties": (
        slope(lambda x: lax.cummax(x)[-2:]),
        f32([1, 3, 3, 2, 3]),
        f32([0, 5 / 6, 5 / 6, 0, 1 / 3]),
    ),
    "slope of cumprod at zeros": (slope(pnp.cumprod), f32([2, 0, 3, 0]), f32([1, 8, 0, 0])),
    "slope of cumprod from infinity": (
        lambda x: plax.jvp(pnp.cumprod, [x], [pnp.ones(2)])[1][0],
        f32([INF, 2]),
        f32(1),
    ),
    "slope of cumlogsumexp past -inf": (
        slope(lambda x: lax.cumlogsumexp(x)[2:]),
        f32([-INF, -INF, 0, 0]),
        f32([0, 0, 1.5, 0.5]),
    ),
    "slope of cumsum up to a mask": (
        slope(lambda x: pnp.where(x > 0, pnp.cumsum(pnp.log(x)), 0)),
        f32([1, 2, 0]),
        f32([2, 0.5, 0]),
    ),
    "slope of nanvar": (slope(pnp.nanvar), f32([1, NAN, 3]), f32([-1, 0, 1])),
    "slope of nanmedian": (slope(pnp.nanmedian), f32([1, NAN, 3]), f32([0.5, 0, 0.5])),
    "slope of interp at a repeated knot": (
        slope(lambda x: pnp.interp(x, f32([0, 1, 1]), f32([0, 2, 5]))),
        f32([0.5, 1, 2]),
        f32([2, 0, 0]),
    ),
    "slope of unique": (slope(lambda x: pnp.unique(x, size=2)), f32([3, 1, 3]), f32([1, 1, 0])),
}


@pytest.mark.parametrize("name", EDGES)
def test_edge(name):
    function, x, expected = EDGES[name]
    for way in WAYS.values():
        assert_same(way(function)(pnp.asarray(x)), expected)


@pytest.mark.parametrize("name", [name for name in EDGES if EDGES[name][1] is AWKWARD])
def test_the_order_holds_where_xla_folds_constants(name):
    function, x, expected = EDGES[name]
    assert_same(plax.jit(lambda: function(pnp.asarray(x)))(), expected)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_cummax_over_zeros_is_negative_only_while_all_are(way):
    assert np.signbit(way(lax.cummax)(f32([-0.0, 0.0, -0.0]))).tolist() == [True, False, False]


def test_the_forms_for_accelerators_give_the_same_results(monkeypatch):
    def function(x):
        running = [
            slope(lambda x, f=f: f(x, 0, f is lax.cummin))(x) for f in (lax.cumprod, lax.cummin)
        ]
        return pnp.argsort(pnp.log(x)), lax.cumlogsumexp(x), running

    x = f32([2, -1, 0, 3, -1, 0.5, 0])
    monkeypatch.setattr("lowering.pipeline.emit", lambda tape, *_, **__: emit(tape, "cuda"))
    compiled = plax.jit(function)
    assert "while" not in compiled.lower(x).as_text()
    assert_same(compiled(x), function(pnp.asarray(x)))


def test_sizes_may_depend_on_values_under_grad():
    x = f32([3, -1, 3, 2])
    assert_same(slope(lambda x: pnp.unique(pnp.extract(x > 0, x)) ** 2)(x), f32([6, 0, 0, 4]))


@pytest.mark.parametrize(
    ("function", "option"),
    [
        (pnp.nonzero, "size="),
        (pnp.unique, "size="),
        (lambda x: pnp.setxor1d(x, x), "size="),
        (pnp.bincount, "length="),
        (pnp.roots, "strip_zeros=False"),
        (lambda x: pnp.delete(x, x), "assume_unique_indices=True"),
        (lambda x: plax.ops.segment_sum(x, x), "num_segments="),
    ],
)
def test_jit_names_the_option_that_fixes_a_size(function, option):
    with pytest.raises(plax.errors.ConcretizationTypeError, match=option):
        plax.jit(function)(pnp.arange(3))


MISTAKES = {
    np.exceptions.AxisError: "np.sort(x, 2); np.cumsum(x, 2); lax.top_k(1.0, 1); np.diff(1.0)",
    IndexError: "np.insert(v, 5, 0); np.delete(v, [0, 4]); np.delete(v, v); np.compress(v, x, 0)",
    TypeError: "np.median(1j * v); np.unpackbits(v); np.packbits(v); np.bincount(v)",
    ValueError: """
        lax.sort((x, v)); lax.sort(x, num_keys=2); lax.top_k(v, 5); lax.top_k(v, -1)
        np.argsort(np.ones(300), dtype='int8'); np.partition(v, 4); np.cumulative_sum(x)
        np.searchsorted(x, v); np.searchsorted(v, v, 'middle'); np.searchsorted(v, v, sorter=x)
        np.nonzero(1); np.nonzero(x, size=-1); np.nonzero(x, size=1, fill_value=(1, 2, 3))
        np.quantile(v, 1.5); np.percentile(v, -1); np.quantile(v, 0.5, method='best')
        np.quantile(v, 0.5, weights=v); np.cov(x, v[:3]); np.cov(x, aweights=-v)
        np.pad(x, -1); np.pad(x, 1.5); np.pad(x, (1, 2, 3)); np.pad(x, 1, 'mirror')
        np.pad(x, 1, 'edge', constant_values=1); np.pad(v[:0], 1, 'wrap'); np.pad(x, (1, (2, 3)))
        np.histogram(v, 0); np.histogram(v / 0); np.histogram(v, [2, 1]); np.histogram(x, weights=v)
        np.histogramdd(x, [1, 2]); np.diff(v, -1); np.gradient(v[:1]); np.gradient(x, v)
        np.interp(v, v, v[:3]); np.interp(v, v, v, period=0); np.place(v, v, v)
        ops.segment_sum(x, np.arange(4)); ops.segment_sum(v, v); np.lexsort([])
        np.polyadd(x, v); np.polyder(v, -1); np.polyint(v, 2, v); np.poly(x); np.vander(x)
        np.polyfit(v, x, 1); np.polyfit(v, v, 3, cov=True); np.polydiv(v, v[:0])
        ops.segment_sum(v, np.arange(4), -1)
    """,
}


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (call.strip(), kind)
        for kind, calls in MISTAKES.items()
        for call in calls.strip().replace("\n", ";").split(";")
    ],
)
def test_mistakes_raise_what_numpy_users_catch(call, kind):
    names = {"np": pnp, "lax": lax, "ops": plax.ops, "x": pnp.ones((3, 4)), "v": pnp.ones(4)}
    with pytest.raises(kind) as caught:
        eval(call, names)
    assert isinstance(caught.value, plax.errors.Error)
    assert str(caught.value).startswith(call.partition("(")[0].partition(".")[2])
