"""Special functions and distributions against mpmath, at random points of their whole range.

By default a few points are tried eagerly, and a share of the rows is compiled and differentiated.
`PLAX_TEST_POINTS=100` does all of it to every row, at that many points, in a quarter of an hour.
"""

import functools
import math
import os

import mpmath as mp
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax.scipy import special, stats
from tests.plax.whole_range.points import Draw
from tests.plax.whole_range.table import ROWS
from tests.support import generator
from txpr.primitive import PRIMITIVES
from txpr.primitives.special.rules import Special

IS_THOROUGH = "PLAX_TEST_POINTS" in os.environ
POINTS = int(os.environ.get("PLAX_TEST_POINTS", "8"))
SHARE = ["gammaln", "kl_div", "expi", "poisson.logpmf", "binom.logpmf", "gamma.logsf"]
CASES = [(name, dtype) for name in ROWS for dtype in ("float32", "float64")]
SLOW_CASES = CASES if IS_THOROUGH else [(name, "float32") for name in SHARE]

# Relative errors of values. Slopes may have ten times as much.
TOLERANCE = {"float32": 2e-5, "float64": 2e-13}
# What the hypergeometric functions vouch for.
VOUCHED = {"float32": 1e-5, "float64": 1e-8}


@functools.cache
def points(name, dtype):
    """The rows of a distribution share theirs."""
    draw = Draw(generator(name.partition(".")[0]), dtype)
    rows = np.array([ROWS[name].point(draw) for _ in range(POINTS)])
    return rows.astype(np.result_type(dtype, 1j) if rows.dtype.kind == "c" else dtype)


def arguments(name, dtype):
    return [plax.from_numpy(column) for column in points(name, dtype).T]


def exactly(definition, rows):
    """With enough digits to add the least of the arguments to the greatest."""
    results = []
    for row in rows.tolist():
        exponents = [math.frexp(part)[1] for x in row for part in (x.real, x.imag)]
        with mp.workprec(256 + 64 * ((max(0, *exponents) - min(0, *exponents)) // 64)):
            results.append(complex(definition(*map(mp.mpmathify, row))))
    return np.array(results) if rows.dtype.kind == "c" else np.real(results)


@functools.cache
def values_and_floors(name, dtype):
    row, rows = ROWS[name], points(name, dtype)
    return exactly(row.definition, rows), exactly(row.floor, rows).real


def exact_slope(definition, position):
    def slope(*args):
        x, moved = args[position], list(args)
        step = min(abs(mp.re(x)) or 1, abs(mp.im(x)) or 1, 1) * mp.mpf(2) ** -90
        with mp.extraprec(max(0, mp.mag(x)) // 64 * 64):
            moved[position] += step
            return (definition(*moved) - definition(*args)) / step

    return slope


def assert_right(name, dtype, got, want, floor, factor, is_excused):
    """Relatively, however small. An exponential multiplies a rounding error by its argument."""
    limits, got = np.finfo(dtype), np.asarray(got)
    assert got.dtype == points(name, dtype).dtype
    depth = np.abs(np.nan_to_num(np.log(np.abs(values_and_floors(name, dtype)[0])), False, 0, 0, 0))
    vouched = VOUCHED[dtype] if ROWS[name].may_give_up else 0
    slack = factor * (TOLERANCE[dtype] * (1 + depth / 10) + vouched)
    is_right = np.abs(got - want) <= slack * (np.abs(want) + floor) + 1e4 * float(limits.tiny)
    is_lost = ~np.isfinite(got) if np.iscomplexobj(got) else np.isnan(got)
    overflows = ~np.isfinite(rounded := want.astype(got.dtype))
    is_right = np.where(overflows, (got == rounded) | is_lost, is_right)
    wrong = ~(is_right | is_excused)
    assert not wrong.any(), (points(name, dtype)[wrong], got[wrong], want[wrong])


@np.errstate(all="ignore")
def assert_values(name, dtype, function):
    got = function(*arguments(name, dtype))
    has_given_up = np.isnan(got) & ROWS[name].may_give_up
    assert has_given_up.mean() < 0.2
    assert_right(name, dtype, got, *values_and_floors(name, dtype), 1, has_given_up)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_eager_values(name, dtype, monkeypatch):
    assert_values(name, dtype, ROWS[name].function)
    # The formulae that XLA would compile.
    for primitive in PRIMITIVES.complete().values():
        if isinstance(primitive, Special):
            monkeypatch.setattr(primitive, "shortcut", None)
    assert_values(name, dtype, ROWS[name].function)


@pytest.mark.parametrize(("name", "dtype"), SLOW_CASES)
def test_compiled_values(name, dtype):
    assert_values(name, dtype, plax.jit(ROWS[name].function))


@pytest.mark.parametrize(("name", "dtype"), SLOW_CASES)
@np.errstate(all="ignore")
def test_compiled_slopes(name, dtype):
    row, rows, limits = ROWS[name], points(name, dtype), np.finfo(dtype)
    positions = [i for i in range(rows.shape[1]) if i not in row.fixed]

    def slopes(*args):
        def function(*moved):
            given = dict(zip(positions, moved, strict=True))
            return row.function(*(given.get(i, x) for i, x in enumerate(args)))

        result, pullback = plax.vjp(function, *(args[i] for i in positions))
        return pullback(pnp.ones_like(result))

    values, floors = values_and_floors(name, dtype)
    # The chain rule passes through the value, which must itself be in range.
    is_in_range = (np.abs(values) < limits.max) & (np.abs(values) > 1e4 * limits.tiny)
    for i, got in zip(positions, plax.jit(slopes)(*arguments(name, dtype)), strict=True):
        gave_up = ~np.isfinite(got) & is_in_range
        assert gave_up.mean() < 0.2
        floor = 0.1 * (np.abs(values) + floors) / np.maximum(np.abs(rows[:, i]), 1)
        want = exactly(exact_slope(row.definition, i), rows)
        assert_right(name, dtype, got, want, floor, 10, gave_up | ~is_in_range)


# The others are complex, or do arithmetic of their own before the call.
HALVED = [x for x in ROWS if not x.startswith(("complex", "wofz", "multinomial", "dirichlet"))]


@pytest.mark.parametrize("dtype", [pnp.float16, pnp.bfloat16])
@pytest.mark.parametrize("name", HALVED if IS_THOROUGH else SHARE)
def test_half_precision_is_single_precision_rounded_once(name, dtype):
    function, args = ROWS[name].function, [x.astype(dtype) for x in arguments(name, "float32")]
    got, want = function(*args), function(*(x.astype("float32") for x in args)).astype(dtype)
    assert got.dtype == dtype
    limits = pnp.finfo(dtype)
    np.testing.assert_allclose(got.astype("f4"), want.astype("f4"), float(limits.eps), 1e-37)


def test_every_function_has_a_row():
    # These have tests of their own, with arguments that are not single numbers.
    others = "bernoulli logsumexp softmax log_softmax sph_harm_y bernoulli.ppf"
    others += " dirichlet.pdf multinomial.pmf multivariate_normal.logpdf multivariate_normal.pdf"
    names = {*special.__all__}
    for family in stats.__all__:
        names |= {f"{family}.{key}" for key in getattr(getattr(stats, family), "__all__", ())}
    assert names - {name.partition(" ")[0] for name in ROWS} == {*others.split()}
