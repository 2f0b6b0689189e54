"""Kernel density estimates."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from plax import lax, random
from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.static_arguments import as_ints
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
    """A kernel density estimate: a mixture of normal densities, with one at each data point.

    The kernels' covariance is that of the data, times the square of a bandwidth factor. Calling the
    estimate evaluates it. It is a pytree, so it can pass through `jit`, `grad` and `vmap`.

    Args:
        dataset: Two or more points as the columns of a matrix of shape `(d, n)`, or a vector for
            one dimension. Half precision is kept as float32. A singular covariance gives NaN
            densities.
        bw_method: The bandwidth factor: "scott" or None for `neff ** (-1 / (d + 4))`, "silverman"
            for the same with `neff * (d + 2) / 4`, a number, or a function from the estimate to
            one.
        weights: A weight for each point, which are scaled to sum to 1. None makes them equal.

    Attributes:
        dataset, weights: The points, of shape `(d, n)`, and their scaled weights.
        covariance: The covariance of each kernel, of shape `(d, d)`.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.stats import gaussian_kde
        >>> kde = gaussian_kde(np.array([-1.0, 1.0]))
        >>> print(f"{kde.integrate_box_1d(0.0, np.inf):.2f}")
        0.50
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
        self.covariance = spread * self._bandwidth_factor(bw_method) ** 2

    def _bandwidth_factor(self, method: Any) -> Array:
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
        """The arrays of the estimate as a pytree's children, and None for its static part."""
        return (self.dataset, self.weights, self.covariance), None

    @classmethod
    def tree_unflatten(cls, static: None, children: tuple[Array, ...]) -> Self:
        """Rebuild an estimate from what `tree_flatten` gave, without fitting it again.

        Args:
            static: None, as an estimate has no static part.
            children: The dataset, the weights and the covariance.

        Returns:
            An estimate that holds them unchecked, as a transform may put anything in their place.
        """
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
        """The effective number of points, `1 / sum(weights**2)`, which is `n` for equal weights."""
        return 1 / xp.sum(self.weights**2)

    @property
    def inv_cov(self) -> Array:
        """The inverse of the kernel's covariance."""
        half = whitened(xp.eye(self.d, dtype=self.dataset.dtype), cholesky(self.covariance))
        return xp.matmul(half, half.T)

    def _columns(self, name: str, points: ArrayLike) -> Array:
        """`points` as a matrix of `d` rows. A vector of `d` elements is one point."""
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
        """The logarithm of the estimated density, which stays finite far from the data.

        Args:
            x: Points as the columns of a matrix of shape `(d, m)`. A vector is one point, or in one
                dimension, `m` of them.

        Returns:
            A vector with the logarithm at each point.
        """
        return _log_mixture(self._columns("logpdf", x), self.dataset, self.weights, self.covariance)

    @operation
    def pdf(self, x: ArrayLike) -> Array:
        """The estimated density.

        Args:
            x: Points as the columns of a matrix of shape `(d, m)`. A vector is one point, or in one
                dimension, `m` of them.

        Returns:
            A vector with the density at each point.
        """
        return lax.exp(self.logpdf(x))

    @operation
    def evaluate(self, points: ArrayLike) -> Array:
        """The estimated density: the same as `pdf`, and as calling the estimate.

        Args:
            points: Points as the columns of a matrix of shape `(d, m)`. A vector is one point, or
                in one dimension, `m` of them.

        Returns:
            A vector with the density at each point.
        """
        return self.pdf(points)

    __call__ = evaluate

    @operation
    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral, over all of space, of the estimated density times a normal one.

        Args:
            mean: The normal density's mean, of shape `(d,)`.
            cov: Its covariance, of shape `(d, d)`. In one dimension, both may be scalars.

        Returns:
            A scalar, which is exact and needs no quadrature.
        """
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
        """The integral, over all of space, of the product of two estimated densities.

        Args:
            other: An estimate in as many dimensions.

        Returns:
            A scalar, whose cost is that of comparing every point of one with every point of the
            other.
        """
        if other.d != self.d:
            raise ShapeError(
                f"gaussian_kde.integrate_kde: the dimensions differ: {self.d} and {other.d}."
            )
        covariance = self.covariance + other.covariance
        logs = _log_mixture(other.dataset, self.dataset, self.weights, covariance)
        return xp.sum(lax.exp(logs) * other.weights)

    @operation
    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The estimated probability of an interval, for an estimate in one dimension.

        Args:
            low, high: The scalar ends of the interval, which may be infinite.

        Returns:
            The integral of the density from `low` to `high`, which is negative if they are
            reversed.
        """
        if self.d != 1:
            raise ShapeError(f"gaussian_kde.integrate_box_1d: needs one dimension, got {self.d}.")
        width = lax.sqrt(self.covariance[0, 0])
        start, end = ((limit - self.dataset[0]) / width for limit in (low, high))
        return xp.sum(self.weights * normal_mass(start, end))

    @operation
    def resample(self, key: Array, shape: int | Sequence[int] = ()) -> Array:
        """Draw random points from the estimated density.

        Args:
            key: A random key.
            shape: The shape of the sample, as Python ints. The default draws one point.

        Returns:
            An array of shape `(d, *shape)`, whose first axis has the coordinates.
        """
        shape, dtype = as_ints(shape, "gaussian_kde.resample"), self.dataset.dtype
        for_kernels, for_noise = random.split(key)
        kernels = random.choice(for_kernels, self.n, shape, p=self.weights)
        noise = random.normal(for_noise, (*shape, self.d), dtype) @ cholesky(self.covariance).T
        return self.dataset[:, kernels] + xp.moveaxis(noise, -1, 0)
