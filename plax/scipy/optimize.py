"""Minimising a smooth function, inside one compiled loop."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from plax import lax, tree
from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import check_choice
from plax._transforms.autodiff.grad import value_and_grad
from plax.errors import ShapeError

__all__ = ["OptimizeResults", "minimize"]

_CONVERGED, _OUT_OF_ITERATIONS, _NO_STEP = 0, 1, 3


class OptimizeResults(NamedTuple):
    """`status` is 0 on success, 1 after `maxiter` iterations, and 3 if no step went downhill."""

    x: Array
    success: Any
    status: Any
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Any
    njev: Any
    nit: Any


def _line_search(
    evaluate: Callable[..., Any], at: OptimizeResults, direction: Array, tries: int
) -> Any:
    """Double or bisect a step until it meets Wolfe's conditions.

    Gives the count of tries, whether the last was good, and its point, value and gradient.
    """
    slope = at.jac @ direction
    rounding = 4 * float(xp.finfo(at.fun.dtype).eps) * abs(at.fun)

    def attempt(carry: Any) -> Any:
        (count, *_), short, long = carry
        step = xp.where(xp.isinf(long), xp.maximum(2 * short, 1), (short + long) / 2)
        x = at.x + step * direction
        value, gradient = evaluate(x)
        new_slope = gradient @ direction
        # Where rounding hides the fall, the slopes show it.
        falls = (value < at.fun + 1e-4 * step * slope) | (
            (value <= at.fun + rounding) & (new_slope <= -0.8 * slope)
        )
        trial = count + 1, falls & (new_slope >= 0.9 * slope), x, value, gradient
        return trial, xp.where(falls, step, short), xp.where(falls, long, step)

    zero = xp.zeros_like(slope)
    initial = (0, False, at.x, at.fun, at.jac), zero, zero + math.inf
    return lax.while_loop(lambda carry: (carry[0][0] < tries) & ~carry[0][1], attempt, initial)[0]


def _updated(inverse: Array, step: Array, change: Array) -> Array:
    """The inverse Hessian, made to take the `change` of the gradient to the `step`."""
    curvature, image = step @ change, inverse @ change
    mixed = xp.outer(step, image)
    correction = (1 + change @ image / curvature) * xp.outer(step, step) - mixed - mixed.T
    return xp.where(curvature > 0, inverse + correction / curvature, inverse)


@public
def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """A local minimum of `fun(x, *args)` over the vector `x`, by the `method` "BFGS".

    It stops once the gradient's norm is at most `tol`. `options` may have `gtol` for the same,
    `norm`, `maxiter` and `line_search_maxiter`. Reverse mode does not differentiate it.

    >>> import plax
    >>> found = plax.scipy.optimize.minimize(lambda x: (x[0] - 3) ** 2, [0.0], method="BFGS")
    >>> print(found.x, found.success)
    [3.] True
    """
    check_choice("minimize", "method", str(method).upper(), ["BFGS"])
    start = xp.asarray(x0)
    if start.ndim != 1:
        raise ShapeError(f"minimize: x0 must be a vector, got {start.type}.\nUse ravel_pytree.")
    settings: dict[str, Any] = {"gtol": 1e-5 if tol is None else tol, "norm": math.inf}
    settings |= {"maxiter": 200 * start.size, "line_search_maxiter": 50}
    for key, value in (options or {}).items():
        check_choice("minimize", "an option", key, list(settings))
        settings[key] = settings[key] if value is None else value
    evaluate = value_and_grad(lambda x: fun(x, *args))

    def judged(at: OptimizeResults) -> OptimizeResults:
        is_level = xp.linalg.norm(at.jac, settings["norm"]) <= settings["gtol"]
        return at._replace(success=is_level, status=xp.where(is_level, _CONVERGED, at.status))

    def iterate(at: OptimizeResults) -> OptimizeResults:
        tries, is_good, x, value, gradient = _line_search(
            evaluate, at, -at.hess_inv @ at.jac, settings["line_search_maxiter"]
        )
        at = at._replace(nfev=at.nfev + tries, njev=at.njev + tries, nit=at.nit + 1)
        inverse = _updated(at.hess_inv, x - at.x, gradient - at.jac)
        moved = at._replace(x=x, fun=value, jac=gradient, hess_inv=inverse)
        stuck = at._replace(status=_NO_STEP)
        return judged(tree.map(lambda a, b: xp.where(is_good, a, b), moved, stuck))

    value, gradient = evaluate(start)
    identity = xp.eye(start.size, dtype=start.dtype)
    first = OptimizeResults(start, False, _OUT_OF_ITERATIONS, value, gradient, identity, 1, 1, 0)
    found: OptimizeResults = lax.while_loop(
        lambda at: (at.status == _OUT_OF_ITERATIONS) & (at.nit < settings["maxiter"]),
        iterate,
        judged(first),
    )
    return found
