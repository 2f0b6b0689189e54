"""StableHLO to tape, a file per family of operations.

An operation becomes primitives that have derivatives wherever its meaning can be recognised, and
keeps its general form elsewhere. So a program runs as written, and transforms like any other.
"""

import os
from collections.abc import Mapping
from typing import Any

from lowering.errors import PlatformError, StableHLOError
from lowering.importer import (  # noqa: F401
    collectives,
    control,
    elementwise,
    foreign,
    indexing,
    linalg,
    loops,
    normalisation,
    products,
    random,
    reduce,
    shape,
    sharding,
    sort,
)
from lowering.importer.formats import contents_of, parse, without_locations
from lowering.importer.lost_rules import with_rules_restored
from lowering.importer.reader import ImportRule, Reader
from txpr.builder import plain_types
from txpr.memory import collector_paused
from txpr.passes.retype import has_shardings, with_shardings
from txpr.tape import Tape

__all__ = ["import_module", "import_tape"]


def import_tape(source: str | bytes | os.PathLike[str], entry: str = "main") -> Tape:
    """The tape of the function `entry` in text, bytecode, a portable artifact or a file of one."""
    contents, file = contents_of(source)
    try:
        return _read(contents, entry, file)
    except StableHLOError as error:
        if isinstance(contents, bytes) or error.line is not None or "loc(" not in contents:
            raise
        # MLIR knows an operation's line in the text only if the text gives it no other.
        try:
            _read(without_locations(contents), entry, file)
        except StableHLOError as again:
            if again.cause == error.cause:
                error = StableHLOError(error.cause, file, again.line, error.origin)
                error.column = again.column
                raise error from None
        raise


def _read(contents: str | bytes, entry: str, file: str) -> Tape:
    """Parse and import. MLIR verifies only required attributes, so the rest may be malformed."""
    module = parse(contents, file)
    try:
        return import_module(module, entry, file)
    except (PlatformError, StableHLOError):
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise StableHLOError(f"a name or an attribute is malformed ({cause}).", file) from None


@collector_paused()
def import_module(
    module: Any, entry: str = "main", file: str = "", calls: Mapping[str, ImportRule] | None = None
) -> Tape:
    """As `import_tape`, for a parsed module. `calls` gives a meaning to more custom calls."""
    try:
        reader = Reader(module, file, calls or {})
        with plain_types():  # as the module's own are
            tape = with_rules_restored(sharding.with_shardings(reader, entry))
        return with_shardings(tape) if has_shardings(tape) else tape
    except RecursionError:
        raise StableHLOError("calls and regions are nested too deeply to follow.", file) from None
