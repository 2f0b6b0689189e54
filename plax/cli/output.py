"""A command's report, and its formatting: JSON, colours, tables and units."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

FINE, WRONG_PROGRAM, WRONG_CALL = 0, 1, 2

# For each ANSI colour, the text that gets it. The patterns have no groups of their own.
Colours = Mapping[str, str]
CODE: Colours = {
    "2": r"(?<=  )(?:#|//) .*",
    "1": r"^(?:tape|rule) \S+?(?=\()|(?<= = )[a-z][\w.]*+(?![\[{])",
    "36": r"\b[a-z]\w*\[[\d,]*\]|tensor<[^ ]*>",
    "35": r"@[\w.]+",
}
CHANGES: Colours = {"31": r"^-.*", "32": r"^\+.*", "36": r"^@@.*"}
HEADINGS: Colours = {"1": r"^\S.*"}
VERDICTS: Colours = {"32": r"^ok\b", "1;31": r"^FAILED\b", "33": r"^skipped\b"}


class Report(NamedTuple):
    text: str
    # What `--json` prints.
    data: Any = None
    status: int = FINE
    colours: Colours | None = None


def declare_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def count(text: str) -> int:
    """The type of an option that takes a whole number."""
    if not re.fullmatch("[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def write(report: Report, as_json: bool) -> None:
    if as_json:
        text = json.dumps(report.data, indent=2, allow_nan=False)
    else:
        text = _painted(report.text, report.colours) if report.colours else report.text
    sys.stdout.write(f"{text}\n" if text and not text.endswith("\n") else text)


def _painted(text: str, colours: Colours) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    codes = list(colours)
    pattern = re.compile("|".join(f"({x})" for x in colours.values()), re.MULTILINE)
    return pattern.sub(lambda x: f"\x1b[{codes[(x.lastindex or 1) - 1]}m{x[0]}\x1b[0m", text)


def table(rows: Iterable[Sequence[str]], alignments: str) -> list[str]:
    """`rows` as indented lines. `alignments` has a `<` (left) or a `>` (right) for each column."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = (zip(row, alignments, widths, strict=True) for row in rows)
    return ["".join(f"  {x:{side}{width}}" for x, side, width in row).rstrip() for row in cells]


def _scaled(number: float, step: int, units: Sequence[str]) -> str:
    power = 0
    while number >= 999.5 and power + 1 < len(units):
        number, power = number / step, power + 1
    digits = 0 if power == 0 or number >= 99.95 else 1 if number >= 9.995 else 2
    return f"{number:.{digits}f} {units[power]}".rstrip()


def in_bytes(number: float) -> str:
    return _scaled(number, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"])


def in_thousands(number: float) -> str:
    return _scaled(number, 1000, ["", "k", "M", "G", "T", "P"])


def in_seconds(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ["ns", "us", "ms", "s"])


def plural(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
