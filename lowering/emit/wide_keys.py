"""Operations on random keys of 128 bits.

XLA holds such a key as a complex128, its only element of that size. It must never compute on one,
as its partitioner would when it adds zeros in order to move elements. So an operation is applied to
each half, as a uint64, and only the results are joined again.
"""

from typing import Any

from lowering.emit.emitter import LOWERING_RULES, Emitter, Ssa, lowering_rule
from txpr.builder import bind, bind_all
from txpr.compose import concatenate, reshape, slice_axis
from txpr.tape import Op
from txpr.types import DTYPES, F64, KEY, ArrayType
from txpr.values import Value

_U64 = DTYPES["u64"]


def _is_wide(type: ArrayType) -> bool:
    return type.kind == "k" and type.dtype != KEY


def _halves(emitter: Emitter, keys: Ssa) -> list[Ssa]:
    parts = (emitter.op(name, [keys], keys.type.with_dtype(F64)) for name in ("real", "imag"))
    return [emitter.op("bitcast_convert", [x], x.type.with_dtype(_U64)) for x in parts]


def _joined(emitter: Emitter, halves: list[Ssa], type: ArrayType) -> Ssa:
    parts = [emitter.op("bitcast_convert", [x], type.with_dtype(F64)) for x in halves]
    return emitter.op("complex", parts, type)


def _bitcast(emitter: Emitter, x: Ssa, result: ArrayType) -> Ssa:
    def from_halves(*halves: Value) -> list[Value]:
        pieces = (bind("bitcast_convert_type", half, dtype=result.dtype) for half in halves)
        shape = (*result.shape[:-1], result.shape[-1] // 2)
        return [concatenate([reshape(x, shape) for x in pieces], result.ndim - 1)]

    def to_halves(pieces: Value) -> list[Value]:
        count, axis = pieces.shape[-1] // 2, result.ndim
        shape = result.shape if count == 1 else (*result.shape, count)
        parts = (reshape(slice_axis(pieces, i, i + count, axis), shape) for i in (0, count))
        return [bind("bitcast_convert_type", part, dtype=_U64) for part in parts]

    if not _is_wide(result):
        return emitter.expand(from_halves, *_halves(emitter, x))[0]
    return x if _is_wide(x.type) else _joined(emitter, emitter.expand(to_halves, x), result)


@lowering_rule("wide_keys")
def _on_wide_keys(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> Any:
    """The lowering rule of any operation that takes or gives such keys."""
    if op.regions or op.primitive.is_on_host or op.primitive.is_opaque:  # which only pass them on
        return LOWERING_RULES[op.name](emitter, op, *operands, **params)
    if op.name == "bitcast_convert_type":
        return _bitcast(emitter, operands[0], op.results[0].type)
    pairs = [_halves(emitter, x) if _is_wide(x.type) else [x, x] for x in operands]
    lows, highs = (
        emitter.expand(lambda *values: bind_all(op.name, values, **params), *half)
        for half in zip(*pairs, strict=True)
    )
    if op.primitive.is_comparison:
        return emitter.same("and" if op.name == "eq" else "or", lows[0], highs[0])
    return [
        _joined(emitter, [low, high], result.type) if _is_wide(result.type) else low
        for low, high, result in zip(lows, highs, op.results, strict=True)
    ]
