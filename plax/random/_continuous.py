"""Uniform and normal floats, and the distributions that are a formula of them."""

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_ints, check_choice
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.random._cipher import WORD, Key, as_key
from plax.random._discrete import rademacher
from plax.random._sampler import as_parameter, draw_dtype, draw_shape, rounded_between, sampler
from txpr.types import F32, FLOAT, INEXACT, KINDS, DType, Shape, accumulator, real_dtype

__all__ = [
    "cauchy", "double_sided_maxwell", "exponential", "gumbel", "laplace", "logistic", "lognormal",
    "maxwell", "normal", "pareto", "rand", "rand_like", "randn", "randn_like", "rayleigh",
    "triangular", "uniform", "wald", "weibull_min",
]  # fmt: skip


def _above(least: Any, key: Key, shape: Shape, dtype: DType) -> Array:
    """Floats from `least`, which keeps a formula off its pole, up to 1."""
    low = dtype.type(least)
    scaled = key.fractions(shape, dtype) * float(dtype.type(1) - low) + float(low)
    # XLA may add a tiny `low` to the 1 that `fractions` subtracts, which loses it.
    return xp.where(scaled < float(low), float(low), scaled)


def _symmetric(key: Key, shape: Shape, dtype: DType) -> Array:
    """Floats strictly between -1 and 1."""
    return _above(float(xp.finfo(dtype).epsneg) - 1, key, shape, dtype)


def _rounded_uniform(x: Array, dtype: DType, minval: Array, maxval: Array) -> Array:
    return rounded_between(x, dtype, minval, maxval)


