"""Mistakes that array libraries have made in elementwise operations."""

import operator

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import grad
from tests.support import WAYS, assert_same

NAN, INF = np.nan, np.inf
f32, i32 = np.float32, np.int32
COMPARISONS = [getattr(operator, name) for name in "lt le gt ge eq ne".split()]


@pytest.fixture(params=WAYS)
def run(request):
    return lambda function, *args: WAYS[request.param](function)(*map(pnp.asarray, args))


def slopes(function):
    """The derivatives of an elementwise function of two arrays: forward, then reverse."""

    def both(x, y):
        ones = pnp.ones_like(x)
        forward = [
            plax.jvp(lambda x: function(x, y), (x,), (ones,))[1],
            plax.jvp(lambda y: function(x, y), (y,), (ones,))[1],
        ]
        return forward, grad(lambda x, y: function(x, y).sum(), (0, 1))(x, y)

    return both


def test_no_order_holds_with_nan(run):
    def compare(x, y):
        return [holds(x, y) for holds in COMPARISONS]

    x, y = f32([NAN, 1, NAN, 1]), f32([1, NAN, NAN, 2])
    assert_same(run(compare, x, y), compare(x, y))


def test_equality_is_of_values_and_not_of_objects(run):
    x = f32([1, NAN])
    assert_same(run(lambda x, y: [x == x, x == y], x, x.copy()), [np.array([True, False])] * 2)


@pytest.mark.parametrize("number", [1, 1.5, True, f32(0.5)])
def test_comparing_with_a_scalar_gives_bool_in_the_arrays_shape(number, run):
    def compare(x):
        return [holds(*pair) for holds in COMPARISONS for pair in ((x, number), (number, x))]

    x = i32([[0, 1, 2]])
    assert_same(run(compare, x), compare(x))


def test_pow_has_a_gradient_at_base_zero(run):
    results = run(slopes(pnp.power), f32([0, 0, 0, 0]), f32([0, 1, 2, 2.5]))
    assert_same(results, [f32([0, 1, 0, 0]), f32([0, 0, 0, 0])] * 2)
    assert run(grad(lambda x: x**0 + x**1 + x**2), 0.0) == 1


@pytest.mark.parametrize("function", [pnp.maximum, pnp.minimum, pnp.fmax])
def test_ties_are_split_alike_in_both_modes(function, run):
    assert_same(run(slopes(function), f32([1, INF]), f32([1, INF])), [f32([0.5, 0.5])] * 4)


def test_masks_select_and_do_not_multiply(run):
    x, y = f32([0, 4]), f32([1, 1])
    masked = lambda x, y: pnp.where(x > 0, pnp.log(x), y)  # noqa: E731
    assert_same(run(masked, x, y), f32([1, np.log(4)]))
    assert_same(run(slopes(masked), x, y), [f32([0, 0.25]), f32([1, 0])] * 2)
    floored = lambda x, y: pnp.maximum(pnp.sqrt(x), y)  # noqa: E731
    assert_same(run(slopes(floored), x, y), [f32([0, 0.25]), f32([1, 0])] * 2)


def test_the_gradient_of_a_quotient_does_not_square_the_divisor(run):
    x = f32([1e30, 1e-30])
    for by_x, by_y in run(slopes(pnp.divide), x, x):
        np.testing.assert_allclose([by_x, -by_y], [1 / x] * 2, 1e-6)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (i32([2**31 - 1, 2**24 + 1, -(2**31) + 1]), i32([1, 1, 3])),
        (i32([7, -7, 7, -7, 6]), i32([3, 3, -3, -3, -3])),
        (f32([7.5, -7.5, 7.5, -7.5, 1, -1]), f32([2, 2, -2, -2, 0.1, INF])),
    ],
)
def test_floor_division_is_exact_and_the_remainder_has_the_divisors_sign(x, y, run):
    assert_same(run(lambda x, y: (x // y, x % y), x, y), (x // y, x % y), 0)
