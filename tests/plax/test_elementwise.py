"""The elementwise functions: JAX's dtypes, NumPy's special values, and exact derivatives."""

import itertools
import math
import pickle

import jax
import ml_dtypes
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import grad, jit, lax
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator, sample
from txpr.types import DTYPES, KINDS

NAN, INF = math.nan, math.inf
f32 = np.float32

ANALYTIC = """
    exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh
    arccosh arctanh
""".split()
UNARY = """
    exp2 cbrt absolute fabs positive reciprocal square rint trunc modf frexp spacing signbit deg2rad
    rad2deg angle conjugate isfinite isposinf isneginf isreal iscomplex nan_to_num
""".split()
BINARY = """
    hypot arctan2 copysign nextafter heaviside fmod remainder float_power logaddexp logaddexp2
    isclose
""".split()


def calls(xp, names, *operands):
    return {name: getattr(xp, name)(*operands) for name in names}


def assert_alike(got, want, name):
    """Close in relative terms, and the same in zeros, infinities and their signs."""
    for ours, theirs in zip(plax.tree.leaves(got), plax.tree.leaves(want), strict=True):
        ours = np.asarray(ours)
        assert ours.dtype == theirs.dtype, name
        if ours.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs, name)
            continue
        limits = np.finfo(ours.dtype)
        for a, b in ((ours.real, theirs.real), (ours.imag, theirs.imag)):
            np.testing.assert_allclose(a, b, 32 * limits.eps, limits.smallest_normal, err_msg=name)
            is_zero = (a == 0) & (b == 0)
            np.testing.assert_array_equal(np.signbit(a[is_zero]), np.signbit(b[is_zero]), name)


@pytest.mark.parametrize("x64", [False, True])
def test_promotion_and_weakness_are_jaxs_for_every_pair(x64, option):
    option("enable_x64", x64)
    operands = [True, 1, 1.0, 1j, *(np.ones(1, d) for d in DTYPES.values() if KINDS[d] != "k")]
    with jax.enable_x64(x64):
        for a, b in itertools.product(operands, repeat=2):
            try:
                dtype, weak = jax.dtypes.result_type(a, b, return_weak_type_flag=True)
            except ValueError:
                with pytest.raises(plax.errors.DTypeError):
                    pnp.add(a, b)
                continue
            if dtype.kind == "i" and {np.result_type(x).name for x in (a, b)} & {
                "uint32",
                "uint64",
            }:
                dtype = np.dtype("i8")  # where JAX's int32 would wrap
            for total in (pnp.add(a, b), pnp.asarray(a) * pnp.asarray(b), pnp.where(True, a, b)):
                assert (total.dtype, total.weak_type) == (dtype, weak and dtype != "bool"), (a, b)


