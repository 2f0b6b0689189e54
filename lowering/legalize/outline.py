"""Cut very long programs into pieces that XLA compiles in linear time.

Barriers bound the size of each kernel. Some of XLA's passes also take quadratic time and memory in
the size of a function, or a stack frame for each link of a chain, so the longest chains become
calls that it may not inline.
"""

from lowering.legalize.chains import cut_chains, is_link
from txpr.passes.prune import prune
from txpr.passes.rewrite import map_regions
from txpr.primitives.regions.call import call_op
from txpr.tape import Op, Tape
from txpr.values import Fixed, Value

_LONGEST_CHAIN = 8000
_PIECE = 2000


def outline(tape: Tape) -> Tape:
    return _in_pieces(cut_chains(tape))


def _in_pieces(tape: Tape) -> Tape:
    ops = [map_regions(op, _in_pieces) if op.regions else op for op in tape.ops]
    if _longest_chain(ops) > _LONGEST_CHAIN:
        ops = _as_calls(ops, tape.outputs)
    return Tape(tape.name, tape.inputs, ops, tape.outputs)


def _longest_chain(ops: list[Op]) -> int:
    """The longest path through operations other than products and regions."""
    if len(ops) <= _LONGEST_CHAIN:
        return len(ops)
    lengths: dict[Value, int] = {}
    for op in ops:
        if not op.regions and op.name != "dot_general":
            length = 1 + max((lengths.get(x, 0) for x in op.operands), default=0)
            lengths.update(dict.fromkeys(op.results, length))
    return max(lengths.values(), default=0)


def _as_calls(ops: list[Op], outputs: tuple[Value, ...]) -> list[Op]:
    links = {x: i for i, op in enumerate(ops) if is_link(op) for x in op.results}
    needed_later = set(outputs)
    calls = []
    for start in reversed(range(0, len(ops), _PIECE)):
        own = ops[start : start + _PIECE]
        results = [x for op in own for x in op.results if x in needed_later]
        piece = prune(Tape("piece", (), [*_repeated(ops, links, start), *own], results)).ops
        made = {x for op in piece for x in op.results}
        read = dict.fromkeys(x for op in piece for x in op.operands)
        inputs = [x for x in read if x not in made and not isinstance(x, Fixed)]
        if piece:
            body = Tape("piece", inputs, piece, results)
            calls.append(call_op(body, inputs, results, piece[0].source))
        needed_later.update(inputs)
    return calls[::-1]


def _repeated(ops: list[Op], links: dict[Value, int], start: int) -> list[Op]:
    """The earlier operations that the piece at `start` does again, as XLA's fusion would have.

    Handing their results over instead would take a kernel for each residual of a gradient.
    """
    found: set[int] = set()
    pending = [x for op in ops[start : start + _PIECE] for x in op.operands]
    while pending and len(found) < 4 * _PIECE:
        i = links.get(pending.pop(), start)
        if i < start and i not in found:
            found.add(i)
            pending.extend(ops[i].operands)
    return [ops[i] for i in sorted(found)]
