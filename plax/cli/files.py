"""Programs that are files, and the source lines that programs name."""

import functools
import importlib
import linecache
import os
import re
import sys
from pathlib import Path

from lowering.errors import StableHLOError
from plax.cli.errors import FileError, UsageError, existing
from txpr.errors import ParseError
from txpr.source import Source
from txpr.tape import Tape
from txpr.text.parser import parse, parse_file
from txpr.text.printer import one_line

_REFERENCE = re.compile(r"(-|.+\.(txpr|mlir|mlirbc))(?::([^:/\\]+))?", re.IGNORECASE | re.DOTALL)
_STDIN = "<stdin>"
# How bytecode starts, or after any comments, the text of MLIR. A tape's comments start with # too.
_MLIR = re.compile(rb'ML\xefR|(?:\xef\xbb\xbf)?(?:\s|#.*)*+(?://|module\b|func\.func|"builtin)')


def is_file(reference: str) -> bool:
    return bool(_REFERENCE.fullmatch(reference))


def _lines_of(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)


class Sources:
    """The text of the files that a Python program's operations name."""

    def lines(self, file: str) -> list[str]:
        return linecache.getlines(os.path.abspath(file))

    def code(self, source: Source | None) -> str:
        lines = self.lines(source.file) if source else []
        return one_line(lines[source.line - 1]) if source and 0 < source.line <= len(lines) else ""


class ProgramFile(Sources):
    """A program given as a tape or as StableHLO, in a file or on standard input."""

    def __init__(self, reference: str) -> None:
        parts = _REFERENCE.fullmatch(reference)
        assert parts is not None
        self.name, self._entry = _STDIN if parts[1] == "-" else parts[1], parts[3]
        try:
            self._data = (
                sys.stdin.buffer.read() if parts[1] == "-" else existing(self.name).read_bytes()
            )
        except OSError as error:
            raise UsageError(f"cannot read {self.name}: {error.strerror}.") from None
        self._is_tape = parts[2].lower() == "txpr" if parts[2] else not _MLIR.match(self._data)

    @functools.cached_property
    def _own_lines(self) -> list[str]:
        return _lines_of(self._text())

    def _text(self) -> str:
        try:
            return self._data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            before = _lines_of(error.object[: error.start].decode())
            location = len(before), len(before[-1]) + 1
            raise FileError("this is not UTF-8 text.", self.name, *location) from None

    def tape(self, with_own_lines: bool) -> Tape:
        """Parse the file. If `with_own_lines`, an operation with no source gets its line here."""
        if not self._is_tape:
            return self._imported()
        if self._entry:
            raise UsageError(f"{self.name} is a tape, which has no entry to choose.")
        text = self._text()
        try:
            return parse_file(text, self.name) if with_own_lines else parse(text)
        except ParseError as error:
            raise self._error(error.message, error.line, error.column) from None

    def _imported(self) -> Tape:
        importer = importlib.import_module("lowering.importer")  # which loads MLIR
        source = self._data if self.name == _STDIN else Path(self.name)
        try:
            tape: Tape = importer.import_tape(source, self._entry or "main")
        except StableHLOError as error:
            made = f"\n  in the operation made at {error.origin}" if error.origin else ""
            raise self._error(error.cause + made, error.line, error.column) from None
        return tape

    def _error(self, message: str, line: int | None, column: int | None) -> FileError:
        lines = _lines_of(self._data.decode("utf-8-sig", "replace")) if line else []
        excerpt = lines[line - 1] if line and line <= len(lines) else ""
        if line and not column:  # the whole line is at fault
            column = len(excerpt) - len(excerpt.lstrip()) + 1
        return FileError(message, self.name, line, column, excerpt)

    def lines(self, file: str) -> list[str]:
        """The lines of `file`, if it is this file or a Python file beside it.

        No other is read, as a program in a file can name any path as its source.
        """
        if file in (str(Path(self.name)), self.name, "<stablehlo>"):
            return [] if self._data.startswith(b"ML\xefR") else self._own_lines
        beside = Path(self.name).parent / os.path.basename(file)
        return super().lines(str(beside)) if beside.suffix == ".py" else []
