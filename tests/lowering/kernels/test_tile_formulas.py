"""Each elementwise operation of the `tiles` kernel, on ordinary and extreme values."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import plax
import plax.numpy as pnp
import txpr
from lowering.kernels.tiles import formulas
from lowering.pipeline import prepare
from plax._interop.imported import function_of
from tests.kernels import EVERYWHERE, kernels, left_to_xla, needs_kernels
from tests.support import generator
from tests.tuning import compiled
from txpr.builder import bind_all, build
from txpr.types import DTYPES, ArrayType

pytestmark = needs_kernels

FLOATS = [0, -0.0, 1, -1, 0.5, 1.5, -2.5, 3, 7.25, 300, -1e4, 3e9, -3e9, np.inf, -np.inf, np.nan]
VALUES = {
    **dict.fromkeys(["f32", "bf16", "f16"], FLOATS),
    "i32": [0, 1, -1, 5, -7, 31, 32, 2**24 + 1, 2**31 - 1, -(2**31)],
    "u32": [0, 1, 5, 31, 32, 2**24 + 1, 2**31, 2**32 - 1],
    "bool": [False, True],
}
# The function in float64, the range to try, and the most units in the last place that it is off.
FUNCTIONS = {
    "exp": (np.exp, (-87, 88.7), 1.5),
    "expm1": (np.expm1, (-30, 88.7), 2),
    "log": (np.log, (0, 3e38), 1.5),
    "log1p": (np.log1p, (-1, 3e38), 2),
    "tanh": (np.tanh, (-12, 12), 3),
    "logistic": (scipy.special.expit, (-87, 30), 3),
    "sech_squared": (lambda x: np.cosh(x) ** -2, (-43, 43), 5),
    "erf": (scipy.special.erf, (-5, 5), 2),
    "erfc": (scipy.special.erfc, (-5, 9.1), 7),
    "sqrt": (np.sqrt, (0, 3e38), 0.5),
    "rsqrt": (lambda x: x**-0.5, (0, 3e38), 1.5),
    "sin": (np.sin, (-1e6, 1e6), 1),
    "cos": (np.cos, (-1e6, 1e6), 1),
}
ARITY = {"clamp": 3, "threefry2x32": 4}
ARITY |= dict.fromkeys("add sub mul div max min pow eq ne lt le gt ge and or xor".split(), 2)
ARITY |= dict.fromkeys(["shift_left", "shift_right_logical"], 2)
PARAMS = {
    "integer_pow": [{"exponent": n} for n in (0, 2, 3, 5, -1, -2)],
    "round": [{"ties": "even"}],
    "convert_element_type": [{"dtype": DTYPES[name]} for name in VALUES],
}


def run(calls, arrays):
    """By a kernel and by NumPy: each `(primitive, params, positions of its operands)`."""

    def body(*xs):
        made = (bind_all(name, [xs[i] for i in at], **params) for name, params, at in calls)
        return [x for results in made for x in results]

    tape = build("formulas", [ArrayType(x.shape, x.dtype) for x in arrays], body)
    tuned = prepare(tape, EVERYWHERE)
    assert kernels(tuned) and left_to_xla(tuned) <= {"convert_element_type"}
    function, args = function_of(tape), list(map(plax.from_numpy, arrays))
    with np.errstate(all="ignore"):
        wanted = txpr.interpret(tape, *arrays)
    return list(map(np.asarray, compiled(function, *args, target=EVERYWHERE)(*args))), wanted


def grid(name, count):
    with np.errstate(over="ignore"):
        return list(
            np.array([*itertools.product(VALUES[name], repeat=count)]).T.astype(DTYPES[name]).copy()
        )


@pytest.mark.parametrize("dtype", VALUES)
def test_every_formula_on_every_combination_of_special_values(dtype):
    kind = ArrayType((), DTYPES[dtype]).kind
    calls = [
        (name, params, range(ARITY.get(name, 1)))
        for name in formulas._FORMULAS[kind]
        if name != "select" and (name != "threefry2x32" or dtype == "u32")
        if (name, dtype) != ("abs", "u32")
        for params in PARAMS.get(name, [{}])
        if not (kind == "f" and params.get("dtype") == DTYPES["u32"])
    ]
    got, wanted = run(calls, grid(dtype, 3 if kind == "f" else 4))
    names = [call[:2] for call in calls for _ in range(2 if call[0] == "threefry2x32" else 1)]
    for (name, params), x, y in zip(names, got, wanted, strict=True):
        if ArrayType((), y.dtype).kind != "f":
            np.testing.assert_array_equal(x, y, f"{name} {params}")
            continue
        is_rounded = name in FUNCTIONS or name in ("pow", "erf_inv")
        ulps = 8 if y.dtype == np.float32 else 1
        slack = ulps * float(ml_dtypes.finfo(y.dtype).eps) if is_rounded else 0
        x, y = x.astype(np.float64), y.astype(np.float64)
        y = np.where(np.abs(y) < 2.0**-126, np.copysign(0, y), y)
        np.testing.assert_allclose(x, y, rtol=slack, err_msg=f"{name} {params}")
        np.testing.assert_array_equal(np.signbit(x[y == 0]), np.signbit(y[y == 0]), name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_error_of_a_function(name):
    exact, (low, high), most = FUNCTIONS[name]
    rng, count = generator(name), 5000
    logarithmic = rng.choice([-1, 1], count) * 10 ** rng.uniform(-36, 38.4, count)
    x = np.concatenate([logarithmic, rng.uniform(-3, 3, count), rng.uniform(low, high, count)])
    x = x.astype(np.float32)[(low < x) & (x < high)]
    (got,), _ = run([(name, {}, [0])], [x])
    wanted = exact(x.astype(np.float64))
    ulp = 2 ** (np.floor(np.log2(np.abs(wanted))) - 23)
    assert (np.abs(got - wanted) / ulp).max() <= most


def test_the_inverse_error_function_is_the_approximation_that_eager_draws_use():
    rng = generator("erf_inv")
    near_one = 1 - 2.0 ** -rng.uniform(1, 24, 5000)
    x = np.concatenate([rng.uniform(-1, 1, 5000), near_one, -near_one, 10.0 ** -np.arange(30)])
    (got,), (wanted,) = run([("erf_inv", {}, [0])], [x.astype(np.float32)])
    np.testing.assert_allclose(got, wanted, rtol=4 * 2.0**-23)


def test_a_product_is_rounded_before_it_is_added():
    x = generator("rounded").normal(size=(40, 33)).astype(np.float32)

    def function(x):
        return (0.3 * x - (0.3 * x).max(-1, keepdims=True)).max(-1)

    assert not pnp.any(compiled(function, x, target=EVERYWHERE)(x))


@pytest.mark.parametrize("divisor", [3, 0.9, -41, 2 - 2**-23, 1e-15, 1e-3, 3e38, 1e-37, 0, np.inf])
def test_a_division_by_one_number_is_correctly_rounded(divisor):
    rng = generator("division")
    x = rng.normal(size=4096) * 10.0 ** rng.integers(-18, 18, 4096)
    x = np.concatenate([FLOATS, [3e38, -3e38], np.arange(2000) * 41, x]).astype("f4")
    divisor = np.float32(divisor)
    got = np.asarray(compiled(pnp.divide, x, divisor, target=EVERYWHERE)(x, divisor))
    with np.errstate(all="ignore"):
        wanted = x / divisor
    wanted = np.where(np.abs(wanted) < 2.0**-126, np.copysign(0, wanted), wanted)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))
