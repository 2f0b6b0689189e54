"""The schedules of `plax.optim`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from plax import numpy as xp
from plax.errors import ArgumentError

# A function from the number of steps taken so far to a number.
Schedule: TypeAlias = Callable[[Any], Any]


def constant_schedule(value: Any) -> Schedule:
    """`value` at every step."""
    return lambda count: value


def linear_schedule(
    init_value: Any, end_value: Any, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A line from `init_value` to `end_value`, level before and after; with no steps, level."""
    if transition_steps <= 0:
        return constant_schedule(init_value)

    def schedule(count: Any) -> Any:
        done = xp.clip((count - transition_begin) / transition_steps, 0, 1)
        return (1 - done) * init_value + done * end_value

    return schedule


def cosine_decay_schedule(
    init_value: Any, decay_steps: int, alpha: Any = 0.0, exponent: Any = 1.0
) -> Schedule:
    """Half a wave of a cosine, raised to `exponent`, from `init_value` to `alpha` times that."""
    if decay_steps <= 0:
        raise ArgumentError(f"cosine_decay_schedule: needs steps to decay in, got {decay_steps}.")

    def schedule(count: Any) -> Any:
        left = (1 + xp.cos(math.pi * xp.minimum(count / decay_steps, 1))) / 2
        return init_value * ((1 - alpha) * left**exponent + alpha)

    return schedule


def exponential_decay(
    init_value: Any,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Any = None,
) -> Schedule:
    """`init_value`, times `decay_rate` for every `transition_steps`, as far as `end_value`."""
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
    """Each schedule in turn. The next takes over at each boundary, and counts from there."""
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


def warmup_constant_schedule(init_value: Any, peak_value: Any, warmup_steps: int) -> Schedule:
    """A line from `init_value` to `peak_value`, which it then keeps."""
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    return warmup if warmup_steps > 0 else constant_schedule(peak_value)


def warmup_cosine_decay_schedule(
    init_value: Any,
    peak_value: Any,
    warmup_steps: int,
    decay_steps: int,
    end_value: Any = 0.0,
    exponent: Any = 1.0,
) -> Schedule:
    """A line up to `peak_value`, then a cosine that reaches `end_value` at step `decay_steps`."""
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    decay = cosine_decay_schedule(peak_value - end_value, decay_steps - warmup_steps, 0.0, exponent)
    return join_schedules([warmup, lambda count: decay(count) + end_value], [warmup_steps])
