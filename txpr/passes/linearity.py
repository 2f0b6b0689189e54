"""Refuse a tape that adds a constant to a value in which it should be linear.

Transposition finds every other way of not being linear, but would silently drop such a constant.
"""

import enum
from collections.abc import Sequence

from txpr.errors import DerivativeError
from txpr.passes.inline import inline
from txpr.tape import Op, Tape
from txpr.types import Flags
from txpr.values import Fixed, Value

# Each floating operand of these goes into the result as it is.
_JOINS = set("add sub select concatenate pad scatter dynamic_update_slice complex".split())
# These give zero if a floating operand is zero.
_SCALINGS = set(
    "mul dot_general conv neg conj real imag broadcast_in_dim reshape transpose rev slice split "
    "gather dynamic_slice reduce_sum cumsum convert_element_type stop_gradient pcast watch".split()
)


class _Sort(enum.Enum):
    ZERO = enum.auto()
    LINEAR = enum.auto()
    OTHER = enum.auto()


def check_linear(tape: Tape, linear: Flags) -> None:
    sorts = _sorts(inline(tape), [_Sort.LINEAR if flag else _Sort.OTHER for flag in linear])
    for x, sort in zip(tape.outputs, sorts, strict=True):
        if x.type.is_inexact:
            _joined([sort, _Sort.LINEAR], tape, "it returns")


def _joined(sorts: Sequence[_Sort], tape: Tape, how: str) -> _Sort:
    if _Sort.LINEAR in sorts and _Sort.OTHER in sorts:
        raise DerivativeError(f"{tape.name} is not linear: {how} a constant that may not be zero.")
    return next((sort for sort in sorts if sort is not _Sort.ZERO), _Sort.ZERO)


def _sorts(tape: Tape, inputs: Sequence[_Sort]) -> list[_Sort]:
    known = dict(zip(tape.inputs, inputs, strict=True))

    def sort_of(x: Value) -> _Sort:
        if isinstance(x, Fixed):
            return _Sort.ZERO if x.type.is_inexact and not x.to_numpy().any() else _Sort.OTHER
        return known[x]

    for op in tape.ops:
        known.update(
            zip(op.results, _results(op, list(map(sort_of, op.operands)), tape), strict=True)
        )
    return list(map(sort_of, tape.outputs))


def _results(op: Op, sorts: list[_Sort], tape: Tape) -> list[_Sort]:
    if op.name == "cond":
        columns = zip(*(_sorts(branch, sorts[1:]) for branch in op.regions), strict=True)
        return [_joined(column, tape, "a branch returns") for column in columns]
    if op.name == "scan":
        first, count = op.params["shared"], op.params["carried"]
        while True:
            outputs, carry = _sorts(op.regions[0], sorts), sorts[first : first + count]
            grown = [
                _joined(pair, tape, "a loop carries") for pair in zip(carry, outputs, strict=False)
            ]
            if grown == carry:
                return [*carry, *outputs[count:]]
            sorts[first : first + count] = grown
    floats = [sort for x, sort in zip(op.operands, sorts, strict=True) if x.type.is_inexact]
    sort = _Sort.LINEAR if _Sort.LINEAR in sorts else _Sort.OTHER
    is_scaled_zero = op.name in _SCALINGS and _Sort.ZERO in floats
    if op.name in _JOINS and floats:
        sort = _joined(floats, tape, f"its {op.name} takes")
    elif is_scaled_zero or (op.name == "div" and sorts[0] is _Sort.ZERO):
        sort = _Sort.ZERO
    return [sort] * len(op.results)
