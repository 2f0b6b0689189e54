"""A tape that came from outside, as a function of arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from plax import random
from plax._base.options import options
from plax._base.tracebacks import published
from plax._core.array import Array
from plax._core.dispatch import apply_all, apply_tape
from plax._core.promotion import adopt
from plax._core.trace import current_trace
from plax.errors import ArgumentError
from txpr.errors import mismatch
from txpr.tape import Tape
from txpr.types import ArrayType, describe


def function_of(tape: Tape) -> Callable[..., tuple[Array, ...]]:
    """`tape` as a function that checks the types of its flat arguments and returns a tuple."""

    names = [
        f"{tape.name}: argument {position}" + (f" ({input.name})" if input.name else "")
        for position, input in enumerate(tape.inputs)
    ]

    def imported(*args: Any) -> tuple[Array, ...]:
        if len(args) != len(tape.inputs):
            raise ArgumentError(
                f"{tape.name}: takes {len(tape.inputs)} arrays, {describe(tape.input_types):.400}, "
                f"got {len(args)}.\nPass the leaves of a pytree one by one."
            )
        return tuple(call(tape, list(map(as_input, args, tape.input_types, names))))

    summary = f"An imported program, {describe(tape.input_types)} -> {describe(tape.output_types)}."
    return published(imported, tape.name, summary)


def call(tape: Tape, arrays: Sequence[Array]) -> list[Array]:
    """Record the operations of `tape` under a transform, and elsewhere run them as one program."""
    trace = current_trace()
    if options.disable_jit or (trace is not None and trace.records(arrays, tape.has_effects)):
        return apply_tape(tape, arrays)
    return apply_all("call", arrays, (tape,), {})


def as_input(value: Any, wanted: ArrayType, name: str) -> Array:
    """The argument `name` as an array of the type that a program declares for it.

    A Python number takes the declared dtype, and a NumPy array keeps 64 bits if that has them.
    """
    if type(value) is Array and value.type.kind == "k" and wanted.ndim > value.ndim:
        value = random.key_data(value)
    x = adopt(value, wanted.dtype, name)
    if x.type.plain is not wanted.plain:
        raise mismatch(x.shape, wanted.shape)(
            f"{name} must be {wanted}, got {x.type}.\n"
            + (
                "Convert it with astype, or plax.from_numpy to keep 64 bits."
                if x.shape == wanted.shape
                else "A program has fixed shapes: use plax.vmap for a batch, or export it again."
            )
        )
    return x
