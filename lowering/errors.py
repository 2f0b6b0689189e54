"""Errors of the compiler and the devices."""

from txpr.errors import Error
from txpr.source import Source


class PlatformError(Error, RuntimeError):
    """A platform is missing, or cannot do what a program asks."""


class ProcessError(Error, RuntimeError):
    """The processes of a group cannot find each other, or have lost one."""


class DeletedArrayError(Error, RuntimeError):
    """An array was used after it was donated or deleted."""


class StableHLOError(Error, ValueError):
    """A StableHLO program cannot be read or written. In text, `line` and `column` count from 1."""

    def __init__(
        self, cause: str, file: str = "", line: int | None = None, origin: Source | None = None
    ) -> None:
        location = ", ".join(filter(None, [file, f"line {line}" if line else ""]))
        message = f"{location}: {cause}" if location else cause
        super().__init__(f"{message}\n  in the operation made at {origin}" if origin else message)
        self.cause = cause
        self.line = line
        self.column: int | None = None
        # The line of the program that the StableHLO was made from.
        self.origin = origin
        self.locate(None)
