"""Reductions over axes and over windows.

The initial value is used once, and padding adds nothing, as on XLA's CPU. The specification leaves
both open unless that value is an identity.
"""

import functools
import math
from typing import Any

from lowering.importer.forms import combiner_of, computes
from lowering.importer.indexing import scatter
from lowering.importer.reader import Operation, import_rule
from txpr.builder import bind, bind_all, build, current
from txpr.compose import broadcast, convert, iota, reshape, select
from txpr.lists import split_list
from txpr.primitive import PRIMITIVES, Values
from txpr.primitives.reduce_window import REDUCTIONS
from txpr.primitives.slicing import Padding
from txpr.tape import Tape
from txpr.types import ArrayType, Axes, Shape, bounds, counter_dtype
from txpr.values import Literal, Value, is_literal

_REDUCTIONS = {**REDUCTIONS, "xor": "reduce_xor"}
_RUNNING = {"add": "cumsum", "mul": "cumprod", "max": "cummax", "min": "cummin"}


def _operands(op: Operation, operands: Values) -> list[tuple[Value, ...]]:
    """The arrays and their initial values, in the dtypes that the region takes."""
    dtypes = [type.dtype for type in op.types] * 2
    return split_list(list(map(convert, operands, dtypes)), len(op.types))


def _named(region: Tape, names: dict[str, str]) -> tuple[str, Any] | None:
    """The combiner that `region` is, and its identity, if a primitive reduces by it."""
    name, scalar = combiner_of(region), region.inputs[0].type
    if name is None or name not in names:
        return None
    reduction: Any = PRIMITIVES[_REDUCTIONS[name]]
    return (name, reduction.identity(scalar.dtype)) if scalar.kind in reduction.kinds else None


def _started(result: Value, start: Value, combiner: str, identity: Any) -> Values:
    if is_literal(start, identity):
        return [result]
    return [bind(combiner, broadcast(start, result.shape, ()), result)]


@import_rule("reduce")
def _reduce(op: Operation, *operands: Value) -> Values:
    (arrays, starts), axes = _operands(op, operands), tuple(sorted(op["dimensions"]))
    region = op.scalar_function()
    if named := _named(region, _REDUCTIONS):
        return _started(bind(_REDUCTIONS[named[0]], *arrays, axes=axes), starts[0], *named)
    found = _index_of_extremum(op, region, arrays, starts, axes) if len(arrays) == 2 else None
    return found or bind_all("reduce_by", [*arrays, *starts], (region,), axes=axes)


def _as_jax_picks(ahead: str, a: Value, i: Value, b: Value, j: Value) -> Values:
    wins = bind(ahead, a, b) | a.differs(a)
    return select(wins, a, b), select(wins | (a.equals(b) & (i < j)), i, j)


def _as_plax_picks(ahead: str, a: Value, i: Value, b: Value, j: Value) -> Values:
    is_tie = a.equals(b) | (a.differs(a) & b.differs(b))
    wins = bind(ahead, a, b) | (a.differs(a) & ~b.differs(b)) | (is_tie & (i < j))
    return select(wins, a, b), select(wins, i, j)


def _index_of_extremum(
    op: Operation, region: Tape, arrays: Values, starts: Values, axes: Axes
) -> Values | None:
    """An argmax or an argmin: a reduction of pairs whose second halves count along the axis."""
    (x, indices), maker = arrays, op.reader.producers.get(arrays[1])
    if not maker or maker.name != "iota" or axes != (maker.params["axis"],):
        return None
    if x.type.kind == "c" or indices.type.kind not in "iu":
        return None
    last = bounds(indices.dtype)[1]
    if not 0 < x.shape[axes[0]] <= last:
        return None
    for name, ahead, worst in zip(("max", "min"), ("gt", "lt"), bounds(x.dtype), strict=True):
        for picks, first in ((_as_jax_picks, 0), (_as_plax_picks, last)):
            starts_so = all(map(is_literal, starts, (worst, first)))
            if starts_so and computes(region, functools.partial(picks, ahead)):
                index = bind(f"arg{name}", x, axis=axes[0], dtype=indices.dtype)
                return bind(f"reduce_{name}", x, axes=axes), index
    return None


def _geometry(op: Operation, rank: int) -> tuple[Padding, dict[str, Shape]]:
    ones = (1,) * rank
    pairs = zip(op.get("padding") or [(0, 0)] * rank, op.get("base_dilations") or ones, strict=True)
    padding = tuple((low, high, apart - 1) for (low, high), apart in pairs)
    return padding, {
        "window": op.get("window_dimensions") or ones,
        "strides": op.get("window_strides") or ones,
        "dilation": op.get("window_dilations") or ones,
    }