@pytest.mark.parametrize("spec", ["bf16[5] 0.1 0.9", "i8[5] 1 9"])
def test_values_and_dtypes_are_jaxs(spec):
    rng = generator(spec)
    x, y, n = sample(spec, rng), sample(spec, rng), sample("i32[5] -3 4", rng)

    def everything(xp, x, y, n):
        return (
            calls(xp, [*UNARY, "sinc", "arcsinh", "log2", "log10"], x),
            calls(xp, [*BINARY, "fmax", "fmin", "divmod"], x, y),
            calls(xp, ["gcd", "lcm"], 6 * n, n[::-1] * 4),
            [xp.ldexp(x, n), xp.bitwise_count(n), xp.angle(n + 1j, deg=True)],
            [xp.round(n * (0.26 + 0.31j), 1), xp.where(n > 0, size=4, fill_value=-1)],
            xp.select([n > 1, n > -1], [x, y], 7),
            xp.piecewise(x, [n < 1, n < -1], [lambda v, k: v * k, 3, lambda v, k: -v], 2),
        )

    expected = jax.jit(everything, static_argnums=0)(jax.numpy, x, y, n)
    assert_same(everything(pnp, *map(pnp.asarray, (x, y, n))), expected)
    if x.dtype == pnp.bfloat16:  # integers become float32, which is compiled below
        assert_same(jit(everything, static_argnums=0)(pnp, x, y, n), expected)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_real_values_are_numpys(dtype, way):
    sizes = np.array([0, 1e-30, 0.3, 1, 2.5, 7, 1e30, INF], dtype)
    x, y = np.meshgrid(*[[*sizes, *-sizes, np.array(NAN, dtype)]] * 2)

    def everything(xp, x, y):
        return calls(xp, ANALYTIC + UNARY, x[0]) | calls(xp, BINARY, x, y)

    results = way(lambda *args: everything(pnp, *args))(plax.from_numpy(x), plax.from_numpy(y))
    with np.errstate(all="ignore"):
        expected = everything(np, x, y) | {"float_power": np.power(x, y)}
    # A sum that cancels to zero has no relative accuracy.
    assert_same(results.pop("logaddexp2"), expected.pop("logaddexp2"))
    for name, want in expected.items():
        assert_alike(results[name], want, name)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_complex_functions_take_the_side_of_a_cut_that_a_zero_names(way):
    along = [0.0, 1e-5, 0.5, 2.0, -1e-5, -0.5, -2.0]
    on_axes = [(a, b) for a in along for b in (0.0, -0.0)]
    z = np.array([complex(*p[::order]) for p in on_axes for order in (1, -1)], "complex64")
    names = [name for name in ANALYTIC if name != "expm1"]
    results = way(lambda z: calls(pnp, names, z))(z)
    with np.errstate(all="ignore"):
        for name, want in calls(np, names, z.astype("complex128")).items():
            assert_alike(results[name], want.astype("complex64"), name)


def test_complex_infinities_are_the_same_compiled():
    parts = [0.0, 0.5, 2.0, INF, NAN]
    z = np.array([complex(a, b) for a in parts for b in parts], "complex64")
    names = "exp expm1 log log1p sqrt sinh cosh tanh arccos arcsinh arccosh arctanh abs".split()
    compiled = jit(lambda z: calls(pnp, names, z))(z)
    for name, eager in calls(pnp, names, z).items():
        assert_alike(compiled[name], np.asarray(eager), name)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_complex_numbers_are_ordered_as_in_numpy(way):
    x, y = np.meshgrid(*[np.complex64([1, 1 + 1j, 2 - 5j, complex(0, NAN), NAN])] * 2)
    names = "less less_equal greater greater_equal maximum minimum fmax".split()
    with np.errstate(invalid="ignore"):
        assert_same(way(lambda x, y: calls(pnp, names, x, y))(x, y), calls(np, names, x, y))


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(("dtype", "tens"), [("float32", 10), ("float64", 22)])
def test_powers_of_the_base_are_exact(dtype, tens, way):
    limits = np.finfo(dtype)
    n, m = np.arange(limits.minexp, limits.maxexp), np.arange(tens + 1)
    operands = [x.astype(dtype) for x in (n, 2.0**n, [10**k for k in m.tolist()] * np.ones(1))]
    results = way(lambda a, b, c: [pnp.exp2(a), pnp.log2(b), pnp.log10(c)])(
        *map(plax.from_numpy, operands)
    )
    assert_same(results, [operands[1], operands[0], m.astype(dtype)], 0)


