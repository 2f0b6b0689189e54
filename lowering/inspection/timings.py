"""Dividing the time of a profiled step among its kernels."""

import bisect
import heapq
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from lowering.inspection.communication import is_collective
from lowering.inspection.compiled import CompiledModule
from lowering.runtime.bindings.profiler import Event

# On the CPU, a kernel's own event ends once it has handed its work to other threads. A later event
# with this before its name marks the end of the work.
_END = "end: "
# XLA needs no longer to go on to the next kernel. Beyond this it waits, as for a thread to wake.
_MAX_PAUSE_SECONDS = 10e-6
# Recording one run of a kernel takes less than this, so any more slowing has another cause.
_MAX_SECONDS_TO_RECORD = 3e-6
# However quick a kernel is beside its recording, it keeps this part of its time.
_LEAST_PART = 0.1


class Step(NamedTuple):
    """One run of a program. What its kernels leave of its `seconds` went to calling and waiting."""

    seconds: float
    # Before the first kernel and after the last.
    calling: float
    # By the names of their instructions. The `runs` are those of all devices.
    kernels: dict[str, float]
    runs: Counter[str]


class _Run(NamedTuple):
    """One run of a kernel, on any number of threads."""

    start: float
    end: float
    name: str


def steps_in(events: Iterable[Event], span: str, module: CompiledModule) -> list[Step]:
    """The steps in a profile, each of which is a run of `module` within an event called `span`."""
    events = sorted(events, key=lambda x: x.start)
    kernels = _innermost({x.name for x in events} & module.instructions.keys(), module)
    runs = _runs([x for x in events if x.name.removeprefix(_END) in kernels])
    starts = [x.start for x in runs]
    collectives = {name for name in kernels if is_collective(module.instructions[name])}
    steps = []
    for x in events:
        if x.name == span:
            first, last = bisect.bisect_left(starts, x.start), bisect.bisect_right(starts, x.end)
            steps.append(_step(x, runs[first:last], collectives))
    return steps


def as_unprofiled(steps: Sequence[Step], times: Sequence[float]) -> Step:
    """A typical one of the profiled `steps`, fitted to the `times` of steps without the profiler.

    The profiler adds about the same to each run of a kernel, which may double the time of a short
    one and is nothing to a long one. So that is taken off, before all are scaled alike.
    """
    runs = steps[0].runs
    added = (min(x.seconds for x in steps) - min(times)) / max(runs.total(), 1)
    added = min(max(added, 0), _MAX_SECONDS_TO_RECORD)
    recorded = {name: _undisturbed(x.kernels.get(name, 0) for x in steps) for name in runs}
    kernels = {name: max(x - added * runs[name], _LEAST_PART * x) for name, x in recorded.items()}
    # The pauses between kernels grow with the recording too.
    pauses = _undisturbed(x.seconds - x.calling - sum(x.kernels.values()) for x in steps)
    pauses *= sum(kernels.values()) / (sum(recorded.values()) or 1)
    seconds, calling = statistics.median(times), _undisturbed(x.calling for x in steps)
    scale = seconds / (calling + pauses + sum(kernels.values()))
    return Step(seconds, scale * calling, {name: scale * x for name, x in kernels.items()}, runs)


def _undisturbed(seconds: Iterable[float]) -> float:
    """The lower quartile. On a busy machine, a kernel may be interrupted in most steps."""
    ascending = sorted(seconds)
    return ascending[len(ascending) // 4]


def _innermost(names: Collection[str], module: CompiledModule) -> set[str]:
    """Those of `names` that do work themselves, unlike a loop whose body has events of its own."""
    return {
        name
        for name in names
        if not any(
            x.name != name and x.name in names for x, _ in module.inside(module.instructions[name])
        )
    }


def _runs(events: Sequence[Event]) -> list[_Run]:
    """The runs that the `events` of kernels stand for. Both are in the order of their starts."""
    if not any(x.name.startswith(_END) for x in events):
        return [_Run(x.start, x.end, x.name) for x in events]
    runs: list[_Run] = []
    # For each kernel, a heap of when its runs without an end yet have left their own threads.
    unended: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    for x, time in zip(events, _true_times(events), strict=True):
        if not x.name.startswith(_END):
            heapq.heappush(unended[x.name], (x.end, len(runs)))
            runs.append(_Run(time, math.inf, x.name))
        elif waiting := unended[x.name.removeprefix(_END)]:
            handed_over, i = heapq.heappop(waiting)
            runs[i] = runs[i]._replace(end=max(handed_over, time))
    return runs


def _true_times(events: Iterable[Event]) -> Iterator[float]:
    """When each of the starts and ends among `events` happened.

    The thread that finishes a kernel's work first runs the kernels that were waiting for it, and
    only then records the end. That end is moved back, to before that unbroken series of kernels.
    """
    series_start: dict[int, float] = {}
    series_end: defaultdict[int, float] = defaultdict(lambda: -math.inf)
    started: defaultdict[int, set[str]] = defaultdict(set)
    for name, start, end, thread in events:
        if (start - series_end[thread]) * 1e-9 > _MAX_PAUSE_SECONDS:
            series_start[thread] = start
            started[thread].clear()
        series_end[thread] = max(series_end[thread], end)
        if not name.startswith(_END):
            started[thread].add(name)
            yield start
        else:
            yield end if name.removeprefix(_END) in started[thread] else series_start[thread]


def _step(span: Event, runs: Sequence[_Run], collectives: Collection[str]) -> Step:
    """Kernels that run at once share that time equally. A short pause goes to the next one.

    A collective has no share while another kernel runs, as it is that for which it waits.
    """
    # The caller may have the results before the last kernel's end is recorded.
    ends = ((min(x.end, span.end), True, x.name) for x in runs)
    edges = sorted([*((x.start, False, x.name) for x in runs), *ends])
    seconds: defaultdict[str, float] = defaultdict(float)
    running: list[str] = []
    first = before = runs[0].start if runs else 0.0
    for time, is_end, name in edges:
        elapsed = (time - before) * 1e-9
        if not running:
            elapsed = min(elapsed, _MAX_PAUSE_SECONDS)
        sharers = [x for x in running if x not in collectives] or running or [name]
        for sharer in sharers:
            seconds[sharer] += elapsed / len(sharers)
        before = time
        if is_end:
            running.remove(name)
        else:
            running.append(name)
    whole, busy = (span.end - span.start) * 1e-9, (before - first) * 1e-9
    return Step(whole, whole - busy, dict(seconds), Counter(x.name for x in runs))
