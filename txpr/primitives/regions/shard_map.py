"""A tape that each device of a mesh runs on its own blocks of the operands.

The body has been through `vary`, so each rule is the pass of the same name.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

from txpr.axes import ArrayAxes, Axis, AxisList, Outline, PaddedValues, Padder, capacities
from txpr.builder import Builder, bind, bind_all
from txpr.compose import reshape
from txpr.cost import total_flops
from txpr.errors import ShardingError
from txpr.interpret import run
from txpr.lists import chosen, inverse, others, split_list, spread
from txpr.mesh import (
    Dims,
    MeshAxes,
    Varying,
    block_counts,
    block_type,
    check_mesh,
    named_axes,
    names_in,
    padded,
    size_of,
    whole_type,
)
from txpr.padding import divided, merged, padded_region, replaced
from txpr.passes.batch import batch
from txpr.passes.bind_axis import batch_over
from txpr.passes.jvp import are_nonzero, jvp, nonzero
from txpr.passes.prune import keep_inputs, prune, used_inputs
from txpr.passes.split import split
from txpr.passes.transpose import pack, transpose, unpack
from txpr.passes.vary import SAME, vary
from txpr.primitive import (
    Cotangents,
    Expected,
    Halves,
    Operands,
    Primitive,
    Tracking,
    Types,
    Values,
    Varied,
    primitive,
)
from txpr.primitives.regions.call import check_takes
from txpr.tangents import ZERO, Linear, Tangent
from txpr.tape import Op, Tape
from txpr.types import ArrayType, Flags, NDArray, Shape
from txpr.values import Value


def varying_by(dims: Dims, mesh: MeshAxes) -> Varying:
    """How the blocks of an array that is sharded as `dims` vary."""
    return named_axes(names_in(dims), mesh)


def _manual(params: Any) -> MeshAxes:
    return tuple(axis for axis in params["mesh"] if axis[0] in params["manual"])


def _like(
    op: Op, body: Tape, operands: Values, ins: Sequence[Dims], results: Values, outs: Sequence[Dims]
) -> Op:
    params = {**op.params, "in_dims": tuple(ins), "out_dims": tuple(outs)}
    return Op(op.primitive, tuple(operands), params, (body,), tuple(results), op.source)


def _bind(
    op: Op, body: Tape, operands: Values, ins: Sequence[Dims], outs: Sequence[Dims]
) -> Values:
    return bind_all(
        op.name, operands, (body,), **{**op.params, "in_dims": tuple(ins), "out_dims": tuple(outs)}
    )


@primitive("shard_map")
class ShardMap(Primitive):
    """The body sees blocks along the `manual` axes. The compiler shards them along the others."""

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        mesh: MeshAxes,
        devices: tuple[int, ...],
        manual: tuple[str, ...],
        in_dims: tuple[Dims, ...],
        out_dims: tuple[Dims, ...],
    ) -> Types:
        (body,), axes = regions, _manual({"mesh": mesh, "manual": manual})
        check_mesh(self.name, mesh, devices)
        if (len(axes), len(in_dims), len(out_dims)) != (len(manual), len(types), len(body.outputs)):
            raise ShardingError(
                f"{self.name}: needs axes of its mesh, and a sharding for each operand and result."
            )
        check_takes(
            self.name,
            body,
            [block_type(self.name, *pair, axes) for pair in zip(types, in_dims, strict=True)],
        )
        return [
            whole_type(self.name, *pair, axes)
            for pair in zip(body.output_types, out_dims, strict=True)
        ]

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Tape], **params: Any
    ) -> Sequence[NDArray]:
        """All devices in lockstep: the body is batched over each axis."""
        (body,), axes = regions, _manual(params)
        for name, size in reversed(axes):
            batched = tuple(name in names_in(dims) for dims in params["in_dims"])
            body = batch_over(body, name, size, batched, (True,) * len(body.outputs))[0]
        blocks = [
            _to_blocks(x, dims, axes) for x, dims in zip(arrays, params["in_dims"], strict=True)
        ]
        return [
            _from_blocks(y, dims, axes)
            for y, dims in zip(run(body, blocks), params["out_dims"], strict=True)
        ]

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        ins, outs, perturbed = op.params["in_dims"], op.params["out_dims"], are_nonzero(tangents)
        body, has_tangent = jvp(op.body, perturbed)
        ins, outs = [*ins, *chosen(ins, perturbed)], [*outs, *chosen(outs, has_tangent)]
        results, given = split_list(
            _bind(op, body, [*primals, *nonzero(tangents)], ins, outs), len(op.results)
        )
        return results, spread(has_tangent, given, ZERO)

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        """Each residual stays on its device, along a new first axis, sharded as it varies."""
        ins, outs, axes = op.params["in_dims"], op.params["out_dims"], _manual(op.params)
        parts = split(op.body, unknown)
        first, second, late = parts.known, parts.unknown, parts.unknown_outputs
        inputs = tuple(varying_by(dims, axes) for dims in others(ins, unknown))
        varying = vary(first, inputs, Tracking(frozenset(axes)))[1][late.count(False) :]
        kept = [(tuple(name for name, size in axes if (name, size) in own),) for own in varying]
        saved = [
            Value(x.type.stacked(size_of(own)))
            for x, own in zip(parts.residuals, varying, strict=True)
        ]

        with Builder(first.name, first.inputs, first.ops) as builder:
            rows = [reshape(x, (1, *x.shape)) for x in parts.residuals]
            first = builder.finish([*first.outputs[: late.count(False)], *rows])
        with Builder(second.name) as builder:
            values = [reshape(builder.input(x.type.stacked(1)), x.shape) for x in parts.residuals]
            values += [builder.input(x.type, x.name) for x in second.inputs[len(saved) :]]
            second = builder.finish(builder.replay(second, values))

        def taken_late(items: Sequence[Any], residuals: Sequence[Any]) -> list[Any]:
            return [*residuals, *chosen(items, parts.reread), *chosen(items, unknown)]

        early = others(op.operands, unknown), others(ins, unknown)
        return Halves(
            [
                _like(
                    op,
                    first,
                    *early,
                    [*others(op.results, late), *saved],
                    [*others(outs, late), *kept],
                )
            ],
            [
                _like(
                    op,
                    second,
                    taken_late(op.operands, saved),
                    taken_late(ins, kept),
                    chosen(op.results, late),
                    chosen(outs, late),
                )
            ],
        )

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        linear, ins = tuple(isinstance(x, Linear) for x in operands), op.params["in_dims"]
        packed, forms = pack(cotangents)
        body, out_forms = transpose(op.body, linear, forms)

        def for_each(shardings: Sequence[Dims], forms: Sequence[int]) -> list[Dims]:
            return [dims for dims, form in zip(shardings, forms, strict=True) for _ in range(form)]

        known = [x for x in operands if isinstance(x, Value)]
        takes = [*others(ins, linear), *for_each(op.params["out_dims"], forms)]
        results = _bind(
            op, body, [*known, *packed], takes, for_each(chosen(ins, linear), out_forms)
        )
        return spread(linear, unpack(results, out_forms), None)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        body, out_batched = batch(op.body, size, batched)
        ins, outs = (
            [((), *dims) if has else dims for dims, has in zip(op.params[side], flags, strict=True)]
            for side, flags in (("in_dims", batched), ("out_dims", out_batched))
        )
        return _bind(op, body, operands, ins, outs), out_batched

    def prune_op(self, op: Op, used: Flags) -> Op:
        body = prune(op.body, used)
        needed = used_inputs(body)
        ins, outs = chosen(op.params["in_dims"], needed), chosen(op.params["out_dims"], used)
        return _like(
            op,
            keep_inputs(body, needed),
            chosen(op.operands, needed),
            ins,
            chosen(op.results, used),
            outs,
        )

    def vary_op(
        self, op: Op, varying: Sequence[Varying], how: Tracking, expected: Expected
    ) -> Varied:
        """Over the axes of a `shard_map` around this one. Its results have no marks."""
        if how.mark:
            return Varied(op, varying, [SAME] * len(op.results))
        body, outputs = vary(
            op.body, tuple(varying), how._replace(axes=how.axes - set(_manual(op.params)))
        )
        return Varied(op._replace(regions=(body,)), varying, outputs)

    def bound_axes(self, op: Op) -> Collection[str]:
        manual: tuple[str, ...] = op.params["manual"]
        return manual

    def with_shared_operand(self, op: Op, value: Value) -> Op:
        return _like(
            op,
            op.body,
            (value, *op.operands),
            [(), *op.params["in_dims"]],
            op.results,
            op.params["out_dims"],
        )

    def count_flops(self, op: Op) -> int:
        return size_of(_manual(op.params)) * total_flops(op.body)

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        def inside(whole: Axis, count: int) -> Axis:
            return whole if count == 1 else _cut(whole, Axis(whole.size // count), outline)[1]

        def outside(block: Axis, count: int) -> Axis:
            return block if count == 1 else _cut(Axis(block.size * count), block, outline)[0]

        blocks = [
            tuple(map(inside, axes, block_counts(dims, op.params["mesh"], len(axes))))
            for axes, dims in zip(operands, op.params["in_dims"], strict=True)
        ]
        return [
            tuple(map(outside, axes, block_counts(dims, op.params["mesh"], len(axes))))
            for axes, dims in zip(
                outline.enter(op.body, blocks), op.params["out_dims"], strict=True
            )
        ]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        """Along an axis that is sharded, each block gets padding of its own."""
        (ins, outs), (body, sizes) = padder.region_axes(0), padded_region(padder, 0, op.body)
        wholes = []
        for (x, axes), block in zip(operands, ins, strict=True):
            for position, parts in _padded_blocks(axes, block):
                shape = replaced(x.shape, position, math.prod(capacities(parts)))
                x = reshape(divided(x, position, parts), shape)
            wholes.append(x)
        in_dims = [*[()] * len(sizes), *op.params["in_dims"]]
        found = list(_bind(op, body, [*sizes, *wholes], in_dims, op.params["out_dims"]))
        for i, (axes, block) in enumerate(zip(results, outs, strict=True)):
            for position, parts in _padded_blocks(axes, block):
                shape = (
                    *found[i].shape[:position],
                    *capacities(parts),
                    *found[i].shape[position + 1 :],
                )
                found[i] = merged(reshape(found[i], shape), position, parts)
        return found


def _unfolding(block: Shape, dims: Dims, axes: MeshAxes) -> tuple[list[int], list[int]]:
    """A whole array's shape with its mesh axes set apart, and the order that puts them first."""
    parts = [
        (name, size)
        for names, extent in zip(padded(dims, len(block)), block, strict=True)
        for name, size in (*((name, dict(axes)[name]) for name in names), (None, extent))
    ]
    ranks = {name: rank for rank, (name, _) in enumerate(axes)}
    order = sorted(range(len(parts)), key=lambda i: ranks.get(parts[i][0], len(ranks)))  # type: ignore[arg-type]
    return [size for _, size in parts], order