EXACT = {
    "ldexp past the range of the power": (
        pnp.ldexp,
        [f32([2.0**-100, 2.0**100, 0, INF, 1]), np.int32([200, -200, 999, -999, 2**31 - 1])],
        f32([2.0**100, 2.0**-100, 0, INF, INF]),
    ),
    "frexp of a half's subnormal": (
        pnp.frexp,
        [np.float16(3 * 2.0**-24)],
        (np.float16(0.75), np.int32(-22)),
    ),
    "hypot without overflow": (pnp.hypot, [f32([3, 2.0**100]), f32([4, 1])], f32([5, 2.0**100])),
    "sign of a complex infinity": (
        pnp.sign,
        [np.complex64([complex(1, -INF), 0])],
        np.complex64([-1j, 0]),
    ),
    "isclose of large integers": (
        lambda x, y: pnp.isclose(x, y, 0, 1),
        [np.int32([2**30, 2**30, -(2**31)]), np.int32([2**30 + 1, 2**30 + 2, 2**31 - 1])],
        np.array([True, False, False]),
    ),
    "clip beyond the dtype": (
        lambda x: pnp.clip(x, -1, 300),
        [np.uint8([0, 255])],
        np.uint8([0, 255]),
    ),
    "round beyond every float": (
        lambda x: (x.round(400), x.round(-400)),
        [f32(1.5)],
        (f32(1.5), f32(0)),
    ),
    "gcd of extremes": (
        pnp.gcd,
        [np.int8([-128, 0, 89]), np.int8([6, -5, -55])],
        np.int8([2, 5, 1]),
    ),
    "remainders by zero": (lambda x: (x % 0, pnp.fmod(x, 0)), [np.int32(-7)], (np.int32(0),) * 2),
    "select_n clamps": (
        lambda n: lax.select_n(n, 5, 6, 7),
        [np.int32([-1, 1, 9])],
        np.int32([5, 6, 7]),
    ),
    "reduce_precision": (
        lambda x: lax.reduce_precision(x, 5, 10),
        [f32([2049, 2051, 65519, -65520, 1e-5, NAN])],
        f32([2048, 2052, 65504, -INF, 0, NAN]),
    ),
    "spacing without infinities": (
        lambda x: pnp.spacing(x).astype(f32),
        [np.array([1, -2], ml_dtypes.float8_e4m3fn)],
        f32([0.125, -0.25]),
    ),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("name", EXACT)
def test_exact(name, way):
    function, args, expected = EXACT[name]
    assert_same(way(function)(*map(pnp.asarray, args)), expected, 0)


def test_small_complex_numbers_keep_their_digits():
    z = np.complex64([1e-10 + 1e-20j])
    for run in (lambda f: f, jit):
        for result in run(lambda z: calls(pnp, "log1p expm1 sin sinh arcsin".split(), z))(
            z
        ).values():
            np.testing.assert_allclose(np.asarray(result).view(f32), z.view(f32), 1e-5)


COMPOSED = {
    "sinc": (pnp.sinc, [0, 1e-3, 0.15, 0.17, -2.3]),
    "complex sinc": (pnp.sinc, [0.1j, 1 + 1j]),
    "modf": (pnp.modf, [-1.5, 0.3]),
    "frexp": (lambda x: pnp.frexp(x)[0], [-5.0, 0.3]),
    "ldexp": (lambda x: pnp.ldexp(x, 3), [-5.0, 0]),
    "copysign": (lambda x: pnp.copysign(x, x[::-1]), [-5.0, 0.3]),
    "fmax": (lambda x: pnp.fmax(x, np.array([NAN, 1, 1])), [0.0, 0, 2]),
    "angle": (pnp.angle, [1 + 2j, -1 - 1j]),
    "logaddexp2": (lambda x: pnp.logaddexp2(x, x[::-1]), [1.0, 2, 5]),
    "complex logaddexp": (lambda x: pnp.logaddexp(x, x[::-1]), [1 + 3j, 2 + 9j]),
    "complex log2": (pnp.log2, [1 + 3j]),
    "piecewise": (lambda x: pnp.piecewise(x, [x > 0], [pnp.sqrt, pnp.square]), [-2.0, 2]),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_compositions_have_derivatives_to_second_order(name):
    function, point = COMPOSED[name]
    as_list = lambda x: plax.tree.leaves(function(x))  # noqa: E731
    check_derivatives(as_list, [plax.from_numpy(np.array(point))], generator(name))


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (pnp.arcsinh, 1e30, 1e-30),
        (pnp.arccosh, 1e30, 1e-30),
        (pnp.arcsin, 1 - 2.0**-23, 2048),
        (pnp.arctanh, 1 - 2.0**-23, 2.0**22),
        (pnp.arccos, 1.0, -INF),
        (pnp.cbrt, 0.0, INF),
        (pnp.sinc, 1e-4, -1e-4 * math.pi**2 / 3),
        (grad(pnp.sinc), 0.0, -(math.pi**2) / 3),
        (lambda x: pnp.hypot(x, x), 1e30, math.sqrt(2)),
        (lambda x: pnp.hypot(x, 0), 0.0, 0),
        (lambda x: pnp.modf(x)[0], -2.0, 1),
        (lambda x: x % -2, 4.0, 1),
        (lambda x: lax.clamp(x, x, x), 1.0, 1),
        (lambda x: lax.clamp(0.0, x, 1.0), 1.0, 0),
        (lambda x: pnp.select([x > 0], [pnp.log(x)], x), -1.0, 1),
    ],
)
def test_slopes_in_the_tails_and_at_singular_points(function, x, slope):
    for derivative in (grad(function), lambda x: plax.jvp(function, (x,), (1.0,))[1]):
        np.testing.assert_allclose(derivative(x), slope, 1e-5)


