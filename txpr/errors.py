"""Errors that give the cause, the way out and the user's line."""

import warnings

from txpr.source import Source, user_source


class Error(Exception):
    """The base of every error that plax raises on purpose.

    Its text gives the cause, the way out where there is one, and the user's line.

    Attributes:
        message: The text without that line.
        source: The user's `file`, `line` and `function`, or None if none is known.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.source = user_source()
        self._is_located = False

    def locate(self, source: Source | None) -> None:
        """Blame `source`, or the line found so far if it is None. The first caller decides."""
        if not self._is_located:
            self.source = source or self.source
            self._is_located = True

    def __str__(self) -> str:
        return f"{self.message}\n  at {self.source}" if self.source else self.message


# NumPy raises ValueError for most of these faults and JAX TypeError; ported code catches either.
class ShapeError(Error, TypeError, ValueError):
    """Shapes, axes or sizes do not fit together."""


class DTypeError(Error, TypeError, ValueError):
    """An operand has the wrong dtype."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument has the wrong kind, structure or value."""


class ShardingError(Error, ValueError):
    """A mesh, a sharding or a collective does not fit the rest."""


class ShardingTypeError(ShardingError, TypeError):
    """The shardings in some types do not go together, or a sharding is of the wrong kind."""


class AmbiguousShardingError(ShardingTypeError):
    """Along explicit mesh axes, the operands do not settle how a result is sharded."""


class NoMeshError(ShardingTypeError, RuntimeError):
    """A `PartitionSpec` is used where there is no mesh for it to refer to."""


class UnsupportedShardingError(ShardingError, NotImplementedError):
    """An operation has no form for this sharding, as `sin` has none for an unreduced array."""


class DerivativeError(Error, TypeError, ValueError):
    """A derivative that was asked for does not exist."""


class CheckError(Error, AssertionError, RuntimeError, ValueError):
    """A condition that a program checks while it runs does not hold."""


class NaNError(CheckError, FloatingPointError):
    """Under `debug.checks`, an operation gave NaN."""


class InfinityError(CheckError, FloatingPointError):
    """Under `debug_infs`, an operation made an infinity of finite values."""


class DivisionByZeroError(CheckError, ZeroDivisionError):
    """Under `debug.checks`, an integer was divided by zero."""


class IndexOutOfRangeError(CheckError, IndexError):
    """Under `debug.checks`, an index array was out of range."""


class VerifyError(Error, ValueError):
    """A tape is not well formed. The message says which operation is at fault, and why."""


class ParseError(Error, ValueError):
    """A text is not a well-formed tape.

    Attributes:
        line, column: Where the mistake is, both counted from 1.
    """

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.message}"


def mismatch(got: tuple[int, ...], wanted: tuple[int, ...]) -> type[Error]:
    """The error for a value of the wrong type, given its shape and the right one."""
    return DTypeError if got == wanted else ShapeError


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's line."""
    source = user_source() or Source("plax", 0)
    warnings.warn_explicit(message, category, source.file, source.line)


def log(message: str) -> None:
    """Write a warning to the logger "plax"."""
    import logging  # which most programs can start without

    logging.getLogger("plax").warning(message)
