"""Keep an outer product as its two factors, through scaling, squaring and sums.

A layer's gradient for one example is an outer product. Under `vmap`, clipping and averaging such
gradients would build all of them, though their norms and their mean need only the factors.
"""

import math
from typing import NamedTuple

from txpr.builder import bind
from txpr.compose import broadcast, reshape, select, total
from txpr.lists import at, chosen
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import FLOAT, accumulator
from txpr.values import Literal, Value

# A smaller product costs less than the kernels that its factors would need.
_MIN_SIZE = 2**14


class _Outer(NamedTuple):
    """A product with no sum. The factors share their first `batch` axes."""

    left: Value
    right: Value
    batch: int

    def built(self, summed: tuple[int, ...] = ()) -> Value:
        """The product, summed over some of its batch axes."""
        kept = tuple(axis for axis in range(self.batch) if axis not in summed)
        axes = {"contracting": (summed, summed), "batch": (kept, kept)}
        return bind("dot_general", self.left, self.right, **axes)

    def weighted(self, side: int) -> "_Outer":
        """The same product, with all its magnitude in one factor and the other 1 on average.

        Squaring or scaling that factor then overflows only where the product's own result would.
        """
        heavy, light = (self.right, self.left) if side else (self.left, self.right)
        count = math.prod(light.shape[self.batch :])
        size = total(bind("abs", light) / count, range(self.batch, light.ndim))
        size = select(size < math.inf, size, 1)
        batch = range(self.batch)
        heavy = heavy * broadcast(size, heavy.shape, batch)
        light = light / broadcast(select(size > 0, size, 1), light.shape, batch)
        return _Outer(light, heavy, self.batch) if side else _Outer(heavy, light, self.batch)

    def axes_of(self, side: int) -> list[int]:
        """The axes of the product that the left (0) or the right (1) factor has."""
        start = self.left.ndim if side else self.batch
        own = (self.left, self.right)[side].ndim - self.batch
        return [*range(self.batch), *range(start, start + own)]


def _factors(x: Value, producer: Producers) -> _Outer | None:
    op = producer(x)
    if op is None or op.name != "dot_general" or x.type.size < _MIN_SIZE:
        return None
    left, right = op.operands
    batch = tuple(range(len(op.params["batch"][0])))
    is_outer = not op.params["contracting"][0] and op.params["batch"] == (batch, batch)
    # A narrow float has too little range and too few digits for regrouping.
    is_wide = x.type.kind == FLOAT and left.dtype == x.dtype == accumulator(x.dtype)
    is_larger = x.type.size > left.type.size + right.type.size
    return _Outer(left, right, len(batch)) if is_outer and is_wide and is_larger else None


def _scaled(outer: _Outer, name: str, scale: Value, producer: Producers) -> Value | None:
    """The product times or over a `scale` that varies along the axes of one factor only."""
    op = producer(scale)
    source: Value
    if isinstance(scale, Literal):
        source, dims = Literal(scale.type.with_shape(()), scale.scalar), ()
    elif op is not None and op.name == "broadcast_in_dim":
        source = op.operands[0]
        dims = tuple(chosen(op.params["dims"], [size != 1 for size in source.shape]))
    else:
        return None
    for side in (1, 0):
        axes = outer.axes_of(side)
        if set(dims) <= set(axes):
            factors = list(outer.weighted(side)[:2])
            source = reshape(source, at(scale.shape, dims))
            spread = broadcast(source, factors[side].shape, map(axes.index, dims))
            factors[side] = bind(name, factors[side], spread)
            return _Outer(factors[0], factors[1], outer.batch).built()
    return None


def _summed(outer: _Outer, axes: tuple[int, ...]) -> Value:
    factors = []
    for side, factor in enumerate((outer.left, outer.right)):
        own = range(outer.batch, factor.ndim)
        factors.append(total(factor, [i for i in own if outer.axes_of(side)[i] in axes]))
    if 0 in (factors[0].ndim, factors[1].ndim):
        # XLA would multiply a scalar into the other factor's constant scale, which may overflow.
        factors = [bind("barrier", factor) for factor in factors]
    batch = tuple(axis for axis in axes if axis < outer.batch)
    return _Outer(factors[0], factors[1], outer.batch).built(batch)


def outer_product(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name not in ("mul", "div", "integer_pow", "reduce_sum"):
        return None
    result: Value | None = None
    first, second = _factors(operands[0], producer), _factors(operands[-1], producer)
    if op.name == "reduce_sum":
        result = first and _summed(first, op.params["axes"])
    elif op.name == "integer_pow" and op.params["exponent"] != 2:
        result = None
    elif first and second and op.name != "div":
        if (first.left.type, first.batch) == (second.left.type, second.batch):
            a, b = first.weighted(1), second.weighted(1)
            result = _Outer(a.left * b.left, a.right * b.right, a.batch).built()
    elif first:
        result = _scaled(first, op.name, operands[1], producer)
    elif second and op.name == "mul":
        result = _scaled(second, op.name, operands[0], producer)
    return None if result is None else [result]
