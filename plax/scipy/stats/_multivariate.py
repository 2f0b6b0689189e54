"""Distributions of vectors."""

import math
from collections.abc import Callable
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import common_shape
from plax._linalg.factorisations import cholesky, triangular_solve
from plax.errors import ArgumentError, ShapeError
from plax.scipy._elementwise import primitive, widened, with_slope_of
from plax.scipy.stats._families import distribution

__all__ = ["dirichlet", "multinomial", "multivariate_normal"]


def whitened(rows: Array, root: Array) -> Array:
    """Vectors along the last axis, in coordinates where their covariance `root @ root.T` is I."""
    size = root.shape[-1]
    if root.ndim == 2:  # one solve for all
        shape, matrix = rows.shape, xp.reshape(rows, (math.prod(rows.shape[:-1]), size))
    else:
        batch = common_shape("multivariate_normal.logpdf", [rows.shape[:-1], root.shape[:-2]])
        shape, root = (*batch, size), xp.broadcast_to(root, (*batch, size, size))
        matrix = xp.broadcast_to(rows, shape)[..., None, :]
    return xp.reshape(triangular_solve(root, matrix, lower=True, transpose_a=True), shape)


def log_normaliser(root: Array) -> Array:
    """Minus the logarithm of a normal density at its mean, from the Cholesky factor `root`."""
    log_volume = xp.sum(lax.log(xp.diagonal(root, 0, -2, -1)), -1)
    return log_volume + root.shape[-1] / 2 * math.log(2 * math.pi)


def _normal_logpdf(
    x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None
) -> Array:
    """The logarithm of the probability density of the multivariate normal distribution.

    In `k` dimensions, with `d = x - mean`, the density is

        exp(-d @ inv(cov) @ d / 2) / sqrt((2 pi)**k det(cov))

    Args:
        x: Points of shape `(..., k)`.
        mean: The mean, of shape `(..., k)`.
        cov: The positive definite covariance, of shape `(..., k, k)`, or one variance for all the
            coordinates. If `mean` is a scalar too, each element of `x` is a point of its own.
        allow_singular: Must be None or False. Add a small number to a singular matrix's diagonal.

    Returns:
        A value for each point, with the leading axes broadcast. It is NaN unless `cov` is positive
        definite.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.stats import multivariate_normal
        >>> print(f"{multivariate_normal.logpdf(np.ones(2), np.zeros(2), np.eye(2)):.4f}")
        -2.8379
    """
    name = "multivariate_normal.logpdf"
    if allow_singular:
        raise ArgumentError(
            f"{name}: a singular covariance is not supported.\nAdd a small number to its diagonal."
        )
    (x, mean, cov), narrowed = widened(name, x, mean, cov)
    shape = common_shape(name, [x.shape, mean.shape])
    if cov.ndim == 0:
        terms = -0.5 * ((x - mean) ** 2 / cov + lax.log(2 * math.pi * cov))
        return narrowed(xp.sum(terms, -1) if mean.ndim else terms)
    if not shape or cov.shape[-2:] != (shape[-1],) * 2:
        raise ShapeError(
            f"{name}: cov must end in a square matrix as wide as x and mean are long, "
            f"got the shapes {x.shape}, {mean.shape} and {cov.shape}.\n"
            "For a vector of variances, use plax.numpy.diag."
        )
    root = cholesky(cov)
    return narrowed(-0.5 * xp.sum(whitened(x - mean, root) ** 2, -1) - log_normaliser(root))


def _normal_pdf(
    x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None
) -> Array:
    """The probability density of the multivariate normal distribution.

    In `k` dimensions, with `d = x - mean`, the density is

        exp(-d @ inv(cov) @ d / 2) / sqrt((2 pi)**k det(cov))

    Args:
        x: Points of shape `(..., k)`.
        mean: The mean, of shape `(..., k)`.
        cov: The positive definite covariance, of shape `(..., k, k)`, or one variance for all the
            coordinates. If `mean` is a scalar too, each element of `x` is a point of its own.
        allow_singular: Must be None or False. Add a small number to a singular matrix's diagonal.

    Returns:
        A value for each point, with the leading axes broadcast. It is NaN unless `cov` is positive
        definite.
    """
    return lax.exp(_normal_logpdf(x, mean, cov, allow_singular))


def _surplus(shares: Array, narrowed: Callable[[Array], Array]) -> Array:
    """By how much `shares` sum to over 1, or 0 if their rounding explains it."""
    surplus = xp.sum(shares, -1) - 1
    eps = float(xp.finfo(narrowed(surplus).dtype).eps)
    # Whatever their dtype, they may have been rounded to float32.
    slack = max(1e-6, eps * (2 + math.sqrt(shares.shape[-1])))
    return xp.where(abs(surplus) > slack, surplus, with_slope_of(xp.zeros_like(surplus), surplus))


