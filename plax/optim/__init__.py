"""Optimisers as pure functions over pytrees, with optax's names.

Updates keep the dtype of the gradients, and parameters keep theirs. Running averages of
half-precision gradients are kept in float32.

>>> import plax
>>> optimiser, weight = plax.optim.sgd(0.25), 1.0
>>> state = optimiser.init(weight)
>>> updates, state = optimiser.update(plax.grad(lambda w: w**2)(weight), state, weight)
>>> print(plax.optim.apply_updates(weight, updates))
0.5
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from plax import numpy as xp
from plax import tree
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import as_array, as_arrays
from plax._core.promotion import cast, converted
from plax.errors import ArgumentError
from plax.optim._schedules import (
    Schedule,
    constant_schedule,
    cosine_decay_schedule,
    exponential_decay,
    join_schedules,
    linear_schedule,
    warmup_constant_schedule,
    warmup_cosine_decay_schedule,
)
from txpr.types import I32, DType, accumulator, bounds, real_dtype

__all__ = [
    "GradientTransformation", "adam", "adamw", "add_decayed_weights", "apply_updates", "chain",
    "clip", "clip_by_global_norm", "constant_schedule", "cosine_decay_schedule",
    "exponential_decay", "global_norm", "join_schedules", "linear_schedule", "scale",
    "scale_by_adam", "scale_by_learning_rate", "scale_by_schedule", "sgd", "trace",
    "warmup_constant_schedule", "warmup_cosine_decay_schedule",
]  # fmt: skip


class GradientTransformation(NamedTuple):
    """`init(params) -> state`, and `update(gradients, state, params=None) -> (updates, state)`."""

    init: Callable[[Any], Any]
    update: Callable[..., tuple[Any, Any]]


class ScaleByAdamState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Any
    nu: Any


def _widened(leaf: Any) -> Array:
    x = as_array(leaf, "optim")
    return cast(x, accumulator(x.dtype))


def _map(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    """`tree.map`, which computes in at least 32 bits and keeps the dtypes of the first tree."""

    def on_leaves(*leaves: Any) -> Array:
        arrays = as_arrays(leaves, "optim")
        return cast(function(*map(_widened, arrays)), arrays[0].dtype)

    return tree.map(on_leaves, first, *rest)


def _zeros(params: Any) -> Any:
    return tree.map(lambda x: xp.zeros_like(_widened(x)), params)


def _squared(x: Array) -> Array:
    return xp.square(abs(x) if x.type.kind == "c" else x)


def _incremented(count: Array) -> Array:
    return xp.add(count, count < bounds(I32)[1])


def _stateless(change: Callable[[Any, Any], Any]) -> GradientTransformation:
    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        return change(updates, params), state

    return GradientTransformation(lambda params: (), public(update))


@public
def apply_updates(params: Any, updates: Any) -> Any:
    """`params + updates`, in the dtypes of `params`."""
    return _map(xp.add, params, updates)


@public
def global_norm(updates: Any) -> Array:
    """The Euclidean norm of all leaves together."""
    return xp.sqrt(sum(xp.sum(_squared(_widened(x))) for x in tree.leaves(updates)))


def chain(*transformations: GradientTransformation) -> GradientTransformation:
    """Apply one transformation after another."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if len(state) != len(transformations):
            raise ArgumentError("update: this is another optimiser's state.\nMake it with init.")
        states = []
        for transformation, own in zip(transformations, state, strict=True):
            updates, own = transformation.update(updates, own, params)
            states.append(own)
        return updates, tuple(states)

    return GradientTransformation(
        public(lambda params: tuple(x.init(params) for x in transformations)), public(update)
    )


def scale(step_size: Any) -> GradientTransformation:
    """Multiply by `step_size`."""
    return _stateless(lambda updates, _: _map(lambda x: x * step_size, updates))


def scale_by_schedule(step_size_fn: Schedule) -> GradientTransformation:
    """Multiply by a function of the number of steps taken, which is the state."""

    def update(updates: Any, count: Array, params: Any = None) -> tuple[Any, Any]:
        return scale(step_size_fn(count)).update(updates, ())[0], _incremented(count)

    return GradientTransformation(lambda params: xp.zeros((), I32), update)


