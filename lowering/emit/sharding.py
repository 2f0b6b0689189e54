"""Sharding constraints, in Shardy's dialect."""

import math
from collections.abc import Collection
from typing import Any

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.syntax import sharding_attribute
from txpr.mesh import OpenDims
from txpr.tape import Op


def shard_counts(emitter: Emitter) -> list[int]:
    """The numbers of parts, from two up, into which XLA may shard an axis, evenly or not."""
    devices = math.prod(emitter.automatic_sizes)
    return [count for count in range(2, devices + 1) if devices % count == 0]


def replicated_along(emitter: Emitter, x: Ssa, axes: Collection[int]) -> Ssa:
    """`x`, constrained not to be sharded along `axes`, which XLA would partition wrongly."""
    if not axes or not emitter.is_automatic:  # even an axis of size one may be sharded
        return x
    return _constrained(emitter, x, tuple(() if i in axes else None for i in range(x.type.ndim)))


@lowering_rule("sharding_constraint")
def _constraint(emitter: Emitter, op: Op, x: Ssa, *, dims: OpenDims, **params: Any) -> Ssa:
    return _constrained(emitter, x, dims, params["is_open"])


def _constrained(emitter: Emitter, x: Ssa, dims: OpenDims, is_open: bool = False) -> Ssa:
    if not emitter.unit.is_partitioned:
        return x
    # Inside a `shard_map`, its own axes have sharded the array already.
    free = tuple(names and tuple(n for n in names if n not in emitter.manual) for names in dims)
    attribute = sharding_attribute(free, x.type.ndim, is_open)
    text = f"sdy.sharding_constraint {x} {attribute} : {x.mlir_type}"
    return emitter.define(text, x.type).with_origin(x.origin)


@lowering_rule("shard_like")
def _shard_like(emitter: Emitter, op: Op, x: Ssa, model: Ssa) -> Ssa:
    if emitter.unit.is_partitioned and not emitter.manual:
        # A value of its own, as groups that share one are merged: two gradients may be one value.
        x = _constrained(emitter, x, (None,) * x.type.ndim)
        group = next(emitter.unit.numbers)
        for value in (x, model):
            emitter.line(f"sdy.sharding_group {value} group_id={group} : {value.mlir_type}")
    return x


@lowering_rule("transfer")
def _transfer(emitter: Emitter, op: Op, x: Ssa, *places: Ssa) -> Ssa:
    return x
