"""Primitives that hold tapes. Their rules apply the passes to those tapes."""

from txpr.primitives.regions import (  # noqa: F401
    call,
    checkpoint,
    cond,
    custom,
    extension,
    kernel,
    linear_solve,
    pullback,
    scan,
    shard_map,
    while_loop,
)
