"""Distributions of vectors."""

import functools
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


def _with_exponential(key: str, logarithm: Callable[..., Array]) -> dict[str, Any]:
    @functools.wraps(logarithm)
    def function(*args: Any, **kwargs: Any) -> Array:
        return lax.exp(logarithm(*args, **kwargs))

    function.__doc__ = f"`exp(log{key})`."
    return {key: operation(function), f"log{key}": operation(logarithm)}


def whitened(rows: Array, root: Array) -> Array:
    """Vectors along the last axis, in coordinates where the covariance `root @ root.T` is 1."""
    size = root.shape[-1]
    if root.ndim == 2:  # one solve for all
        shape, matrix = rows.shape, xp.reshape(rows, (math.prod(rows.shape[:-1]), size))
    else:
        batch = common_shape("multivariate_normal.logpdf", [rows.shape[:-1], root.shape[:-2]])
        shape, root = (*batch, size), xp.broadcast_to(root, (*batch, size, size))
        matrix = xp.broadcast_to(rows, shape)[..., None, :]
    return xp.reshape(triangular_solve(root, matrix, lower=True, transpose_a=True), shape)


def log_normaliser(root: Array) -> Array:
    """Minus the logarithm of a normal density at its mean."""
    log_volume = xp.sum(lax.log(xp.diagonal(root, 0, -2, -1)), -1)
    return log_volume + root.shape[-1] / 2 * math.log(2 * math.pi)


def _normal_logpdf(
    x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None
) -> Array:
    """The logarithm of the density of vectors along the last axis. `cov` may be one variance."""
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


def _surplus(shares: Array, narrowed: Callable[[Array], Array]) -> Array:
    """By how much `shares` sum to over 1, or 0 if their rounding explains it."""
    surplus = xp.sum(shares, -1) - 1
    eps = float(xp.finfo(narrowed(surplus).dtype).eps)
    # Whatever their dtype, they may have been rounded to float32.
    slack = max(1e-6, eps * (2 + math.sqrt(shares.shape[-1])))
    return xp.where(abs(surplus) > slack, surplus, with_slope_of(xp.zeros_like(surplus), surplus))


def _dirichlet_logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density of vectors along the first axis, which may omit their end."""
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
    # Independent gamma variables, given their sum. That is free to choose, and near its mean
    # neither density cancels.
    total, surplus = xp.sum(alpha), _surplus(x, narrowed)
    given = lax.stop_gradient(xp.maximum(total, 1))
    parts = xp.sum(primitive("log_gamma_density", alpha, given * x), -1)
    result = parts - primitive("log_gamma_density", total, given)
    result += (len(alpha) - 1) * lax.log(given) + given * surplus
    result = xp.where(xp.any(x < 0, -1) | (abs(surplus) > 0), -math.inf, result)
    return narrowed(xp.where(xp.all(alpha > 0), result, math.nan))


def _multinomial_logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of the counts along the last axis of `x`."""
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


multivariate_normal = distribution(
    "multivariate_normal",
    "The normal distribution of vectors.",
    **_with_exponential("pdf", _normal_logpdf),
)
dirichlet = distribution(
    "dirichlet",
    "The Dirichlet distribution of vectors that sum to 1.",
    **_with_exponential("pdf", _dirichlet_logpdf),
)
multinomial = distribution(
    "multinomial",
    "How many of `n` trials fall in each class, given the classes' probabilities `p`.",
    **_with_exponential("pmf", _multinomial_logpmf),
)
