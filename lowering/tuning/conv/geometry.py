"""What the rewrites of convolutions share: a view of one, with its padding written out."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

from lowering.tuning.idioms import materialize
from lowering.tuning.patterns import OpPattern, made_by
from txpr.builder import bind
from txpr.compose import convert
from txpr.primitives.conv import Edges
from txpr.tape import Op
from txpr.types import FLOAT, ArrayType, Shape, accumulator
from txpr.values import Literal, Value

_GEOMETRY = ("strides", "padding", "x_dilation", "w_dilation")


class Conv(NamedTuple):
    """`x[batch, *space, group, in]` with `w[*window, group, in, out]`."""

    x: Value
    w: Value
    strides: Shape
    padding: Edges
    x_dilation: Shape
    w_dilation: Shape
    result: ArrayType

    @classmethod
    def of(cls, op: Op) -> Self:
        x, w = op.operands
        return cls(x, w, result=op.results[0].type, **{name: op.params[name] for name in _GEOMETRY})

    @property
    def window(self) -> Shape:
        return self.w.shape[:-3]

    @property
    def space(self) -> Shape:
        """The shape of one image of the result."""
        return self.result.shape[1:-2]

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.window) * self.w.shape[-2] * self.result.size

    def widened(self) -> Self:
        """The same, in the dtype in which it is summed."""
        dtype = accumulator(self.result.dtype)
        x, w = convert(self.x, dtype), convert(self.w, dtype)
        return self._replace(x=x, w=w, result=self.result.with_dtype(dtype))

    def recorded(self) -> Value:
        return bind("conv", self.x, self.w, **{name: getattr(self, name) for name in _GEOMETRY})


def convolution(where: Callable[[Conv], bool] = lambda conv: True) -> OpPattern:
    """The pattern of a convolution of floats that has something to compute."""

    def fits(op: Op) -> bool:
        conv = Conv.of(op)
        is_empty = 0 in (conv.result.size, conv.x.type.size, conv.w.type.size)
        return conv.result.kind == FLOAT and not is_empty and where(conv)

    return made_by("conv", where=fits)


def padded(x: Value, first: int, padding: Edges, dilation: Shape) -> Value:
    """`x` with zeros around and between the elements of its axes from `first` on.

    The zeros are stored, as a test for them in each tap's loop would keep it from being vectorised.
    """
    spaced = [(*edges, apart - 1) for edges, apart in zip(padding, dilation, strict=True)]
    if not any(map(any, spaced)):
        return x
    whole = [(0, 0, 0)] * x.ndim
    whole[first : first + len(spaced)] = spaced
    return materialize(bind("pad", x, Literal(x.type.with_shape(()), 0), padding=tuple(whole)))