@pytest.mark.parametrize(
    ("action", "kind", "words"),
    [
        (lambda x: pnp.where(x, x), ValueError, "where: give both"),
        (lambda x: pnp.where(x, x, x, size=1), ValueError, "where: give both"),
        (lambda x: pnp.select([x], []), ValueError, "select: .* got 1 and 0"),
        (lambda x: pnp.piecewise(x, [x], [1, 2, 3]), ValueError, "1 or 2 pieces"),
        (lambda x: pnp.gcd(x, 2), TypeError, "gcd: .*integer"),
        (lambda x: pnp.ldexp(x, x), TypeError, "ldexp: the exponent"),
        (lambda x: pnp.hypot(x, 1j), TypeError, "hypot: .*floating"),
        (lambda x: pnp.clip(x * 1j, 0, 1), TypeError, "clip"),
        (lambda x: pnp.round(x, out=x), TypeError, "out="),
        (lambda x: lax.select_n(x > 0, x, x, x), TypeError, "among 3 cases"),
        (lambda x: lax.reduce_precision(x, 0, 1), TypeError, "1 exponent bit"),
        (lambda x: lax.bitcast_convert_type(x, "float64"), ValueError, "last axis of size 2"),
    ],
)
def test_bad_input(action, kind, words):
    with pytest.raises(kind, match=words) as caught:
        action(pnp.ones(3))
    assert isinstance(caught.value, plax.errors.Error)


def test_functions_pickle_by_name():
    for function in (pnp.tanh, pnp.log2, pnp.less, pnp.add, pnp.logical_or, lax.bitwise_and):
        assert pickle.loads(pickle.dumps(function)) is function


def test_assigning_to_a_result_leaves_the_operand_alone():
    x = pnp.ones(1, "uint8")
    results = calls(pnp, "abs floor trunc round conj positive clip nan_to_num".split(), x)
    for y in (*results.values(), pnp.maximum.reduce(x, ()), pnp.bitwise_or.accumulate(x)):
        y[0] = 7
    assert x.tolist() == [1]


TRANSCENDENTAL = (
    "expm1 log1p exp2 log2 log10 cbrt tan arcsin arccos arctan sinh cosh arcsinh arctanh"
)


@pytest.mark.parametrize("name", [*TRANSCENDENTAL.split(), "power", "arctan2"])
def test_eager_results_are_rounded_correctly_on_any_processor(name):
    operands = np.random.default_rng(0).uniform(0.01, 1, (getattr(np, name).nin, 2000)).astype(f32)
    assert_same(
        getattr(pnp, name)(*operands), getattr(np, name)(*operands.astype(float)).astype(f32), 0
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_eager_roots_and_powers_of_whole_numbers_are_exact(dtype):
    n = pnp.arange(1, 200, dtype=dtype)
    assert_same([pnp.cbrt(n * n * n), pnp.power(n, pnp.full_like(n, 3))], [n, n * n * n], 0)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_slopes_of_lengths_and_angles_far_away(way):
    x, y = f32([INF, 2, -INF, 3e38]), f32([5, -INF, INF, 3e38])
    half = 0.5**0.5
    length = [f32([1, 0, -half, half]), f32([0, -1, half, half])]
    for function in (pnp.hypot, lambda x, y: abs(plax.lax.complex(x, y))):
        assert_same(way(plax.vmap(plax.grad(function, (0, 1))))(x, y), length)
    assert_same(way(plax.vmap(plax.grad(pnp.arctan2, (0, 1))))(x, y), [f32([0] * 4)] * 2)
