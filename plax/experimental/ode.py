"""Ordinary differential equations, by Dormand and Prince's pair of orders 5 and 4."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plax import lax, tree
from plax import numpy as xp
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._transforms.autodiff.grad import vjp
from plax._transforms.custom.closures import closure_convert
from plax._transforms.custom.vjp import custom_vjp
from plax.errors import ArgumentError
from plax.flatten_util import ravel_pytree

__all__ = ["odeint"]

# A stage's weights for the slopes before it. The last stage is at the end of the step.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
# The weights of order 5 less those of order 4.
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)


class _Limits(NamedTuple):
    rtol: Any
    atol: Any
    steps: Any
    size: Any


def _weighted(weights: Sequence[float], slopes: Sequence[Array]) -> Any:
    return sum(weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight)


def _advance(
    fun: Callable[..., Any], limits: _Limits, start: Any, begin: Array, end: Array, size: Array
) -> tuple[Any, Array]:
    """The state at the time `end`, and the size with which to try the next step."""
    first, unravel = ravel_pytree(start)
    span = end - begin

    # Time is counted from `begin`, so that small steps still count at a great time.
    def slope_at(y: Array, time: Array) -> Any:
        return ravel_pytree(fun(unravel(y), begin + time))[0].astype(y.dtype)

    def attempt(carry: Any) -> Any:
        count, time, y, slope, size = carry
        is_last, slopes = size >= span - time, [slope]
        step = xp.minimum(size, span - time)
        length = step.astype(y.dtype)
        for weights in _STAGES:
            ahead = y + length * _weighted(weights, slopes)
            slopes.append(slope_at(ahead, time + math.fsum(weights) * step))
        allowed = limits.atol + limits.rtol * xp.maximum(abs(y), abs(ahead))
        error = xp.sqrt(xp.mean(xp.square(abs(length * _weighted(_ERROR, slopes)) / allowed)))
        is_good = error <= 1
        factor = xp.where(xp.isnan(error), 0.2, xp.clip(0.9 * error**-0.2, 0.2, 10))
        proposed = xp.minimum(step * factor.astype(step.dtype), limits.size)
        # A step that was cut short to meet `end` says little about the next.
        size = xp.where(is_good & is_last, xp.maximum(size, proposed), proposed)
        taken = xp.where(is_last, span, time + step), ahead, slopes[-1]
        kept = tree.map(functools.partial(xp.where, is_good), taken, (time, y, slope))
        return count + 1, *kept, size

    def goes_on(carry: Any) -> Any:
        count, time, *_, size = carry
        return (time < span) & (count < limits.steps) & (time + size > time)

    zero = xp.zeros_like(span)
    initial = 0, zero, first, slope_at(first, zero), size
    _, time, y, _, size = lax.while_loop(goes_on, attempt, initial)
    return unravel(xp.where(time == span, y, math.nan)), size


def _first_size(limits: _Limits, times: Array) -> Array:
    return xp.minimum((times[-1] - times[0]) / 100, limits.size)


@functools.partial(custom_vjp, nondiff_argnums=(0, 1))
def _solve(
    fun: Callable[..., Any], limits: _Limits, start: Any, times: Array, args: Any, size: Array
) -> tuple[Any, Array]:
    """The states at the `times`, from a first step of `size`; and the size for a further step."""

    def interval(carry: Any, ends: Any) -> Any:
        (y, size), (begin, end) = carry, ends
        y, size = _advance(lambda y, t: fun(y, t, *args), limits, y, begin, end, size)
        return (y, size), y

    (_, size), later = lax.scan(interval, (start, size), (times[:-1], times[1:]))
    return tree.map(lambda y, ys: xp.concatenate([y[None], ys]), start, later), size


def _forward(
    fun: Callable[..., Any], limits: _Limits, start: Any, times: Array, args: Any, size: Array
) -> Any:
    states, size = _solve(fun, limits, start, times, args, size)
    return (states, size), (states, times, args)


def _backward(fun: Callable[..., Any], limits: _Limits, saved: Any, cotangents: Any) -> Any:
    """Solve the adjoint equation from each time back to the one before (Chen et al., 2018).

    `_solve` does that too, so the result has a reverse mode of its own.
    """
    (states, times, args), (cotangents, _) = saved, cotangents
    leaves, structure = tree.flatten(args)
    inexact = {i: x for i, x in enumerate(leaves) if x.type.is_inexact}

    def slope(y: Any, t: Array, leaves: Sequence[Array]) -> Any:
        flat, unravel = ravel_pytree(y)
        return unravel(ravel_pytree(fun(y, t, *structure.unflatten(leaves)))[0].astype(flat.dtype))

    def along_slope(y: Any, t: Array, cotangent: Any) -> Any:
        product = ravel_pytree(slope(y, t, leaves))[0] @ ravel_pytree(cotangent)[0]
        return product.real.astype(t.dtype)

    def in_reverse(state: Any, minus_t: Array, *leaves: Array) -> Any:
        def varying(y: Any, varied: dict[int, Array]) -> Any:
            return slope(y, -minus_t, [varied.get(i, x) for i, x in enumerate(leaves)])

        rate, pullback = vjp(varying, state[0], {i: leaves[i] for i in inexact})
        return tree.map(xp.negative, rate), *pullback(state[1])

    def interval(carry: Any, row: Any) -> Any:
        (adjoint, of_args, size), (y, cotangent, before, t) = carry, row
        state = y, tree.map(xp.add, adjoint, cotangent), of_args
        path, size = _solve(in_reverse, limits, state, -xp.stack([t, before]), leaves, size)
        _, adjoint, of_args = tree.map(lambda x: x[1], path)
        return (adjoint, of_args, size), along_slope(y, t, cotangent)

    start, of_start = tree.map(lambda x: x[0], (states, cotangents))
    rows = *tree.map(lambda x: x[1:], (states, cotangents)), times[:-1], times[1:]
    initial = *tree.map(xp.zeros_like, (start, inexact)), _first_size(limits, times)
    (adjoint, of_args, _), of_times = lax.scan(interval, initial, rows, reverse=True)
    return (
        tree.map(xp.add, adjoint, of_start),
        xp.concatenate([-along_slope(start, times[0], adjoint)[None], of_times]),
        structure.unflatten([of_args.get(i) for i in range(len(leaves))]),
        None,
    )


_solve.defvjp(_forward, _backward)


@public
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    rtol: Any = 1.4e-8,
    atol: Any = 1.4e-8,
    mxstep: Any = math.inf,
    hmax: Any = math.inf,
) -> Any:
    """Solve `dy/dt = func(y, t, *args)` for the pytree `y` at the rising times `t`, from `y0`.

    Steps are at most `hmax` long. The result is NaN from where the times fall, an interval takes
    over `mxstep` steps, or no step is small enough. Only reverse mode differentiates it, to any
    order.

    >>> from plax.experimental.ode import odeint
    >>> print(f"{odeint(lambda y, t: y, 1.0, [0.0, 1.0])[1]:.4f}")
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
    limits = _Limits(rtol, atol, mxstep, hmax)
    step = _first_size(limits, times)
    return _solve(converted, limits, start, times, (*args, *captured), step)[0]
