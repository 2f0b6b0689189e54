"""Tape to StableHLO text, a file per family of primitives.

Text is written directly: that is several times quicker than MLIR's Python bindings, and spares
importing them. `LOWERING_RULES` loads on demand the families that are not imported here.
"""

from lowering.emit import (  # noqa: F401
    barriers,
    collectives,
    dot,
    effects,
    elementwise,
    foreign,
    indexing,
    logarithms,
    reduce,
    regions,
    scatter,
    shape,
    sharding,
    slicing,
)
from lowering.emit.module import Module, emit
from lowering.partitioning.annotations import Partition

__all__ = ["Module", "Partition", "emit"]
