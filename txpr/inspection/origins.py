"""Where a NaN or an infinity in a tape's outputs comes from.

It is followed backwards from the output. The first NaN on the tape may well be harmless: many
functions make one in a branch that they then drop.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from txpr.inspection.values import (
    Fault,
    Record,
    Step,
    at,
    first_true,
    given,
    is_inexact,
    lines_up,
    number,
    widened,
)
from txpr.interpret import run, runs_inside
from txpr.tape import Op, Tape
from txpr.types import NDArray
from txpr.values import Fixed, Value

_Test: TypeAlias = Callable[[NDArray], NDArray]


class _Origin(NamedTuple):
    """The operations that are to blame. If the search ends at an input, its position."""

    steps: list[Step]
    input: int | None = None


def _has(test: _Test, array: NDArray) -> bool:
    return is_inexact(array) and bool(test(widened(array)).any())


def find_not_finite(
    tape: Tape, arrays: Sequence[NDArray], outputs: Sequence[NDArray], names: Sequence[str]
) -> Fault | None:
    """A NaN in the `outputs`, or an infinity that the program has made out of finite numbers."""
    record = None
    for test, word in ((np.isnan, "NaN"), (np.isinf, "infinite")):
        for x, array, name in zip(tape.outputs, outputs, names, strict=True):
            if _has(test, array):
                record = record or Record(tape, arrays)
                bad = test(widened(array))
                message = f"{name} is {word}"
                if array.ndim:
                    message += f" in {np.count_nonzero(bad):,} of {array.size:,} elements"
                steps, position = _follow(record, x, first_true(bad), test)
                if position is not None and test is np.isnan:
                    source = tape.inputs[position].name or f"number {position}"
                    return Fault(f"{message}, as the input {source} is.")
                if steps or test is np.isnan:
                    return Fault(f"{message}.", steps)
    return None


def _follow(record: Record, x: Value, index: tuple[int, ...], test: _Test) -> _Origin:
    """Go back from an element of `x` for as long as an operand passes `test` too."""
    while (op := record.producers.get(x)) is not None:
        operands = record.operands(op)
        if op.regions and (inside := _inside(op, operands, op.results.index(x), test)):
            return _Origin(inside)
        culprit = _culprit(op, operands, index, test)
        if culprit is None or isinstance(op.operands[culprit[0]], Fixed):
            if culprit is not None and test is np.isinf:  # which the program itself asks for
                return _Origin([])
            remark = f"gives {number(record[x], index)}{at(index)}{given(op, operands, index)}"
            # As 0 * inf and inf - inf are NaN, the infinity may be what is wrong.
            before = None if test is np.isinf else _culprit(op, operands, index, np.isinf)
            earlier = (
                _follow(record, op.operands[before[0]], before[1], np.isinf) if before else None
            )
            return _Origin([Step(op, remark), *(earlier.steps if earlier else ())])
        x, index = op.operands[culprit[0]], culprit[1]
    return _Origin([], None if isinstance(x, Fixed) else record.tape.inputs.index(x))


def _culprit(
    op: Op, operands: Sequence[NDArray], index: tuple[int, ...], test: _Test
) -> tuple[int, tuple[int, ...]] | None:
    """The operand, and its element, from which the result's element at `index` has it."""
    if not lines_up(op):
        found = next((i for i, x in enumerate(operands) if _has(test, x)), None)
        return None if found is None else (found, first_true(test(widened(operands[found]))))
    taken = [1 if operands[0][index] else 2] if op.name == "select" else range(len(operands))
    return next(((i, index) for i in taken if _has(test, np.asarray(operands[i][index]))), None)


def _inside(op: Op, operands: Sequence[NDArray], position: int, test: _Test) -> list[Step]:
    """The origin in the first run of a region that makes one for itself."""
    runs = runs_inside(op, operands)
    for step_number, (body, arrays) in enumerate(runs):
        outputs = run(body, arrays)
        # In a loop, it may pass from one carried value to another.
        others = range(len(outputs)) if len(runs) > 1 else ()
        for i in (i for i in dict.fromkeys([position, *others]) if _has(test, outputs[i])):
            index = first_true(test(widened(outputs[i])))
            if steps := _follow(Record(body, arrays), body.outputs[i], index, test).steps:
                when = f", in step {step_number} of the {op.name}" if len(runs) > 1 else ""
                return [step._replace(remark=step.remark + when) for step in steps]
    return []
