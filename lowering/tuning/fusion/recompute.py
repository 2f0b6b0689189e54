"""Choosing what one group stores for later ones, and what those compute again.

A forward pass leaves many values for the backward pass, which often follow from one that is stored
anyway. The choice is a minimum cut between what a group reads and what later groups need of it,
weighed by the bytes that would go through memory. So attention's scores are made again from the
queries and the keys, and an activation's slopes from its operand.
"""

import math
from collections import defaultdict
from collections.abc import Hashable

from lowering.tuning.fusion.attention import is_long
from lowering.tuning.fusion.groups import MAX_MEMBERS, Group
from lowering.tuning.fusion.members import Member
from lowering.tuning.minimum_cut import Edges, sink_side
from txpr.primitive import Expense
from txpr.values import Value

# For each byte: reading an operand again, reading a result that is stored anyway, and storing one
# and reading it. Of equal choices, these take the later value, and one array sooner than two.
_OPERAND, _STORED, _FRESH = 1.0, 0.9, 1.9
# The cheap steps that take as long as one byte of memory traffic.
_STEPS_PER_BYTE = 10
# And those that a division or a function takes.
_COSTLY_STEPS = 8


def recompute(groups: list[Group], stored: set[Value]) -> None:
    """Copy members into the later `groups` that need them. `stored` must be in memory anyway."""
    owners = {x: group for group in groups for x in group.made}
    # For a group, the values that each later one would take from its tiles.
    wanted: defaultdict[Group, defaultdict[Group, dict[Value, None]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    stored = set(stored)
    for group in groups:
        for member in group.members.values():
            for read in member.reads:
                x = read.view.array
                if x in owners and x not in group.made:
                    if read.is_aligned and x.type.size == owners[x].domain.size:
                        wanted[owners[x]][group][x] = None
                    else:
                        stored.add(x)
    for group in groups:
        if group in wanted:
            _hand_on(group, wanted[group], stored)


def _hand_on(group: Group, wanted: dict[Group, dict[Value, None]], stored: set[Value]) -> None:
    needed = list(dict.fromkeys(x for values in wanted.values() for x in values if x not in stored))
    if not needed:
        return
    takes_products = all(later.domain.joined(group.domain) for later in wanted)
    makers = {
        x: member
        for member in group.members.values()
        if _can_repeat(member, wanted, takes_products)
        for x in member.results
        if x not in stored and x.type.size == group.domain.size
    }
    repeated = _after_cut(needed, makers, group, stored)
    copies = {later: _closure(list(values), repeated) for later, values in wanted.items()}
    read = {x for members in copies.values() for member in members for x in member.arrays}
    cut = read.union(needed).difference(repeated)
    if _is_worthwhile(
        copies,
        sum(_cost(x, group, stored) for x in needed) - sum(_cost(x, group, stored) for x in cut),
    ):
        for later, members in copies.items():
            domain = later.domain
            for member in members:
                domain = domain.joined(member.domain) or domain
            later.add(members, domain)
        stored.update(cut)
    else:
        stored.update(needed)


def _can_repeat(
    member: Member, wanted: dict[Group, dict[Value, None]], takes_products: bool
) -> bool:
    if member.is_final or member.domain.has_rows:
        return False
    if member.name == "threefry2x32":
        return all(is_long(later.domain) for later in wanted)
    return takes_products or member.name != "dot_general"


def _cost(x: Value, group: Group, stored: set[Value]) -> float:
    """The traffic, for each element of `group`, of taking `x` from memory."""
    weight = _OPERAND if x not in group.made else _STORED if x in stored else _FRESH
    return weight * x.dtype.itemsize * min(x.type.size / group.domain.size, 1)


def _after_cut(
    needed: list[Value], makers: dict[Value, Member], group: Group, stored: set[Value]
) -> dict[Value, Member]:
    """Those of `makers` that lie between the minimum cut and the `needed` values."""
    # Each value is an edge, from its making to its use.
    into: Edges = defaultdict(dict)
    source: Hashable = "memory"
    pending = list(needed)
    while pending:
        if (x := pending.pop()) in into:
            continue
        into[x]["making", x] = _cost(x, group, stored)
        if x not in makers:
            into["making", x][source] = math.inf
        elif makers[x].name != "dot_general":  # whose thin operands its gradient reads anyway
            into["making", x] = dict.fromkeys(makers[x].arrays, math.inf)
            pending += makers[x].arrays
    beyond = sink_side(into, source, needed)
    return {x: member for x, member in makers.items() if ("making", x) in beyond}


def _closure(values: list[Value], repeated: dict[Value, Member]) -> list[Member]:
    found: dict[int, Member] = {}
    while values:
        member = repeated.get(values.pop())
        if member is not None and member.place not in found:
            found[member.place] = member
            values += member.arrays
    return list(found.values())


def _is_worthwhile(copies: dict[Group, list[Member]], saved_bytes: float) -> bool:
    if any(
        len(later.members) + len(members) > 2 * MAX_MEMBERS for later, members in copies.items()
    ):
        return False
    members = [member for members in copies.values() for member in members]
    if any(member.name in ("dot_general", "threefry2x32") for member in members):
        return True  # for the memory
    steps = [1 if x.ops[0].primitive.expense is Expense.CHEAP else _COSTLY_STEPS for x in members]
    return sum(steps) <= _STEPS_PER_BYTE * saved_bytes * len(copies)
