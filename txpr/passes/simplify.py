"""Shorten a tape without changing a result or a derivative.

Each primitive knows its own identities. This pass applies them, and computes nothing twice.
"""

from collections.abc import Hashable

from txpr.passes.prune import prune
from txpr.passes.rewrite import Rewrite, rewrite
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape, cached_on_tape
from txpr.values import Literal


@cached_on_tape
def simplify(tape: Tape) -> Tape:
    """`tape` without dead code, repeated operations, and those that their primitives can fold."""
    return rewrite(prune(tape), simplifier(), simplify)


def simplifier() -> Rewrite:
    """The rule of `simplify`, for one tape. It remembers the operations that it is offered."""
    computed: dict[Hashable, Values] = {}

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if op.regions or op.primitive.has_effect:
            return op.primitive.simplify_op(op, operands, producer)
        key = (
            op.primitive,
            frozenset(op.params.items()) if op.params else None,
            *[x.key if type(x) is Literal else x for x in operands],
        )
        results = computed.get(key)
        if results is None:
            results = op.primitive.simplify_op(op, operands, producer)
            computed[key] = op.results if results is None else results
        return results

    return rule
