"""Ordinary differential equations, by Dormand and Prince's Runge-Kutta pair of orders 5 and 4.

The symbols are those of Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I":
section II.5 has the tableau, and section II.4 the control of the step size.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from plax import lax, tree
from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._transforms.autodiff.grad import vjp
from plax._transforms.custom.closures import closure_convert
from plax._transforms.custom.vjp import custom_vjp
from plax.errors import ArgumentError
from plax.flatten_util import ravel_pytree

__all__ = ["odeint"]

PyTree: TypeAlias = Any

# The Butcher tableau `a[i][j]`, from the second stage on. A row sums to its stage's node `c[i]`.
# The last row is also the weights `b` of order 5, so a step's last stage is the next step's first.
_A = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
# `b - b_hat`: the weights of order 5 less those of order 4.
_E = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# The next step is `_FAC * err ** (-1 / 5)` times the last, but within these bounds.
_FAC, _FAC_MIN, _FAC_MAX = 0.9, 0.2, 10


class _Options(NamedTuple):
    """The keywords of `odeint`."""

    rtol: ArrayLike
    atol: ArrayLike
    mxstep: ArrayLike
    hmax: ArrayLike


def _weighted_sum(weights: Sequence[float], k: Sequence[Array]) -> Array:
    terms = (weight * k_j for weight, k_j in zip(weights, k, strict=True) if weight)
    return functools.reduce(operator.add, terms)


def _dormand_prince_step(
    f: Callable[[Array, Array], Array], y0: Array, t: Array, h: Array, k1: Array
) -> tuple[Array, Array, Array]:
    """From `y0` and `k1 = f(y0, t)`: `y1` at `t + h`, `f` there, and an estimate of the error."""
    k, h_like_y = [k1], h.astype(y0.dtype)
    for a in _A:
        y, c = y0 + h_like_y * _weighted_sum(a, k), math.fsum(a)
        k.append(f(y, t + c * h))
    return y, k[-1], h_like_y * _weighted_sum(_E, k)


def _integrate_interval(
    fun: Callable[..., PyTree], options: _Options, y0: PyTree, t0: Array, t1: Array, h: Array
) -> tuple[PyTree, Array]:
    """The state at `t1`, by adaptive steps from a first of size `h`; and the size to try next."""
    flat_y0, unravel = ravel_pytree(y0)
    span = t1 - t0

    # Here `t` is counted from `t0`, so that a small step still counts when `t0` is large.
    def f(y: Array, t: Array) -> Array:
        return ravel_pytree(fun(unravel(y), t0 + t))[0].astype(y.dtype)

    def attempt(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, t, y, k1, h_wanted = carry
        is_last = h_wanted >= span - t
        h = xp.minimum(h_wanted, span - t)
        y1, k7, error = _dormand_prince_step(f, y, t, h, k1)
        sc = options.atol + options.rtol * xp.maximum(abs(y), abs(y1))
        err = xp.sqrt(xp.mean(xp.square(abs(error) / sc)))
        is_accepted = err <= 1
        factor = xp.where(xp.isnan(err), _FAC_MIN, xp.clip(_FAC * err**-0.2, _FAC_MIN, _FAC_MAX))
        h_new = xp.minimum(h * factor.astype(h.dtype), options.hmax)
        # A step that was shortened to meet `t1` says little about the next.
        h_new = xp.where(is_accepted & is_last, xp.maximum(h_wanted, h_new), h_new)
        advanced = xp.where(is_last, span, t + h), y1, k7
        t, y, k1 = tree.map(functools.partial(xp.where, is_accepted), advanced, (t, y, k1))
        return count + 1, t, y, k1, h_new

    def should_continue(carry: tuple[Array, ...]) -> Array:
        count, t, *_, h = carry
        return (t < span) & (count < options.mxstep) & (t + h > t)

    zero = xp.zeros_like(span)
    initial = 0, zero, flat_y0, f(flat_y0, zero), h
    _, t, y, _, h = lax.while_loop(should_continue, attempt, initial)
    return unravel(xp.where(t == span, y, math.nan)), h


def _initial_step_size(options: _Options, ts: Array) -> Array:
    return xp.minimum((ts[-1] - ts[0]) / 100, options.hmax)


@functools.partial(custom_vjp, nondiff_argnums=(0, 1))
def _solve(
    fun: Callable[..., PyTree], options: _Options, y0: PyTree, ts: Array, args: PyTree, h: Array
) -> tuple[PyTree, Array]:
    """The states at the times `ts`, from a first step of size `h`; and the size to try next."""

    def interval(carry: tuple[PyTree, Array], ends: tuple[Array, Array]) -> PyTree:
        (y, h), (t0, t1) = carry, ends
        y, h = _integrate_interval(lambda y, t: fun(y, t, *args), options, y, t0, t1, h)
        return (y, h), y

    (_, h), later = lax.scan(interval, (y0, h), (ts[:-1], ts[1:]))
    return tree.map(lambda y, ys: xp.concatenate([y[None], ys]), y0, later), h


def _solve_forward(
    fun: Callable[..., PyTree], options: _Options, y0: PyTree, ts: Array, args: PyTree, h: Array
) -> PyTree:
    ys, h = _solve(fun, options, y0, ts, args, h)
    return (ys, h), (ys, ts, args)


def _solve_backward(
    fun: Callable[..., PyTree], options: _Options, residuals: PyTree, cotangents: PyTree
) -> PyTree:
    """The adjoint method of Chen et al., "Neural Ordinary Differential Equations" (2018).

    The adjoint `a` is the cotangent of `y(t)`, and `a_theta` that of the parameters `theta`, which
    are the inexact leaves of `args`. From each time back to the one before, it solves

        dy/dt = f,    da/dt = -a df/dy,    da_theta/dt = -a df/dtheta

    in the variable `s = -t`. It does so by `_solve`, so the result has a reverse mode of its own.
    """
    (ys, ts, args), (ys_bar, _) = residuals, cotangents
    leaves, structure = tree.flatten(args)
    theta = {i: x for i, x in enumerate(leaves) if x.type.is_inexact}

    def f(y: PyTree, t: Array, leaves: Sequence[Array]) -> PyTree:
        flat, unravel = ravel_pytree(y)
        return unravel(ravel_pytree(fun(y, t, *structure.unflatten(leaves)))[0].astype(flat.dtype))

    def time_cotangent(y: PyTree, t: Array, y_bar: PyTree) -> Array:
        product = ravel_pytree(f(y, t, leaves))[0] @ ravel_pytree(y_bar)[0]
        return product.real.astype(t.dtype)

    def augmented_dynamics(state: PyTree, s: Array, *leaves: Array) -> PyTree:
        def f_at_s(y: PyTree, theta: dict[int, Array]) -> PyTree:
            return f(y, -s, [theta.get(i, x) for i, x in enumerate(leaves)])

        y, a, _ = state
        dy_dt, pullback = vjp(f_at_s, y, {i: leaves[i] for i in theta})
        return tree.map(xp.negative, dy_dt), *pullback(a)

    def interval(carry: PyTree, row: PyTree) -> PyTree:
        (a, a_theta, h), (y, y_bar, t0, t1) = carry, row
        state = y, tree.map(xp.add, a, y_bar), a_theta
        path, h = _solve(augmented_dynamics, options, state, -xp.stack([t1, t0]), leaves, h)
        _, a, a_theta = tree.map(lambda x: x[1], path)
        return (a, a_theta, h), time_cotangent(y, t1, y_bar)

    y0, y0_bar = tree.map(lambda x: x[0], (ys, ys_bar))
    rows = *tree.map(lambda x: x[1:], (ys, ys_bar)), ts[:-1], ts[1:]
    initial = *tree.map(xp.zeros_like, (y0, theta)), _initial_step_size(options, ts)
    (a, a_theta, _), ts_bar = lax.scan(interval, initial, rows, reverse=True)
    return (
        tree.map(xp.add, a, y0_bar),
        xp.concatenate([-time_cotangent(y0, ts[0], a)[None], ts_bar]),
        structure.unflatten([a_theta.get(i) for i in range(len(leaves))]),
        None,
    )


_solve.defvjp(_solve_forward, _solve_backward)


@public
def odeint(
    func: Callable[..., PyTree],
    y0: PyTree,
    t: ArrayLike | Sequence[float],
    *args: PyTree,
    rtol: ArrayLike = 1.4e-8,
    atol: ArrayLike = 1.4e-8,
    mxstep: ArrayLike = math.inf,
    hmax: ArrayLike = math.inf,
) -> PyTree:
    """Solve the initial value problem `dy/dt = func(y, t, *args)`, with adaptive steps.

    The method is explicit, and so slow for a stiff equation. It steps to each of the times, and
    does not interpolate. Reverse mode differentiates it to any order, by `y0`, `t`, `args` and the
    arrays that `func` closes over, by solving the adjoint equation backwards. Forward mode does not
    work.

    Args:
        func: Gives the rate of change, with the structure of `y`, from the state and a scalar time.
        y0: The state at `t[0]`: an array or a pytree, real or complex. Integers become floats.
        t: A vector of floats that does not fall: the times at which the state is wanted.
        *args: Further arrays or pytrees for `func`.
        rtol, atol: A step is accepted if its estimated error, in units of `atol + rtol * abs(y)`,
            has a root mean square of at most 1.
        mxstep: The most steps from one time to the next, the rejected ones included.
        hmax: The longest step.

    Returns:
        A pytree like `y0`, each of whose leaves has a new first axis for the times. It is NaN from
        where the times fall, `mxstep` is used up, or no step is small enough.

    Examples:
        >>> from plax.experimental.ode import odeint
        >>> ys = odeint(lambda y, t, rate: rate * y, 1.0, [0.0, 1.0], 1.0)
        >>> print(f"{ys[1]:.4f}")
        2.7183
    """
    times = xp.asarray(t)
    if times.ndim != 1 or times.size == 0 or times.type.kind != "f":
        raise ArgumentError(f"odeint: the times must be a vector of floats, got {times.type}.")
    start = tree.map(lambda y: xp.asarray(y, xp.result_type(y, 1.0)), y0)
    size, rate = ravel_pytree(start)[0].size, ravel_pytree(func(start, times[0], *args))[0]
    if rate.size != size:
        raise ArgumentError(f"odeint: func gives {rate.size} slopes for a state of {size} numbers.")
    converted, captured = closure_convert(func, start, times[0], *args)
    options = _Options(rtol, atol, mxstep, hmax)
    h = _initial_step_size(options, times)
    return _solve(converted, options, start, times, (*args, *captured), h)[0]
