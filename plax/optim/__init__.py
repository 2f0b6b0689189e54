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
    Scalar,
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
    """An optimiser, or one stage of one, as a pair of pure functions.

    `init(params)` returns the first state, a pytree of arrays.
    `update(gradients, state, params=None)` returns `(updates, state)`, where the updates have the
    structure of the gradients and are ready for `apply_updates` or for the next stage.
    """

    init: Callable[[Any], Any]
    update: Callable[..., tuple[Any, Any]]


class ScaleByAdamState(NamedTuple):
    """The number of steps taken, and the running means of the gradients and of their squares."""

    count: Array  # type: ignore[assignment]
    mu: Any
    nu: Any


def _widened(leaf: Any) -> Array:
    x = as_array(leaf, "optim")
    return cast(x, accumulator(x.dtype))


def _map_widened(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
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
    """`count + 1`, which stops at the greatest int32 and does not wrap round."""
    return xp.add(count, xp.where(count < bounds(I32)[1], 1, 0))


def _stateless(change: Callable[[Any, Any], Any]) -> GradientTransformation:
    """The transformation whose updates are `change(updates, params)`."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        return change(updates, params), state

    return GradientTransformation(lambda params: (), public(update))


@public
def apply_updates(params: Any, updates: Any) -> Any:
    """Take one step: add an optimiser's updates to the parameters.

    Args:
        params: A pytree of arrays. It is not changed.
        updates: A pytree of the same structure, from an optimiser's `update`. The sign of descent
            is in it already.

    Returns:
        `params + updates`, added in at least 32 bits and kept in the dtypes of `params`.
    """
    return _map_widened(xp.add, params, updates)


@public
def global_norm(updates: Any) -> Array:
    """The Euclidean norm of all the leaves of a pytree, taken as one vector.

    Args:
        updates: A pytree of real or complex arrays, such as gradients.

    Returns:
        A real scalar, of at least 32 bits even for half-precision leaves.
    """
    return xp.sqrt(sum(xp.sum(_squared(_widened(x))) for x in tree.leaves(updates)))


def chain(*transformations: GradientTransformation) -> GradientTransformation:
    """Compose transformations, so that each works on the updates of the one before.

    Args:
        *transformations: The stages, in the order in which they apply. Clipping goes before an
            optimiser.

    Returns:
        A transformation whose state is the tuple of theirs.

    Examples:
        >>> import plax.numpy as np
        >>> from plax import optim
        >>> optimiser = optim.chain(optim.clip(1.0), optim.sgd(0.5))
        >>> updates, _ = optimiser.update(np.array([0.5, 100.0]), optimiser.init(np.zeros(2)))
        >>> print(updates)
        [-0.25 -0.5 ]
    """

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


def scale(step_size: Scalar) -> GradientTransformation:
    """Multiply the updates by a constant.

    Args:
        step_size: The factor. It must be negative for descent, unlike a learning rate.

    Returns:
        A transformation without state.
    """
    return _stateless(lambda updates, _: _map_widened(lambda x: x * step_size, updates))


def scale_by_schedule(step_size_fn: Schedule) -> GradientTransformation:
    """Multiply the updates by a factor that changes from step to step.

    Args:
        step_size_fn: A function from the number of steps taken, 0 at first, to the factor. Its sign
            is kept.

    Returns:
        A transformation whose state is that number, an int32 scalar.
    """

    def update(updates: Any, count: Array, params: Any = None) -> tuple[Any, Any]:
        return scale(step_size_fn(count)).update(updates, ())[0], _incremented(count)

    return GradientTransformation(lambda params: xp.zeros((), I32), update)


def scale_by_learning_rate(learning_rate: Scalar | Schedule) -> GradientTransformation:
    """Multiply the updates by minus the learning rate, which turns gradients into steps downhill.

    Args:
        learning_rate: The step size: a number, or a schedule, which is a function of the number of
            steps taken.

    Returns:
        A transformation, usually the last of a `chain`. Only with a schedule has it any state.
    """
    if callable(learning_rate):
        return scale_by_schedule(lambda count: -learning_rate(count))
    return scale(-learning_rate)


def clip(max_delta: Scalar) -> GradientTransformation:
    """Limit each element of the updates by itself, which may change their direction.

    Args:
        max_delta: The greatest magnitude that an element keeps.

    Returns:
        A transformation without state, which clips to the range from `-max_delta` to `max_delta`.
    """
    return _stateless(
        lambda updates, _: _map_widened(lambda x: xp.clip(x, -max_delta, max_delta), updates)
    )


def clip_by_global_norm(max_norm: Scalar) -> GradientTransformation:
    """Shrink the updates if their `global_norm` is too large, and keep their direction.

    Args:
        max_norm: The greatest norm. Updates within it pass unchanged.

    Returns:
        A transformation without state, which scales all leaves by one factor.
    """

    def change(updates: Any, params: Any) -> Any:
        norm = global_norm(updates)
        factor = xp.where(norm <= max_norm, 1, max_norm / norm)
        return _map_widened(lambda x: x * factor, updates)

    return _stateless(change)


def add_decayed_weights(weight_decay: Scalar = 0.0, mask: Any = None) -> GradientTransformation:
    """Add `weight_decay * params` to the updates.

    Before `scale_by_adam` in a chain this is an L2 penalty, and after it the decay of `adamw`.

    Args:
        weight_decay: The factor on the parameters.
        mask: Which parameters decay: a pytree of Python bools, in which one may stand for a whole
            subtree, or a function from the parameters to such a tree. None decays all.

    Returns:
        A transformation without state, whose `update` must be given `params`.
    """

    def add(is_decayed: bool, updates: Any, params: Any) -> Any:
        return (
            _map_widened(lambda x, p: x + weight_decay * p, updates, params)
            if is_decayed
            else updates
        )

    def change(updates: Any, params: Any) -> Any:
        if params is None:
            raise ArgumentError(
                "update: weight decay needs the parameters.\nCall update(gradients, state, params)."
            )
        chosen = mask(params) if callable(mask) else mask
        return tree.map(add, True if chosen is None else chosen, updates, params)

    return _stateless(change)


def trace(decay: Scalar, nesterov: bool = False) -> GradientTransformation:
    """Momentum: keep the decaying sum `total = updates + decay * total`, and step along it.

    Args:
        decay: The share of the sum that is kept at each step, such as 0.9.
        nesterov: Whether to step along `updates + decay * total`, which looks one step ahead.

    Returns:
        A transformation whose state is that sum, in the structure of the parameters.
    """

    def step(x: Array, total: Array) -> Array:
        return x + decay * total if nesterov else total

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        state = _map_widened(lambda total, x: x + decay * total, state, updates)
        return _map_widened(step, updates, state), state

    return GradientTransformation(_zeros, update)


def scale_by_adam(
    b1: Scalar = 0.9, b2: Scalar = 0.999, eps: Scalar = 1e-8, eps_root: Scalar = 0.0
) -> GradientTransformation:
    """Adam's rescaling (Kingma and Ba, 2015), without a learning rate or the sign of descent.

    The updates become `m / (sqrt(v + eps_root) + eps)`, where `m` and `v` are running means of the
    gradients and of their squares, corrected for having started at zero.

    Args:
        b1: The decay rate of the running mean of the gradients.
        b2: The decay rate of the running mean of their squares.
        eps: Added to the root of the second mean, against division by zero.
        eps_root: Added under that root. Make it positive to differentiate through the optimiser.

    Returns:
        A transformation whose state has the fields `count`, `mu` and `nu`: the number of steps and
        the two means.
    """

    def init(params: Any) -> ScaleByAdamState:
        return ScaleByAdamState(xp.zeros((), I32), _zeros(params), _zeros(params))

    def update(updates: Any, state: ScaleByAdamState, params: Any = None) -> tuple[Any, Any]:
        count = _incremented(state.count)
        mu = _map_widened(lambda m, g: b1 * m + (1 - b1) * g, state.mu, updates)
        nu = _map_widened(lambda v, g: b2 * v + (1 - b2) * _squared(g), state.nu, updates)

        @functools.cache
        def bias_corrections(dtype: DType) -> list[Array]:
            """`1 - b**count` for `b1` and for `b2`, computed without cancellation."""
            rates = (converted(1 - b, real_dtype(dtype), "adam") for b in (b1, b2))
            return [-xp.expm1(count * xp.log1p(-rate)) for rate in rates]

        def direction(_: Array, m: Array, v: Array) -> Array:
            mu_correction, nu_correction = bias_corrections(m.dtype)
            return m / mu_correction / (xp.sqrt(v / nu_correction + eps_root) + eps)

        return _map_widened(direction, updates, mu, nu), ScaleByAdamState(count, mu, nu)

    return GradientTransformation(init, update)


def sgd(
    learning_rate: Scalar | Schedule, momentum: Scalar | None = None, nesterov: bool = False
) -> GradientTransformation:
    """Gradient descent, with momentum if asked for.

    Args:
        learning_rate: The step size: a number, or a schedule, which is a function of the number of
            steps taken.
        momentum: The decay rate of the sum of past gradients, as for `trace`. None keeps no sum.
        nesterov: Whether the momentum is Nesterov's. It is ignored without `momentum`.

    Returns:
        An optimiser. Without momentum its updates are `-learning_rate * gradients`.
    """
    first = [] if momentum is None else [trace(momentum, nesterov)]
    return chain(*first, scale_by_learning_rate(learning_rate))


def adam(
    learning_rate: Scalar | Schedule,
    b1: Scalar = 0.9,
    b2: Scalar = 0.999,
    eps: Scalar = 1e-8,
    eps_root: Scalar = 0.0,
) -> GradientTransformation:
    """Adam: steps of about `learning_rate` in each parameter, whatever its gradient's scale.

    Args:
        learning_rate: The step size: a number, or a schedule, which is a function of the number of
            steps taken.
        b1: The decay rate of the running mean of the gradients.
        b2: The decay rate of the running mean of their squares.
        eps: Added to the root of the second mean, against division by zero.
        eps_root: Added under that root. Make it positive to differentiate through the optimiser.

    Returns:
        An optimiser: `scale_by_adam`, then `scale_by_learning_rate`. Its state holds two arrays for
        each parameter.

    Examples:
        >>> import plax.numpy as np
        >>> from plax import optim
        >>> optimiser, params = optim.adam(0.1), np.zeros(2)
        >>> updates, state = optimiser.update(np.array([0.001, -1000.0]), optimiser.init(params))
        >>> print(optim.apply_updates(params, updates).round(3))
        [-0.1  0.1]
    """
    return chain(scale_by_adam(b1, b2, eps, eps_root), scale_by_learning_rate(learning_rate))


def adamw(
    learning_rate: Scalar | Schedule,
    b1: Scalar = 0.9,
    b2: Scalar = 0.999,
    eps: Scalar = 1e-8,
    eps_root: Scalar = 0.0,
    *,
    weight_decay: Scalar = 1e-4,
    mask: Any = None,
) -> GradientTransformation:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        learning_rate: The step size: a number, or a schedule, which is a function of the number of
            steps taken.
        b1: The decay rate of the running mean of the gradients.
        b2: The decay rate of the running mean of their squares.
        eps: Added to the root of the second mean, against division by zero.
        eps_root: Added under that root. Make it positive to differentiate through the optimiser.
        weight_decay: Each step also takes `learning_rate * weight_decay` of each parameter away.
        mask: Which parameters decay: a pytree of Python bools, in which one may stand for a whole
            subtree, or a function from the parameters to such a tree. None decays all.

    Returns:
        An optimiser, whose `update` must be given `params`.
    """
    return chain(
        scale_by_adam(b1, b2, eps, eps_root),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )
