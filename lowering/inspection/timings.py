"""Dividing the time of a profiled step among its kernels."""

import bisect
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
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
    # By the names of their instructions. The `runs` are those of all devices.
    kernels: dict[str, float]
    runs: Counter[str]


class _Edge(NamedTuple):
    """The start or the end of a kernel."""

    time: float
    is_end: bool
    name: str


def steps_in(events: Iterable[Event], span: str, module: CompiledModule) -> list[Step]:
    """The steps in a profile, each of which is a run of `module` within an event called `span`."""
    spans, starts, ends = [], [], []
    for x in events:
        if x.name == span:
            spans.append(x)
        elif x.name in module.instructions:
            starts.append(x)
        elif x.name.startswith(_END):
            ends.append(_Edge(x.end, True, x.name.removeprefix(_END)))
    kernels = _innermost({x.name for x in starts}, module)
    ends = ends or [_Edge(x.end, True, x.name) for x in starts]
    both = [*(_Edge(x.start, False, x.name) for x in starts), *ends]
    edges = sorted(x for x in both if x.name in kernels)
    times = [x.time for x in edges]
    collectives = {name for name in kernels if is_collective(module.instructions[name])}
    steps = []
    for x in spans:
        first, last = bisect.bisect_left(times, x.start), bisect.bisect_right(times, x.end)
        steps.append(_step(x, edges[first:last], collectives))
    return steps


def as_unprofiled(steps: Sequence[Step], times: Sequence[float]) -> Step:
    """A typical one of the profiled `steps`, fitted to the `times` of steps without the profiler.

    The profiler adds about the same to each run of a kernel, which may double the time of a short
    one and is nothing to a long one. So that is taken off, before all are scaled alike.
    """
    runs = steps[0].runs
    added = (min(x.seconds for x in steps) - min(times)) / max(runs.total(), 1)
    added = min(max(added, 0), _MAX_SECONDS_TO_RECORD)
    kernels = {}
    for name, count in runs.items():
        # A median, as an interruption falls on another kernel in each step.
        recorded = statistics.median(x.kernels.get(name, 0) for x in steps)
        kernels[name] = max(recorded - added * count, _LEAST_PART * recorded)
    outside = statistics.median(x.seconds - sum(x.kernels.values()) for x in steps)
    seconds = statistics.median(times)
    scale = seconds / (outside + sum(kernels.values()))
    return Step(seconds, {name: scale * x for name, x in kernels.items()}, runs)


def _innermost(names: Collection[str], module: CompiledModule) -> set[str]:
    """Those of `names` that do work themselves, unlike a loop whose body has events of its own."""
    return {
        name
        for name in names
        if not any(
            x.name != name and x.name in names for x, _ in module.inside(module.instructions[name])
        )
    }


def _step(span: Event, edges: list[_Edge], collectives: Collection[str]) -> Step:
    """Kernels that run at once share that time equally. A short pause goes to the next one.

    A collective has no share while another kernel runs, as it is that for which it waits.
    """
    seconds: defaultdict[str, float] = defaultdict(float)
    running: list[str] = []
    before = edges[0].time if edges else 0.0
    for time, is_end, name in edges:
        elapsed = (time - before) * 1e-9
        if not running:
            elapsed = min(elapsed, _MAX_PAUSE_SECONDS)
        sharers = [x for x in running if x not in collectives] or running or [name]
        for sharer in sharers:
            seconds[sharer] += elapsed / len(sharers)
        before = time
        if not is_end:
            running.append(name)
        elif name in running:
            running.remove(name)
    runs = Counter(x.name for x in edges if not x.is_end)
    return Step((span.end - span.start) * 1e-9, dict(seconds), runs)
