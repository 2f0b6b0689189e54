"""The gamma distribution and those built from it. All are differentiable in their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike
from plax._core.promotion import cast
from plax._core.static_arguments import as_int
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ShapeError
from plax.random._cipher import Key
from plax.random._continuous import exponential, normal
from plax.random._discrete import rademacher
from plax.random._generators import as_key
from plax.random._rejection import while_pending
from plax.random._sampler import as_parameter, draw_dtype, draw_shape, sampler, with_out_sharding
from txpr.types import FLOAT, Shape, accumulator

__all__ = [
    "ball", "beta", "chisquare", "dirichlet", "f", "gamma", "generalized_normal", "loggamma", "t",
]  # fmt: skip


class _Trials(NamedTuple):
    """The state of the rejection loop, for each element.

    A trial draws a normal from `proposals`, again until it is in range, and then one uniform.
    """

    key: Key
    proposals: Key
    is_out_of_range: Array
    is_pending: Array
    value: Array


def _select_key(condition: Array, chosen: Key, other: Key) -> Key:
    return type(chosen)(*(xp.where(condition, x, y) for x, y in zip(chosen, other, strict=True)))


def _marsaglia_tsang(keys: Key, a: Array) -> Array:
    """A gamma sample for each of `keys`, where `a >= 1` (Marsaglia and Tsang, 2000)."""
    d = a - 1 / 3
    c = (1 / 3) / lax.sqrt(d)

    def step(trials: _Trials) -> _Trials:
        following, fresh, for_test = trials.key.split(3)
        proposals, for_normal = _select_key(trials.is_out_of_range, trials.proposals, fresh).split()
        x, u = normal(for_normal, (), a.dtype), for_test.fractions((), a.dtype)
        y = x * c
        v, is_out = (1 + y) ** 3, y <= -1
        # For a large `d` the terms cancel, and their series in `y` is all that is left.
        series = d * y**4 * ((3 / 5 - y / 2) * y - 3 / 4)
        log_acceptance = xp.where(abs(y) < 0.02, series, x**2 / 2 + d * (1 - v + lax.log(v)))
        # NaN is not rejected, so that it ends the loop.
        is_rejected = (u >= 1 - 0.0331 * x**4) & (lax.log(u) >= log_acceptance)
        return _Trials(
            _select_key(is_out, trials.key, following),
            proposals,
            is_out,
            trials.is_pending & (is_out | is_rejected),
            xp.where(trials.is_pending, d * v, trials.value),
        )

    first = _Trials(keys, keys, xp.zeros(a.shape, bool), xp.ones(a.shape, bool), a)
    return while_pending(step, lambda trials: trials.is_pending, first).value


def _sample_and_log_factor(key: Key, a: Array, shape: Shape) -> tuple[Array, Array]:
    """A gamma sample as `sample * exp(log_factor)`, in two parts since the factor may underflow."""
    # Over one axis, as XLA vectorises only the last, which may be short.
    a = xp.ravel(xp.broadcast_to(lax.stop_gradient(a), shape))
    for_trials, for_factor = key.spawn(a.shape).split()
    # Gamma(a) is Gamma(a + 1) times a uniform to the power 1 / a.
    sample = _marsaglia_tsang(for_trials, xp.where(a >= 1, a, xp.where(a < 0, xp.nan, a + 1)))
    log_uniform = -exponential(for_factor, (), a.dtype)
    log_factor = xp.where((a >= 1) | (log_uniform == 0), 0, log_uniform / a)
    return xp.reshape(sample, shape), xp.reshape(log_factor, shape)


@custom_jvp
def _reparameterized(a: Array, sample: Array) -> Array:
    """`sample`, with the derivative in `a` that keeps its quantile (Figurnov et al., 2018)."""
    return sample


@_reparameterized.defjvp
def _reparameterized_jvp(
    primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    sample = _reparameterized(*primals)
    return sample, tangents[0] * lax.random_gamma_grad(primals[0], sample)


@custom_jvp
def _reparameterized_log(a: Array, log_sample: Array) -> Array:
    """As `_reparameterized`, for the logarithm of a sample."""
    return log_sample


@_reparameterized_log.defjvp
def _reparameterized_log_jvp(
    primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    a, log_sample = primals[0], _reparameterized_log(*primals)
    sample = lax.exp(log_sample)
    # Near 0, where the sample underflows, its quantile is sample**a / gamma(a + 1).
    near_zero = (lax.digamma(a + 1) - log_sample) / a
    is_small = sample < float(xp.finfo(a.dtype).eps)
    slope = xp.where(is_small, near_zero, lax.random_gamma_grad(a, sample) / sample)
    return log_sample, tangents[0] * slope


@sampler("a")
def gamma(key: Key, a: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from the gamma distribution of scale 1. Multiply by a scale for any other.

    Samples are differentiable in `a`, by implicit reparameterisation.

    Args:
        key: A random key.
        a: The shape parameter, which is also the mean. Far below 1, samples underflow to 0: use
            `loggamma` there.
        shape: The shape of the result, by default that of `a`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples with density proportional to `x**(a - 1) * exp(-x)`. They are NaN where
        `a` is negative.
    """
    sample, log_factor = _sample_and_log_factor(key, a, shape)
    result: Array = _reparameterized(xp.broadcast_to(a, shape), sample * lax.exp(log_factor))
    return result


