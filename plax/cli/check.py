"""`plax check`: is the program well formed, and are its numbers right?"""

import argparse
from typing import Any

import txpr
from plax.cli import target
from plax.cli.errors import UsageError, explain, shown
from plax.cli.numerics import Verdict, check_numerics
from plax.cli.output import FINE, VERDICTS, WRONG_PROGRAM, Report, declare_json, plural
from plax.cli.program import Program
from plax.cli.samples import declare_seed, is_random
from txpr.inspection.accounts import count_operations
from txpr.inspection.values import Step
from txpr.tape import Op
from txpr.text.printer import comment, one_line
from txpr.types import describe

EXAMPLES = """
plax check saved.txpr
plax check model.py:loss 'f32[4,2]' 'f32[8,4]' --numerics
plax check model.py:loss params.npz batch.npy --transform grad --numerics
"""


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    parser.add_argument(
        "--numerics",
        action="store_true",
        help="also look for NaN, and compare the interpreter, XLA and finite differences",
    )
    declare_seed(parser)
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        metavar="X",
        help="XLA's relative distance from the interpreter; by default, what rounding explains",
    )
    declare_json(parser)


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, got {text!r}")


def run(arguments: argparse.Namespace) -> Report:
    try:
        program = target.load(arguments)
        verdicts = [_verified(program)]
        if arguments.numerics:
            verdicts += check_numerics(program, arguments.seed, arguments.tolerance)
    except UsageError:
        raise
    except Exception as error:
        if not arguments.json:
            raise
        message, file, line, column, _ = explain(error)
        found = {"message": message, "file": file, "line": line, "column": column}
        return Report("", {"ok": False, "checks": [], "errors": [found]}, WRONG_PROGRAM)

    failures = [x for x in verdicts if x.state == "FAILED"]
    lines = [line for verdict in verdicts for line in _lines(verdict, program)]
    if failures and is_random(program.call):
        lines.append(
            f"\nThe inputs were random, from --seed {arguments.seed}. "
            "To check your own, give files of arrays or --args."
        )
    data = {
        "ok": not failures,
        "checks": [
            {"name": x.name, "state": x.state.lower(), "message": x.message} for x in verdicts
        ],
        "errors": [_record(x) for x in failures],
    }
    return Report("\n".join(lines), data, WRONG_PROGRAM if failures else FINE, VERDICTS)


def _verified(program: Program) -> Verdict:
    """Verify the tape before and after each transform, and describe the last one's types."""
    for step in program.steps:
        txpr.verify(program.tape(step))
    tape = program.tape()
    inputs, outputs = (
        describe(types) if len(types) <= 4 else plural(len(types), "array")
        for types in (tape.input_types, tape.output_types)
    )
    count = plural(count_operations(program.as_written()), "operation")
    return Verdict("types", "ok", f"{inputs} -> {outputs}, in {count}")


def _lines(verdict: Verdict, program: Program) -> list[str]:
    lines = [f"{verdict.state:8}{verdict.name}: {verdict.message}"]
    for i, (op, remark) in enumerate(verdict.steps):
        lines.append(f"{'':8}{'after ' if i > 0 else ''}{_title(op)} {remark}")
        if op.source:
            code = program.sources.code(op.source)
            lines.append(f"{'':10}at {comment(op.source)}{code and f': {code}'}")
    return lines


def _title(op: Op) -> str:
    """What a report calls `op`: its primitive, or for a custom rule, the user's function."""
    return one_line(op.regions[0].name) if op.name == "custom_jvp" else op.name


def _record(verdict: Verdict) -> dict[str, Any]:
    """A failed check as an entry of `errors` in the JSON report."""

    def located(step: Step | None) -> dict[str, Any]:
        source = step and step.op.source
        return {
            "operation": step and _title(step.op),
            "remark": step and step.remark,
            "file": source and shown(source.file),
            "line": source and source.line,
        }

    first, *earlier = [located(step) for step in verdict.steps] or [located(None)]
    return {
        "check": verdict.name,
        "message": verdict.message,
        **first,
        "column": None,
        "after": earlier,
    }
