"""Gather rows and add them elsewhere in one small loop, which XLA makes one kernel.

A graph network makes a message for each edge only to add it to a node. Left alone, XLA writes all
the messages to memory and then reads them again.
"""

from lowering.target import Target
from lowering.tuning import costs
from lowering.tuning.graph import Graph
from lowering.tuning.idioms import is_summed_as_it_is
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind, bind_all, build, current
from txpr.compose import broadcast, reshape, select, slice_axis
from txpr.lists import split_list
from txpr.primitive import Values
from txpr.primitives.windows import Windows, out_of_range
from txpr.tape import Op
from txpr.types import ArrayType
from txpr.values import Literal, Value

# With longer rows, or more work for each, XLA would not make one kernel of the loop.
_MAX_ROW_BYTES = 2**11
_MAX_OPS = 12


@rewrite(made_by("scatter", where=lambda op: _is_by_rows(op)), Phase.SCATTERS)
def edge_loop(match: Match) -> Outcome:
    chain, messages = _chain(match.op, match.graph), match.op.operands[2]
    if not messages.type.size or all(op.name != "gather" for op in chain):
        return None
    if not is_summed_as_it_is(messages):
        return Declined("a narrow float would be rounded after each edge")
    return Proposal(lambda: [_looped(chain)], _objection(messages.type, match.target))


def _objection(messages: ArrayType, target: Target) -> str | None:
    if messages.nbytes < target.cache_bytes:
        return "the messages stay in a core's cache"
    if messages.nbytes > _MAX_ROW_BYTES * messages.shape[0]:
        return "the rows are too long for the loop to be one kernel"
    return None


def _chain(scatter: Op, graph: Graph) -> list[Op]:
    """The operations that make the updates of `scatter` a row at a time, and then `scatter`."""
    messages = scatter.operands[2]
    chain, pending = [scatter], [messages]
    while pending and len(chain) < _MAX_OPS:
        op = graph.producer(x := pending.pop())
        if op is None or op.name == "scatter" or not _is_by_rows(op):
            continue
        is_private = graph.uses(x) == 1 and 2 * x.type.size > messages.type.size
        if op.primitive.is_expansion or is_private:
            chain.append(op)
            pending.extend(_rows_of(op))
    return chain[::-1]


def _is_by_rows(op: Op) -> bool:
    """Whether each row of the result, or of a scatter's updates, needs one row of `_rows_of`."""
    if op.name in ("gather", "scatter"):
        is_plain = 0 not in op.params["window_dims"] and not op.params["index_batch"]
        return is_plain and op.operands[1].ndim == 2
    if op.name in ("reshape", "broadcast_in_dim"):
        keeps_rows = op.operands[0].shape[:1] == op.results[0].shape[:1]
        return keeps_rows and (op.name == "reshape" or op.params["dims"][0] == 0)
    return costs.is_cheap(op)


def _rows_of(op: Op) -> Values:
    return op.operands[1:] if op.name in ("gather", "scatter") else op.operands


def _looped(chain: list[Op]) -> Value:
    """`chain` ends in the scatter."""
    *steps, scatter = chain
    base, indices, _ = scatter.operands
    rows: list[Value] = []
    made: list[Value] = []
    for op in chain:
        for x in _rows_of(op):
            if x not in (*made, *rows) and not isinstance(x, Literal):
                rows.append(x)
        made += op.results
    tables = list(dict.fromkeys(op.operands[0] for op in chain if op.name == "gather"))

    def one_edge(*values: Value) -> Values:
        whole, (total,), parts = split_list(values, len(tables), 1)
        new = {x: reshape(part, (1, *part.shape)) for x, part in zip(rows, parts, strict=True)}

        def rows_for(op: Op) -> list[Value]:
            current().source = op.source
            return [
                Literal(x.type.with_shape((1, *x.shape[1:])), x.scalar)
                if isinstance(x, Literal)
                else new[x]
                for x in _rows_of(op)
            ]

        for op in steps:
            operands, shape = rows_for(op), (1, *op.results[0].shape[1:])
            if op.name == "gather":
                table = whole[tables.index(op.operands[0])]
                starts = _starts(op, *operands)
                row = reshape(
                    bind("dynamic_slice", table, *starts, sizes=op.params["sizes"]), shape
                )
            else:
                params = {**op.params, "shape": shape} if "shape" in op.params else op.params
                row = bind(op.name, *operands, **params)
            new[op.results[0]] = row
        return [_scattered(scatter, total, *rows_for(scatter))]

    types = [x.type for x in (*tables, base)] + [x.type.with_shape(x.shape[1:]) for x in rows]
    body = build("edge", types, one_edge, scatter.source)
    counts = {"length": indices.shape[0], "shared": len(tables), "carried": 1}
    return bind_all("scan", [*tables, base, *rows], (body,), **counts)[0]


def _starts(op: Op, index: Value) -> list[Value]:
    """Where on each axis the window of a gather or a scatter starts, for one index vector."""
    given = {
        axis: reshape(slice_axis(index, entry, entry + 1, 1), ())
        for entry, axis in enumerate(op.params["index_map"])
    }
    zero = Literal(index.type.with_shape(()), 0)
    return [given.get(axis, zero) for axis in range(op.operands[0].ndim)]


def _scattered(op: Op, total: Value, index: Value, message: Value) -> Value:
    windows = Windows.of(op)
    sizes, starts = windows.sizes(total.shape, message.shape), _starts(op, index)
    old, new = bind("dynamic_slice", total, *starts, sizes=sizes), reshape(message, sizes)
    if op.params["update"] != "set":
        new = bind(op.params["update"], old, new)
    is_dropped = reshape(out_of_range(index, windows.last_starts(total.shape, sizes)), ())
    kept = select(broadcast(is_dropped, sizes, ()), old, new)
    return bind("dynamic_update_slice", total, kept, *starts)
