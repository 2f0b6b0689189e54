"""A product of float32 factors that are first rounded to a narrower format, or split into parts."""

import itertools
import typing
from typing import Any, TypeAlias

import ml_dtypes

from txpr.builder import bind, build
from txpr.compose import convert, select
from txpr.errors import DTypeError
from txpr.interpret import run
from txpr.primitive import primitive
from txpr.primitives.dot import DotGeneral, Pairs
from txpr.tape import Op
from txpr.types import DTYPES, F32, ArrayType, DType, NDArray
from txpr.values import Value

# A format, and how many products of parts are added up if more than one.
Method: TypeAlias = typing.Literal[
    "f16", "bf16", "bf16_x3", "bf16_x6", "bf16_x9", "tf32", "tf32_x3"
]
# For each count of products: the parts of a factor, and the greatest sum of two parts' numbers.
_PARTS = {1: (1, 0), 3: (2, 1), 6: (3, 2), 9: (3, 4)}
_MANTISSA_BITS = {"bf16": 7, "tf32": 10}


def _read(method: str) -> tuple[str, int]:
    format, _, count = method.partition("_x")
    return format, int(count or 1)


def _parts(x: Value, format: str, count: int) -> list[Value]:
    """`count` arrays in the `format`, each the rounding of what those before it leave of `x`."""
    if format == "f16":
        return [convert(x, DTYPES[format])]
    bits = {"exponent_bits": ml_dtypes.finfo(F32).nexp, "mantissa_bits": _MANTISSA_BITS[format]}
    parts = [bind("reduce_precision", x, **bits)]
    while len(parts) < count:
        x = x - parts[-1]
        parts.append(bind("reduce_precision", x, **bits))
    return [convert(part, DTYPES.get(format, F32)) for part in parts]


def in_parts(x: Value, y: Value, *, precision: str, **axes: Pairs) -> list[Value]:
    """Record a `rounded_dot` as plain products, whose factors lose no more digits on any device."""
    format, products = _read(precision)
    count, limit = _PARTS[products]
    xs, ys = _parts(x, format, count), _parts(y, format, count)
    wider = None if xs[0].dtype == F32 else F32
    pairs = sorted(
        (p for p in itertools.product(range(count), repeat=2) if sum(p) <= limit), key=sum
    )
    first, *small = (
        bind("dot_general", xs[i], ys[j], **axes, precision="high", dtype=wider) for i, j in pairs
    )
    if not small:
        return [first]
    correction = sum(reversed(small[:-1]), small[-1])
    # An infinite factor has NaN for its further parts.
    return [first + select(bind("is_finite", first), correction, 0)]


@primitive("rounded_dot")
class RoundedDot(DotGeneral):
    """A `dot_general` by the method `precision`, which its derivatives use too."""

    depends_on_width = True

    def infer(  # type: ignore[override]
        self,
        x: ArrayType,
        y: ArrayType,
        *,
        contracting: Pairs,
        batch: Pairs = ((), ()),
        precision: Method,
        dtype: DType | None = None,
    ) -> ArrayType:
        if x.dtype != F32 or dtype is not None:
            raise DTypeError(f"{self.name}: the operands and the result must be float32, got {x}.")
        return super().infer(x, y, contracting=contracting, batch=batch)

    def compute(self, x: NDArray, y: NDArray, *, dtype: None, **params: Any) -> Any:  # type: ignore[override]
        types = [ArrayType(v.shape, v.dtype) for v in (x, y)]
        return run(build(self.name, types, lambda x, y: in_parts(x, y, **params)), [x, y])[0]

    def count_flops(self, op: Op) -> int:
        return _read(op.params["precision"])[1] * super().count_flops(op)
