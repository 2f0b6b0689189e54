"""`plax view`: one page on which to explore a program."""

import argparse
from pathlib import Path

from plax.cli import target
from plax.cli.destination import Destination
from plax.cli.errors import writing
from plax.cli.measuring import Subject
from plax.cli.output import Report, declare_json, in_bytes
from plax.cli.page import is_page, render
from plax.cli.samples import declare_seed
from plax.cli.timing import Stopwatch

EXAMPLES = """
plax view model.py:loss 'f32[4,2]' 'f32[8,4]' --transform grad -o page.html
plax view train.py:step --args train.py:make_args --profile -o page.html
plax view saved.txpr -o page.html
"""


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="the page; - for standard output"
    )
    parser.add_argument(
        "--profile", action="store_true", help="run the program, and colour it by measured time"
    )
    declare_seed(parser)
    declare_json(parser)


def run(arguments: argparse.Namespace) -> Report:
    if arguments.output == "-":
        page = _page(arguments)
        return Report(page, {"html": page})
    destination = Destination(arguments.output, "a page of plax view", is_page)
    page = _page(arguments)
    destination.check()
    with writing(arguments.output):
        size = Path(arguments.output).write_bytes(page.encode())
    data = {"file": arguments.output, "bytes": size}
    return Report(f"Wrote {arguments.output}, {in_bytes(size)}.", data)


def _page(arguments: argparse.Namespace) -> str:
    program = target.load(arguments)
    program.keep_origins()
    if not arguments.profile:
        return render(program, None)
    subject = Subject(program, program.tape("tuned"), arguments.seed, Stopwatch())
    return render(program, subject.measure())
