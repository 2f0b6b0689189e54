"""A minimum cut of a flow network, by Ford and Fulkerson's augmenting paths."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import TypeAlias

# For each head, the capacity of the edge from each tail.
Edges: TypeAlias = defaultdict[Hashable, dict[Hashable, float]]


def sink_side(into: Edges, source: Hashable, sinks: Iterable[Hashable]) -> set[Hashable]:
    """The nodes after the minimum cut that lies nearest to the `sinks`. It uses up `into`.

    Paths are sought backwards, from one sink at a time. A node that the source no longer reaches is
    never reached again, so no search repeats one that has failed.
    """
    beyond: set[Hashable] = set()
    for sink in sinks:
        while sink not in beyond:
            toward = _search(into, source, sink, beyond)
            if source in toward:
                _augment(into, toward, source, sink)
            else:
                beyond.update(toward)
    return beyond


def _search(
    into: Edges, source: Hashable, sink: Hashable, skipped: set[Hashable]
) -> dict[Hashable, Hashable]:
    """For each node with a path to `sink`, the next node on it. The search ends at `source`."""
    toward, queue = {sink: sink}, deque([sink])
    while queue and source not in toward:
        head = queue.popleft()
        for tail, capacity in into[head].items():
            if capacity > 0 and tail not in toward and tail not in skipped:
                toward[tail] = head
                queue.append(tail)
    return toward


def _augment(
    into: Edges, toward: dict[Hashable, Hashable], source: Hashable, sink: Hashable
) -> None:
    path, tail = [], source
    while tail != sink:
        path.append((tail, toward[tail]))
        tail = toward[tail]
    flow = min(into[head][tail] for tail, head in path)
    for tail, head in path:
        into[head][tail] -= flow
        into[tail][head] = into[tail].get(head, 0) + flow
