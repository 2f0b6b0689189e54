"""Whether a compiled tape agrees with the interpreter, and where it first does not."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from txpr.inspection.values import (
    Record,
    Step,
    at,
    epsilon,
    first_true,
    given,
    is_inexact,
    number,
    widened,
)
from txpr.interpret import run, runs_inside
from txpr.passes.prune import prune
from txpr.tape import Tape
from txpr.types import NDArray

Runner: TypeAlias = Callable[[Tape, Sequence[NDArray]], Sequence[NDArray]]

_SHAKES = 4
# By how many times the effect of rounding the inputs a result may be off.
_MARGIN = 8


def mismatches(
    tape: Tape, arrays: Sequence[NDArray], got: Sequence[NDArray], tolerance: float | None
) -> Iterator[tuple[int, tuple[int, ...], NDArray]]:
    """Each output of which `got` has other numbers: its position, an index, and what it should be.

    A result that is mostly rounding error can have any digits. So a difference counts only if it is
    well beyond what a change in the inputs' last digits makes, or beyond a given `tolerance`.
    """

    @functools.cache
    def shaken() -> list[list[NDArray]]:
        rng = np.random.default_rng(0)
        return [run(tape, [_shaken(x, rng) for x in arrays]) for _ in range(_SHAKES)]

    for position, (want, have) in enumerate(zip(run(tape, arrays), got, strict=True)):
        wrong = _differs(want, have, tolerance, 0)
        if wrong.any() and tolerance is None and is_inexact(want):
            noise = max(_farthest(want, outputs[position]) for outputs in shaken())
            wrong = _differs(want, have, None, _MARGIN * max(noise, epsilon(want.dtype)))
        if wrong.any():
            yield position, first_true(wrong), want


@np.errstate(all="ignore")
def _differs(want: NDArray, got: NDArray, tolerance: float | None, slack: float) -> NDArray:
    a, b = widened(want), widened(got)
    if not is_inexact(want):
        return np.asarray(a != b)
    tolerance = epsilon(want.dtype) ** 0.5 if tolerance is None else tolerance
    sizes = np.abs(a[np.isfinite(a)])
    allowed = tolerance * (np.abs(a) + (sizes.mean() if sizes.size else 0)) + slack
    is_close = np.isfinite(a) & (np.abs(a - b) <= allowed)
    return np.asarray(~(is_close | (a == b) | (np.isnan(a) & np.isnan(b))))


@np.errstate(all="ignore")
def _farthest(a: NDArray, b: NDArray) -> float:
    distances = np.abs(widened(a) - widened(b))
    return float(np.max(distances, where=np.isfinite(distances), initial=0))


@np.errstate(all="ignore")
def _shaken(x: NDArray, rng: np.random.Generator) -> NDArray:
    if not is_inexact(x):
        return x
    return np.asarray(widened(x) * (1 + epsilon(x.dtype) * rng.integers(-2, 3, x.shape)), x.dtype)


def first_difference(
    tape: Tape, arrays: Sequence[NDArray], position: int, runner: Runner, tolerance: float | None
) -> Step | None:
    """The first operation on the way to an output for which `runner` has another result."""
    tape = prune(tape, tuple(i == position for i in range(len(tape.outputs))))
    values = [x for op in tape.ops for x in op.results]
    exposed = Tape(tape.name, tape.inputs, tape.ops, values)
    got = runner(exposed, arrays)
    for i, index, want in mismatches(exposed, arrays, got, tolerance):
        record = Record(tape, arrays)
        op = record.producers[values[i]]
        operands = record.operands(op)
        for body, inputs in runs_inside(op, operands):
            for inner, _, _ in mismatches(body, inputs, runner(body, inputs), tolerance):
                if step := first_difference(body, inputs, inner, runner, tolerance):
                    return step
        return Step(
            op,
            f"gives {number(want, index)} in the interpreter and {number(got[i], index)} in XLA"
            f"{at(index)}{given(op, operands, index)}",
        )
    return None
