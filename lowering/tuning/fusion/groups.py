"""Dividing the members of a tape into groups, each of which may become one kernel.

Every group has a level, and whatever leads from one group to another leads to a higher level. So
groups of one level can be merged without a search for cycles. A member takes the lowest level that
it can: that of its operands if it can read them from their tiles, and else the next.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from lowering.kernels.tiles.domain import Domain, common_domain
from lowering.tuning.fusion.members import Member, Read
from txpr.tape import Tape
from txpr.values import Value

# More would not fit the processor's predictor of branches, or the first cache.
MAX_MEMBERS = 192


class Group:
    """Members by their places on the tape."""

    def __init__(self, level: int, member: Member) -> None:
        self.level, self.domain = level, member.domain
        self.members = {member.place: member}
        self.made = set(member.results)

    def ordered(self) -> list[Member]:
        return [self.members[place] for place in sorted(self.members)]

    def add(self, members: Iterable[Member], domain: Domain) -> None:
        self.domain = domain
        for member in members:
            self.members[member.place] = member
            self.made.update(member.results)


class Grouping:
    """The `groups` of a tape, in the order of their levels, and the one that makes each value."""

    def __init__(self, tape: Tape, members: Mapping[Value, Member]) -> None:
        self.owners: dict[Value, Group] = {}
        self.makers: dict[Value, Member] = {}
        self._groups: dict[Group, None] = {}
        self._levels: dict[Value, int] = {}
        # For a level and an array, a group at that level that reads all of it.
        self._readers: dict[tuple[int, Value], Group] = {}
        last_effect = 0
        for op in tape.ops:
            if op.results and (member := members.get(op.results[0])):
                self._place(member)
            elif not op.results or op.results[0] not in self._levels:
                level = max([self._levels.get(x, 0) for x in op.operands], default=0)
                if op.has_effects:
                    level = last_effect = max(level, last_effect)
                self._levels.update(dict.fromkeys(op.results, level))
        self._sink(tape, members)
        self.groups = sorted(self._groups, key=lambda x: x.level)

    def is_near(self, read: Read, group: Group) -> bool:
        """Whether `read` could take its value from the tiles of `group`, which makes it."""
        array = read.view.array
        if array is None or self.makers[array].is_final:
            return False
        return read.is_aligned or group.domain.is_spread(read.view)

    def _place(self, member: Member) -> None:
        level, near = 1, []
        for read in member.reads:
            group = self.owners.get(read.view.array) if read.view.array else None
            if group is not None and self.is_near(read, group):
                near.append(group)
                level = max(level, group.level)
            else:
                level = max(level, self._levels.get(read.operand, 0) + 1)
        group = self._joined(Group(level, member), [x for x in near if x.level == level])
        for x in member.results:
            self.owners[x], self.makers[x] = group, member
        self._levels.update((x, group.level) for op in member.ops for x in op.results)
        self._join_siblings(group, member)

    def _joined(self, own: Group, near: list[Group]) -> Group:
        """`own` with all the groups that it reads at its level, or else alone at the next level."""
        self._groups[own] = None
        groups = [*dict.fromkeys(near), own]
        if (domain := domain_for(groups)) is None:
            own.level += 1
            return own
        return self._merged(groups, domain)

    def _join_siblings(self, group: Group, member: Member) -> None:
        """Groups that read one array are merged, so that it is read once."""
        for read in member.reads:
            array = read.view.array
            if (
                array is None
                or array in group.made
                or not (read.is_aligned or member.name == "dot_general")
            ):
                continue
            other = self._readers.setdefault((group.level, array), group)
            other = self.owners[next(iter(other.made))]
            is_alike = other is not group and other.domain.size == group.domain.size
            if is_alike and (domain := domain_for([other, group])):
                group = self._merged([other, group], domain)

    def _merged(self, groups: list[Group], domain: Domain) -> Group:
        """The largest of `groups`, with the others' members, at the highest of their levels."""
        largest = max(groups, key=lambda x: len(x.members))
        largest.level = max(x.level for x in groups)
        for group in groups:
            if group is not largest:
                largest.add(group.members.values(), domain)
                self.owners.update(dict.fromkeys(group.made, largest))
                del self._groups[group]
        return largest

    def _sink(self, tape: Tape, members: Mapping[Value, Member]) -> None:
        """A group whose results only one later group reads, from tiles, joins that one."""
        users: defaultdict[Value, list[tuple[Member, Read]]] = defaultdict(list)
        for member in members.values():
            for read in member.reads:
                if read.view.array in self.makers:
                    users[read.view.array].append((member, read))
        stored = read_by_others(tape, members)
        for group in sorted(self._groups, key=lambda x: -x.level):
            if group not in self._groups or not stored.isdisjoint(group.made):
                continue
            uses = [
                (self.owners[member.results[0]], read)
                for x in group.made
                for member, read in users[x]
            ]
            later = {x for x, _ in uses if x is not group}
            if len(later) == 1 and all(self.is_near(read, group) for _, read in uses):
                both = [*later, group]
                if domain := domain_for(both):
                    self._merged(both, domain)


def domain_for(groups: list[Group]) -> Domain | None:
    """The domain of one kernel for all `groups`, if there can be one."""
    if sum([len(x.members) for x in groups]) > MAX_MEMBERS:
        return None
    return common_domain([x.domain for x in groups])


def read_by_others(tape: Tape, members: Mapping[Value, Member]) -> set[Value]:
    """The values that are outputs, or that operations other than `members` need in memory."""
    needed = set(tape.outputs)
    inside = {x for member in members.values() for op in member.ops for x in op.results}
    for op in reversed(tape.ops):
        if op.results and op.results[0] in inside:
            if member := members.get(op.results[0]):
                needed.update(
                    x.view.array
                    for x in member.reads
                    if x.view.array and x.view.array not in inside
                )
                needed.update(shift.start for x in member.reads for shift in x.view.shifts)
        elif op.has_effects or not needed.isdisjoint(op.results):
            needed.update(op.operands)
    return needed
