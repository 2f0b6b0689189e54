"""Short forms that several rewrites record, or look for."""

import functools
import operator
from collections.abc import Iterable

from lowering.tuning.graph import Graph
from txpr.builder import bind
from txpr.compose import concatenate, reshape, select
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import FLOAT, accumulator
from txpr.values import Fixed, Literal, Value

# The primitives that read a few elements of an array, at computed positions.
LOOKUPS = ("gather", "dynamic_slice")
# Those that write a few.
WRITES = ("scatter", "dynamic_update_slice")


def has_writes(graph: Graph) -> bool:
    return any(map(graph.has, WRITES))


def produced_by(name: str, x: Value, producer: Producers) -> Op | None:
    """The operation that makes `x`, if its primitive is `name`."""
    op = producer(x)
    return op if op is not None and op.primitive.name == name else None


def is_positive_zero(x: Value) -> bool:
    return isinstance(x, Literal) and not any(x.scalar.tobytes())


def is_summed_as_it_is(x: Value) -> bool:
    """Whether sums of `x` are kept in its own dtype, as those of a narrow float are not."""
    return accumulator(x.dtype) == x.dtype


def from_zero(x: Value) -> Value:
    """`0 + x`, which XLA would make `x`. A sum starts from 0, and so is never -0."""
    if x.type.kind == "c":
        return bind("complex", from_zero(bind("real", x)), from_zero(bind("imag", x)))
    return select(x.equals(0), 0, x) if x.type.kind == FLOAT else x


def lookups(ops: Iterable[Op]) -> dict[Value, list[Value]]:
    """For each array, the few of its elements that any of `ops` read at computed positions."""
    found: dict[Value, list[Value]] = {}
    for op in ops:
        if op.name in LOOKUPS:
            found.setdefault(op.operands[0], []).append(op.results[0])
    return found


def materialize(x: Value) -> Value:
    """`x`, written to memory once, with its last axis varying fastest. XLA fuses nothing across."""
    return x if isinstance(x, Fixed) else bind("store", x)


def combined(reduction: str, partials: Values) -> Value:
    """The `reduce_sum` or `reduce_norm` of a whole, given those of its parts."""
    if reduction == "reduce_sum":
        summed: Value = functools.reduce(operator.add, partials)
        return summed
    stacked = concatenate([reshape(x, (1, *x.shape)) for x in partials], 0)
    return bind(reduction, stacked, axes=(0,))
