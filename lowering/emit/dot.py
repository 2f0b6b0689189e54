"""The general matrix product."""

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.sharding import replicated_along, shard_counts
from lowering.emit.syntax import ints
from txpr.primitives.dot import Pairs
from txpr.tape import Op
from txpr.types import DType, accumulator


@lowering_rule("dot_general")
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
    if len(shard_counts(emitter)) > 1:
        # XLA loses terms if the operands share out their contracted axes in different ways. That
        # takes three of those, or two on a mesh of three axes.
        kept = 1 if len(emitter.automatic_sizes) > 2 else 2
        pairs = sorted(zip(*contracting, strict=True), key=lambda pair: x.type.shape[pair[0]] == 1)
        x, y = (
            replicated_along(emitter, z, [p[i] for p in pairs[kept:]]) for i, z in enumerate((x, y))
        )
    attributes = f", batching_dims = {ints(batch[0])} x {ints(batch[1])}" if batch[0] else ""
    attributes += f", contracting_dims = {ints(contracting[0])} x {ints(contracting[1])}"
    if precision != "default":
        attributes += f", precision = [{precision.upper()}, {precision.upper()}]"
    return emitter.convert(emitter.op("dot_general", [x, y], computed, attributes), result.dtype)
