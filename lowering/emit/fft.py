"""The discrete Fourier transform."""

from lowering.emit.barriers import in_row_major_order
from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import ints
from txpr.builder import bind
from txpr.compose import concatenate, convert, move_axis, slice_axis
from txpr.tape import Op
from txpr.types import Shape
from txpr.values import Value


@lowering_rule("fft")
def _fft(emitter: Emitter, op: Op, x: Ssa, *, kind: str, lengths: Shape) -> Ssa:
    platform = emitter.unit.platform

    def ordered(y: Ssa) -> Ssa:
        """`y` in row-major order, which the CPU's kernel needs and an all-gather may not give."""
        is_at_risk = emitter.unit.is_partitioned and platform == "cpu"
        return in_row_major_order(emitter, y) if is_at_risk else y

    if platform == "rocm" and kind in ("rfft", "irfft") and len(lengths) > 1:
        return emitter.expand(lambda x: [_real_axis_apart(x, kind, lengths)], x)[0]
    attributes = f", type = {kind.upper()}, length = {ints(lengths)}"
    axes = range(x.type.ndim - len(lengths), x.type.ndim)
    x = replicated_along(emitter, x, axes)
    if kind == "irfft" and platform not in ("cpu", "tpu"):
        (x,) = emitter.expand(lambda x: [_hermitian(x, lengths)], x)
        x = replicated_along(emitter, x, axes)
    result = emitter.op("fft", [ordered(x)], op.results[0].type, attributes)
    return replicated_along(emitter, ordered(result), axes)


def _hermitian(spectrum: Value, lengths: Shape) -> Value:
    """The spectrum of the real signal that NumPy makes of any `spectrum`. cuFFT takes no other.

    Along the last axis, the frequencies 0 and `length / 2` are their own mirror images. There each
    element must be the conjugate of the one whose other frequencies are negated.
    """
    last, count = spectrum.ndim - 1, spectrum.shape[-1]

    def symmetric_part(frequency: int) -> Value:
        plane = mirrored = slice_axis(spectrum, frequency, frequency + 1, last)
        if len(lengths) == 1:
            return convert(bind("real", plane), plane.dtype)
        for axis in range(spectrum.ndim - len(lengths), last):
            positive = slice_axis(mirrored, 1, plane.shape[axis], axis)
            negated = [slice_axis(mirrored, 0, 1, axis), bind("rev", positive, axes=(axis,))]
            mirrored = concatenate(negated, axis)
        return plane * 0.5 + bind("conj", mirrored) * 0.5

    highest = [] if lengths[-1] % 2 else [symmetric_part(count - 1)]
    between = slice_axis(spectrum, 1, count - len(highest), last)
    return concatenate([symmetric_part(0), between, *highest], last)


def _real_axis_apart(x: Value, kind: str, lengths: Shape) -> Value:
    """A real transform of the last axis, and a complex one of the others.

    rocFFT may give a real transform of several axes the cached twiddle factors of a complex one.
    """
    first, last = x.ndim - len(lengths), x.ndim - 1

    def along_others(x: Value, kind: str) -> Value:
        x = bind("fft", move_axis(x, last, first), kind=kind, lengths=lengths[:-1])
        return move_axis(x, first, last)

    if kind == "rfft":
        return along_others(bind("fft", x, kind=kind, lengths=lengths[-1:]), "fft")
    return bind("fft", along_others(x, "ifft"), kind=kind, lengths=lengths[-1:])
