"""Tape to StableHLO text, a file per family of primitives.

Text is written directly: that is several times quicker than MLIR's Python bindings, and spares
importing them.
"""

from lowering.emit import (  # noqa: F401
    collectives,
    conv,
    cumulative,
    dot,
    effects,
    elementwise,
    fft,
    foreign,
    indexing,
    linalg,
    logarithms,
    random,
    reduce,
    reduce_window,
    regions,
    shape,
    sharding,
    sort,
    special,
)
from lowering.emit.module import Module, Partition, emit

__all__ = ["Module", "Partition", "emit"]
