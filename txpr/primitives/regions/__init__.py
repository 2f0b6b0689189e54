"""Primitives that hold tapes. Their rules apply the passes to those tapes."""

from txpr.primitives.regions import call, cond, custom, scan, while_loop  # noqa: F401
