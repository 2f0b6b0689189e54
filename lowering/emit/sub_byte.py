"""Operations on elements of under a byte.

XLA converts, moves and maps them rightly, but its kernels for sorting and reducing do not all know
that they are packed, and nor do its collectives. Those get whole bytes, or float32.
"""

from typing import Any

from lowering.emit.emitter import LOWERING_RULES, Emitter, Ssa, lowering_rule
from txpr.builder import bind_all
from txpr.compose import convert
from txpr.tape import Op
from txpr.types import SUB_BYTE, accumulator
from txpr.values import Value


@lowering_rule("sub_byte")
def _on_sub_bytes(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> Any:
    """The lowering rule of any operation that takes or gives such elements."""
    primitive = op.primitive
    is_kernel = primitive.expense is None and primitive.count_flops(op) > 0
    needs_bytes = (is_kernel or primitive.is_collective) and not op.regions
    if not needs_bytes or all(x.dtype not in SUB_BYTE for x in op.operands):
        return LOWERING_RULES[op.name](emitter, op, *operands, **params)

    def widened(*values: Value) -> list[Value]:
        wide = [convert(x, accumulator(x.dtype)) if x.dtype in SUB_BYTE else x for x in values]
        if op.name in ("dot_general", "conv", "grouped_dot", "grouped_outer"):
            wanted = op.results[0].dtype
            params["dtype"] = wanted if wanted.itemsize > wide[0].dtype.itemsize else None
        results = bind_all(op.name, wide, **params)
        return [convert(y, declared.dtype) for y, declared in zip(results, op.results, strict=True)]

    return emitter.expand(widened, *operands)
