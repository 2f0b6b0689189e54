"""The line that an operation comes from: in its maker's program if known, or in the text."""

from typing import Any

from jaxlib.mlir import ir

from lowering.errors import StableHLOError
from txpr.source import Source

# What MLIR calls the text that it is parsing.
_TEXT = "-"


def _innermost(location: Any, function: str = "") -> Source | None:
    if isinstance(location, ir.FileLineColLoc):
        return Source(location.filename, location.start_line, function)
    if isinstance(location, ir.NameLoc):
        return _innermost(location.child_loc, location.name_str)
    if isinstance(location, ir.CallSiteLoc):
        return _innermost(location.callee) or _innermost(location.caller)
    if isinstance(location, ir.FusedLoc):
        return next(filter(None, map(_innermost, location.locations)), None)
    return None


def source_of(location: Any, file: str) -> Source | None:
    source = _innermost(location)
    return Source(file or "<stablehlo>", source.line) if source and source.file == _TEXT else source


def name_in(location: Any) -> str:
    """The name of an argument."""
    is_name = isinstance(location, ir.NameLoc) and _innermost(location) is None
    return str(location.name_str) if is_name else ""


def error_at(cause: str, location: Any, file: str) -> StableHLOError:
    if location is not None:  # a diagnostic's does not say of which kind it is
        location = ir.Location.from_attr(location.attr, location.context)
    source = _innermost(location)
    if source and source.file == _TEXT:
        error = StableHLOError(cause, file, source.line or None)
        error.column = getattr(location, "start_col", None) or None
        return error
    return StableHLOError(cause, file, None, source)
