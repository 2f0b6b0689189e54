"""The discrete Fourier transform."""

from lowering.emit.emitter import Emitter, Ssa, spelling
from lowering.emit.sharding import uncut
from lowering.emit.syntax import ints
from txpr.tape import Op
from txpr.types import Shape


@spelling("fft")
def _fft(emitter: Emitter, op: Op, x: Ssa, *, kind: str, lengths: Shape) -> Ssa:
    attributes = f", type = {kind.upper()}, length = {ints(lengths)}"
    axes = range(x.type.ndim - len(lengths), x.type.ndim)
    result = emitter.op("fft", [uncut(emitter, x, axes)], op.results[0].type, attributes)
    return uncut(emitter, result, axes)