@sampler("minval maxval", rounding=_rounded_uniform)
def uniform(
    key: Key, shape: Shape = (), dtype: DTypeLike = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Floats from `minval` up to `maxval`."""
    scaled = key.fractions(shape, dtype) * (maxval - minval) + minval
    return xp.where(scaled < minval, minval, scaled)


@sampler(kinds=INEXACT)
def normal(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Numbers from the standard normal distribution. Each part of a complex one has variance 1/2.

    >>> from plax import random
    >>> print(random.normal(random.key(0), (2,)).round(3))
    [1.623 2.025]
    """
    if KINDS[dtype] == "c":
        parts = (_symmetric(part, shape, real_dtype(dtype)) for part in key.split())
        return lax.complex(*map(lax.erf_inv, parts))
    return math.sqrt(2) * lax.erf_inv(_symmetric(key, shape, dtype))


@sampler("lower upper", rounding=rounded_between)
def rand(
    key: Key, shape: Shape = (), lower: Any = 0.0, upper: Any = 1.0, dtype: DTypeLike = None
) -> Array:
    """Uniform floats from `lower` up to `upper`."""
    return uniform(key, shape, dtype, lower, upper)


@sampler("mean std", INEXACT)
def randn(
    key: Key, shape: Shape = (), mean: Any = 0.0, std: Any = 1.0, dtype: DTypeLike = None
) -> Array:
    """Normal numbers with this mean and standard deviation."""
    return xp.add(normal(key, shape, dtype) * std, mean)


def _layout(x: ArrayLike, dtype: DTypeLike, name: str) -> dict[str, Any]:
    model = as_array(x, name).type
    return {
        "shape": model.shape,
        "dtype": model.dtype if dtype is None and model.is_inexact else dtype,
    }


@operation
def rand_like(
    key: ArrayLike, x: ArrayLike, lower: Any = 0.0, upper: Any = 1.0, dtype: DTypeLike = None
) -> Array:
    """`rand` with the shape of `x`, and its dtype unless that is an integer."""
    return rand(key, lower=lower, upper=upper, **_layout(x, dtype, "rand_like"))


@operation
def randn_like(
    key: ArrayLike, x: ArrayLike, mean: Any = 0.0, std: Any = 1.0, dtype: DTypeLike = None
) -> Array:
    """`randn` with the shape of `x`, and its dtype unless that is an integer."""
    return randn(key, mean=mean, std=std, **_layout(x, dtype, "randn_like"))


@sampler()
def exponential(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Floats with density `exp(-x)`."""
    return -lax.log1p(-key.fractions(shape, dtype))


@sampler()
def laplace(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Floats with density `exp(-abs(x)) / 2`."""
    u = _symmetric(key, shape, dtype)
    return lax.sign(u) * lax.log1p(-abs(u))


@sampler()
def logistic(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Floats whose distribution function is the sigmoid."""
    u = _above(xp.finfo(dtype).tiny, key, shape, dtype)
    return lax.log(u) - lax.log1p(-u)


@sampler()
def cauchy(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Floats with density proportional to `1 / (1 + x**2)`."""
    return lax.tan(math.pi * (_above(xp.finfo(dtype).eps, key, shape, dtype) - 0.5))


@sampler()
def gumbel(key: Key, shape: Shape = (), dtype: DTypeLike = None, mode: str | None = None) -> Array:
    """Floats with distribution function `exp(-exp(-x))`.

    The modes "high" and "highest" draw twice the bits, and reach further into the tails.
    """
    check_choice("gumbel", "mode", mode, (None, "low", "high", "highest"))
    limits = xp.finfo(dtype)
    if mode in (None, "low"):
        log_chance = lax.log(_above(limits.tiny, key, shape, dtype))
    elif mode == "highest" and dtype == F32:
        # A 64-bit fraction, measured from whichever of 0 and 1 is nearer.
        words = key.bits((2, *shape), WORD)
        is_low = words[0] < 2**31
        coarse, fine = cast(xp.where(is_low, words, ~words), dtype) * 2.0**-32
        gap = coarse + fine * 2.0**-32 + 2.0**-65
        log_chance = xp.where(is_low, lax.log1p(-gap), lax.log(gap))
    else:
        coarse, fine = key.fractions((2, *shape), dtype)
        refined = coarse + fine * float(limits.eps) + float(limits.tiny)
        log_chance = lax.log1p(-xp.where(coarse < 0.5, refined, coarse))
    return -lax.log(-log_chance)


@sampler("sigma", INEXACT)
def lognormal(key: Key, sigma: Any = 1.0, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Numbers whose logarithm is normal, with standard deviation `sigma`."""
    return lax.exp(normal(key, shape, dtype) * sigma)


@sampler("b")
def pareto(key: Key, b: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Floats from 1 up, with density `b / x**(b + 1)`."""
    return lax.exp(exponential(key, shape, dtype) / b)


@sampler("scale")
def rayleigh(key: Key, scale: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """The lengths of normal vectors in the plane, whose parts have standard deviation `scale`."""
    return scale * lax.sqrt(-2 * lax.log(key.positive_fractions(shape, dtype)))


@sampler()
def maxwell(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """The lengths of standard normal vectors in space."""
    return lax.sqrt(xp.sum(normal(key, (*shape, 3), dtype) ** 2, -1))


@operation
def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: Any = (), dtype: DTypeLike = None
) -> Array:
    """`loc` plus or minus `scale * maxwell(...)`. The axes of the parameters follow `shape`."""
    name = "double_sided_maxwell"
    dtype = draw_dtype(name, dtype, FLOAT, (loc, scale))
    wide = accumulator(dtype)
    loc, scale = as_parameter(loc, wide, name), as_parameter(scale, wide, name)
    shape = as_ints(shape, name) + draw_shape(name, None, loc.shape, scale.shape)
    for_size, for_sign = as_key(key, name).split()
    return cast(
        rademacher(for_sign, shape, wide) * maxwell(for_size, shape, wide) * scale + loc, dtype
    )


@sampler("scale concentration")
def weibull_min(
    key: Key, scale: Array, concentration: Array, shape: Shape = (), dtype: DTypeLike = None
) -> Array:
    """Floats that exceed `x` with probability `exp(-(x / scale)**concentration)`."""
    return scale * exponential(key, shape, dtype) ** (1 / concentration)


@sampler("left mode right")
def triangular(
    key: Key, left: Array, mode: Array, right: Array, shape: Any = None, dtype: DTypeLike = None
) -> Array:
    """Floats whose density rises in a line from `left` to `mode`, and falls in one to `right`."""
    u, width = key.fractions(shape, dtype), right - left
    rising = left + lax.sqrt(u) * lax.sqrt(width * (mode - left))
    falling = right - lax.sqrt(1 - u) * lax.sqrt(width * (right - mode))
    return xp.where(u * width < mode - left, rising, falling)


@sampler("mean")
def wald(key: Key, mean: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Floats from the inverse Gaussian distribution with this mean and a shape of 1."""
    # Michael, Schucany and Haas (1976): choose between two roots, whose product is mean**2.
    for_roots, for_choice = key.split()
    half = lax.sqrt(mean) * abs(normal(for_roots, shape, dtype)) / 2
    ratio = (half + lax.sqrt(1 + half**2)) ** 2
    takes_lesser = for_choice.fractions(shape, dtype) <= 1 / (1 + 1 / ratio)
    return xp.where(takes_lesser, mean / ratio, mean * ratio)
