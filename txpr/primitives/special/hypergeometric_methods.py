"""Three ways to evaluate a hypergeometric function, each with an estimate of its own error.

The power series cancels where the function oscillates, and crawls near the singular point at 1.
There the differential equation is followed outwards from near zero, which fails only if another of
its solutions outgrows the one that is wanted. A polynomial's often does, and it has a recurrence in
its degree instead. All work in float64.
"""

import math
from typing import NamedTuple, TypeAlias

from txpr.compose import select
from txpr.primitives.special.series import (
    INF,
    absolute,
    exp,
    fixed,
    is_pole,
    iterate,
    log,
    maximum,
    minimum,
    sqrt,
)
from txpr.values import Literal, Value

EPS = 2.0**-53
_MAX_TERMS, _MAX_STEPS, _MAX_DEGREE = 20_000, 4_000, 100_000
# Terms of each Taylor series along the way, which reaches a third of its radius at most.
_TAYLOR_TERMS = 38
_RESCALE = 2.0**300


class Gauss(NamedTuple):
    """`2F1(a + rest, b; c; z)`, where `rest` is a rounding error of `a` and `w` is `1 - z`."""

    a: Value
    rest: Value
    b: Value
    c: Value
    z: Value
    w: Value

    def second_factor(self, k: Value) -> Value:
        """What `b` adds to the ratio of term `k + 1` to term `k`."""
        return self.b + k

    def factor_bound(self, k: Value, divisor: Value) -> Value:
        """The most that `second_factor` over a divisor that grows with it can be from `k` on."""
        return maximum(absolute(self.b + k) / divisor, 1)

    def damping(self, k: Value, z: Value, w: Value) -> Value:
        """The coefficient of the slope in the differential equation, differentiated `k` times."""
        return (self.c + k) * w + (self.c - self.a - self.b - 1 - k) * z

    def moved(self, z: Value, w: Value, step: Value) -> tuple[Value, Value]:
        return z + step, w - step

    def distance(self, z: Value, w: Value) -> Value:
        """The distance from the point `z`, where `w` is `1 - z`, to this function's argument."""
        return select(self.z < 0.5, self.z - z, w - self.w)

    def is_polynomial(self) -> Value:
        return is_pole(self.a) & self.rest.equals(0)


class Kummer(Gauss):
    """`1F1(a + rest; c; z)`, the limit of Gauss's function. Both `b` and `w` must be 1."""

    def second_factor(self, k: Value) -> Value:
        return self.b

    def factor_bound(self, k: Value, divisor: Value) -> Value:
        return 1 / divisor

    def damping(self, k: Value, z: Value, w: Value) -> Value:
        return self.c + k - z

    def moved(self, z: Value, w: Value, step: Value) -> tuple[Value, Value]:
        return z + step, w

    def distance(self, z: Value, w: Value) -> Value:
        return self.z - z


class Estimate(NamedTuple):
    """The number `mantissa * exp(exponent)`, and its relative error, which is inf if unknown."""

    mantissa: Value
    exponent: Value
    error: Value

    def or_better(self, other: "Estimate") -> "Estimate":
        is_better = other.error < self.error
        return Estimate(*(select(is_better, *pair) for pair in zip(other, self, strict=True)))

    def value(self) -> Value:
        # In factors, as the exponential alone may leave the range that the product is in.
        root = exp(0.25 * self.exponent)
        return self.mantissa * root * root * root * root


class _Solution(NamedTuple):
    """A value and a slope, in units of `exp(exponent)`, with their errors' covariance in ulps."""

    value: Value
    slope: Value
    exponent: Value
    variance: Value
    covariance: Value
    slope_variance: Value

    def estimate(self, is_done: Value, slope_weight: Value | float = 1) -> Estimate:
        # At a root the error is measured against the values close by.
        size = absolute(self.value) + 1e-4 * absolute(self.slope * slope_weight)
        error = fixed(EPS * sqrt(absolute(self.variance)) / size)
        return Estimate(self.value, self.exponent, select(is_done & (error < INF), error, INF))


