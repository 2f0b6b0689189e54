"""The tape on which plax records programs: typed SSA over strict primitives.

The names in `__all__` are public. The modules behind them are not.
"""

from txpr import primitives as primitives
from txpr.errors import Error, ParseError, VerifyError
from txpr.interpret import interpret
from txpr.tape import Tape
from txpr.text.parser import parse
from txpr.verify import verify

__all__ = ["Error", "ParseError", "Tape", "VerifyError", "interpret", "parse", "verify"]
