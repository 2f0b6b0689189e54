"""Primitives that hold tapes. Their rules apply the passes to those tapes."""

from txpr.primitives.regions import call, custom, scan  # noqa: F401
