"""Optimisers whose state holds the parameters too. New code is better served by `plax.optim`.

Each takes a `step_size`, which is a number or a function of the step's index.

>>> from plax.example_libraries import optimizers
>>> init, update, get_params = optimizers.sgd(0.25)
>>> print(get_params(update(0, {"w": 2.0}, init({"w": 1.0}))))
{'w': 0.5}
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from plax import numpy as xp
from plax import tree
from plax._base.tracebacks import public
from plax._core.array import Array
from plax.errors import ArgumentError
from plax.tree_util import register_dataclass

__all__ = [
    "JoinPoint", "Optimizer", "OptimizerState", "Schedule", "adagrad", "adam", "adamax",
    "clip_grads", "constant", "exponential_decay", "inverse_time_decay", "l2_norm",
    "make_schedule", "momentum", "nesterov", "optimizer", "pack_optimizer_state",
    "piecewise_constant", "polynomial_decay", "rmsprop", "rmsprop_momentum", "sgd", "sm3",
    "unpack_optimizer_state",
]  # fmt: skip

Schedule: TypeAlias = Callable[[Any], Any]
_Triple: TypeAlias = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


class Optimizer(NamedTuple):
    """`init_fn(params)`, `update_fn(step, gradients, state)` and `params_fn(state)`."""

    init_fn: Callable[..., Any]
    update_fn: Callable[..., Any]
    params_fn: Callable[..., Any]


@register_dataclass
@dataclasses.dataclass(frozen=True)
class OptimizerState:
    """A state for each leaf of the parameters, whose structure is `tree_def`."""

    packed_state: list[Any]
    tree_def: Any = dataclasses.field(metadata={"static": True})


def optimizer(opt_maker: Callable[..., _Triple]) -> Callable[..., Optimizer]:
    """Turn a maker of the three functions for one array into a maker of them for pytrees."""

    @functools.wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        init_one, update_one, params_of_one = opt_maker(*args, **kwargs)

        def init(params: Any) -> OptimizerState:
            leaves, structure = tree.flatten(params)
            return OptimizerState(list(map(init_one, leaves)), structure)

        def update(step: Any, gradients: Any, state: OptimizerState) -> OptimizerState:
            leaves, structure = tree.flatten(gradients)
            if structure != state.tree_def:
                raise ArgumentError(
                    f"update: the gradients are {structure}, but the parameters {state.tree_def}."
                )
            pairs = zip(leaves, state.packed_state, strict=True)
            return OptimizerState([update_one(step, *pair) for pair in pairs], structure)

        def get_params(state: OptimizerState) -> Any:
            return state.tree_def.unflatten(map(params_of_one, state.packed_state))

        return Optimizer(public(init), public(update), public(get_params))

    return make


def _descent(step_size: Any, count: int, direction: Callable[..., Sequence[Any]]) -> _Triple:
    """`direction(step, gradient, *buffers)` gives the way uphill, and the `count` new buffers."""
    size_at = make_schedule(step_size)

    def update(step: Any, gradient: Any, state: Any) -> Any:
        uphill, *buffers = direction(step, gradient, *state[1:])
        return state[0] - size_at(step) * uphill, *buffers

    return lambda x: (x, *(xp.zeros_like(x) for _ in range(count))), update, lambda state: state[0]


def _mix(old: Any, new: Any, kept: Any) -> Any:
    return kept * old + (1 - kept) * new


def _over_root(x: Any, square: Any) -> Array:
    return xp.where(square > 0, x / xp.sqrt(square), 0)


@optimizer
def sgd(step_size: Any) -> _Triple:
    """Gradient descent."""
    return _descent(step_size, 0, lambda _, g: (g,))


@optimizer
def momentum(step_size: Any, mass: Any) -> _Triple:
    """Descent along the sum of all gradients, each decayed by `mass` at every step."""
    return _descent(step_size, 1, lambda _, g, velocity: (mass * velocity + g,) * 2)


@optimizer
def nesterov(step_size: Any, mass: Any) -> _Triple:
    """`momentum` that looks one step ahead."""

    def direction(_: Any, g: Any, velocity: Any) -> Sequence[Any]:
        velocity = mass * velocity + g
        return mass * velocity + g, velocity

    return _descent(step_size, 1, direction)


@optimizer
def adagrad(step_size: Any, momentum: Any = 0.9) -> _Triple:
    """The running mean of each gradient over the root of the sum of all squares so far."""

    def direction(_: Any, g: Any, squares: Any, mean: Any) -> Sequence[Any]:
        squares = squares + xp.square(g)
        mean = _mix(mean, _over_root(g, squares), momentum)
        return mean, squares, mean

    return _descent(step_size, 2, direction)


@optimizer
def rmsprop(step_size: Any, gamma: Any = 0.9, eps: Any = 1e-8) -> _Triple:
    """The gradient over the root of a running mean of its square."""

    def direction(_: Any, g: Any, square: Any) -> Sequence[Any]:
        square = _mix(square, xp.square(g), gamma)
        return g / xp.sqrt(square + eps), square

    return _descent(step_size, 1, direction)


@optimizer
def rmsprop_momentum(
    step_size: Any, gamma: Any = 0.9, eps: Any = 1e-8, momentum: Any = 0.9
) -> _Triple:
    """`rmsprop`, with momentum on its steps."""
    size_at = make_schedule(step_size)

    def direction(step: Any, g: Any, square: Any, velocity: Any) -> Sequence[Any]:
        square = _mix(square, xp.square(g), gamma)
        velocity = momentum * velocity + size_at(step) * g / xp.sqrt(square + eps)
        return velocity, square, velocity

    return _descent(1, 2, direction)


def _gathered(rate: Any, step: Any, like: Array) -> Any:
    """The weight that a running mean has gathered, having started from zero."""
    return 1 - xp.asarray(rate, like.dtype) ** (step + 1)


@optimizer
def adam(step_size: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> _Triple:
    """The running mean of the gradient over its root mean square (Kingma and Ba, 2015)."""

    def direction(step: Any, g: Any, mean: Any, square: Any) -> Sequence[Any]:
        mean, square = _mix(mean, g, b1), _mix(square, xp.square(g), b2)
        scale = xp.sqrt(square / _gathered(b2, step, mean)) + eps
        return mean / _gathered(b1, step, mean) / scale, mean, square

    return _descent(step_size, 2, direction)


@optimizer
def adamax(step_size: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> _Triple:
    """`adam`, with a decaying maximum for the root mean square."""

    def direction(step: Any, g: Any, mean: Any, peak: Any) -> Sequence[Any]:
        mean, peak = _mix(mean, g, b1), xp.maximum(b2 * peak, xp.abs(g))
        return mean / _gathered(b1, step, mean) / (peak + eps), mean, peak

    return _descent(step_size, 2, direction)


@optimizer
def sm3(step_size: Any, momentum: Any = 0.9) -> _Triple:
    """`adagrad` that keeps only the greatest sum in each slice along each axis (Anil et al.)."""
    size_at = make_schedule(step_size)

    def peaks_of(x: Array) -> list[Array]:
        others = [[i for i in range(x.ndim) if i != axis] for axis in range(max(x.ndim, 1))]
        return [xp.max(x, axes, keepdims=True) for axes in others]

    def update(step: Any, g: Any, state: Any) -> Any:
        x, mean, peaks = state
        squares = functools.reduce(xp.minimum, peaks) + xp.square(g)
        mean = _mix(mean, _over_root(g, squares), momentum)
        return x - size_at(step) * mean, mean, peaks_of(squares)

    return lambda x: (x, xp.zeros_like(x), peaks_of(xp.zeros_like(x))), update, lambda x: x[0]


def constant(step_size: Any) -> Schedule:
    """`step_size` at every step."""
    return lambda step: step_size


def exponential_decay(step_size: Any, decay_steps: Any, decay_rate: Any) -> Schedule:
    """`step_size`, times `decay_rate` for every `decay_steps`."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False
) -> Schedule:
    """`step_size` over a divisor that starts at 1 and gains `decay_rate` every `decay_steps`."""
    if staircase:
        return lambda step: step_size / (1 + decay_rate * xp.floor(step / decay_steps))
    return lambda step: step_size / (1 + decay_rate * step / decay_steps)


