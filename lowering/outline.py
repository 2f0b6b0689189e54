"""Cut very long chains of operations into functions.

XLA fuses a chain into one kernel, and compiles that in quadratic time and with a stack frame for
each link: 30,000 links overflow the stack. It does not fuse across a call that it may not inline.
"""

from txpr.passes.rewrite import map_regions
from txpr.primitives.regions.call import call_op
from txpr.tape import Op, Tape
from txpr.values import Fixed, Value

_LONGEST_CHAIN = 2000
_PIECE = 250


def outline(tape: Tape) -> Tape:
    ops = [map_regions(op, outline) if op.regions else op for op in tape.ops]
    if _longest_chain(ops) > _LONGEST_CHAIN:
        ops = _as_calls(ops, tape.outputs)
    return Tape(tape.name, tape.inputs, ops, tape.outputs)


def _longest_chain(ops: list[Op]) -> int:
    """The longest path through operations that XLA might fuse."""
    if len(ops) <= _LONGEST_CHAIN:
        return len(ops)
    lengths: dict[Value, int] = {}
    for op in ops:
        if not op.regions and op.name != "dot_general":
            length = 1 + max((lengths.get(x, 0) for x in op.operands), default=0)
            lengths.update(dict.fromkeys(op.results, length))
    return max(lengths.values(), default=0)


def _as_calls(ops: list[Op], outputs: tuple[Value, ...]) -> list[Op]:
    needed_later = set(outputs)
    calls = []
    for start in reversed(range(0, len(ops), _PIECE)):
        piece = ops[start : start + _PIECE]
        made = dict.fromkeys(x for op in piece for x in op.results)
        read = dict.fromkeys(x for op in piece for x in op.operands)
        inputs = [x for x in read if x not in made and not isinstance(x, Fixed)]
        results = [x for x in made if x in needed_later]
        calls.append(
            call_op(Tape("piece", inputs, piece, results), inputs, results, piece[0].source)
        )
        needed_later.update(inputs)
    return calls[::-1]
