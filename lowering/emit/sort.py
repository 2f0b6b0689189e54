"""Sorting, selecting and searching.

XLA puts a NaN first or last by its sign, and -0 before 0. So it is given ranks instead: signed
integers that compare as the elements should.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from lowering.emit.elementwise import compare
from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.foreign import attributes_text
from lowering.emit.syntax import commas, tensor
from txpr.builder import bind, bind_all, build
from txpr.compose import (
    broadcast,
    concatenate,
    convert,
    iota,
    reshape,
    select,
    slice_axis,
    total,
)
from txpr.primitive import Values
from txpr.primitives.sort import SearchMethod, Side, indices_along, take_along
from txpr.tape import Op
from txpr.types import (
    BITS,
    BOOL,
    DTYPE_NAMES,
    DTYPES,
    F32,
    FLOAT,
    I32,
    I64,
    ArrayType,
    DType,
    accumulator,
    bounds,
    counter_dtype,
)
from txpr.values import Literal, Value

# A GPU sorts shorter rows by comparisons, whatever their form.
_MIN_RADIX_ROW = 2**12
# A GPU reads so many neighbours at once.
_RUN = 32
# XLA's kernel for the top k takes no shorter rows.
_MIN_KERNEL_ROW = 1024

# Given two elements of each operand in turn, it writes whether the first ones come before.
_Comparator: TypeAlias = Callable[[Emitter, Sequence[Ssa]], Ssa]


def _bits(x: Value, dtype: DType) -> Value:
    return bind("bitcast_convert_type", x, dtype=dtype)


def _rank(x: Value) -> Value:
    signed = I64 if x.dtype.itemsize == I64.itemsize else I32
    least, greatest = bounds(signed)
    if x.type.kind == FLOAT:
        x = convert(x, accumulator(x.dtype))
        bits, infinity = _bits(x, signed), np.array(math.inf, x.dtype).view(signed).item()
        size = bits & greatest
        return select(size > infinity, greatest, select(bits < 0, -size, size))
    if x.type.kind == "u" and x.dtype.itemsize == signed.itemsize:
        return _bits(x, signed) ^ int(least)
    return convert(x, signed)


def _ranks(*keys: Value) -> list[Value]:
    """A rank for each key, and two for a complex one."""
    parts = ([bind("real", x), bind("imag", x)] if x.type.kind == "c" else [x] for x in keys)
    return [_rank(x) for part in parts for x in part]


def _precedes(these: Values, those: Values) -> Value:
    """Whether `these` come before `those` in lexicographic order."""
    precedes = these[-1] < those[-1]
    for this, that in zip(these[-2::-1], those[-2::-1], strict=True):
        precedes = (this < that) | (this.equals(that) & precedes)
    return precedes


def _by_ranks(ranks_of: Callable[..., Values], keys: int) -> _Comparator:
    """A comparator of the integers that `ranks_of` makes of the first `keys` operands."""

    def precedes(*pairs: Value) -> list[Value]:
        return [_precedes(ranks_of(*pairs[::2]), ranks_of(*pairs[1::2]))]

    return lambda emitter, pairs: emitter.expand(precedes, *pairs[: 2 * keys])[0]


def _by_integers(keys: int = 1) -> _Comparator:
    return _by_ranks(lambda *keys: keys, keys)


def _by_floats(emitter: Emitter, pairs: Sequence[Ssa]) -> Ssa:
    """The comparator that XLA knows for NumPy's order: a total one, with one zero and one NaN."""

    def standard(x: Value) -> list[Value]:
        return [select(x.differs(x), math.nan, select(x.equals(0), 0, x))]

    keys = [emitter.expand(standard, x)[0] for x in pairs[:2]]
    return emitter.op("compare LT,", keys, keys[0].type.with_dtype(BOOL), ", TOTALORDER")