def _dirichlet_logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the probability density of the Dirichlet distribution.

    For positive shares `x` that sum to 1, the density is

        gamma(sum(alpha)) prod(x**(alpha - 1) / gamma(alpha))

    Args:
        x: The shares of `k` classes along the first axis, and not the last. With only `k - 1`, the
            last is what they leave of 1.
        alpha: A vector of `k` positive concentrations. For a batch of them, use `plax.vmap`.

    Returns:
        An array of shape `x.shape[1:]`. It is -inf where a share is negative or their sum is
        further from 1 than rounding explains, and NaN unless `alpha` is positive.
    """
    (x, alpha), narrowed = widened("dirichlet.logpdf", x, alpha)
    if alpha.ndim != 1 or x.ndim == 0 or len(alpha) - len(x) not in (0, 1):
        raise ShapeError(
            "dirichlet.logpdf: alpha must be a vector, and the first axis of x as long or one "
            f"shorter, got x of shape {x.shape} and alpha of shape {alpha.shape}.\n"
            "Use plax.vmap for a batch of alpha."
        )
    if len(x) < len(alpha):
        x = xp.concatenate([x, 1 - xp.sum(x, 0, keepdims=True)])
    x = xp.moveaxis(x, 0, -1)
    # This is the density of independent gamma variables, given their sum. Any sum will do, and
    # with one near its mean the logarithms of the densities do not cancel.
    total, surplus = xp.sum(alpha), _surplus(x, narrowed)
    given = lax.stop_gradient(xp.maximum(total, 1))
    parts = xp.sum(primitive("log_gamma_density", alpha, given * x), -1)
    result = parts - primitive("log_gamma_density", total, given)
    result += (len(alpha) - 1) * lax.log(given) + given * surplus
    result = xp.where(xp.any(x < 0, -1) | (abs(surplus) > 0), -math.inf, result)
    return narrowed(xp.where(xp.all(alpha > 0), result, math.nan))


def _dirichlet_pdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The probability density of the Dirichlet distribution.

    For positive shares `x` that sum to 1, the density is

        gamma(sum(alpha)) prod(x**(alpha - 1) / gamma(alpha))

    Args:
        x: The shares of `k` classes along the first axis, and not the last. With only `k - 1`, the
            last is what they leave of 1.
        alpha: A vector of `k` positive concentrations. For a batch of them, use `plax.vmap`.

    Returns:
        An array of shape `x.shape[1:]`. It is 0 where a share is negative or their sum is further
        from 1 than rounding explains, and NaN unless `alpha` is positive.
    """
    return lax.exp(_dirichlet_logpdf(x, alpha))


def _multinomial_logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability mass of the multinomial distribution.

    For whole counts `x` that sum to `n`, the probability is

        n! prod(p**x / x!)

    Args:
        x: How many trials fell in each class, of shape `(..., k)`.
        n: The number of trials.
        p: The probability of each class, of shape `(..., k)`. They are used as given: that they sum
            to 1 is neither checked nor enforced.

    Returns:
        A value for each vector of counts, with the leading axes broadcast. It is -inf for
        impossible counts, and NaN if a probability is negative.
    """
    name = "multinomial.logpmf"
    (counts, trials, p), narrowed = widened(name, x, n, p)
    if counts.ndim == 0 or counts.shape[-1:] != p.shape[-1:]:
        raise ShapeError(
            f"{name}: x and p must end in an axis of one length, "
            f"got the shapes {counts.shape} and {p.shape}."
        )
    common_shape(name, [counts.shape[:-1], trials.shape, p.shape[:-1]])
    # Independent Poisson counts, given their sum, whose masses do not cancel.
    mean = lax.stop_gradient(xp.maximum(trials, 1))
    parts = xp.sum(primitive("log_poisson", counts, mean[..., None] * p), -1)
    result = parts - primitive("log_poisson", trials, mean) + mean * _surplus(p, narrowed)
    result = with_slope_of(result, (trials - xp.sum(counts, -1)) * lax.log(mean))
    # Integers are added as they came, since floats would round large counts.
    is_possible = (xp.sum(x, -1) == n) & xp.all((counts >= 0) & (xp.floor(counts) == counts), -1)
    return narrowed(
        xp.where(xp.all(p >= 0, -1), xp.where(is_possible, result, -math.inf), math.nan)
    )


def _multinomial_pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability mass of the multinomial distribution.

    For whole counts `x` that sum to `n`, the probability is

        n! prod(p**x / x!)

    Args:
        x: How many trials fell in each class, of shape `(..., k)`.
        n: The number of trials.
        p: The probability of each class, of shape `(..., k)`. They are used as given: that they sum
            to 1 is neither checked nor enforced.

    Returns:
        A value for each vector of counts, with the leading axes broadcast. It is 0 for impossible
        counts, and NaN if a probability is negative.
    """
    return lax.exp(_multinomial_logpmf(x, n, p))


def _multivariate(name: str, docstring: str, **functions: Callable[..., Array]) -> Any:
    """The module of a distribution, whose functions go by their public names in errors."""
    for key, function in functions.items():
        function.__name__ = f"{name}.{key}"
    return distribution(name, docstring, **{key: operation(f) for key, f in functions.items()})


multivariate_normal = _multivariate(
    "multivariate_normal",
    "The normal distribution of vectors.",
    pdf=_normal_pdf,
    logpdf=_normal_logpdf,
)
dirichlet = _multivariate(
    "dirichlet",
    "The Dirichlet distribution of vectors that sum to 1.",
    pdf=_dirichlet_pdf,
    logpdf=_dirichlet_logpdf,
)
multinomial = _multivariate(
    "multinomial",
    "How many of `n` trials fall in each class, given the classes' probabilities `p`.",
    pmf=_multinomial_pmf,
    logpmf=_multinomial_logpmf,
)
