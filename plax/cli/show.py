"""`plax show`: print a program at one stage."""

import argparse
from typing import Any

import plax
from lowering.pipeline import prepare
from lowering.runtime.client import default_device
from plax._options import options
from plax.cli import target

_EXAMPLES = """examples:
  plax show model.py:loss 'f32[4,2]' 'f32[8,4]'
  plax show model.py:loss --args model.py:make_args --transform grad,vmap:16
  plax show saved.txpr --stage stablehlo
"""


def declare(commands: Any) -> None:
    parser = commands.add_parser(
        "show",
        help="print a function's tape or StableHLO",
        description="Print a program at one stage of its way to XLA.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    target.declare(parser)
    parser.add_argument(
        "--stage",
        choices=("traced", "transformed", "tuned", "stablehlo", "hlo"),
        default="transformed",
        help="by default, the tape after --transform",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> str:
    original = target.load(arguments)
    changed = target.transformed(original, arguments.transform)
    function, args = original if arguments.stage == "traced" else changed
    if arguments.stage in ("stablehlo", "hlo"):
        lowered = plax.jit(function).lower(*args)
        return lowered.as_text() if arguments.stage == "stablehlo" else lowered.compile().as_text()
    tape = plax.make_tape(function)(*args)
    if arguments.stage == "tuned":
        tape = prepare(tape, default_device()._backend, options.tuning)
    return str(tape)
