"""Timing a step that is repeated, and the parts of what is done once."""

import time
from collections.abc import Callable

# Steps are repeated until they have taken this long.
SECONDS = 0.5


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def repeated(step: Callable[[], float], least: int = 3, most: int = 1000) -> list[float]:
    """The times that `step` gives, `least` to `most` of them, until `SECONDS` have passed."""
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < least or (len(times) < most and time.perf_counter() < end):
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
