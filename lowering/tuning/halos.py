"""Read the rolls of an array from one copy, which has each end repeated beyond the other.

A periodic stencil rolls an array both ways. XLA does not fuse a concatenation along the last axis,
and copies the array twice for each. Slices of the wider copy fuse with what reads them.
"""

from collections import defaultdict

from lowering.tuning.frame import everywhere, offered, stored
from txpr.compose import concatenate, slice_axis
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.values import Value

_MIN_SIZE = 2**12


@everywhere("concatenate")
def halos(tape: Tape) -> Tape:
    rolls = _rolls(tape)
    shifts: dict[Value, list[int]] = defaultdict(list)
    for x, shift in rolls.values():
        shifts[x].append(shift)
    widened: dict[Value, Value] = {}

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if op.name != "concatenate" or op.results[0] not in rolls:
            return None
        original, shift = rolls[op.results[0]]
        if len(shifts[original]) < 2:
            return None
        before, after = max(0, *shifts[original]), -min(0, *shifts[original])
        last, size = original.ndim - 1, original.shape[-1]
        if original not in widened:
            split = producer(operands[0])
            assert split is not None
            (x,) = split.operands
            ends = slice_axis(x, size - before, size, last), slice_axis(x, 0, after, last)
            widened[original] = stored(concatenate([ends[0], x, ends[1]], last))
        return [slice_axis(widened[original], before - shift, before - shift + size, last)]

    return offered(tape, rule) if len(shifts) < len(rolls) else tape


def _rolls(tape: Tape) -> dict[Value, tuple[Value, int]]:
    """For each short roll along the last axis of a large array: that array, and the shift."""
    turned = {op.results[::-1]: op for op in tape.ops if op.name == "split"}
    found = {}
    for op in tape.ops:
        is_pair = op.name == "concatenate" and len(op.operands) == 2
        if is_pair and (split := turned.get(op.operands)):
            (x,), (moved, rest) = split.operands, (part.shape[-1] for part in op.operands)
            is_last = op.params["axis"] == split.params["axis"] == x.ndim - 1 > 0
            if is_last and x.type.size >= _MIN_SIZE and 4 * min(moved, rest) <= x.shape[-1]:
                found[op.results[0]] = x, moved if moved <= rest else -rest
    return found
