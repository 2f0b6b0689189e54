"""Choosing how an operation is shared out, where its operands and results are sharded unalike."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from lowering.partitioning.blocks import Devices, common_start
from lowering.partitioning.propagation import Array, Node, UnsupportedError
from txpr.factors import Labels
from txpr.mesh import Dims, names_in

# The mesh axes that shard each factor.
Assignment: TypeAlias = dict[int | None, tuple[str, ...]]
# An array of fewer bytes may be gathered, or be computed by all devices, at next to no cost.
_NEGLIGIBLE_BYTES = 2**10
# These are worth the gathering of an operand, as a weight is gathered in FSDP.
_MAY_GATHER = "dot_general conv gather scatter broadcast_in_dim sharding_constraint".split()


class Choice(NamedTuple):
    """The shardings in which an operation takes its operands and gives its results."""

    operands: list[Dims]
    results: list[Dims]
    # The mesh axes along which the devices get partial results.
    partial: frozenset[str]


def choose(node: Node, devices: Devices, present: Sequence[Dims]) -> Choice:
    """The way to run `node` with the least communication, on operands sharded as `present`."""
    assert node.factors is not None
    arrays, labels = (
        [*node.operands, *node.results],
        [*node.factors.operands, *node.factors.results],
    )
    shardings = [*present, *(x.dims for x in node.results)]
    offers = [
        [(factor, names) for factor, names in zip(own, dims, strict=True) if names]
        for own, dims in zip(labels, shardings, strict=True)
    ]
    choices = []
    for first in dict.fromkeys(map(tuple, offers)):
        assignment = _assigned([first, *offers], arrays, labels, devices)
        dims = [tuple([assignment.get(factor, ()) for factor in own]) for own in labels]
        operands, results = dims[: len(present)], dims[len(present) :]
        partial = frozenset(x for names in assignment.values() for x in names)
        choices.append(Choice(operands, results, partial.difference(names_in(results[0]))))
        if dims == shardings:
            return choices[-1]
    choices = [x for x in choices if _is_efficient(node, present, x)]
    if not choices:
        raise UnsupportedError(node.op, "the devices would have to exchange parts of its arrays")
    return min(choices, key=lambda x: _traffic(node, present, x, devices))


def _assigned(
    offers: Sequence[Sequence[tuple[int | None, tuple[str, ...]]]],
    arrays: Sequence[Array],
    labels: Sequence[Labels],
    devices: Devices,
) -> Assignment:
    """Give each factor the first mesh axes that are offered for it, are free, and divide it."""
    assignment: Assignment = {}
    taken: set[str] = set()
    for factor, names in (offer for own in offers for offer in own):
        own = assignment.get(factor, ())
        is_free = names[: len(own)] == own and taken.isdisjoint(names[len(own) :])
        if factor is None or names == own or not is_free:
            continue
        pairs = zip(arrays, labels, strict=True)
        sizes = (x.type.shape[axes.index(factor)] for x, axes in pairs if factor in axes)
        if all(size % devices.count(names) == 0 for size in sizes):
            assignment[factor] = names
            taken.update(names)
    return assignment


def _lost(before: Dims, after: Dims) -> list[str]:
    """The mesh axes along which an array is gathered on its way between two shardings."""
    return [x for a, b in zip(before, after, strict=True) for x in a[len(common_start(a, b)) :]]


def is_exchange(before: Dims, after: Dims) -> bool:
    """Whether an array would be gathered only to be sliced, where XLA has better ways."""
    return bool(_lost(before, after) and _lost(after, before))


def is_negligible(array: Array) -> bool:
    return array.type.nbytes < _NEGLIGIBLE_BYTES


def _is_efficient(node: Node, present: Sequence[Dims], choice: Choice) -> bool:
    """Whether no device does more than its share, and none is sent what it does not need."""
    used = choice.partial.union(names_in(choice.results[0]))
    for x, before, after in zip(node.operands, present, choice.operands, strict=True):
        if (lost := _lost(before, after)) and not is_negligible(x):
            is_worth_it = node.op.name in _MAY_GATHER and (
                used.issuperset(lost) or node.op.name == "sharding_constraint"
            )
            if is_exchange(before, after) or not is_worth_it:
                return False
    return all(
        is_negligible(y) or (used.issuperset(names_in(y.dims)) and not is_exchange(made, y.dims))
        for y, made in zip(node.results, choice.results, strict=True)
    )


def _traffic(node: Node, present: Sequence[Dims], choice: Choice, devices: Devices) -> int:
    """The bytes that each device gets from the collectives around an operation."""
    moves = [
        *zip(node.operands, present, choice.operands, strict=True),
        *zip(node.results, choice.results, (x.dims for x in node.results), strict=True),
    ]
    gathered = sum(
        devices.block_type(x.type, after).nbytes
        for x, before, after in moves
        if _lost(before, after)
    )
    summed = devices.block_type(node.results[0].type, choice.results[0]).nbytes
    return gathered + summed if choice.partial else gathered
