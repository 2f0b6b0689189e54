"""Errors of the compiler and the devices."""

from txpr.errors import Error


class PlatformError(Error, RuntimeError):
    """A platform is missing, or cannot do what a program asks."""


class ProcessError(Error, RuntimeError):
    """The processes of a group cannot find each other, or have lost one."""


class DeletedArrayError(Error, RuntimeError):
    """An array was used after it was donated or deleted."""
