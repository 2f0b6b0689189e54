"""The hypergeometric functions of Kummer and of Gauss.

A transformation takes the argument to the positive axis. Methods are then tried in turn, in
float64, until one vouches for its result. If none does, the result is NaN.
"""

import math

from txpr.compose import convert, select
from txpr.primitives.special.gamma import by_size, gamma_sign, log_poch
from txpr.primitives.special.hypergeometric_methods import (
    EPS,
    Estimate,
    Gauss,
    Kummer,
    by_continuation,
    by_degree,
    by_series,
)
from txpr.primitives.special.log_gamma import lgamma
from txpr.primitives.special.rules import special
from txpr.primitives.special.series import (
    INF,
    NAN,
    absolute,
    by_width,
    cases,
    exp,
    fixed,
    is_nan,
    is_odd,
    is_pole,
    is_whole,
    log,
    log1p,
    minimum,
    nearest,
    nested,
    scaled,
    sin_pi,
    sqrt,
)
from txpr.types import F64
from txpr.values import Literal, Value

# For float32 and float64, the error that ends the search, and the error that is still accepted.
_GOOD, _TOLERABLE = (1e-8, 1e-13), (1e-5, 1e-8)
_ASYMPTOTIC_TERMS = 48


def _difference(x: Value, y: Value) -> tuple[Value, Value]:
    """`x - y`, and its rounding error, which decides how near it is to a pole."""
    less, more = by_size(x, -y)
    total = less + more
    return total, fixed(less - (total - more))


def _improved(best: Estimate, f: Gauss, is_wanted: Value, good: float) -> Estimate:
    """Try the methods that are slower than the series, where that has not sufficed."""
    is_inside = (f.z > 0) & (f.z < INF) & (f.w > 0) & ~is_pole(f.c)
    best = best.or_better(by_continuation(f, is_wanted & is_inside & (best.error > good)))
    return best.or_better(by_degree(f, is_wanted & (best.error > good)))


def _asymptotic_step(k: Value, inner: Value, a: Value, b: Value, z: Value) -> Value:
    return (a + (k - 1)) * (b + (k - 1)) / (k * z) * (1 + inner)


def _far_out(f: Kummer, gap: Value) -> Estimate:
    """The asymptotic series of `exp(-z)` times the function, where `gap` is `c - a`."""
    operands = gap, 1 - f.a, f.z
    total, shorter = (
        1 + nested(_asymptotic_step, _ASYMPTOTIC_TERMS - x, *operands) for x in (0, 8)
    )
    sizes = 1 + nested(lambda *x: absolute(_asymptotic_step(*x)), _ASYMPTOTIC_TERMS, *operands)
    # Below zero 1 / gamma(a) is reflected, so that `rest` counts beside a pole.
    whole = nearest(f.a)
    sine = sin_pi((f.a - whole) + f.rest) * select(
        is_odd(whole), -1 / math.pi, 1 / math.pi, like=gap
    )
    factor = gamma_sign(f.c) * select(f.a < 0.5, sine, 1)
    ratio = select(f.a < 0.5, lgamma(f.c) + lgamma(1 - f.a), log_poch(f.a, gap))
    exponent = ratio - scaled(gap, log(f.z))
    # The other solution, which falls as exp(-z), is left out.
    other = lgamma(f.c) - lgamma(gap) - f.a * log(f.z) - f.z - exponent
    omitted = select(f.z < INF, exp(other) / absolute(factor), 0)
    error = fixed((absolute(total - shorter) + EPS * sizes) / absolute(total) + omitted)
    is_usable = (f.z > 100) & (error < INF) & ~f.is_polynomial()
    return Estimate(factor * total, exponent, select(is_usable, error, INF))


@special(x=lambda out, a, b, x: scaled(a / b, hyp1f1(a + 1, b + 1, x)))
def hyp1f1(a: Value, b: Value, x: Value) -> Value:
    dtype, good, tolerable = x.dtype, by_width(x, *_GOOD), by_width(x, *_TOLERABLE)
    a, b, x = (convert(operand, F64) for operand in (a, b, x))
    is_infinite = is_pole(b) & ~(is_pole(a) & (a >= b))
    is_undefined = is_nan(x) | ~(absolute(a) + absolute(b) < INF)

    # Kummer's transformation, which gives the factor exp(x).
    is_mirrored = (x < 0) & ~is_pole(b)
    gap, rest = _difference(b, a)
    one, z = Literal(x.type, 1), select(is_mirrored, -x, x)
    f = Kummer(select(is_mirrored, gap, a), select(is_mirrored, rest, 0), one, b, z, one)

    far = _far_out(f, select(is_mirrored, a, gap))
    is_wanted = ~is_infinite & ~is_undefined & (far.error > good)
    length = z - select(b > 0, b, 2 * b) + sqrt(absolute(f.a * z / (absolute(b) + 1)))
    is_wanted &= (length < 2e4) | f.is_polynomial()
    best = _improved(by_series(f, is_wanted), f, is_wanted, good)
    best = best._replace(exponent=best.exponent + select(is_mirrored, x, 0))
    best = best.or_better(far._replace(exponent=far.exponent + select(is_mirrored, 0, x)))
    result = cases(
        (is_undefined, NAN),
        (is_infinite, INF),
        (x.equals(INF) & ~is_pole(a), gamma_sign(a) * gamma_sign(b) * INF),
        (best.error < tolerable, best.value()),
        otherwise=Literal(x.type, NAN),
    )
    return convert(result, dtype)