def polynomial_decay(
    step_size: Any, decay_steps: Any, final_step_size: Any, power: Any = 1.0
) -> Schedule:
    """From `step_size` to `final_step_size`, as a `power` of the share of steps that is left."""
    return lambda step: _mix(
        final_step_size, step_size, 1 - xp.maximum(1 - step / decay_steps, 0) ** power
    )


@public
def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """Each of `values` in turn. The next takes over after each of `boundaries`."""
    steps, sizes = xp.asarray(boundaries), xp.asarray(values)
    if steps.ndim != 1 or sizes.shape != (steps.size + 1,):
        raise ArgumentError(
            "piecewise_constant: needs a list of boundaries and one of a value more, "
            f"got the shapes {steps.shape} and {sizes.shape}."
        )
    return lambda step: sizes[xp.sum(step > steps)]


@public
def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A schedule as it is, or a number as a `constant` one."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule  # type: ignore[no-any-return]
    if xp.ndim(scalar_or_schedule):
        raise ArgumentError(
            f"a step size is a number or a function, got {scalar_or_schedule!r:.60}."
        )
    return constant(scalar_or_schedule)


def l2_norm(pytree: Any, /) -> Array:
    """The Euclidean norm of all leaves together."""
    return xp.sqrt(sum(xp.vdot(x, x) for x in tree.leaves(pytree)))


def clip_grads(grad_tree: Any, max_norm: Any) -> Any:
    """Scale all leaves alike, so that their `l2_norm` is at most `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree.map(lambda g: g * xp.where(norm < max_norm, 1, max_norm / norm), grad_tree)


@dataclasses.dataclass
class JoinPoint:
    """A leaf that holds the state of one parameter."""

    subtree: Any


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """The state in the structure of the parameters, with a `JoinPoint` for each."""
    return opt_state.tree_def.unflatten(map(JoinPoint, opt_state.packed_state))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, structure = tree.flatten(marked_pytree)
    return OptimizerState([point.subtree for point in points], structure)
