"""Minimising a smooth function, inside one compiled loop.

The method is BFGS, with the symbols and equation numbers of Nocedal and Wright, "Numerical
Optimization" (second edition, 2006), algorithm 6.1.
"""

from __future__ import annotations

# ruff: noqa: N803, N806
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from plax import lax, tree
from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.static_arguments import check_choice
from plax._transforms.autodiff.grad import value_and_grad
from plax.errors import ShapeError

__all__ = ["OptimizeResults", "minimize"]

_CONVERGED, _OUT_OF_ITERATIONS, _LINE_SEARCH_FAILED = 0, 1, 3
# The constants of the Wolfe conditions: for sufficient decrease, and for curvature.
_C1, _C2 = 1e-4, 0.9
# What stands for `_C1` in the approximate Wolfe conditions.
_DELTA = 0.1


class OptimizeResults(NamedTuple):
    """Where `minimize` stopped, and why. Every field is an array.

    Attributes:
        x: The last point that was accepted.
        success: Whether the gradient there is within the tolerance.
        status: 0 on success, 1 after `maxiter` iterations, and 3 if the line search found no step.
        fun, jac: The function's value and its gradient at `x`.
        hess_inv: The estimate of the inverse of the Hessian at `x`.
        nfev, njev: How often the function and its gradient were evaluated, which is always
            together.
        nit: The number of iterations.
    """

    x: Array
    success: Any
    status: Any
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Any
    njev: Any
    nit: Any


class _Search(NamedTuple):
    """The state of a line search: its latest trial point, and bounds on the step length."""

    trials: Array | int
    is_accepted: Array | bool
    x: Array
    f: Array
    g: Array
    alpha_lo: Array
    alpha_hi: Array


def _line_search(
    f_and_g: Callable[[Array], tuple[Array, Array]], start: OptimizeResults, p: Array, maxiter: int
) -> _Search:
    """Find a step length `alpha` along `p` that meets the weak Wolfe conditions (equation 3.6).

    With `phi(alpha) = f(x + alpha p)`, they are `phi(alpha) <= phi(0) + c1 alpha phi'(0)` and
    `phi'(alpha) >= c2 phi'(0)`. From 1, `alpha` doubles until it is bracketed, and then the bracket
    is bisected (Lewis and Overton, 2013).
    """
    phi0, dphi0 = start.fun, start.jac @ p
    epsilon = 4 * float(xp.finfo(phi0.dtype).eps) * abs(phi0)

    def trial(search: _Search) -> _Search:
        lo, hi = search.alpha_lo, search.alpha_hi
        alpha = xp.where(xp.isinf(hi), xp.maximum(2 * lo, 1), (lo + hi) / 2)
        x = start.x + alpha * p
        phi, g = f_and_g(x)
        dphi = g @ p
        armijo = phi < phi0 + _C1 * alpha * dphi0
        # Where rounding hides the decrease, the slopes show it (Hager and Zhang, 2005).
        approximate_armijo = (phi <= phi0 + epsilon) & (dphi <= (2 * _DELTA - 1) * dphi0)
        decreases = armijo | approximate_armijo
        is_accepted = decreases & (dphi >= _C2 * dphi0)
        lo, hi = xp.where(decreases, alpha, lo), xp.where(decreases, hi, alpha)
        return _Search(search.trials + 1, is_accepted, x, phi, g, lo, hi)

    zero = xp.zeros_like(dphi0)
    initial = _Search(0, False, start.x, start.fun, start.jac, zero, zero + math.inf)
    last: _Search = lax.while_loop(lambda s: (s.trials < maxiter) & ~s.is_accepted, trial, initial)
    return last


def _bfgs_update(H: Array, s: Array, y: Array) -> Array:
    """The next inverse Hessian, for a step `s` that changed the gradient by `y`.

    This is equation 6.17, `(I - rho s y') H (I - rho y s') + rho s s'` with `rho = 1 / (s' y)`,
    multiplied out. Unless `s' y > 0` it would not be positive definite, and `H` is kept.
    """
    sy, Hy = s @ y, H @ y
    sHy = xp.outer(s, Hy)
    correction = (1 + y @ Hy / sy) * xp.outer(s, s) - sHy - sHy.T
    return xp.where(sy > 0, H + correction / sy, H)


@public
def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike | Sequence[float],
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Find a local minimum of a scalar function of a vector, by the BFGS method.

    It works under `jit` and `vmap`. Forward mode differentiates its iterations, and reverse mode
    does not work. It keeps a square matrix as wide as `x0`, so for a large model use `plax.optim`.

    Args:
        fun: The function, called as `fun(x, *args)`. It must give a real scalar, and its gradient
            is found by `plax.grad`.
        x0: The vector of floats to start from. For a pytree, use `plax.flatten_util.ravel_pytree`.
        args: Further arguments for `fun`, which stay fixed.
        method: "BFGS", in either case. There is no other.
        tol: It succeeds once the norm of the gradient is at most this. None means 1e-5.
        options: Any of "gtol", which overrides `tol`; "norm", the order of that norm (infinity);
            "maxiter", the most iterations (200 for each unknown); and "line_search_maxiter", the
            most trial steps in one iteration (50).

    Returns:
        An `OptimizeResults`. A failure raises no error, so look at its `success`.

    Examples:
        >>> from plax.scipy.optimize import minimize
        >>> result = minimize(lambda x: (x[0] - 3) ** 2, [0.0], method="BFGS")
        >>> print(result.x, result.success)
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
    f_and_g = value_and_grad(lambda x: fun(x, *args))

    def test_convergence(state: OptimizeResults) -> OptimizeResults:
        success = xp.linalg.norm(state.jac, settings["norm"]) <= settings["gtol"]
        return state._replace(success=success, status=xp.where(success, _CONVERGED, state.status))

    def step(state: OptimizeResults) -> OptimizeResults:
        p = -state.hess_inv @ state.jac
        search = _line_search(f_and_g, state, p, settings["line_search_maxiter"])
        state = state._replace(
            nfev=state.nfev + search.trials, njev=state.njev + search.trials, nit=state.nit + 1
        )
        H = _bfgs_update(state.hess_inv, s=search.x - state.x, y=search.g - state.jac)
        moved = state._replace(x=search.x, fun=search.f, jac=search.g, hess_inv=H)
        failed = state._replace(status=_LINE_SEARCH_FAILED)
        state = tree.map(lambda a, b: xp.where(search.is_accepted, a, b), moved, failed)
        return test_convergence(state)

    f0, g0 = f_and_g(start)
    H0 = xp.eye(start.size, dtype=start.dtype)
    # The status is that of running out of iterations, until something else ends the loop.
    initial = OptimizeResults(start, False, _OUT_OF_ITERATIONS, f0, g0, H0, nfev=1, njev=1, nit=0)
    result: OptimizeResults = lax.while_loop(
        lambda state: (state.status == _OUT_OF_ITERATIONS) & (state.nit < settings["maxiter"]),
        step,
        test_convergence(initial),
    )
    return result
