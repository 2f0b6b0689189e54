"""The checks of `plax check --numerics`, for a program and for its derivative."""

import contextlib
import functools
import io
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

import plax
from plax._base.options import options
from plax._core.array import Array, from_host
from plax._core.buffers import to_host
from plax.cli.output import plural
from plax.cli.program import Program
from plax.cli.samples import arrays_for
from plax.cli.transforms import function_of
from txpr.builder import Builder
from txpr.errors import DerivativeError
from txpr.inspection.accounts import operations
from txpr.inspection.agreement import first_difference, mismatches
from txpr.inspection.origins import find_not_finite
from txpr.inspection.slopes import Slopes
from txpr.inspection.values import Fault, Step, at, number, random_array
from txpr.interpret import run
from txpr.lists import chosen, split_list
from txpr.passes.inline import inline, without_calls
from txpr.passes.prune import prune
from txpr.passes.reverse import backward, linearize
from txpr.tape import Tape
from txpr.text.printer import input_names, one_line
from txpr.types import Flags, NDArray


class Verdict(NamedTuple):
    name: str
    state: Literal["ok", "FAILED", "skipped"]
    message: str
    steps: Sequence[Step] = ()


def _verdict(name: str, fault: Fault | None, fine: str) -> Verdict:
    return Verdict(name, "FAILED", *fault) if fault else Verdict(name, "ok", fine)


def check_numerics(program: Program, seed: int, tolerance: float | None) -> list[Verdict]:
    for op in operations(program.tape()):
        if not op.primitive.has_numpy_rule or op.name == "io_callback":
            cause = "acts on the world" if op.has_effects else "runs only in XLA"
            message = f"they need many runs of the interpreter, but {op.name} {cause}"
            return [Verdict("numerics", "skipped", message)]
    with contextlib.redirect_stdout(io.StringIO()):  # the program runs many times
        return list(_verdicts(program, seed, tolerance))


def _verdicts(program: Program, seed: int, tolerance: float | None) -> Iterator[Verdict]:
    names = list(map(one_line, program.traced().output_names))
    arrays = arrays_for(program.call, seed)
    values = list(_values(program.tape(), arrays, names, tolerance, ""))
    yield from values

    # The functions whose derivatives matter, and by which inputs.
    subjects = [
        (name, (False,) * len(program.traced(name).contents) + step.transform.perturbed(step.call))
        for name, step in program.steps.items()
        if step.transform and step.transform.positions(step.call)
    ]
    rng = np.random.default_rng(seed)
    if not subjects:
        tape = program.tape()
        perturbed = tuple(x.type.is_inexact for x in tape.inputs)
        if reason := _reason_to_skip(program, values[0]):
            yield Verdict("derivatives", "skipped", reason)
            return
        subjects = [("transformed", perturbed)]
        try:
            gradient = _gradient(tape, perturbed)
        except DerivativeError as error:
            yield Verdict("gradient", "skipped", error.message.partition("\n")[0])
        else:
            weights = [from_host(random_array(x, rng)) for x in gradient.input_types[len(arrays) :]]
            names = [f"the gradient by {name}" for name in chosen(input_names(tape), perturbed)]
            yield from _values(gradient, [*arrays, *weights], names, tolerance, "gradient, ")

    slopes, fault = Slopes(rng), None
    try:
        for name, perturbed in subjects:
            inputs = list(map(to_host, arrays_for(program.call_at(name), seed)))
            fault = fault or slopes.find_fault(without_calls(program.tape(name)), inputs, perturbed)
    except DerivativeError as error:
        yield Verdict("derivatives", "skipped", error.message.partition("\n")[0])
    else:
        fine = f"agree with finite differences, at {plural(slopes.checked, 'operation')}"
        yield _verdict("derivatives", fault, fine)


def _reason_to_skip(program: Program, finite: Verdict) -> str | None:
    """Why not to check derivatives that `--transform` did not ask for, or None to check them."""
    tape = program.tape()
    if not all(any(x.is_inexact for x in types) for types in (tape.input_types, tape.output_types)):
        return "no floating result depends on a floating input"
    if program.traced().forward_passes:
        return "this takes a gradient itself, so check the function that it differentiates"
    return "the results are not finite" if finite.state == "FAILED" else None


def _gradient(tape: Tape, perturbed: Flags) -> Tape:
    """`(*inputs, *cotangents of the inexact outputs) -> cotangents of the perturbed inputs`."""
    inexact = tuple(x.type.is_inexact for x in tape.outputs)
    forward, linear, reread = linearize(tape, perturbed, inexact)
    saved = [*split_list(forward.outputs, len(inexact))[1], *chosen(forward.inputs, reread)]
    with Builder(tape.name, forward.inputs, forward.ops) as builder:
        cotangents = [builder.input(x.type) for x in linear.outputs]
        return prune(
            builder.finish(builder.replay(backward(linear, len(saved)), [*saved, *cotangents]))
        )


def _values(
    tape: Tape, arrays: Sequence[Array], names: Sequence[str], tolerance: float | None, prefix: str
) -> Iterator[Verdict]:
    """Check that the results of `tape` are finite, and that XLA agrees with the interpreter."""
    tape, inputs = prune(inline(tape)), list(map(to_host, arrays))
    fault = find_not_finite(tape, inputs, run(tape, inputs), names)
    yield _verdict(f"{prefix}finite", fault, "no NaN, and no infinity made of finite numbers")
    fault = _disagreement(tape, arrays, names, tolerance)
    yield _verdict(f"{prefix}XLA", fault, "agrees with the interpreter")


def _by_xla(tape: Tape, arrays: Sequence[Array | NDArray], is_tuned: bool) -> list[NDArray]:
    inputs = [x if isinstance(x, Array) else from_host(np.array(x, order="C")) for x in arrays]
    with options.changed(tuning=options.tuning and is_tuned):
        return [to_host(x) for x in plax.tree.leaves(plax.jit(function_of(tape))(*inputs))]


def _disagreement(
    tape: Tape, arrays: Sequence[Array], names: Sequence[str], tolerance: float | None
) -> Fault | None:
    """The first result on which XLA and the interpreter differ, and the operation at fault."""
    inputs, got = list(map(to_host, arrays)), _by_xla(tape, arrays, True)
    for position, index, want in mismatches(tape, inputs, got, tolerance):
        message = (
            f"{names[position]} is {number(want, index)} in the interpreter and "
            f"{number(got[position], index)} in XLA{at(index)}."
        )
        untuned = mismatches(tape, inputs, _by_xla(tape, arrays, False), tolerance)
        is_tuned = all(other != position for other, _, _ in untuned)
        if is_tuned:
            message += " Without tuning they agree."
        runner = functools.partial(_by_xla, is_tuned=is_tuned)
        if step := first_difference(tape, inputs, position, runner, tolerance):
            return Fault(message, [step])
        # Returning the intermediate values changed how XLA fused them, which hid the difference.
        last = [op for op in tape.ops if tape.outputs[position] in op.results]
        remark = "differs only when compiled together with the operations before it"
        return Fault(message, [Step(op, remark) for op in last])
    return None