def _running(shape: Shape, padding: Padding, geometry: dict[str, Shape]) -> dict[str, Any] | None:
    """The axis and the direction, if each window holds all of one axis up to its own index."""
    long = [axis for axis, size in enumerate(geometry["window"]) if size > 1]
    if len(long) != 1 or {*geometry["strides"], *geometry["dilation"]} != {1}:
        return None
    axis, reach = long[0], shape[long[0]] - 1
    is_rest_plain = not any(any(sides) for i, sides in enumerate(padding) if i != axis)
    is_whole = geometry["window"][axis] == shape[axis]
    if is_rest_plain and is_whole and padding[axis] in ((reach, 0, 0), (0, reach, 0)):
        return {"axis": axis, "reverse": padding[axis][0] == 0}
    return None


def _log_add_exp(x: Value, y: Value) -> Values:
    gap = x - y
    smooth = bind("max", x, y) + bind("log1p", bind("exp", -bind("abs", gap)))
    return [select(gap.differs(gap), x + y, smooth)]


@import_rule("reduce_window")
def _reduce_window(op: Operation, *operands: Value) -> Values:
    if op.type.size == 0:
        return [Literal(type, 0) for type in op.types]
    (arrays, starts), region = _operands(op, operands), op.scalar_function()
    x, (padding, geometry) = arrays[0], _geometry(op, op.type.ndim)
    if way := _running(x.shape, padding, geometry):
        if named := _named(region, _RUNNING):
            return _started(bind(_RUNNING[named[0]], x, **way), starts[0], *named)
        is_real = len(arrays) == 1 and x.type.kind == "f"
        if is_real and is_literal(starts[0], -math.inf) and computes(region, _log_add_exp):
            return [bind("cumlogsumexp", x, **way)]
    if named := _named(region, REDUCTIONS):
        if any(map(any, padding)):
            x = bind("pad", x, Literal(starts[0].type, named[1]), padding=padding)
        return _started(bind("reduce_window", x, combiner=named[0], **geometry), starts[0], *named)
    return bind_all("reduce_window_by", [*arrays, *starts], (region,), padding=padding, **geometry)


def _extremum(stays: Tape) -> str | None:
    """Whether the comparison `stays` keeps the first "max" or the first "min", if either."""
    if computes(stays, lambda a, b: [a >= b]):
        return "max"
    return "min" if computes(stays, lambda a, b: [a <= b]) else None


@import_rule("select_and_scatter")
def _select_and_scatter(op: Operation, x: Value, source: Value, start: Value) -> Values:
    """Find the index that each window selects, and scatter to it. An empty window has index -1."""
    source, start = convert(source, op.type.dtype), convert(start, op.type.dtype)
    if 0 in (x.type.size, source.type.size):
        return [broadcast(start, x.shape, ())]
    stays, (padding, geometry) = op.scalar_function(0), _geometry(op, x.ndim)
    is_plain = x.type.kind == "f" and is_literal(start, 0) and not any(map(any, padding))
    if is_plain and combiner_of(op.scalar_function(1)) == "add" and (kept := _extremum(stays)):
        # The gradient of pooling. What a window with a NaN selects is left open, and here is that.
        winners = bind("window_winners", x, combiner=kept, **geometry)
        return [bind("window_scatter", source, winners, shape=x.shape, **geometry)]
    element, index = x.type.with_shape(()), ArrayType((), counter_dtype(x.type.size))

    def choose(a: Value, i: Value, b: Value, j: Value) -> Values:
        keeps = (j < 0) | ((i >= 0) & current().replay(stays, [a, b])[0])
        return select(keeps, a, b), select(keeps, i, j)

    region = build("choose", [element, index] * 2, choose, current().source)
    indices = reshape(iota((x.type.size,), 0, index.dtype), x.shape)
    operands = [bind("stop_gradient", x), indices, Literal(element, 0), Literal(index, -1)]
    _, chosen = bind_all("reduce_window_by", operands, (region,), padding=padding, **geometry)
    (flat,) = scatter(
        op.scalar_function(1),
        [broadcast(start, (x.type.size,), ())],
        reshape(chosen, (*chosen.shape, 1)),
        [source],
        collapsed=(0,),
        index_map=(0,),
    )
    return [reshape(flat, x.shape)]
