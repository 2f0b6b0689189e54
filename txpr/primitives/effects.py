"""Primitives that act on the world. They run in tape order, and pruning keeps them."""

import re
import string
import sys
import typing
from collections.abc import Sequence

from txpr.axes import ArrayAxes, PaddedValues, Padder
from txpr.builder import bind, current
from txpr.closures import branched
from txpr.compose import all_batched, select
from txpr.errors import (
    ArgumentError,
    CheckError,
    DivisionByZeroError,
    DTypeError,
    IndexOutOfRangeError,
    InfinityError,
    NaNError,
)
from txpr.passes.catch import NO_FAILURE
from txpr.primitive import Caught, CaughtCheck, Primitive, Producers, Types, Values, primitive
from txpr.primitives.padded_callbacks import call_unpadded
from txpr.primitives.regions.lanes import batch_sequentially, row
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import BOOL, I32, Flags, NDArray, accumulator, describe
from txpr.values import Literal, is_literal


class Report(Primitive):
    """An effect that gives nothing back, and that derivatives do not concern."""

    has_effect = is_on_host = True

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        return current().repeat(op, primals), ()

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        return batch_sequentially(op, operands, batched, size)

    def count_flops(self, op: Op) -> int:
        return 0

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return call_unpadded(op, operands, results, padder)


@primitive("print")
class Print(Report):
    """Write a line to standard output. A field of `format` is an operand's position: `{0}`."""

    def infer_types(self, types: Types, regions: tuple[()], *, format: str) -> Types:
        _check_format(self.name, format, types)
        return ()

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], *, format: str
    ) -> Sequence[NDArray]:
        sys.stdout.write(render(format, arrays) + "\n")
        return ()


_FAULTS = {
    "assertion": CheckError,
    "invalid": NaNError,
    "infinite": InfinityError,
    "division": DivisionByZeroError,
    "index": IndexOutOfRangeError,
}


@primitive("check")
class Check(Report):
    """Raise unless the first operand is true. `format` shows the others, as for `print`."""

    is_repeatable = True

    def infer_types(
        self,
        types: Types,
        regions: tuple[()],
        *,
        format: str,
        fault: typing.Literal[
            "assertion", "invalid", "infinite", "division", "index"
        ] = "assertion",
    ) -> Types:
        if not types or (types[0].shape, types[0].dtype) != ((), BOOL):
            raise DTypeError(f"check: the first operand must be a bool[], got {describe(types)}.")
        _check_format(self.name, format, types[1:])
        return ()

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], *, format: str, fault: str
    ) -> Sequence[NDArray]:
        if not arrays[0]:
            raise _FAULTS[fault](render(format, arrays[1:]))
        return ()

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        """One check, for the first element that fails."""
        if size:
            lane = bind(
                "argmin", all_batched(operands[:1], batched[:1], size)[0], axis=0, dtype=I32
            )
            pairs = zip(operands, batched, strict=True)
            current().repeat(op, [row(x, lane) if has else x for x, has in pairs])
        return (), ()

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        return () if is_literal(operands[0], True) else None

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught:
        if op.params["fault"] not in faults:
            return Caught(())
        ok, *shown = operands
        check = CaughtCheck(op.params["format"], op.source, tuple(x.type for x in shown))
        return Caught((), (check,), [select(ok, NO_FAILURE, 0), *shown])

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return branched(operands[0].value, list, lambda: call_unpadded(op, operands, (), padder))


@primitive("dormant_check")
class DormantCheck(Check):
    """A check that never raises. It counts only if the pass `catch` makes a value of it."""

    is_on_host = False

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], *, format: str, fault: str
    ) -> Sequence[NDArray]:
        return ()

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values:
        return ()

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return ()


def _check_format(name: str, format: str, types: Types) -> None:
    """Try `format` on zeros, since a mistake found at run time would have no line to point at."""
    try:
        for _, field, spec, _ in string.Formatter().parse(format):
            if field is not None and (not field.isdecimal() or "{" in (spec or "")):
                raise ValueError(f"the field {field!r} is not a plain position")
            if re.search(r"\d{5}", spec or ""):
                raise ValueError(f"the field {spec!r} is too wide")
        render(format, [Literal(t.with_shape((1,) * t.ndim), 0).to_numpy() for t in types])
    except (ValueError, TypeError, IndexError) as error:
        raise ArgumentError(
            f"{name}: cannot format {', '.join(map(str, types))} with {format!r}: {error}.\n"
            "A format such as :.3f suits only a scalar."
        ) from None


class _Shown:
    """An array that prints as NumPy's `str` does, and as a number under a format."""

    def __init__(self, array: NDArray) -> None:
        self.array = array

    def __format__(self, spec: str) -> str:
        return format(self.array.astype(accumulator(self.array.dtype)), spec) if spec else str(self)

    def __repr__(self) -> str:
        return str(self.array)


def render(format: str, arrays: Sequence[NDArray]) -> str:
    return format.format(*map(_Shown, arrays))
