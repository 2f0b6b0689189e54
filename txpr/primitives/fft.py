"""The discrete Fourier transform."""

import math
import typing
from typing import Any, TypeAlias

import numpy as np

from txpr.builder import bind
from txpr.compose import broadcast, iota, select
from txpr.errors import DTypeError, ShapeError
from txpr.primitive import Simple, primitive
from txpr.tangents import Linear, Tangent
from txpr.tape import Op
from txpr.types import DTYPES, ArrayType, Flags, NDArray, Shape, counter_dtype, real_dtype
from txpr.values import Literal, Value

Kind: TypeAlias = typing.Literal["fft", "ifft", "rfft", "irfft"]

# XLA transforms no more axes than this at once.
MAX_AXES = 3

_COMPLEX_OF = {DTYPES["f32"]: DTYPES["c64"], DTYPES["f64"]: DTYPES["c128"]}


@primitive("fft")
class Fourier(Simple):
    """Transform the last axes, along which the signal has `lengths`. An inverse divides by them.

    The spectrum of a real signal has only the first `length // 2 + 1` entries of its last axis.
    """

    def infer(self, x: ArrayType, *, kind: Kind, lengths: Shape) -> ArrayType:
        allowed = _COMPLEX_OF.keys() if kind == "rfft" else _COMPLEX_OF.values()
        if x.dtype not in allowed:
            raise DTypeError(
                f"fft: {kind} takes {' or '.join(map(str, allowed))}, got {x}.\n"
                "Convert it with astype or lax.convert_element_type."
            )
        if not 1 <= len(lengths) <= MAX_AXES or min(lengths) < 1:
            raise ShapeError(f"fft: takes one to three positive lengths, got {lengths}.")
        halved = (*lengths[:-1], lengths[-1] // 2 + 1)
        taken, given = (halved if kind == which else lengths for which in ("irfft", "rfft"))
        if x.shape[-len(lengths) :] != taken:
            raise ShapeError(
                f"fft: {kind} of lengths {lengths} takes an array whose shape ends in {taken}, "
                f"got {x}.\nUse plax.numpy.fft, which pads and crops."
            )
        dtype = real_dtype(x.dtype) if kind == "irfft" else _COMPLEX_OF.get(x.dtype, x.dtype)
        return ArrayType((*x.shape[: -len(lengths)], *given), dtype)

    def compute(self, x: NDArray, *, kind: str, lengths: Shape) -> Any:
        return getattr(np.fft, f"{kind}n")(x, lengths, range(-len(lengths), 0))

    def jvp(self, out: Value, x: Value, dx: Value, **params: Any) -> Tangent:
        return bind(self.name, dx, **params)

    def transpose(self, cotangent: Value, x: Linear, *, kind: str, lengths: Shape) -> list[Value]:
        # Cotangents pair with tangents without a conjugate, and the Fourier matrix is symmetric.
        if kind in ("fft", "ifft"):
            return [bind(self.name, cotangent, kind=kind, lengths=lengths)]
        size = math.prod(lengths)
        if kind == "irfft":
            spectrum = bind(self.name, cotangent, kind="rfft", lengths=lengths)
            return [_weighted_conjugate(spectrum, lengths[-1], own=1 / size, mirrored=2 / size)]
        spectrum = _weighted_conjugate(cotangent, lengths[-1], own=1, mirrored=0.5)
        return [bind(self.name, spectrum, kind="irfft", lengths=lengths) * size]

    def batch(self, size: int, batched: Flags, x: Value, **params: Any) -> Value:
        return bind(self.name, x, **params)

    def count_flops(self, op: Op) -> int:
        size = min(op.operands[0].type.size, op.results[0].type.size)
        return round(5 * size * math.log2(math.prod(op.params["lengths"])))

    def independent_axes(self, op: Op) -> int:
        return op.results[0].ndim - len(op.params["lengths"])


def _weighted_conjugate(spectrum: Value, length: int, own: float, mirrored: float) -> Value:
    """The conjugate of half a spectrum, with a weight on each frequency of its last axis.

    To `irfft` a frequency stands for its mirror image too, unless it is its `own`.
    """
    frequency = iota(spectrum.shape[-1:], 0, counter_dtype(length))
    is_own = frequency.equals(0) | (frequency + frequency).equals(length)
    weights = select(
        is_own, Literal(frequency.type.with_dtype(real_dtype(spectrum.dtype)), own), mirrored
    )
    weights = broadcast(weights, spectrum.shape, [spectrum.ndim - 1])
    return bind("complex", bind("real", spectrum) * weights, -bind("imag", spectrum) * weights)
