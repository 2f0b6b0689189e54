"""Schedules: functions from the number of steps taken to a value, such as a learning rate."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from plax import numpy as xp
from plax._core.array import Array
from plax.errors import ArgumentError

# A hyperparameter, which may be traced.
Scalar: TypeAlias = float | Array
# A function from the number of steps taken so far to a number.
Schedule: TypeAlias = Callable[[Any], Any]


def constant_schedule(value: Scalar) -> Schedule:
    """Make a schedule that never changes.

    Args:
        value: Its value at every step.

    Returns:
        A function from the number of steps taken, which may be traced, to the value.
    """
    return lambda count: value


def linear_schedule(
    init_value: Scalar, end_value: Scalar, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """Make a schedule that moves along a straight line, and is constant before and after.

    Args:
        init_value: The value up to step `transition_begin`.
        end_value: The value from step `transition_begin + transition_steps` on.
        transition_steps: How many steps the change takes. With 0 or fewer the value stays
            `init_value`.
        transition_begin: The step at which the change starts.

    Returns:
        A function from the number of steps taken, which may be traced, to the value.

    Examples:
        >>> from plax import optim
        >>> schedule = optim.linear_schedule(1.0, 0.0, transition_steps=4)
        >>> print(schedule(0), schedule(1), schedule(9))
        1.0 0.75 0.0
    """
    if transition_steps <= 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Any:
        done = xp.clip((count - transition_begin) / transition_steps, 0, 1)
        return (1 - done) * init_value + done * end_value

    return schedule


def cosine_decay_schedule(
    init_value: Scalar, decay_steps: int, alpha: Scalar = 0.0, exponent: Scalar = 1.0
) -> Schedule:
    """Make a schedule that falls along half a period of a cosine, and then stays.

    Args:
        init_value: The value at step 0.
        decay_steps: The step at which the fall ends, which must be positive.
        alpha: The final value, as a share of `init_value`.
        exponent: The power to which the cosine, scaled to fall from 1 to 0, is raised.

    Returns:
        A function from the number of steps taken, which may be traced, to the value.
    """
    if decay_steps <= 0:
        raise ArgumentError(f"cosine_decay_schedule: needs steps to decay in, got {decay_steps}.")

    def schedule(count: Any) -> Any:
        left = (1 + xp.cos(math.pi * xp.minimum(count / decay_steps, 1))) / 2
        return init_value * ((1 - alpha) * left**exponent + alpha)

    return schedule


def exponential_decay(
    init_value: Scalar,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Scalar | None = None,
) -> Schedule:
    """Make a schedule that is multiplied by `decay_rate` once in every `transition_steps`.

    Args:
        init_value: The value up to step `transition_begin`.
        transition_steps: The length of one period. With 0 or fewer the value stays `init_value`.
        decay_rate: The factor for each period. Above 1 the value grows, and with 0 it stays.
        transition_begin: The step at which the decay starts.
        staircase: Whether the value jumps at the end of each period, and not a little at each step.
        end_value: A bound at which the value stops falling, or growing. None sets no bound.

    Returns:
        A function from the number of steps taken, which may be traced, to the value.
    """
    if transition_steps <= 0 or decay_rate == 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Any:
        steps = xp.maximum(count - transition_begin, 0)
        periods = steps // transition_steps if staircase else steps / transition_steps
        value = init_value * float(decay_rate) ** periods
        limit = xp.maximum if decay_rate < 1 else xp.minimum
        return value if end_value is None else limit(value, end_value)

    return schedule


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Make a schedule that follows several others in turn.

    Args:
        schedules: The schedules. Each counts its steps from where it takes over.
        boundaries: The steps at which the second and later ones take over, in rising order.

    Returns:
        A function from the number of steps taken, which may be traced, to the value.
    """
    if len(schedules) != len(boundaries) + 1:
        raise ArgumentError(
            f"join_schedules: needs a boundary between each two of {len(schedules)} schedules, "
            f"got {len(boundaries)}."
        )

    def schedule(count: Any) -> Any:
        value = schedules[0](count)
        for boundary, later in zip(boundaries, schedules[1:], strict=True):
            value = xp.where(count < boundary, value, later(count - boundary))
        return value

    return schedule


def warmup_constant_schedule(init_value: Scalar, peak_value: Scalar, warmup_steps: int) -> Schedule:
    """Make a schedule that rises along a straight line, and then stays.

    Args:
        init_value: The value at step 0.
        peak_value: The value from step `warmup_steps` on.
        warmup_steps: How many steps the rise takes. With 0 the value starts at `peak_value`.

    Returns:
        A function from the number of steps taken, which may be traced, to the value.
    """
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    return warmup if warmup_steps > 0 else constant_schedule(peak_value)


def warmup_cosine_decay_schedule(
    init_value: Scalar,
    peak_value: Scalar,
    warmup_steps: int,
    decay_steps: int,
    end_value: Scalar = 0.0,
    exponent: Scalar = 1.0,
) -> Schedule:
    """Make a schedule that rises along a straight line, and then falls along a cosine.

    Args:
        init_value: The value at step 0.
        peak_value: The value at step `warmup_steps`.
        warmup_steps: How many steps the rise takes.
        decay_steps: The step at which the fall ends. It includes the warm-up, so must be greater
            than `warmup_steps`.
        end_value: The value from step `decay_steps` on.
        exponent: The power to which the cosine is raised, as for `cosine_decay_schedule`.

    Returns:
        A function from the number of steps taken, which may be traced, to the value.

    Examples:
        >>> import plax.numpy as np
        >>> from plax import optim
        >>> schedule = optim.warmup_cosine_decay_schedule(0.0, 1.0, warmup_steps=2, decay_steps=6)
        >>> print(schedule(np.arange(7)).round(2))
        [0.   0.5  1.   0.85 0.5  0.15 0.  ]
    """
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    decay = cosine_decay_schedule(peak_value - end_value, decay_steps - warmup_steps, 0.0, exponent)
    return join_schedules([warmup, lambda count: decay(count) + end_value], [warmup_steps])