def scale_by_learning_rate(learning_rate: Any) -> GradientTransformation:
    """Multiply by minus a number or a schedule, so that the updates go downhill."""
    if callable(learning_rate):
        return scale_by_schedule(lambda count: -learning_rate(count))
    return scale(-learning_rate)


def clip(max_delta: Any) -> GradientTransformation:
    """Limit each element to the range from `-max_delta` to `max_delta`."""
    return _stateless(lambda updates, _: _map(lambda x: xp.clip(x, -max_delta, max_delta), updates))


def clip_by_global_norm(max_norm: Any) -> GradientTransformation:
    """Scale all leaves alike, so that their `global_norm` is at most `max_norm`."""

    def change(updates: Any, params: Any) -> Any:
        norm = global_norm(updates)
        factor = xp.where(norm <= max_norm, 1, max_norm / norm)
        return _map(lambda x: x * factor, updates)

    return _stateless(change)


def add_decayed_weights(weight_decay: Any = 0.0, mask: Any = None) -> GradientTransformation:
    """Add `weight_decay * params` where `mask`: a tree of bools, or a function that gives one."""

    def add(is_decayed: bool, updates: Any, params: Any) -> Any:
        return _map(lambda x, p: x + weight_decay * p, updates, params) if is_decayed else updates

    def change(updates: Any, params: Any) -> Any:
        if params is None:
            raise ArgumentError(
                "update: weight decay needs the parameters.\nCall update(gradients, state, params)."
            )
        chosen = mask(params) if callable(mask) else mask
        return tree.map(add, True if chosen is None else chosen, updates, params)

    return _stateless(change)


def trace(decay: Any, nesterov: bool = False) -> GradientTransformation:
    """Momentum: the state is the sum of all updates so far, each decayed once for each step."""

    def step(x: Array, total: Array) -> Any:
        return x + decay * total if nesterov else total

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        state = _map(lambda total, x: x + decay * total, state, updates)
        return _map(step, updates, state), state

    return GradientTransformation(_zeros, update)


def scale_by_adam(
    b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8, eps_root: Any = 0.0
) -> GradientTransformation:
    """The running mean of the updates over their root mean square (Kingma and Ba, 2015)."""

    def init(params: Any) -> ScaleByAdamState:
        return ScaleByAdamState(xp.zeros((), I32), _zeros(params), _zeros(params))

    def update(updates: Any, state: ScaleByAdamState, params: Any = None) -> tuple[Any, Any]:
        count = _incremented(state.count)
        mu = _map(lambda mean, x: b1 * mean + (1 - b1) * x, state.mu, updates)
        nu = _map(lambda mean, x: b2 * mean + (1 - b2) * _squared(x), state.nu, updates)

        @functools.cache
        def weights(dtype: DType) -> list[Array]:
            """`1 - b**count`, the weight that each mean has gathered, without the cancellation."""
            rates = (converted(1 - b, real_dtype(dtype), "adam") for b in (b1, b2))
            return [-xp.expm1(count * xp.log1p(-rate)) for rate in rates]

        def direction(_: Array, mean: Array, square: Array) -> Any:
            of_mean, of_square = weights(mean.dtype)
            return mean / of_mean / (xp.sqrt(square / of_square + eps_root) + eps)

        return _map(direction, updates, mu, nu), ScaleByAdamState(count, mu, nu)

    return GradientTransformation(init, update)


def sgd(learning_rate: Any, momentum: Any = None, nesterov: bool = False) -> GradientTransformation:
    """Gradient descent. The learning rate of every optimiser is a number or a schedule."""
    first = [] if momentum is None else [trace(momentum, nesterov)]
    return chain(*first, scale_by_learning_rate(learning_rate))


def adam(
    learning_rate: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8, eps_root: Any = 0.0
) -> GradientTransformation:
    """Adam: steps of about `learning_rate` in each parameter, whatever its gradient's scale."""
    return chain(scale_by_adam(b1, b2, eps, eps_root), scale_by_learning_rate(learning_rate))


def adamw(
    learning_rate: Any,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    *,
    weight_decay: Any = 1e-4,
    mask: Any = None,
) -> GradientTransformation:
    """Adam, which also takes `learning_rate * weight_decay` of each parameter in `mask` away."""
    return chain(
        scale_by_adam(b1, b2, eps, eps_root),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )
