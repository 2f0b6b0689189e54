"""Uniform and normal floats, and the distributions that are a closed formula of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_ints, check_choice
from plax.random._cipher import WORD, Key
from plax.random._discrete import rademacher
from plax.random._generators import as_key
from plax.random._sampler import as_parameter, draw_dtype, draw_shape, rounded_between, sampler
from txpr.types import F32, FLOAT, INEXACT, KINDS, DType, Shape, accumulator, real_dtype

__all__ = [
    "cauchy", "double_sided_maxwell", "exponential", "gumbel", "laplace", "logistic", "lognormal",
    "maxwell", "normal", "pareto", "rand", "rand_like", "randn", "randn_like", "rayleigh",
    "triangular", "uniform", "wald", "weibull_min",
]  # fmt: skip


def _fractions_from(least: Any, key: Key, shape: Shape, dtype: DType) -> Array:
    """Uniform floats from `least` up to 1. The lower limit keeps a formula away from its pole."""
    low = dtype.type(least)
    scaled = key.fractions(shape, dtype) * float(dtype.type(1) - low) + float(low)
    # XLA may add a tiny `low` to the 1 that `fractions` subtracts, which loses it.
    return xp.where(scaled < float(low), float(low), scaled)


def _symmetric(key: Key, shape: Shape, dtype: DType) -> Array:
    """Floats strictly between -1 and 1."""
    return _fractions_from(float(xp.finfo(dtype).epsneg) - 1, key, shape, dtype)


def _rounded_uniform(x: Array, dtype: DType, minval: Array, maxval: Array) -> Array:
    return rounded_between(x, dtype, minval, maxval)


@sampler("minval maxval", rounding=_rounded_uniform)
def uniform(
    key: Key, shape: Shape = (), dtype: DTypeLike = None, minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Sample floats uniformly from `minval` up to, but not including, `maxval`.

    As in JAX, scaling to limits other than 0 and 1 may round a sample up to `maxval` in 32 or 64
    bits. Samples are differentiable in both limits.

    Args:
        key: A random key.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        minval, maxval: The limits, which may be arrays. Where `maxval` is not above `minval`, the
            result is `minval`.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples. With the default limits, float32 ones are multiples of `2**-23`.

    Examples:
        >>> from plax import random
        >>> print(random.uniform(random.key(0), (3,), minval=-1, maxval=1).round(2))
        [ 0.9   0.96 -0.34]
    """
    scaled = key.fractions(shape, dtype) * (maxval - minval) + minval
    return xp.where(scaled < minval, minval, scaled)