def _sorted(
    emitter: Emitter, operands: Sequence[Ssa], axis: int, comparator: _Comparator, *, stable: bool
) -> list[Ssa]:
    """XLA's own sort."""
    results = [emitter.fresh(x.type) for x in operands]
    pairs = [emitter.fresh(x.type.with_shape(())) for x in operands for _ in range(2)]
    with emitter.region(
        f'{commas(results)} = "stablehlo.sort"({commas(operands)}) '
        f"<{{dimension = {axis} : i64, is_stable = {str(stable).lower()}}}> "
        f"({{ ^bb0({declared(pairs)}):",
        f"}}) : ({types_of(operands)}) -> ({types_of(results)})",
    ):
        emitter.give([comparator(emitter, pairs)])
    return results


@lowering_rule("sort")
def _sort(emitter: Emitter, op: Op, *operands: Ssa, axis: int, keys: int) -> Sequence[Ssa]:
    first = operands[0].type
    if first.size == 0:
        return operands
    if len(operands) == 1 and first.kind in BITS:
        return _sorted(emitter, operands, axis, _by_integers(), stable=False)
    if emitter.unit.is_gpu and not emitter.unit.is_standalone:
        return _on_a_gpu(emitter, operands, axis, keys)
    ranks = emitter.expand(_ranks, *operands[:keys])
    packs = [x.type.dtype for x in ranks] == [I32] and counter_dtype(first.shape[axis]) == I32
    if not packs or emitter.unit.platform != "cpu":
        count = len(ranks)
        return _sorted(emitter, [*ranks, *operands], axis, _by_integers(count), stable=True)[count:]

    # The CPU sorts a lone array of integers without a call for each comparison, several times
    # faster. So each rank carries its index in its low half.
    def pack(rank: Value) -> list[Value]:
        return [convert(rank, I64) << 32 | convert(indices_along(rank, axis), I64)]

    def reorder(packed: Value, *arrays: Value) -> list[Value]:
        indices = convert(packed & (2**32 - 1), I32)
        return [take_along(x, indices, axis) for x in arrays]

    (packed,) = _sorted(emitter, emitter.expand(pack, *ranks), axis, _by_integers(), stable=False)
    return emitter.expand(reorder, packed, *operands)


def _on_a_gpu(emitter: Emitter, operands: Sequence[Ssa], axis: int, keys: int) -> list[Ssa]:
    """Sort in a form that XLA may give to CUB's radix sort, where there is one."""
    first = operands[0].type
    if keys == 1 and _suits_cub(*(x.type.dtype for x in operands)):
        comparator = _by_floats if first.kind == FLOAT else _by_integers()
        return _sorted(emitter, operands, axis, comparator, stable=True)
    is_long = axis == first.ndim - 1 and first.shape[axis] >= _MIN_RADIX_ROW
    if keys == 1 and is_long and first.kind != "c":
        return _by_positions(emitter, operands)
    # It waits for memory, so ranks are quicker to work out again than to move.
    return _sorted(emitter, operands, axis, _by_ranks(_ranks, keys), stable=True)


def _suits_cub(key: DType, *others: DType) -> bool:
    """Whether XLA gives CUB a sort of arrays of these dtypes, if their rows are long."""
    name = DTYPE_NAMES[key]
    if len(others) != 1:
        return not others and name in ("bf16", "f16", "f32", "f64")
    if name in ("bf16", "f16", "f32"):
        return others[0] == I32
    return name in ("u8", "u16", "i32", "u32", "u64") and others[0].itemsize in (2, 4, 8)


def _by_positions(emitter: Emitter, operands: Sequence[Ssa]) -> list[Ssa]:
    """Sort the positions in each row by an unsigned key, as CUB can, and read the arrays there."""
    last = operands[0].type.ndim - 1

    def keyed(x: Value) -> list[Value]:
        ranks = _rank(x)
        unsigned = DTYPES[f"u{8 * ranks.dtype.itemsize}"]
        return [_bits(ranks ^ int(bounds(ranks.dtype)[0]), unsigned), indices_along(x, last)]

    pairs = emitter.expand(keyed, operands[0])
    _, order = _sorted(emitter, pairs, last, _by_integers(), stable=True)
    return emitter.expand(
        lambda order, *xs: [take_along(x, order, last) for x in xs], order, *operands
    )


