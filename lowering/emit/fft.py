"""The discrete Fourier transform."""

from lowering.emit.barriers import in_row_major_order
from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import ints
from txpr.tape import Op
from txpr.types import Shape


@lowering_rule("fft")
def _fft(emitter: Emitter, op: Op, x: Ssa, *, kind: str, lengths: Shape) -> Ssa:
    def ordered(y: Ssa) -> Ssa:
        """`y` in row-major order, which the CPU's kernel needs and an all-gather may not give."""
        is_at_risk = emitter.unit.is_partitioned and emitter.unit.platform == "cpu"
        return in_row_major_order(emitter, y) if is_at_risk else y

    attributes = f", type = {kind.upper()}, length = {ints(lengths)}"
    axes = range(x.type.ndim - len(lengths), x.type.ndim)
    result = emitter.op(
        "fft", [ordered(replicated_along(emitter, x, axes))], op.results[0].type, attributes
    )
    return replicated_along(emitter, ordered(result), axes)