@sampler(kinds=INEXACT)
def normal(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample from the standard normal distribution. `randn` also takes a mean and a deviation.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A floating or complex dtype, by default float32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples of mean 0 and variance 1. Each part of a complex one has variance 1/2.

    Examples:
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
    """Sample floats uniformly from `lower` up to `upper`: `uniform`, with the limits first.

    Args:
        key: A random key.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        lower, upper: The limits, which may be arrays.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        The samples that `uniform` gives for the same key. JAX has no function of this name.
    """
    return uniform(key, shape, dtype, lower, upper)


@sampler("mean std", INEXACT)
def randn(
    key: Key, shape: Shape = (), mean: Any = 0.0, std: Any = 1.0, dtype: DTypeLike = None
) -> Array:
    """Sample from a normal distribution with a given mean and standard deviation.

    Args:
        key: A random key.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        mean, std: The mean and the standard deviation, which may be arrays.
        dtype: A floating or complex dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        `normal(key, shape, dtype) * std + mean`. JAX has no function of this name.
    """
    return xp.add(normal(key, shape, dtype) * std, mean)


def _shape_and_dtype(x: ArrayLike, dtype: DTypeLike, name: str) -> dict[str, Any]:
    """The keywords `shape` and `dtype` for a draw that is to look like `x`."""
    model = as_array(x, name).type
    return {
        "shape": model.shape,
        "dtype": model.dtype if dtype is None and model.is_inexact else dtype,
    }


@operation
def rand_like(
    key: ArrayLike,
    x: ArrayLike,
    lower: ArrayLike = 0.0,
    upper: ArrayLike = 1.0,
    dtype: DTypeLike = None,
) -> Array:
    """Sample uniform floats in the shape and dtype of another array.

    Args:
        key: A random key.
        x: The array to imitate. Its values are not read.
        lower, upper: The limits, which must broadcast to the shape of `x`.
        dtype: A floating dtype, by default that of `x`, or float32 if `x` holds integers.

    Returns:
        The samples that `rand` gives for that shape and dtype.
    """
    return rand(key, lower=lower, upper=upper, **_shape_and_dtype(x, dtype, "rand_like"))


@operation
def randn_like(
    key: ArrayLike,
    x: ArrayLike,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    dtype: DTypeLike = None,
) -> Array:
    """Sample normal numbers in the shape and dtype of another array.

    Args:
        key: A random key.
        x: The array to imitate. Its values are not read.
        mean, std: The mean and the standard deviation, which must broadcast to the shape of `x`.
        dtype: A floating or complex dtype, by default that of `x`, or float32 if `x` holds
            integers.

    Returns:
        The samples that `randn` gives for that shape and dtype.
    """
    return randn(key, mean=mean, std=std, **_shape_and_dtype(x, dtype, "randn_like"))


@sampler()
def exponential(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample from the exponential distribution of rate 1. Divide by a rate for any other.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A floating dtype, by default float32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples from 0 up, with density `exp(-x)`.
    """
    return -lax.log1p(-key.fractions(shape, dtype))


@sampler()
def laplace(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample from the standard Laplace distribution, of mean 0 and variance 2.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A floating dtype, by default float32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples with density `exp(-abs(x)) / 2`.
    """
    u = _symmetric(key, shape, dtype)
    return lax.sign(u) * lax.log1p(-abs(u))


@sampler()
def logistic(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample from the standard logistic distribution, of mean 0 and variance `pi**2 / 3`.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A floating dtype, by default float32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples, each below `x` with probability `sigmoid(x)`.
    """
    u = _fractions_from(xp.finfo(dtype).tiny, key, shape, dtype)
    return lax.log(u) - lax.log1p(-u)


@sampler()
def cauchy(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample from the standard Cauchy distribution, which has no mean.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A floating dtype, by default float32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples with density `1 / (pi * (1 + x**2))`.
    """
    return lax.tan(math.pi * (_fractions_from(xp.finfo(dtype).eps, key, shape, dtype) - 0.5))


@sampler()
def gumbel(key: Key, shape: Shape = (), dtype: DTypeLike = None, mode: str | None = None) -> Array:
    """Sample from the standard Gumbel distribution.

    The `argmax` of logits plus this noise is a sample from their softmax.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A floating dtype, by default float32.
        mode: None or "low" draws one uniform float for each sample, so that float32 samples end at
            about 16. "high" and "highest" draw twice the bits, and reach further into the tail.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples, each below `x` with probability `exp(-exp(-x))`.
    """
    check_choice("gumbel", "mode", mode, (None, "low", "high", "highest"))
    limits = xp.finfo(dtype)
    if mode in (None, "low"):
        log_u = lax.log(_fractions_from(limits.tiny, key, shape, dtype))
    elif mode == "highest" and dtype == F32:
        # A 64-bit fraction, measured from whichever of 0 and 1 is nearer.
        words = key.bits((2, *shape), WORD)
        is_low = words[0] < 2**31
        coarse, fine = cast(xp.where(is_low, words, ~words), dtype) * 2.0**-32
        gap = coarse + fine * 2.0**-32 + 2.0**-65
        log_u = xp.where(is_low, lax.log1p(-gap), lax.log(gap))
    else:
        coarse, fine = key.fractions((2, *shape), dtype)
        refined = coarse + fine * float(limits.eps) + float(limits.tiny)
        log_u = lax.log1p(-xp.where(coarse < 0.5, refined, coarse))
    return -lax.log(-log_u)


@sampler("sigma", INEXACT)
def lognormal(key: Key, sigma: Any = 1.0, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample numbers whose logarithm is normal with mean 0.

    Args:
        key: A random key.
        sigma: The standard deviation of the logarithm.
        shape: The shape of the result, by default that of `sigma`, which must broadcast to it.
        dtype: A floating or complex dtype. The default is float32, or float64 if `sigma` is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        `exp(sigma * normal(key, shape, dtype))`, whose median is 1.
    """
    return lax.exp(normal(key, shape, dtype) * sigma)


@sampler("b")
def pareto(key: Key, b: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from the Pareto distribution that starts at 1.

    Args:
        key: A random key.
        b: The positive index of the tail. The smaller it is, the heavier the tail.
        shape: The shape of the result, by default that of `b`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples from 1 up, with density `b / x**(b + 1)`. NumPy's are less by 1.
    """
    return lax.exp(exponential(key, shape, dtype) / b)


@sampler("scale")
def rayleigh(key: Key, scale: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from the Rayleigh distribution: the length of a normal vector in two dimensions.

    Args:
        key: A random key.
        scale: The standard deviation of each component, which is also the mode of the length.
        shape: The shape of the result, by default that of `scale`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples from 0 up, with density proportional to `x * exp(-(x / scale)**2 / 2)`.
    """
    return scale * lax.sqrt(-2 * lax.log(key.positive_fractions(shape, dtype)))


@sampler()
def maxwell(key: Key, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample from the Maxwell distribution: the length of a standard normal vector in space.

    Args:
        key: A random key.
        shape: The shape of the result. Static under `jit`.
        dtype: A floating dtype, by default float32.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples from 0 up, with density proportional to `x**2 * exp(-x**2 / 2)`.
    """
    return lax.sqrt(xp.sum(normal(key, (*shape, 3), dtype) ** 2, -1))


@operation
def double_sided_maxwell(
    key: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike = None,
) -> Array:
    """Sample `loc + scale * z`, where `z` is a Maxwell sample with a random sign.

    Args:
        key: A random key.
        loc, scale: The centre and the width, which broadcast together.
        shape: The shape of the draws for each pair of parameters. Static under `jit`.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.

    Returns:
        Samples whose shape is `shape` followed by that of the parameters, unlike other samplers'.
    """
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
    """Sample from the Weibull distribution.

    Args:
        key: A random key.
        scale: The positive factor on each sample.
        concentration: The positive shape parameter. With 1 the distribution is exponential.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples, each above `x` with probability `exp(-(x / scale)**concentration)`.
    """
    return scale * exponential(key, shape, dtype) ** (1 / concentration)


@sampler("left mode right")
def triangular(
    key: Key, left: Array, mode: Array, right: Array, shape: Any = None, dtype: DTypeLike = None
) -> Array:
    """Sample from the distribution whose density is a triangle.

    Args:
        key: A random key.
        left, right: The least and the greatest value, at which the density is 0.
        mode: Where the density peaks, between those two.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples from `left` to `right`.
    """
    u, width = key.fractions(shape, dtype), right - left
    rising = left + lax.sqrt(u) * lax.sqrt(width * (mode - left))
    falling = right - lax.sqrt(1 - u) * lax.sqrt(width * (right - mode))
    return xp.where(u * width < mode - left, rising, falling)


@sampler("mean")
def wald(key: Key, mean: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from the Wald, or inverse Gaussian, distribution with a shape parameter of 1.

    Args:
        key: A random key.
        mean: The positive mean. The variance is its cube.
        shape: The shape of the result, by default that of `mean`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent positive samples.
    """
    # Michael, Schucany and Haas (1976): choose between two roots, whose product is mean**2.
    for_roots, for_choice = key.split()
    half = lax.sqrt(mean) * abs(normal(for_roots, shape, dtype)) / 2
    ratio = (half + lax.sqrt(1 + half**2)) ** 2
    takes_lesser = for_choice.fractions(shape, dtype) <= 1 / (1 + 1 / ratio)
    return xp.where(takes_lesser, mean / ratio, mean * ratio)