@lowering_rule("top_k")
def _top_k(
    emitter: Emitter, op: Op, x: Ssa, *, k: int, largest: bool, recall: float | None
) -> list[Ssa]:
    values, indices = (result.type for result in op.results)
    if values.size == 0:
        return [emitter.filled(values, 0), emitter.filled(indices, 0)]
    is_float, width = x.type.kind == FLOAT, x.type.shape[-1]
    is_plain = is_float and x.type.dtype.itemsize in (2, 4) and indices.dtype == I32
    if recall and is_plain and emitter.unit.platform == "tpu":
        return _nearly_top_k(emitter, x, [values, indices], largest, recall)
    # XLA's kernel needs its operand in memory. For a long row, that is only the best of each run.
    is_long = width >= _RUN * max(_MIN_KERNEL_ROW, 4 * k) and indices.dtype == I32
    by_runs = is_long and emitter.unit.is_gpu and not emitter.is_automatic

    def ranks_of(x: Value) -> Value:
        return reshape(_rank(x) if largest else ~_rank(x), (values.size // k, width))

    def scores(x: Value) -> list[Value]:
        rank = _best_of_runs(ranks_of(x)) if by_runs else ranks_of(x)
        if rank.dtype != I32 or (not is_float and emitter.unit.platform != "cpu"):
            return [rank]
        # Only float32 has a kernel that does not sort whole rows. The CPU's goes by the bits, of
        # NaNs and subnormals too, so it can order any 32-bit integers.
        return [_bits(select(rank < 0, rank ^ bounds(I32)[1], rank), F32)]

    def read(x: Value, found: Value) -> list[Value]:
        found = _best_in_runs(ranks_of(x), found) if by_runs else found
        found = convert(reshape(found, indices.shape), indices.dtype)
        return [take_along(x, found, x.ndim - 1), found]

    (rows,) = emitter.expand(scores, x)
    best = rows.type.with_shape((values.size // k, k))
    types = best, best.with_dtype(I32)
    _, found = emitter.define_all(
        f"chlo.top_k({rows}, k = {k}) : {rows.mlir_type} -> ({commas(map(tensor, types))})",
        types,
    )
    return emitter.expand(read, x, found)


def _best_of_runs(ranks: Value) -> Value:
    """The greatest of each run of neighbours in a row. The best `k` runs hold the best `k`."""
    height, width = ranks.shape
    least = Literal(ranks.type.with_shape(()), bounds(ranks.dtype)[0])
    padded = bind("pad", ranks, least, padding=((0, 0, 0), (0, -width % _RUN, 0)))
    return bind("reduce_max", reshape(padded, (height, padded.shape[1] // _RUN, _RUN)), axes=(2,))


def _best_in_runs(ranks: Value, runs: Value) -> Value:
    """The positions of the greatest `ranks` in these `runs`, as many as there are runs."""
    height, k = runs.shape
    shape = (height, k, _RUN)
    positions = broadcast(runs * _RUN, shape, (0, 1)) + iota(shape, 2, I32)
    positions = reshape(positions, (height, k * _RUN))
    found = select(
        positions < ranks.shape[1], take_along(ranks, positions, 1), bounds(ranks.dtype)[0]
    )
    return slice_axis(bind_all("sort", [~found, positions], axis=1, keys=2)[1], 0, k, 1)


def _nearly_top_k(
    emitter: Emitter, x: Ssa, types: Sequence[ArrayType], largest: bool, recall: float
) -> list[Ssa]:
    """The TPU's own search, which keeps the best of each of some buckets, and sorts those."""
    last, comparator = x.type.ndim - 1, Emitter(emitter.unit, ())
    scalars = [type.with_shape(()) for type in types]
    pairs = [comparator.fresh(type) for type in scalars for _ in range(2)]
    comparator.give([compare(comparator, "GT" if largest else "LT", *pairs[:2])], "return")
    name = f"@function{len(emitter.unit.functions)}"
    header = f"  func.func private {name}({declared(pairs)}) -> tensor<i1> {{"
    emitter.unit.functions.append("\n".join([header, *comparator.lines, "  }"]))

    (positions,) = emitter.expand(lambda: [iota(x.type.shape, last, I32)])
    worst = emitter.filled(scalars[0], -math.inf if largest else math.inf)
    operands = [x, positions, worst, emitter.filled(scalars[1], -1)]
    options = {
        "aggregate_to_topk": True,
        "recall_target": np.float32(recall),
        "reduction_dim": last,
        "reduction_input_size_override": -1,
        "top_k": types[0].shape[-1],
    }
    return emitter.define_all(
        f"stablehlo.custom_call @ApproxTopK({commas(operands)}) {{called_computations = [{name}], "
        f"mhlo.backend_config = {{{attributes_text(options)}}}}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, types))})",
        types,
    )


def _comes_before(element: Value, query: Value, side: Side) -> Value:
    if side == "left":
        return _precedes(_ranks(element), _ranks(query))
    return ~_precedes(_ranks(query), _ranks(element))


def _by_halving(table: Value, queries: Value, side: Side, *, unrolled: bool) -> Value:
    """Binary search, which finds the bits of each index from the highest."""
    size = table.shape[-1]
    bits, counts = size.bit_length(), queries.type.with_dtype(counter_dtype(size))

    def step(table: Value, queries: Value, index: Value, bit: Value) -> list[Value]:
        trial = index + broadcast(bit, index.shape, ())
        last = take_along(table, trial - 1, table.ndim - 1)
        return [
            select((trial <= size) & _comes_before(last, queries, side), trial, index),
            bit >> 1,
        ]

    operands = [table, queries, Literal(counts, 0), Literal(counts.with_shape(()), 1 << bits - 1)]
    body = build("halve", [x.type for x in operands], step)
    loop = {"length": bits, "reverse": False, "unroll": bits if unrolled else 1}
    return bind_all("scan", operands, (body,), shared=2, carried=2, **loop)[0]


def _by_comparing(table: Value, queries: Value, side: Side) -> Value:
    shape, last = (*queries.shape, table.shape[-1]), queries.ndim
    elements = broadcast(table, shape, (*range(last - 1), last))
    are_before = _comes_before(elements, broadcast(queries, shape, range(last)), side)
    return total(convert(are_before, counter_dtype(table.shape[-1])), [last])


def _by_sorting(table: Value, queries: Value, side: Side) -> Value:
    """Sort both together, and count the elements of the table along the way."""
    axis, count = table.ndim - 1, queries.shape[-1]
    joined = concatenate([queries, table] if side == "left" else [table, queries], axis)
    start = 0 if side == "left" else table.shape[-1]
    _, order = bind_all("sort", [joined, indices_along(joined, axis)], axis=axis, keys=1)
    in_table = (order < start) | (order >= start + count)
    passed = bind("cumsum", convert(in_table, counter_dtype(table.shape[-1])), axis=axis)
    _, unsorted = bind_all("sort", [order, passed], axis=axis, keys=1)
    return slice_axis(unsorted, start, start + count, axis)


_SEARCHES: dict[SearchMethod, Callable[[Value, Value, Side], Value]] = {
    "scan": functools.partial(_by_halving, unrolled=False),
    "scan_unrolled": functools.partial(_by_halving, unrolled=True),
    "compare_all": _by_comparing,
    "sort": _by_sorting,
}


@lowering_rule("searchsorted")
def _search(
    emitter: Emitter, op: Op, table: Ssa, queries: Ssa, *, side: Side, method: SearchMethod
) -> Ssa:
    if 0 in (table.type.size, queries.type.size):
        return emitter.filled(op.results[0].type, 0)
    return emitter.expand(lambda *x: [_SEARCHES[method](x[0], x[1], side)], table, queries)[0]