def _to_blocks(x: NDArray, dims: Dims, axes: MeshAxes) -> NDArray:
    shape, order = _unfolding(
        block_type("", ArrayType(x.shape, x.dtype), dims, axes).shape, dims, axes
    )
    return x.reshape(shape).transpose(order)


def _from_blocks(y: NDArray, dims: Dims, axes: MeshAxes) -> NDArray:
    block = ArrayType(y.shape[len(axes) :], y.dtype)
    y = y[(*(slice(None) if name in names_in(dims) else 0 for name, _ in axes), ...)]
    order = _unfolding(block.shape, dims, axes)[1]
    return y.transpose(inverse(order)).reshape(whole_type("", block, dims, axes).shape)


def with_casts(
    body: Tape, inputs: tuple[Varying, ...], wanted: tuple[Varying, ...], manual: MeshAxes
) -> Tape:
    """`body` as a `shard_map` holds it. Its outputs are trusted to vary only as `wanted`."""
    how = Tracking(frozenset(manual))
    spare = [own - axes for own, axes in zip(vary(body, inputs, how)[1], wanted, strict=True)]
    with Builder(body.name, body.inputs, body.ops) as builder:
        body = builder.finish(
            [
                bind("pcast", x, axes=tuple(sorted(axes)), to="same") if axes else x
                for x, axes in zip(body.outputs, spare, strict=True)
            ]
        )
    return vary(body, inputs, how, wanted)[0]


def _cut(whole: Axis, block: Axis, outline: Outline) -> tuple[Axis, Axis]:
    """Note that the axis `whole` is made of several of `block`, and give the two."""
    if block.size:
        outline.same_product([whole], [Axis(whole.size // block.size), block])
    return whole, block


def _padded_blocks(whole: AxisList, block: AxisList) -> list[tuple[int, AxisList]]:
    """For each sharded axis with padding: its position, and its axes of devices and of a block."""
    return [
        (position, (Axis(a.size // b.size), b))
        for position, (a, b) in enumerate(zip(whole, block, strict=True))
        if a is not b and (a.varies or b.varies)
    ]
