"""The tape on which plax records programs: typed SSA over strict primitives.

The names in `__all__` are public. The modules behind them are not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from txpr import primitives as primitives
from txpr.errors import Error, ParseError, VerifyError
from txpr.interpret import interpret
from txpr.tape import Tape
from txpr.text import notebook as notebook  # which lets a tape show itself
from txpr.text import printer as printer  # which gives a tape its `str`
from txpr.verify import verify

if TYPE_CHECKING:
    from txpr.text.parser import parse

__all__ = ["Error", "ParseError", "Tape", "VerifyError", "interpret", "parse", "verify"]


def __getattr__(name: str) -> Any:
    """Load the parser on first use."""
    if name == "parse":
        return importlib.import_module("txpr.text.parser").parse
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