def _degree(a: Value, rest: Value | None = None) -> Value:
    """The degree of the polynomial that the upper parameter `a` makes of the series, or inf."""
    return select(is_pole(a) if rest is None else is_pole(a) & rest.equals(0), -a, INF)


def _transformed(a: Value, b: Value, c: Value, x: Value) -> tuple[Gauss, Value]:
    """A function that is easier to evaluate, and the power of `1 - x` that it lacks."""
    from_a, from_b = (_degree(*_difference(c, y)) for y in (a, b))
    degree = minimum(_degree(a), _degree(b))
    is_shorter = (minimum(from_a, from_b) < degree) & ~is_pole(c)
    # Euler's transformation, if it gives a shorter polynomial, or else Pfaff's below zero.
    is_pfaff = (x < 0) & degree.equals(INF) & ~is_shorter
    is_a_first = cases(
        (is_shorter, from_a < from_b), (is_pfaff, a < b), otherwise=_degree(a) < _degree(b)
    )
    first, second = select(is_a_first, a, b), select(is_a_first, b, a)
    mirrored, rest = _difference(c, first)
    is_mirrored = is_shorter | is_pfaff
    f = Gauss(
        select(is_mirrored, mirrored, first),
        select(is_mirrored, rest, 0),
        select(is_shorter, c - second, second),
        c,
        select(is_pfaff, x / (x - 1), x),
        select(is_pfaff, 1 / (1 - x), 1 - x),
    )
    return f, select(is_shorter, mirrored - second, select(is_pfaff, -second, 0))


def _at_one(a: Value, b: Value, c: Value) -> Value:
    """`2F1(a, b; c; 1)`, by Gauss's summation theorem."""
    gap = c - a - b
    signs = gamma_sign(c) * gamma_sign(c - a) * gamma_sign(c - b)
    diverged = gamma_sign(a) * gamma_sign(b) * gamma_sign(c) * INF
    return select(gap > 0, signs * exp(log_poch(c - a, a) - log_poch(gap, a)), diverged)


@special(x=lambda out, a, b, c, x: scaled(a * b / c, hyp2f1(a + 1, b + 1, c + 1, x)))
def hyp2f1(a: Value, b: Value, c: Value, x: Value) -> Value:
    dtype, good, tolerable = x.dtype, by_width(x, *_GOOD), by_width(x, *_TOLERABLE)
    a, b, c, x = (convert(operand, F64) for operand in (a, b, c, x))
    f, power = _transformed(a, b, c, x)
    size = absolute(a) + absolute(b) + absolute(c)
    is_undefined = is_nan(x) | ~(size < INF)
    is_infinite = is_pole(c) & (_degree(f.a) > -c)
    is_infinite |= (x > 1) & ~(f.is_polynomial() & is_whole(power))

    is_wanted = ~is_undefined & ~is_infinite
    # Large parameters make the differential equation stiff, and then a long series is quicker.
    is_quick = (f.w > select(size > 100, 0.003, 0.05, like=x)) | ((f.w > 0) & (c - f.a - f.b > 20))
    best = by_series(f, is_wanted & (is_quick | f.is_polynomial()))
    best = _improved(best, f, is_wanted, good)
    growth = scaled(power, select(x > 1, log(x - 1), log1p(-x)))
    value = best._replace(exponent=best.exponent + growth).value()
    result = cases(
        (is_undefined, NAN),
        (is_infinite, select(x.equals(0), 1, INF, like=x)),
        (f.a.equals(0) & power.equals(0) & absolute(x).equals(INF), 1),
        (x.equals(1) & ~f.is_polynomial(), _at_one(a, b, c)),
        (best.error < tolerable, select((x > 1) & is_odd(power), -value, value)),
        otherwise=Literal(x.type, NAN),
    )
    return convert(result, dtype)
