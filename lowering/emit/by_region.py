"""Operations that apply a region to scalars."""

from collections.abc import Sequence

from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.scatter import write_scatter
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import array_attribute, commas
from txpr.primitives.by_region.model import Modelled
from txpr.primitives.slicing import Padding
from txpr.primitives.windows import Windows
from txpr.tape import Op
from txpr.types import Axes, Shape


def _with_region(
    emitter: Emitter, op: Op, name: str, operands: Sequence[Ssa], attributes: str
) -> list[Ssa]:
    results = [emitter.fresh(x.type) for x in op.results]
    scalars = [emitter.fresh(type) for type in op.body.input_types]
    with emitter.region(
        f'{commas(results)} = "stablehlo.{name}"({commas(operands)}) <{{{attributes}}}> '
        f"({{ ^bb0({declared(scalars)}):",
        f"}}) : ({types_of(operands)}) -> ({types_of(results)})",
    ):
        emitter.give(emitter.tape(op.body, scalars))
    return results


@lowering_rule("reduce_by")
def _reduce(emitter: Emitter, op: Op, *operands: Ssa, axes: Axes) -> list[Ssa]:
    # Each device would begin with the start, and the collectives know only a few reductions.
    operands = tuple(replicated_along(emitter, x, axes if x.type.ndim else ()) for x in operands)
    return _with_region(emitter, op, "reduce", operands, array_attribute("dimensions", axes))


@lowering_rule("reduce_window_by")
def _reduce_window(
    emitter: Emitter, op: Op, *operands: Ssa, padding: Padding, **geometry: Shape
) -> list[Ssa]:
    # XLA's exchange of edges between devices mishandles dilated and cropped windows.
    along = zip(geometry["window"], geometry["strides"], padding, strict=True)
    moving = [axis for axis, form in enumerate(along) if form != (1, 1, (0, 0, 0))]
    operands = tuple(replicated_along(emitter, x, moving if x.type.ndim else ()) for x in operands)
    edges = [[before, after] for before, after, _ in padding]
    attributes = [
        array_attribute("window_dimensions", geometry["window"]),
        array_attribute("window_strides", geometry["strides"]),
        array_attribute("window_dilations", geometry["dilation"]),
        array_attribute("base_dilations", [between + 1 for *_, between in padding]),
        f"padding = dense<{edges or ''}> : tensor<{len(edges)}x2xi64>",
    ]
    results = _with_region(emitter, op, "reduce_window", operands, commas(attributes))
    return [replicated_along(emitter, y, moving) for y in results]


@lowering_rule("sort_by")
def _sort(emitter: Emitter, op: Op, *operands: Ssa, axis: int) -> list[Ssa]:
    return _with_region(emitter, op, "sort", operands, f"dimension = {axis}, is_stable = true")


@lowering_rule("scatter_by")
def _scatter_by(
    emitter: Emitter, op: Op, *operands: Ssa, unique: bool, **axes: Axes
) -> Sequence[Ssa]:
    region, primitive = op.body, op.primitive
    assert isinstance(primitive, Modelled)
    if len(op.results) > 1:  # XLA may keep two equal operands, and so both results, in one buffer
        return emitter.expand(
            lambda *xs: primitive.model(region, *xs, unique=unique, **axes), *operands
        )

    def combine(old: Ssa, new: Ssa) -> Ssa:
        return emitter.tape(region, [old, new])[0]

    # Partial results of devices cannot be joined by a function that may be anything.
    x, indices, updates = operands
    indices = replicated_along(emitter, indices, range(indices.type.ndim))
    return [write_scatter(emitter, x, indices, updates, Windows(**axes), unique, combine)]