@sampler("a")
def loggamma(key: Key, a: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample the logarithm of a gamma variable, which stays finite where `gamma` underflows.

    Args:
        key: A random key.
        a: The positive shape parameter, in which samples are differentiable.
        shape: The shape of the result, by default that of `a`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        The logarithms of the samples that `gamma` gives for the same key.
    """
    sample, log_factor = _sample_and_log_factor(key, a, shape)
    result: Array = _reparameterized_log(xp.broadcast_to(a, shape), lax.log(sample) + log_factor)
    return result


@sampler("a b")
def beta(key: Key, a: Array, b: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from the beta distribution. Samples are differentiable in both parameters.

    Args:
        key: A random key.
        a, b: The positive shape parameters. The mean is `a / (a + b)`.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples from 0 to 1, with density proportional to
        `x**(a - 1) * (1 - x)**(b - 1)`.
    """
    for_a, for_b = key.split()
    return lax.logistic(loggamma(for_a, a, shape, dtype) - loggamma(for_b, b, shape, dtype))


@with_out_sharding
def dirichlet(
    key: ArrayLike, alpha: ArrayLike, shape: Sequence[int] | None = None, dtype: DTypeLike = None
) -> Array:
    """Sample probability vectors from the Dirichlet distribution, differentiably in `alpha`.

    Args:
        key: A random key.
        alpha: The positive concentration of each category, along the last axis.
        shape: The shape of the batch, without the axis of categories. By default it is
            `alpha.shape[:-1]`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        An array of shape `(*shape, alpha.shape[-1])` that sums to 1 along its last axis.
    """
    name = "dirichlet"
    dtype = draw_dtype(name, dtype, FLOAT, [alpha])
    alpha = as_parameter(alpha, accumulator(dtype), name)
    if not alpha.ndim:
        raise ShapeError(f"{name}: alpha needs a last axis of categories, got {alpha.type}.")
    shape = draw_shape(name, shape, alpha.shape[:-1]) + alpha.shape[-1:]
    logs = loggamma(as_key(key, name), alpha, shape, alpha.dtype)
    weights = lax.exp(logs - xp.max(lax.stop_gradient(logs), -1, keepdims=True))
    return cast(weights / xp.sum(weights, -1, keepdims=True), dtype)


@sampler("df")
def chisquare(key: Key, df: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from the chi-square distribution: the sum of `df` squared standard normals.

    Args:
        key: A random key.
        df: The degrees of freedom, which are positive and need not be whole.
        shape: The shape of the result, by default that of `df`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples of mean `df` and variance `2 * df`.
    """
    return 2 * gamma(key, df / 2, shape, dtype)


@sampler("df")
def t(key: Key, df: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from Student's t distribution.

    Args:
        key: A random key.
        df: The positive degrees of freedom. With 1 the distribution is Cauchy's, and it nears the
            normal as they grow.
        shape: The shape of the result, by default that of `df`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples with density proportional to `(1 + x**2 / df)**(-(df + 1) / 2)`.
    """
    above, below = key.split()
    # By logarithms, since for a small `df` the divisor underflows long before the result overflows.
    log_divisor = loggamma(below, df / 2, shape, dtype) - lax.log(df / 2)
    return normal(above, shape, dtype) * lax.exp(-log_divisor / 2)


@sampler("dfnum dfden")
def f(key: Key, dfnum: Array, dfden: Array, shape: Any = None, dtype: DTypeLike = None) -> Array:
    """Sample from the F distribution.

    Args:
        key: A random key.
        dfnum, dfden: The positive degrees of freedom of the numerator and of the denominator.
        shape: The shape of the result, to which the parameters must broadcast. By default theirs.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Ratios of two independent chi-square samples, each divided by its degrees of freedom.
    """
    below, above = key.split()
    logs = loggamma(above, dfnum / 2, shape, dtype) - loggamma(below, dfden / 2, shape, dtype)
    return lax.exp(logs) * (dfden / dfnum)


@sampler("p")
def generalized_normal(key: Key, p: Array, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample from the generalised normal distribution.

    Args:
        key: A random key.
        p: The positive exponent. 1 gives Laplace's distribution, and 2 a normal of variance 1/2.
        shape: The shape of the result, by default that of `p`, which must broadcast to it.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        Independent samples with density proportional to `exp(-abs(x)**p)`.
    """
    for_size, for_sign = key.split()
    return rademacher(for_sign, shape, dtype) * lax.exp(loggamma(for_size, 1 / p, shape, dtype) / p)


@sampler("p")
def ball(key: Key, d: int, p: Any = 2, shape: Shape = (), dtype: DTypeLike = None) -> Array:
    """Sample points uniformly from inside the unit ball of a `p`-norm.

    Args:
        key: A random key.
        d: The number of dimensions. Static under `jit`.
        p: The positive order of the norm. 2 gives the Euclidean ball.
        shape: The shape of the batch of points, by default that of `p`.
        dtype: A floating dtype. The default is float32, or float64 if a parameter is.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        An array of shape `(*shape, d)`, with one point along its last axis.
    """
    # The exponential draw is the slack that spreads points of the sphere evenly through the ball.
    for_point, for_slack = key.split()
    p = p[..., None]
    point = generalized_normal(for_point, p, (*shape, as_int(d, "ball")), dtype)
    slack = exponential(for_slack, (*shape, 1), dtype)
    return xp.divide(point, (xp.sum(abs(point) ** p, -1, keepdims=True) + slack) ** (1 / p))
