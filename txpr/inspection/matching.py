"""Which nodes of two dataflow graphs are the same, whatever their names and their order.

Nodes that compute the same from the inputs are paired first. One change makes all that follows it
compute something else, so pairs then spread along edges to neighbours of the same kind, and only
the change itself is left over.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

# The position of a node, and which of its results.
Use: TypeAlias = tuple[int, int]


class Node(NamedTuple):
    # All that it is, apart from where its operands come from.
    kind: Hashable
    # Each is of an earlier node.
    uses: Sequence[Use]
    # What is inside it. Nodes that differ only here are paired, for the caller to look inside.
    contents: Hashable = None
    # Decides between nodes that would do equally well.
    hint: Hashable = None
    # Whether its order among other such nodes counts, as that of an effect does.
    is_ordered: bool = False


class Matching(NamedTuple):
    # For a new node, the old one.
    pairs: dict[int, int]
    # New nodes that have a pair, but other operands or another position in that order.
    rewired: set[int]


def match(old: Sequence[Node], new: Sequence[Node]) -> Matching:
    """Pair the nodes of the `new` graph with those of the `old`."""
    matcher = _Matcher(old, new)
    return Matching(matcher.pairs, matcher.rewired())


class _Matcher:
    def __init__(self, old: Sequence[Node], new: Sequence[Node]) -> None:
        self._nodes = old, new
        self._users = _users(old), _users(new)
        table: dict[Hashable, int] = {}
        self._numbers = _value_numbers(old, table), _value_numbers(new, table)
        self.pairs: dict[int, int] = {}
        self._taken: set[int] = set()
        self._fresh: deque[tuple[int, int]] = deque()

        everything = range(len(old)), range(len(new))
        for key in (self._with_hint(self._number), self._number):
            self._pair_by(key, *everything)
        self._spread()
        for key in (self._with_hint(self._kind), self._kind):
            self._pair_by(key, *everything, spreading=True)

    def _number(self, side: int, position: int) -> Hashable:
        return self._numbers[side][position]

    def _kind(self, side: int, position: int) -> Hashable:
        return self._nodes[side][position].kind

    def _with_hint(self, key: Callable[[int, int], Hashable]) -> Callable[[int, int], Hashable]:
        return lambda side, position: (key(side, position), self._nodes[side][position].hint)

    def _pair_by(
        self,
        key: Callable[[int, int], Hashable],
        olds: Iterable[int],
        news: Iterable[int],
        spreading: bool = False,
    ) -> None:
        """Pair in order those that are still free and have the same key."""
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for i in olds:
            if i not in self._taken:
                waiting[key(0, i)].append(i)
        for j in news if waiting else ():
            candidates = waiting.get(key(1, j))
            while candidates and j not in self.pairs:
                if (i := candidates.popleft()) not in self._taken:
                    self.pairs[j] = i
                    self._taken.add(i)
                    self._fresh.append((i, j))
            if spreading:
                self._spread()

    def _spread(self) -> None:
        while self._fresh:
            i, j = self._fresh.popleft()
            for (a, _), (b, _) in zip(self._nodes[0][i].uses, self._nodes[1][j].uses, strict=False):
                self._pair_by(self._kind, [a], [b])
            for key in (self._with_hint(self._kind), self._kind):
                self._pair_by(key, self._users[0][i], self._users[1][j])

    def rewired(self) -> set[int]:
        found, latest = set(), -1
        for j, i in sorted(self.pairs.items()):
            old, new = self._nodes[0][i], self._nodes[1][j]
            is_same = len(old.uses) == len(new.uses) and all(map(self._agree, old.uses, new.uses))
            if new.is_ordered:
                is_same, latest = is_same and i > latest, max(latest, i)
            if not is_same:
                found.add(j)
        return found

    def _agree(self, old: Use, new: Use) -> bool:
        (i, result), (j, other) = old, new
        if i not in self._taken and j not in self.pairs:  # one has taken the other's place
            return True
        return result == other and (
            self.pairs.get(j) == i or self._number(0, i) == self._number(1, j)
        )


def _users(nodes: Sequence[Node]) -> list[list[int]]:
    users: list[list[int]] = [[] for _ in nodes]
    for position, node in enumerate(nodes):
        for used, _ in node.uses:
            users[used].append(position)
    return users


def _value_numbers(nodes: Sequence[Node], table: dict[Hashable, int]) -> list[int]:
    """Equal for nodes that do the same to the same values."""
    numbers: list[int] = []
    previous = None
    for node in nodes:
        operands = tuple((numbers[used], result) for used, result in node.uses)
        key = node.kind, node.contents, operands, previous if node.is_ordered else None
        numbers.append(table.setdefault(key, len(table)))
        previous = numbers[-1] if node.is_ordered else previous
    return numbers


Row: TypeAlias = tuple[int | None, int | None]


def merged(same: dict[int, int], old_count: int, new_count: int) -> list[Row]:
    """The old and the new position of each line, in the new order, as a diff shows them."""
    new_of = {i: j for j, i in same.items()}
    removed: defaultdict[int, list[Row]] = defaultdict(list)
    after = -1
    for i in range(old_count):
        after = new_of.get(i, after)
        if i not in new_of:
            removed[after].append((i, None))
    rows = removed[-1]
    for j in range(new_count):
        rows += [(same.get(j), j), *removed.get(j, ())]
    return rows
