"""Primitives that act on the world. They run in tape order, and pruning keeps them."""

import re
import string
import sys
from collections.abc import Sequence

from txpr.builder import bind_all, build, current
from txpr.errors import ArgumentError
from txpr.lists import chosen, merge, others
from txpr.primitive import Primitive, Types, Values, primitive
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import Flags, NDArray, accumulator
from txpr.values import Literal, Value


@primitive("print")
class Print(Primitive):
    """Write a line to standard output. A field of `format` is an operand's position: `{0}`."""

    has_effect = True

    def infer_types(self, types: Types, regions: tuple[()], *, format: str) -> Types:
        # Tried on zeros now, since a mistake found at run time would have no line to point at.
        try:
            for _, field, spec, _ in string.Formatter().parse(format):
                if field is not None and (not field.isdecimal() or "{" in (spec or "")):
                    raise ValueError(f"the field {field!r} is not a plain position")
                if re.search(r"\d{5}", spec or ""):
                    raise ValueError(f"the field {spec!r} is too wide")
            samples = [Literal(t.with_shape((1,) * t.ndim), 0).to_numpy() for t in types]
            _render(format, samples)
        except (ValueError, TypeError, IndexError) as error:
            raise ArgumentError(
                f"print: cannot format {', '.join(map(str, types))} with {format!r}: {error}.\n"
                "A format such as :.3f suits only a scalar."
            ) from None
        return ()

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], *, format: str
    ) -> Sequence[NDArray]:
        sys.stdout.write(_render(format, arrays) + "\n")
        return ()

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        return current().repeat(op, primals), ()

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        shared = others(operands, batched)

        def for_one(*values: Value) -> Values:
            return current().repeat(op, merge(batched, values[len(shared) :], values))

        types = [x.type for x in (*shared, *chosen(op.operands, batched))]
        body = build(self.name, types, for_one, op.source)
        operands = [*shared, *chosen(operands, batched)]
        return bind_all("scan", operands, (body,), length=size, shared=len(shared), carried=0), ()

    def count_flops(self, op: Op) -> int:
        return 0


class _Shown:
    """An array that prints as NumPy's `str` does, and as a number under a format."""

    def __init__(self, array: NDArray) -> None:
        self.array = array

    def __format__(self, spec: str) -> str:
        return format(self.array.astype(accumulator(self.array.dtype)), spec) if spec else str(self)

    def __repr__(self) -> str:
        return str(self.array)


def _render(format: str, arrays: Sequence[NDArray]) -> str:
    return format.format(*map(_Shown, arrays))
