"""Split very long programs into pieces that XLA compiles in linear time.

Barriers bound the size of each kernel. Some of XLA's passes also take quadratic time and memory in
the size of a function, or a stack frame for each link of a chain, so the longest chains become
calls that it may not inline.
"""

from lowering.legalize.chains import cut_chains, is_link
from txpr.passes.rewrite import map_regions
from txpr.primitives.regions.call import call_op
from txpr.tape import Op, Tape
from txpr.values import Fixed, Value

_LONGEST_CHAIN = 8000
_PIECE = 2000
# How many earlier operations a piece may do again, for each of its own.
_MAX_REPEATED = 4


def outline(tape: Tape) -> Tape:
    return _in_pieces(cut_chains(tape))


def _in_pieces(tape: Tape) -> Tape:
    ops = [map_regions(op, _in_pieces) if op.regions else op for op in tape.ops]
    if _has_long_chain(ops):
        ops = _as_calls(ops, tape.outputs)
    return Tape(tape.name, tape.inputs, ops, tape.outputs)


def _has_long_chain(ops: list[Op]) -> bool:
    """Whether some path through operations other than products and regions is too long."""
    if len(ops) <= _LONGEST_CHAIN:
        return False
    lengths: dict[Value, int] = {}
    for op in ops:
        if op.regions or op.primitive.name == "dot_general":
            continue
        longest = 0
        for x in op.operands:
            if (length := lengths.get(x, 0)) > longest:
                longest = length
        if longest >= _LONGEST_CHAIN:
            return True
        for x in op.results:
            lengths[x] = longest + 1
    return False


def _as_calls(ops: list[Op], outputs: tuple[Value, ...]) -> list[Op]:
    places = {x: i for i, op in enumerate(ops) for x in op.results}
    needed_later = set(outputs)
    calls = []
    for start in reversed(range(0, len(ops), _PIECE)):
        own = ops[start : start + _PIECE]
        results = [x for op in own for x in op.results if x in needed_later]
        piece, inputs = _piece(ops, places, range(start, start + len(own)), results)
        if piece:
            body = Tape("piece", inputs, piece, results)
            calls.append(call_op(body, inputs, results, piece[0].source))
        needed_later.update(inputs)
    return calls[::-1]


def _piece(
    ops: list[Op], places: dict[Value, int], own: range, results: list[Value]
) -> tuple[list[Op], list[Value]]:
    """The operations that make `results` and the effects at the places `own`, and what they read.

    The piece does earlier links again, as XLA's fusion would have. Handing their results over
    instead would take a kernel for each residual of a gradient.
    """
    found = {
        i for i in own if (ops[i].regions or ops[i].primitive.has_effect) and ops[i].has_effects
    }
    pending = [*results, *(x for i in sorted(found) for x in ops[i].operands)]
    inputs: dict[Value, None] = {}
    start, repeats_left = own.start, _MAX_REPEATED * _PIECE
    while pending:
        i = places.get(x := pending.pop())
        if i is None:
            if not isinstance(x, Fixed):
                inputs[x] = None
        elif i not in found:
            if i < start:
                if not repeats_left or not is_link(ops[i]):
                    inputs[x] = None
                    continue
                repeats_left -= 1
            found.add(i)
            pending += ops[i].operands
    return [ops[i] for i in sorted(found)], list(inputs)
