"""Optimisers whose state holds the parameters too, for programs ported from JAX's examples.

`plax.optim` is the better choice for other programs.

>>> from plax.example_libraries import optimizers
>>> init, update, get_params = optimizers.sgd(0.25)
>>> print(get_params(update(0, {"w": 2.0}, init({"w": 1.0}))))
{'w': 0.5}
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from lowering.runtime.pytrees import PyTreeDef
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
_Scalar: TypeAlias = float | Array
_Triple: TypeAlias = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


class Optimizer(NamedTuple):
    """The three functions of an optimiser.

    `init_fn(params)` returns the first state, `update_fn(step, gradients, state)` the next, where
    `step` counts from 0, and `params_fn(state)` the parameters that a state holds.
    """

    init_fn: Callable[..., Any]
    update_fn: Callable[..., Any]
    params_fn: Callable[..., Any]


@register_dataclass
@dataclasses.dataclass(frozen=True)
class OptimizerState:
    """The parameters, and whatever else an optimiser keeps for each. It is a pytree.

    Args:
        packed_state: The state of each leaf of the parameters, in the order of `tree_flatten`.
        tree_def: The structure of the parameters.
    """

    packed_state: list[Any]
    tree_def: PyTreeDef = dataclasses.field(metadata={"static": True})


def optimizer(opt_maker: Callable[..., _Triple]) -> Callable[..., Optimizer]:
    """A decorator that extends an optimiser of one array to pytrees of arrays.

    Args:
        opt_maker: A function from hyperparameters to `init(x)`, `update(step, gradient, state)` and
            `get_params(state)`, each for a single array.

    Returns:
        A function of the same hyperparameters that returns an `Optimizer`.
    """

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


def _descent(
    step_size: _Scalar | Schedule, count: int, direction: Callable[..., Sequence[Any]]
) -> _Triple:
    """The optimiser of one array that steps against a direction, and keeps `count` buffers.

    `direction(step, gradient, *buffers)` returns that direction, then the updated buffers.
    """
    size_at = make_schedule(step_size)

    def update(step: Any, gradient: Any, state: Any) -> Any:
        uphill, *buffers = direction(step, gradient, *state[1:])
        return state[0] - size_at(step) * uphill, *buffers

    return lambda x: (x, *(xp.zeros_like(x) for _ in range(count))), update, lambda state: state[0]


def _blend(old: Any, new: Any, kept: Any) -> Any:
    return kept * old + (1 - kept) * new


def _divide_by_root(x: Any, square: Any) -> Array:
    """`x / sqrt(square)`, or 0 where `square` is 0."""
    return xp.where(square > 0, x / xp.sqrt(square), 0)


@optimizer
def sgd(step_size: _Scalar | Schedule) -> _Triple:
    """Plain gradient descent.

    Args:
        step_size: The learning rate: a number, or a function of the step's index.

    Returns:
        An `Optimizer`, which keeps nothing but the parameters.
    """
    return _descent(step_size, 0, lambda _, g: (g,))


@optimizer
def momentum(step_size: _Scalar | Schedule, mass: _Scalar) -> _Triple:
    """Gradient descent along a decaying sum of all gradients so far.

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        mass: The share of that sum that is kept at each step, such as 0.9.

    Returns:
        An `Optimizer`, which keeps one velocity for each parameter.
    """
    return _descent(step_size, 1, lambda _, g, velocity: (mass * velocity + g,) * 2)


@optimizer
def nesterov(step_size: _Scalar | Schedule, mass: _Scalar) -> _Triple:
    """Gradient descent with Nesterov's momentum, which looks one step ahead.

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        mass: The share of the velocity that is kept at each step, such as 0.9.

    Returns:
        An `Optimizer`, which steps along `gradient + mass * velocity`.
    """

    def direction(_: Any, g: Any, velocity: Any) -> Sequence[Any]:
        velocity = mass * velocity + g
        return mass * velocity + g, velocity

    return _descent(step_size, 1, direction)


@optimizer
def adagrad(step_size: _Scalar | Schedule, momentum: _Scalar = 0.9) -> _Triple:
    """Adagrad: each gradient is divided by the root of the sum of its squares so far.

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        momentum: The decay rate of a running mean of those quotients. 0 gives plain Adagrad.

    Returns:
        An `Optimizer`, which keeps two arrays for each parameter.
    """

    def direction(_: Any, g: Any, squares: Any, mean: Any) -> Sequence[Any]:
        squares = squares + xp.square(g)
        mean = _blend(mean, _divide_by_root(g, squares), momentum)
        return mean, squares, mean

    return _descent(step_size, 2, direction)


@optimizer
def rmsprop(step_size: _Scalar | Schedule, gamma: _Scalar = 0.9, eps: _Scalar = 1e-8) -> _Triple:
    """RMSProp: each gradient is divided by the root of a running mean of its square.

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        gamma: The decay rate of the running mean of the squares.
        eps: Added under the root, against division by zero.

    Returns:
        An `Optimizer`, which keeps one array for each parameter.
    """

    def direction(_: Any, g: Any, square: Any) -> Sequence[Any]:
        square = _blend(square, xp.square(g), gamma)
        return g / xp.sqrt(square + eps), square

    return _descent(step_size, 1, direction)


@optimizer
def rmsprop_momentum(
    step_size: _Scalar | Schedule,
    gamma: _Scalar = 0.9,
    eps: _Scalar = 1e-8,
    momentum: _Scalar = 0.9,
) -> _Triple:
    """`rmsprop`, with momentum on its steps.

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        gamma: The decay rate of the running mean of the squares.
        eps: Added under the root, against division by zero.
        momentum: The share of the last step that is added to the next.

    Returns:
        An `Optimizer`, which keeps two arrays for each parameter.
    """
    size_at = make_schedule(step_size)

    def direction(step: Any, g: Any, square: Any, velocity: Any) -> Sequence[Any]:
        square = _blend(square, xp.square(g), gamma)
        velocity = momentum * velocity + size_at(step) * g / xp.sqrt(square + eps)
        return velocity, square, velocity

    return _descent(1, 2, direction)


def _bias_correction(rate: Any, step: Any, like: Array) -> Any:
    """The total weight in a running mean that started from zero, after step number `step`."""
    return 1 - xp.asarray(rate, like.dtype) ** (step + 1)


@optimizer
def adam(
    step_size: _Scalar | Schedule, b1: _Scalar = 0.9, b2: _Scalar = 0.999, eps: _Scalar = 1e-8
) -> _Triple:
    """Adam: the gradient's running mean over its root mean square (Kingma and Ba, 2015).

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        b1: The decay rate of the running mean of the gradients.
        b2: The decay rate of the running mean of their squares.
        eps: Added to the root, against division by zero.

    Returns:
        An `Optimizer`. It corrects the means by the step's index, which must count from 0.
    """

    def direction(step: Any, g: Any, mean: Any, square: Any) -> Sequence[Any]:
        mean, square = _blend(mean, g, b1), _blend(square, xp.square(g), b2)
        scale = xp.sqrt(square / _bias_correction(b2, step, mean)) + eps
        return mean / _bias_correction(b1, step, mean) / scale, mean, square

    return _descent(step_size, 2, direction)


@optimizer
def adamax(
    step_size: _Scalar | Schedule, b1: _Scalar = 0.9, b2: _Scalar = 0.999, eps: _Scalar = 1e-8
) -> _Triple:
    """AdaMax: `adam`, with a decaying maximum in place of the root mean square.

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        b1: The decay rate of the running mean of the gradients.
        b2: The decay rate of the maximum of their magnitudes.
        eps: Added to that maximum, against division by zero.

    Returns:
        An `Optimizer`. It corrects the mean by the step's index, which must count from 0.
    """

    def direction(step: Any, g: Any, mean: Any, peak: Any) -> Sequence[Any]:
        mean, peak = _blend(mean, g, b1), xp.maximum(b2 * peak, xp.abs(g))
        return mean / _bias_correction(b1, step, mean) / (peak + eps), mean, peak

    return _descent(step_size, 2, direction)


@optimizer
def sm3(step_size: _Scalar | Schedule, momentum: _Scalar = 0.9) -> _Triple:
    """SM3: `adagrad` with its sums of squares kept in little memory (Anil et al., 2019).

    Args:
        step_size: The learning rate: a number, or a function of the step's index.
        momentum: The decay rate of a running mean of the rescaled gradients.

    Returns:
        An `Optimizer`. For the sums of a matrix it keeps only each row's and each column's
        greatest.
    """
    size_at = make_schedule(step_size)

    def peaks_of(x: Array) -> list[Array]:
        others = [[i for i in range(x.ndim) if i != axis] for axis in range(max(x.ndim, 1))]
        return [xp.max(x, axes, keepdims=True) for axes in others]

    def update(step: Any, g: Any, state: Any) -> Any:
        x, mean, peaks = state
        squares = functools.reduce(xp.minimum, peaks) + xp.square(g)
        mean = _blend(mean, _divide_by_root(g, squares), momentum)
        return x - size_at(step) * mean, mean, peaks_of(squares)

    return lambda x: (x, xp.zeros_like(x), peaks_of(xp.zeros_like(x))), update, lambda x: x[0]


def constant(step_size: _Scalar) -> Schedule:
    """Make a schedule that never changes.

    Args:
        step_size: Its value at every step.

    Returns:
        A function from the step's index to the step size.
    """
    return lambda step: step_size


def exponential_decay(step_size: _Scalar, decay_steps: _Scalar, decay_rate: _Scalar) -> Schedule:
    """Make a schedule that shrinks smoothly by a fixed factor in each period.

    Args:
        step_size: The value at step 0.
        decay_steps: The length of a period.
        decay_rate: The factor for each period.

    Returns:
        A function from the step's index to `step_size * decay_rate**(step / decay_steps)`.
    """
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: _Scalar, decay_steps: _Scalar, decay_rate: _Scalar, staircase: bool = False
) -> Schedule:
    """Make a schedule that falls as the reciprocal of the number of steps.

    Args:
        step_size: The value at step 0.
        decay_steps: The length of a period.
        decay_rate: What the divisor, 1 at first, gains in each period.
        staircase: Whether only whole periods count.

    Returns:
        A function from the step's index to `step_size / (1 + decay_rate * step / decay_steps)`.
    """
    if staircase:
        return lambda step: step_size / (1 + decay_rate * xp.floor(step / decay_steps))
    return lambda step: step_size / (1 + decay_rate * step / decay_steps)


def polynomial_decay(
    step_size: _Scalar, decay_steps: _Scalar, final_step_size: _Scalar, power: _Scalar = 1.0
) -> Schedule:
    """Make a schedule that moves between two values along a power curve, and then stays.

    Args:
        step_size: The value at step 0.
        decay_steps: The step at which the change ends.
        final_step_size: The value from then on.
        power: The distance from the final value is proportional to
            `(1 - step / decay_steps)**power`.

    Returns:
        A function from the step's index to the step size.
    """
    return lambda step: _blend(
        final_step_size, step_size, 1 - xp.maximum(1 - step / decay_steps, 0) ** power
    )


@public
def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """Make a schedule that takes several values in turn.

    Args:
        boundaries: The last step of each value but the final one, in rising order.
        values: The step sizes, of which there is one more than there are boundaries.

    Returns:
        A function from the step's index to the step size.
    """
    steps, sizes = xp.asarray(boundaries), xp.asarray(values)
    if steps.ndim != 1 or sizes.shape != (steps.size + 1,):
        raise ArgumentError(
            "piecewise_constant: needs a list of boundaries and one of a value more, "
            f"got the shapes {steps.shape} and {sizes.shape}."
        )
    return lambda step: sizes[xp.sum(step > steps)]


@public
def make_schedule(scalar_or_schedule: _Scalar | Schedule) -> Schedule:
    """Accept a step size in either of its forms, as the optimisers do.

    Args:
        scalar_or_schedule: A number, or a function of the step's index.

    Returns:
        That function, or a `constant` schedule of the number.
    """
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if xp.ndim(scalar_or_schedule):
        raise ArgumentError(
            f"a step size is a number or a function, got {scalar_or_schedule!r:.60}."
        )
    return constant(scalar_or_schedule)


def l2_norm(pytree: Any, /) -> Array:
    """The Euclidean norm of all the leaves of a pytree, taken as one vector.

    Args:
        pytree: A pytree of arrays, such as gradients.

    Returns:
        A scalar in the dtype to which the leaves promote. `plax.optim.global_norm` is safer for
        half precision.
    """
    return xp.sqrt(sum(xp.vdot(x, x) for x in tree.leaves(pytree)))


def clip_grads(grad_tree: Any, max_norm: _Scalar) -> Any:
    """Shrink gradients if their `l2_norm` is too large, and keep their direction.

    Args:
        grad_tree: A pytree of arrays.
        max_norm: The greatest norm. Gradients within it pass unchanged.

    Returns:
        A tree of the same structure, with all leaves scaled by one factor.
    """
    norm = l2_norm(grad_tree)
    return tree.map(lambda g: g * xp.where(norm < max_norm, 1, max_norm / norm), grad_tree)


@dataclasses.dataclass
class JoinPoint:
    """A leaf that marks where the structure of the parameters ends and an optimiser's begins.

    Args:
        subtree: The state of one parameter, itself a pytree.
    """

    subtree: Any


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """Rearrange a state like the parameters, so that it can be inspected or pickled.

    Args:
        opt_state: A state from an optimiser's `init_fn` or `update_fn`.

    Returns:
        A tree in the structure of the parameters, with a `JoinPoint` for each.
    """
    return opt_state.tree_def.unflatten(map(JoinPoint, opt_state.packed_state))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """Make an optimiser's state from the form that `unpack_optimizer_state` gives.

    Args:
        marked_pytree: A tree in the structure of the parameters, with a `JoinPoint` for each.

    Returns:
        A state for the optimiser's `update_fn` and `params_fn`.
    """
    points, structure = tree.flatten(marked_pytree)
    return OptimizerState([point.subtree for point in points], structure)
