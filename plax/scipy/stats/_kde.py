"""Kernel density estimates."""

from collections.abc import Callable
from typing import Any, Self

from plax import lax, random
from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_ints
from plax._core.operation import operation
from plax._linalg.factorisations import cholesky
from plax.errors import ArgumentError, ShapeError
from plax.nn import logsumexp
from plax.scipy._elementwise import inexact_arrays, widened
from plax.scipy.stats._multivariate import log_normaliser, whitened
from plax.scipy.stats._normal_mass import normal_mass
from plax.tree_util import register_pytree_node_class

__all__ = ["gaussian_kde"]


def _log_mixture(points: Array, centres: Array, weights: Array, covariance: Array) -> Array:
    """The logarithm of a sum of normal densities. Points and centres are columns."""
    (points, centres, covariance), _ = widened("gaussian_kde", points, centres, covariance)
    # Data far from zero would lose their differences in the whitening.
    root, origin = cholesky(covariance), lax.stop_gradient(xp.mean(centres, 1))
    gaps = whitened(points.T - origin, root)[:, None] - whitened(centres.T - origin, root)
    total: Array = logsumexp(-0.5 * xp.sum(gaps * gaps, -1), 1, weights)
    return total - log_normaliser(root)


@register_pytree_node_class
class gaussian_kde:  # noqa: N801
    """A density made of one normal kernel at each column of `dataset`. It is a pytree.

    The kernel's covariance is that of the data, times the square of a factor. `bw_method` is that
    factor, "scott" (the default), "silverman", or a function from the estimate to the factor.
    Data in half precision are kept as float32.
    """

    dataset: Array
    weights: Array
    covariance: Array

    @public
    def __init__(
        self,
        dataset: ArrayLike,
        bw_method: str | ArrayLike | Callable[[Self], ArrayLike] | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        (data, shares), _ = widened("gaussian_kde", dataset, 1 if weights is None else weights)
        self.dataset = data = xp.atleast_2d(data)
        if data.ndim > 2 or self.n < 2 or (weights is not None and shares.shape != (self.n,)):
            raise ShapeError(
                "gaussian_kde: needs a matrix with a column and a weight for each of two points "
                f"or more, got data of shape {data.shape} and weights of shape {shares.shape}."
            )
        shares = xp.broadcast_to(shares, (self.n,))
        self.weights = shares / xp.sum(shares)
        centred = data - lax.stop_gradient(data[:, :1])
        centred -= (centred @ self.weights)[:, None]
        spread = (centred * self.weights) @ centred.T / (1 - 1 / self.neff)
        self.covariance = spread * self._factor(bw_method) ** 2

    def _factor(self, method: Any) -> Array:
        if method is None or isinstance(method, str):
            multiple = {None: 1, "scott": 1, "silverman": (self.d + 2) / 4}.get(method)
            if multiple:
                return (self.neff * multiple) ** (-1 / (self.d + 4))
        else:
            factor = xp.asarray(method(self) if callable(method) else method, self.dataset.dtype)
            if factor.ndim == 0:
                return factor
        raise ArgumentError(
            "gaussian_kde: bw_method must be 'scott', 'silverman', a number or a function that "
            f"gives one, got {method!r:.60}."
        )

    def tree_flatten(self) -> tuple[tuple[Array, ...], None]:
        return (self.dataset, self.weights, self.covariance), None

    @classmethod
    def tree_unflatten(cls, static: None, children: tuple[Array, ...]) -> Self:
        estimate = cls.__new__(cls)
        estimate.dataset, estimate.weights, estimate.covariance = children
        return estimate

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of points."""
        return self.dataset.shape[1]

    @property
    def neff(self) -> Array:
        """The number of equally weighted points that would say as much."""
        return 1 / xp.sum(self.weights**2)

    @property
    def inv_cov(self) -> Array:
        """The inverse of the kernel's covariance."""
        half = whitened(xp.eye(self.d, dtype=self.dataset.dtype), cholesky(self.covariance))
        return xp.matmul(half, half.T)

    def _columns(self, name: str, points: ArrayLike) -> Array:
        columns: Array = xp.atleast_2d(inexact_arrays(name, points, self.dataset)[0])
        if columns.shape == (1, self.d):
            return xp.transpose(columns)
        if columns.shape[:-1] != (self.d,):
            raise ShapeError(
                f"gaussian_kde.{name}: points must be columns of length {self.d}, "
                f"got shape {columns.shape}."
            )
        return columns

    @operation
    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density at each column of `x`."""
        return _log_mixture(self._columns("logpdf", x), self.dataset, self.weights, self.covariance)

    @operation
    def pdf(self, x: ArrayLike) -> Array:
        """The density at each column of `x`."""
        return lax.exp(self.logpdf(x))

    @operation
    def evaluate(self, points: ArrayLike) -> Array:
        """The density at each column of `points`."""
        return self.pdf(points)

    __call__ = evaluate

    @operation
    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of this density times a normal one."""
        name = "integrate_gaussian"
        centre, spread = self._columns(name, mean), inexact_arrays(name, cov, self.dataset)[0]
        if (centre.shape[1], *xp.atleast_2d(spread).shape) != (1, self.d, self.d):
            raise ShapeError(
                f"gaussian_kde.{name}: needs a mean and a covariance in {self.d} dimensions, "
                f"got {centre.shape[1]} means and a covariance of shape {spread.shape}."
            )
        logs = _log_mixture(centre, self.dataset, self.weights, self.covariance + spread)
        return lax.exp(logs[0])

    @operation
    def integrate_kde(self, other: Self) -> Array:
        """The integral of this density times another."""
        if other.d != self.d:
            raise ShapeError(
                f"gaussian_kde.integrate_kde: the dimensions differ: {self.d} and {other.d}."
            )
        covariance = self.covariance + other.covariance
        logs = _log_mixture(other.dataset, self.dataset, self.weights, covariance)
        return xp.sum(lax.exp(logs) * other.weights)

    @operation
    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability of an interval, in one dimension."""
        if self.d != 1:
            raise ShapeError(f"gaussian_kde.integrate_box_1d: needs one dimension, got {self.d}.")
        width = lax.sqrt(self.covariance[0, 0])
        start, end = ((limit - self.dataset[0]) / width for limit in (low, high))
        return xp.sum(self.weights * normal_mass(start, end))

    @operation
    def resample(self, key: Array, shape: Any = ()) -> Array:
        """Random points, whose coordinates lie along a new first axis."""
        shape, dtype = as_ints(shape, "gaussian_kde.resample"), self.dataset.dtype
        for_kernels, for_noise = random.split(key)
        kernels = random.choice(for_kernels, self.n, shape, p=self.weights)
        noise = random.normal(for_noise, (*shape, self.d), dtype) @ cholesky(self.covariance).T
        return self.dataset[:, kernels] + xp.moveaxis(noise, -1, 0)
