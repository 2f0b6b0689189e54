"""Running a tape with NumPy alone: the reference for what every primitive means."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from txpr.errors import ArgumentError, Error, mismatch
from txpr.primitive import Primitive, Types
from txpr.tape import Op, Params, Region, Tape, cached_on_tape
from txpr.types import DTYPE_NAMES, ArrayType, NDArray, describe
from txpr.values import Fixed, Value

T = TypeVar("T")

_SILENT = contextvars.Context()
_SILENT.run(np.seterr, all="ignore")
# A new context in which NumPy is as silent about overflow and NaN as XLA is. `errstate` costs more
# than a small operation does.
silent = _SILENT.copy

# A tape, and the arrays that it was run on.
Run: TypeAlias = tuple[Tape, Sequence[NDArray]]
_runs: contextvars.ContextVar[list[Run] | None] = contextvars.ContextVar("runs", default=None)


def interpret(tape: Tape, *arrays: Any) -> tuple[NDArray, ...]:
    """Run a tape with NumPy alone, one operation after another.

    Nothing is compiled. Effects such as prints and checks happen in tape order, and NumPy's
    warnings about overflow and NaN are silenced, as XLA gives none.

    Args:
        tape: The program, from `plax.make_tape` or `txpr.parse`.
        *arrays: One for each input of the tape, of just its shape and dtype: nothing is promoted or
            broadcast. A Python number takes its input's dtype, if it is of a kind that fits.

    Returns:
        A tuple with a NumPy array for each output. They share no memory with the arguments.

    Examples:
        >>> import txpr
        >>> tape = txpr.parse('''tape double(x: f32[]) -> (f32[]) {
        ...   %0: f32[] = add x, x
        ...   return %0
        ... }''')
        >>> txpr.interpret(tape, 1.5)
        (array(3., dtype=float32),)
    """
    if len(arrays) != len(tape.inputs):
        raise ArgumentError(
            f"interpret: {tape.name} takes {len(tape.inputs)} arrays, "
            f"{describe(tape.input_types)}, got {len(arrays)}."
        )
    inputs = [
        _checked(x, type, i)
        for i, (x, type) in enumerate(zip(arrays, tape.input_types, strict=True))
    ]
    return tuple(np.array(output, order="C") for output in run(tape, inputs))


def _checked(argument: Any, expected: ArrayType, position: int) -> NDArray:
    number_fits = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}.get(type(argument), "")
    array = np.asarray(argument, expected.dtype if expected.kind in number_fits else None)
    if (array.shape, array.dtype) != (expected.shape, expected.dtype):
        error = mismatch(array.shape, expected.shape)
        got = f"{DTYPE_NAMES.get(array.dtype, array.dtype)}[{','.join(map(str, array.shape))}]"
        raise error(
            f"interpret: argument {position} must be {expected}, got {got}.\n"
            "A tape is made for one set of types: convert the argument, or make another tape."
        )
    return array


def run(tape: Tape, arrays: Sequence[NDArray]) -> list[NDArray]:
    """As `interpret`, for arrays known to fit. The results may be views of anything."""

    def step(op: Op, operands: list[NDArray]) -> list[NDArray]:
        types = [result.type for result in op.results]
        try:
            return evaluate(op.primitive, operands, op.params, op.regions, types)
        except Error as error:
            error.locate(op.source)
            raise

    if (runs := _runs.get()) is not None:
        runs.append((tape, arrays))
    return walk(tape, arrays, step, lambda fixed: fixed.to_numpy())


def runs_inside(op: Op, operands: Sequence[NDArray]) -> list[Run]:
    """Run `op`, and list the runs of its regions: the steps of a loop, or the branch taken.

    Each operation in them gets a new context, so the runs of its own regions are not listed.
    """
    runs: list[Run] = []
    context = silent()
    context.run(_runs.set, runs)
    context.run(op.primitive.evaluate, operands, op.regions, **op.params)
    return runs


def evaluate(
    primitive: Primitive,
    arrays: Sequence[NDArray],
    params: Params,
    regions: tuple[Region, ...],
    types: Types,
) -> list[NDArray]:
    """Run the NumPy rule of one primitive without warnings, and round its results to `types`."""
    return silent().run(_rounded, primitive, arrays, params, regions, types)


def _rounded(
    primitive: Primitive,
    arrays: Sequence[NDArray],
    params: Params,
    regions: tuple[Region, ...],
    types: Types,
) -> list[NDArray]:
    results = primitive.evaluate(arrays, regions, **params)
    if len(results) == len(types) == 1:
        return [np.asarray(results[0], types[0].dtype)]
    return [np.asarray(x, type.dtype) for x, type in zip(results, types, strict=True)]


def walk(
    tape: Tape,
    inputs: Sequence[T],
    step: Callable[[Op, list[T]], Sequence[T]],
    load: Callable[[Fixed], T],
) -> list[T]:
    """Run `step` on each operation in order, letting go of every value after its last use."""
    held: dict[Value, T] = dict(zip(tape.inputs, inputs, strict=True))

    def read(values: tuple[Value, ...]) -> list[T]:
        return [load(x) if isinstance(x, Fixed) else held[x] for x in values]

    for op, finished in zip(tape.ops, _last_uses(tape), strict=True):
        held.update(zip(op.results, step(op, read(op.operands)), strict=True))
        for value in finished:
            held.pop(value, None)
    return read(tape.outputs)


@cached_on_tape
def _last_uses(tape: Tape) -> list[set[Value]]:
    """For each operation, the values that nothing after it needs."""
    needed_later = set(tape.outputs)
    last_uses = []
    for op in reversed(tape.ops):
        last_uses.append({*op.operands, *op.results} - needed_later)
        needed_later.update(op.operands)
    return last_uses[::-1]