_Matrix: TypeAlias = tuple[Value, Value, Value, Value]


def _transformed(old: _Solution, matrix: _Matrix) -> _Solution:
    """Multiply by a matrix, given by rows, and add the rounding errors of doing so."""
    value, slope = (p * old.value + q * old.slope for p, q in (matrix[:2], matrix[2:]))
    norm = fixed(maximum(absolute(value) + absolute(slope), 1e-300))
    p, q, r, s = (fixed(x) / norm for x in matrix)
    top = p * old.variance + q * old.covariance, p * old.covariance + q * old.slope_variance
    bottom = r * old.variance + s * old.covariance, r * old.covariance + s * old.slope_variance

    def noise(left: Value, right: Value) -> Value:
        size = 2 * fixed(absolute(left * old.value) + absolute(right * old.slope))
        return size * size

    return _Solution(
        value / norm,
        slope / norm,
        old.exponent + log(norm),
        top[0] * p + top[1] * q + noise(p, q),
        top[0] * r + top[1] * s,
        bottom[0] * r + bottom[1] * s + noise(r, s),
    )


def _undifferentiable(x: Value) -> Value:
    """Zero, whose tangent is NaN unless that of `x` is zero too."""
    return (x - fixed(x)) * 1e300 * 1e300 * 0


def _power_series(f: Gauss, is_wanted: Value) -> tuple[_Solution, Value]:
    """The sum, with `z * w` times its derivative as the slope, and whether it has converged."""

    def step(f: Gauss, *state: Value) -> tuple[Value, list[Value]]:
        limit, _, k, term, ceiling, dust, total, moment, sizes, exponent = state
        first, second = (f.a + k) + f.rest, f.second_factor(k)
        shared = f.z / ((k + 1) * (f.c + k))
        ratio, k = first * (second * shared), k + 1
        term *= ratio
        # What the term would be without small factors, which its derivatives lack.
        ceiling *= fixed(
            maximum(absolute(first), 1) * absolute(maximum(absolute(second), 1) * shared)
        )
        # Terms that underflow may grow again where the divisor passes zero.
        dust = maximum(dust * fixed(absolute(ratio)), select(f.c + k < 1, 1e-280, 0, like=k))
        sizes += fixed(absolute(term)) + dust
        later = absolute(f.z) * minimum(
            *(
                maximum(absolute(f.a + k) / one, 1) * f.factor_bound(k, other)
                for one, other in ((k + 1, f.c + k), (f.c + k, k + 1))
            )
        )
        is_done = (f.c + k > 0) & (k > 3) & (ceiling * k < (0.1 * EPS) * sizes * (1 - later))
        unit = select(sizes > _RESCALE, 1 / _RESCALE, 1, like=k)
        sums = [x * unit for x in (term, ceiling, dust, total + term, moment + k * term, sizes)]
        exponent += select(sizes > _RESCALE, math.log(_RESCALE), 0, like=k)
        return ~is_done & (k < limit) & (sizes < INF), [limit, is_done, k, *sums, exponent]

    # Past a polynomial's end only its derivative by `a` changes, which may never settle.
    limit = select(f.is_polynomial(), minimum(300 - f.a, _MAX_TERMS), _MAX_TERMS)
    limit = fixed(select(is_pole(f.c), minimum(limit, -f.c), limit))
    zero, one = Literal(f.z.type, 0), Literal(f.z.type, 1)
    start = [limit, zero > 0, zero, one, one, zero, one, zero, one, zero]
    _, is_done, k, _, _, _, total, moment, sizes, exponent = iterate(
        step, f, is_wanted & (limit > 0), start
    )
    has_ended = is_wanted & f.is_polynomial() & (k >= -f.a)
    total = select(is_done, total, total + _undifferentiable(f.a))
    variance = fixed(sizes * sizes * (k + 1))
    slope = moment * minimum(absolute(f.w), 1)
    return _Solution(
        total, slope, exponent, variance, zero, variance * (k * k)
    ), is_done | has_ended


