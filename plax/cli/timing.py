"""Timing a step that is repeated, and the parts of what is done once."""

import time
from collections.abc import Callable

# Steps are repeated until they have taken this long, but at least so many times.
SECONDS, _MIN_STEPS = 0.5, 3


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def repeated(step: Callable[[], float], most: int = 1000) -> list[float]:
    """The times that `step` gives, until they add up to `SECONDS` or there are `most` of them."""
    times: list[float] = []
    while len(times) < _MIN_STEPS or (len(times) < most and sum(times) < SECONDS):
        times.append(step())
    return times


class Stopwatch:
    """Gives each of a series of tasks the time since the one before it ended."""

    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self.restart()

    def restart(self) -> None:
        """Leave out the time since the last task."""
        self._start = time.perf_counter()

    def lap(self, task: str) -> None:
        self.laps[task] = time.perf_counter() - self._start
        self.restart()
