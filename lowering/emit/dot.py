"""The general matrix product."""

from lowering.emit.emitter import Emitter, Ssa, spelling
from lowering.emit.syntax import ints
from txpr.primitives.dot import Pairs
from txpr.tape import Op
from txpr.types import DType, accumulator


@spelling("dot_general")
def _dot_general(
    emitter: Emitter,
    op: Op,
    x: Ssa,
    y: Ssa,
    *,
    contracting: Pairs,
    batch: Pairs,
    precision: str,
    dtype: DType | None,
) -> Ssa:
    result = computed = op.results[0].type
    if emitter.unit.platform == "cpu":
        # Accelerators widen as they go; the CPU's kernels want one dtype, and one that they know.
        computed = result.with_dtype(accumulator(result.dtype))
        x, y = emitter.convert(x, computed.dtype), emitter.convert(y, computed.dtype)
    attributes = f", batching_dims = {ints(batch[0])} x {ints(batch[1])}" if batch[0] else ""
    attributes += f", contracting_dims = {ints(contracting[0])} x {ints(contracting[1])}"
    if precision != "default":
        attributes += f", precision = [{precision.upper()}, {precision.upper()}]"
    return emitter.convert(emitter.op("dot_general", [x, y], computed, attributes), result.dtype)