def by_series(f: Gauss, is_wanted: Value) -> Estimate:
    solution, is_done = _power_series(f, is_wanted)
    return solution.estimate(is_done)


def _taylor_step(f: Gauss, z: Value, w: Value, reach: Value) -> _Matrix:
    """What a step of `reach * z * w` does to a value and to `z * w` times its derivative."""

    def step(f: Gauss, *state: Value) -> tuple[Value, list[Value]]:
        z, w, reach, k, *columns = state
        spring = (f.a + k) * f.second_factor(k) * (reach * z * w) / (k + 1)
        damping = f.damping(k, z, w)
        new = []
        # Each has two terms, of which the later lacks a factor `reach`, and the two sums.
        for before, term, value, slope in (columns[:4], columns[4:]):
            following = (spring * before - damping * reach * term) / (k + 2)
            new += [term * reach, following, value + following * reach, slope + following * (k + 2)]
        return k < _TAYLOR_TERMS, [z, w, reach, k + 1, *new]

    zero, one = Literal(z.type, 0), Literal(z.type, 1)
    start = [z, w, reach, zero, one, zero, one, zero, zero, one, reach, one]
    *_, p, r, _, _, q, s = iterate(step, f, one > 0, start)
    new_z, new_w = f.moved(z, w, reach * z * w)
    growth = (new_z / z) * (new_w / w)
    return p, q, r * growth, s * growth


def by_continuation(f: Gauss, is_wanted: Value) -> Estimate:
    """Follow the differential equation out from near zero, for a positive `z` and `w`."""
    zero = Literal(f.z.type, 0)
    stiffness = fixed((absolute(f.a) + 1) * (absolute(f.b) + 1))

    def step(f: Gauss, *state: Value) -> tuple[Value, list[Value]]:
        stiffness, _, count, z, w, *solution = state
        # Short enough that neither solution grows or turns by much.
        rate = absolute(f.damping(zero, z, w)) + sqrt(stiffness * z * w)
        longest, left = fixed(1 / (3 + 0.5 * rate)), f.distance(z, w) / (z * w)
        is_last = left <= longest
        reach = select(is_last, left, longest)
        new = _transformed(_Solution(*solution), _taylor_step(f, z, w, reach))
        goes_on = ~is_last & (count < _MAX_STEPS) & (new.variance < EPS**-4)
        return goes_on, [stiffness, is_last, count + 1, *f.moved(z, w, reach * z * w), *new]

    near = fixed(minimum(0.5 * f.z, maximum(f.c, 1) / stiffness))
    z, w = f.moved(zero, Literal(f.z.type, 1), near)
    start, has_started = _power_series(f._replace(z=z, w=w), is_wanted)
    state = [stiffness, zero > 0, zero, z, w, *start]
    _, is_done, _, _, _, *solution = iterate(step, f, has_started, state)
    return _Solution(*solution).estimate(is_done)


def by_degree(f: Gauss, is_wanted: Value) -> Estimate:
    """Evaluate a polynomial by the recurrence in its degree.

    The slope is its difference from the polynomial of the degree before.
    """

    def step(f: Gauss, k: Value, *solution: Value) -> tuple[Value, list[Value]]:
        pull, carried = -f.b * f.z / (f.c + k), k * f.w / (f.c + k)
        new = _transformed(_Solution(*solution), (1 + pull, carried, pull, carried))
        return k + 1 < -f.a, [k + 1, *new]

    zero, one = Literal(f.z.type, 0), Literal(f.z.type, 1)
    is_wanted &= f.is_polynomial() & (f.a < 0) & (f.a > -_MAX_DEGREE)
    _, value, *rest = iterate(step, f, is_wanted, [zero, one, *[zero] * 5])
    solution = _Solution(value + _undifferentiable(f.a), *rest)
    return solution.estimate(is_wanted, f.a * minimum(absolute(f.w), 1))
