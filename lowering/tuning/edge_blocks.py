"""Gather rows and add them elsewhere a block at a time, so that they never leave the cache.

A graph network makes a message for each edge only to add it to a node. Left alone, XLA writes all
the messages to memory and then reads them again.
"""

from lowering.tuning import costs
from lowering.tuning.frame import everywhere, offered, uses
from txpr.builder import bind, bind_all, build, current
from txpr.compose import reshape, slice_axis
from txpr.lists import cut
from txpr.primitive import Producers, Values
from txpr.primitives.elementwise import Elementwise
from txpr.tape import Op, Tape
from txpr.types import accumulator
from txpr.values import Literal, Value

_BLOCK_BYTES = costs.CACHE_BYTES // 8
_MAX_OPS = 32


@everywhere("scatter")
def edge_blocks(tape: Tape) -> Tape:
    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if op.name != "scatter" or not _is_by_rows(op):
            return None
        updates = operands[2]
        if (
            updates.type.nbytes < 2 * costs.CACHE_BYTES
            or accumulator(updates.dtype) != updates.dtype
        ):
            return None
        chain, pending = [op], [updates]
        while pending and len(chain) < _MAX_OPS:
            inner = producer(x := pending.pop())
            if inner is None or not _is_by_rows(inner):
                continue
            is_own = uses(tape)[x] == 1 and 2 * x.type.size > updates.type.size
            if is_own or inner.primitive.is_expansion:
                chain.append(inner)
                pending.extend(_rows_of(inner))
        return [_in_blocks(chain[::-1])] if any(x.name == "gather" for x in chain) else None

    return offered(tape, rule)


def _is_by_rows(op: Op) -> bool:
    """Whether each row of the result, or of a scatter's updates, needs one row of `_rows_of`."""
    if op.name in ("gather", "scatter"):
        is_plain = 0 not in op.params["window_dims"] and not op.params["index_batch"]
        return is_plain and op.operands[1].ndim > 1
    if op.name in ("reshape", "broadcast_in_dim"):
        return op.operands[0].shape[:1] == op.results[0].shape[:1] and (
            op.name == "reshape" or op.params["dims"][0] == 0
        )
    is_pointwise = isinstance(op.primitive, Elementwise) and costs.work(op) is not None
    return is_pointwise and not op.has_effects


def _rows_of(op: Op) -> Values:
    return op.operands[op.name in ("gather", "scatter") :]


def _in_blocks(chain: list[Op]) -> Value:
    """`chain` ends in the scatter."""
    base, _, updates = chain[-1].operands
    rows: list[Value] = []
    made: list[Value] = []
    for op in chain:
        rows += [x for x in _rows_of(op) if x not in (*made, *rows) and not isinstance(x, Literal)]
        made += op.results
    tables = list(dict.fromkeys(op.operands[0] for op in chain if op.name == "gather"))

    def step(*values: Value) -> Values:
        whole, (total,), parts = cut(values, len(tables), 1)
        size, new = parts[0].shape[0], dict(zip(rows, parts, strict=True))
        for op in chain:
            operands = [
                Literal(x.type.with_shape((size, *x.shape[1:])), x.scalar)
                if isinstance(x, Literal)
                else new[x]
                for x in _rows_of(op)
            ]
            if op.name in ("gather", "scatter"):
                operands.insert(
                    0, total if op is chain[-1] else whole[tables.index(op.operands[0])]
                )
            shape = {"shape": (size, *op.params["shape"][1:])} if "shape" in op.params else {}
            current().source = op.source
            new[op.results[0]] = bind(op.name, *operands, **{**op.params, **shape})
        return [new[chain[-1].results[0]]]

    edges = updates.shape[0]
    size = max(_BLOCK_BYTES * edges // updates.type.nbytes, 1)
    # Blocks that divide the edges evenly need no second copy of the code for the rest.
    size = next((n for n in range(size, size // 2, -1) if edges % n == 0), size)
    count = edges // size
    stacks = [reshape(slice_axis(x, 0, count * size, 0), (count, size, *x.shape[1:])) for x in rows]
    types = [x.type for x in (*tables, base)] + [x.type.with_shape(x.shape[1:]) for x in stacks]
    body = build("block", types, step, chain[-1].source)
    (total,) = bind_all(
        "scan", [*tables, base, *stacks], (body,), length=count, shared=len(tables), carried=1
    )
    if count * size == edges:
        return total
    return step(*tables, total, *(slice_axis(x, count * size, edges, 0) for x in rows))[0]
