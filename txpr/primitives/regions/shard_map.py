"""A tape that each device of a mesh runs on its own blocks of the operands.

The types in the body say along which axes each value varies, so each rule is the pass of the same
name. Those of its inputs and outputs also say which operands and results are unreduced or reduced.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

from txpr.axes import ArrayAxes, Axis, AxisList, Outline, PaddedValues, Padder, capacities
from txpr.builder import Builder, bind, bind_all, current, result_types
from txpr.closures import padded_region
from txpr.compose import convert, reshape
from txpr.cost import total_flops
from txpr.errors import ShardingError
from txpr.interpret import run
from txpr.lists import chosen, inverse, others, split_list, spread
from txpr.mesh import (
    Dims,
    MeshAxes,
    as_first_term,
    block_counts,
    block_type,
    check_mesh,
    named_axes,
    names_in,
    padded,
    size_of,
    sized,
    sum_of_terms,
    whole_type,
)
from txpr.padding import divided, merged, replaced, resized
from txpr.passes.batch import batch
from txpr.passes.bind_axis import batch_over
from txpr.passes.catch import catch
from txpr.passes.jvp import are_nonzero, jvp, nonzero
from txpr.passes.prune import keep_inputs, prune, used_inputs
from txpr.passes.retype import retype
from txpr.passes.rewrite import rewrite
from txpr.passes.split import split
from txpr.passes.transpose import pack, transpose, unpack
from txpr.primitive import (
    Caught,
    Cotangents,
    Expected,
    Halves,
    Operands,
    Primitive,
    Retyped,
    Types,
    Values,
    primitive,
)
from txpr.primitives.regions.call import check_takes
from txpr.primitives.regions.lanes import row
from txpr.sharding import AxisSet, Sharding, names_of
from txpr.tangents import ZERO, Linear, Tangent
from txpr.tape import Op, Params, Tape, cached_on_tape
from txpr.types import I32, ArrayType, Flags, NDArray, Shape
from txpr.values import Value


def varying_by(dims: Dims, mesh: MeshAxes) -> AxisSet:
    """How the blocks of an array that is sharded as `dims` vary."""
    return named_axes(names_in(dims), mesh)


def seen_inside(
    whole: ArrayType, dims: Dims, mesh: MeshAxes, manual: MeshAxes, subject: str
) -> ArrayType:
    """The type of a block of an operand that has the type `whole`, and is split as `dims`."""
    block, own = block_type(subject, whole, dims, manual), whole.sharding
    rest = own.without(own.sharded - (set(mesh) - set(manual)))
    pairs = zip(rest.dims, block.shape, strict=False)
    varying = own.varying | varying_by(dims, manual) | (own.marked & set(manual))
    return block.with_sharding(
        rest._replace(varying=varying).with_dims(() if n % size_of(x) else x for x, n in pairs)
    )


def marked_as(type: ArrayType, marks: Sharding, manual: MeshAxes) -> ArrayType:
    """`type`, which along the `manual` axes is unreduced and reduced just where `marks` is."""
    unreduced, reduced = marks.unreduced & set(manual), marks.reduced & set(manual)
    own = type.sharding.without((type.sharding.marked & set(manual)) | unreduced | reduced)
    return type.with_sharding(
        own._replace(unreduced=own.unreduced | unreduced, reduced=own.reduced | reduced)
    )


def given_back(block: ArrayType, dims: Dims, marks: Sharding, manual: MeshAxes) -> ArrayType:
    """The type that an output must have, for its blocks to be joined as `dims` and `marks` say."""
    own = marked_as(block.with_sharding(block.sharding.without(frozenset(manual))), marks, manual)
    varying = own.sharding.varying | varying_by(dims, manual) | (marks.marked & set(manual))
    return own.with_sharding(own.sharding._replace(varying=varying))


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


@cached_on_tape
def _with_lanes_apart(tape: Tape) -> Tape:
    """`tape` without the primitives whose batch has other results than its lanes would have."""
    return rewrite(tape, lambda op, xs, _: op.primitive.unmixed_op(op, xs), _with_lanes_apart)


@primitive("shard_map")
class ShardMap(Primitive):
    """The body sees blocks along the `manual` axes. The compiler shards them along the others.

    The types of the results name those of the `manual` axes that are `explicit` outside.
    """

    states_sharding = has_typed_regions = True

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
        explicit: tuple[str, ...] = (),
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
        results = []
        for block, dims in zip(body.output_types, out_dims, strict=True):
            whole, own = whole_type(self.name, block, dims, axes), block.sharding
            if spare := own.varying.intersection(axes) - own.marked - varying_by(dims, axes):
                raise ShardingError(
                    f"{self.name}: a result that is replicated along {sorted(names_of(spare))} "
                    f"cannot be made of blocks of the type {block}."
                )
            outer = sized(padded(dims, block.ndim), tuple(x for x in axes if x[0] in explicit))
            own = own.with_dims(a + b for a, b in zip(outer, block.dims, strict=True))
            results.append(whole.with_sharding(own._replace(varying=own.varying - set(axes))))
        return results

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Tape], **params: Any
    ) -> Sequence[NDArray]:
        """All devices in lockstep: the body is batched over each axis."""
        axes, (original,) = _manual(params), regions
        body, ins, outs = with_terms_stacked(original, params)
        body = _with_lanes_apart(body)  # as each device draws from its own key
        for name, size in reversed(axes):
            batched = tuple(name in names_in(dims) for dims in ins)
            body = batch_over(body, name, size, batched, (True,) * len(body.outputs))[0]
        blocks = [
            _to_blocks(as_first_term(x, _terms(block, axes)), dims, axes)
            for x, block, dims in zip(arrays, original.inputs, ins, strict=True)
        ]
        return [
            sum_of_terms(_from_blocks(y, dims, axes), _terms(block, axes))
            for y, block, dims in zip(run(body, blocks), original.outputs, outs, strict=True)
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
        varying = [x.type.sharding.varying.intersection(axes) for x in parts.residuals]
        kept = [(names_of(axis for axis in axes if axis in own),) for own in varying]

        with Builder(first.name, first.inputs, first.ops) as builder:
            rows = [
                builder.cast(x, given_back(x.type, dims, Sharding(), axes))
                for x, dims in zip(parts.residuals, kept, strict=True)
            ]
            rows = [reshape(x, (1, *x.shape)) for x in rows]
            first = builder.finish([*first.outputs[: late.count(False)], *rows])
        with Builder(second.name) as builder:
            values = [
                builder.cast(reshape(builder.input(stacked.type), x.shape), x.type)
                for x, stacked in zip(parts.residuals, rows, strict=True)
            ]
            values += [builder.input(x.type, x.name) for x in second.inputs[len(rows) :]]
            second = builder.finish(builder.replay(second, values))

        def taken_late(items: Sequence[Any], residuals: Sequence[Any]) -> list[Any]:
            return [*residuals, *chosen(items, parts.reread), *chosen(items, unknown)]

        operands, dims = others(op.operands, unknown), others(ins, unknown)
        early = _like(op, first, operands, dims, (), [*others(outs, late), *kept])
        saved = [Value(type) for type in result_types(early)[late.count(False) :]]
        return Halves(
            [early._replace(results=(*others(op.results, late), *saved))],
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

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught:
        """Each device gives its own failure, and that of the first which has one counts."""
        (body, checks), axes, count = catch(op.body, faults), _manual(op.params), len(op.results)
        by_device = (names_of(axes),)
        with Builder(body.name, body.inputs, body.ops) as builder:
            rows = [reshape(x, (1, *x.shape)) for x in body.outputs[count:]]
            rows = [builder.cast(x, given_back(x.type, by_device, Sharding(), axes)) for x in rows]
            body = builder.finish([*body.outputs[:count], *rows])
        outs = [*op.params["out_dims"], *[by_device] * len(rows)]
        results, stacks = split_list(_bind(op, body, operands, op.params["in_dims"], outs), count)
        whole = [current().cast(x, x.type.with_sharding(x.type.sharding.manual)) for x in stacks]
        first = bind("argmax", convert(whole[0] >= 0, I32), axis=0, dtype=I32)
        return Caught(results, checks, [row(x, first) for x in whole])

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

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        """An output that varies where its spec says that it does not is trusted to be the same."""
        body, manual = op.body, _manual(op.params)
        pairs = zip(op.operands, body.inputs, strict=True)
        needs = [marked_as(x.type, block.type.sharding, manual) for x, block in pairs]
        blocks = [
            seen_inside(whole, dims, op.params["mesh"], manual, self.name)
            for whole, dims in zip(needs, op.params["in_dims"], strict=True)
        ]
        outputs = retype(body, blocks).output_types
        wanted = [
            given_back(new, dims, old.sharding, manual)
            for new, old, dims in zip(
                outputs, body.output_types, op.params["out_dims"], strict=True
            )
        ]
        return Retyped(op._replace(regions=(retype(body, blocks, wanted),)), needs)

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
        found = _bind(op, body, [*sizes, *wholes], in_dims, op.params["out_dims"])
        quadruples = zip(found, results, outs, op.params["out_dims"], strict=True)
        return [_joined_blocks(op, *quadruple) for quadruple in quadruples]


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


def _terms(block: Value, manual: MeshAxes) -> MeshAxes:
    """The `manual` axes along which an input or an output of the body is a term of a sum."""
    return tuple(sorted(block.type.sharding.unreduced.intersection(manual)))


def with_terms_stacked(body: Tape, params: Params) -> tuple[Tape, list[Dims], list[Dims]]:
    """The body, `in_dims` and `out_dims`, where unreduced arrays are stacks of their terms.

    Such a stack has a leading dimension for each of its mesh axes, in the order of their names.
    """
    manual = _manual(params)
    ins, outs = (
        [
            (*[(name,) for name, _ in _terms(x, manual)], *dims)
            for x, dims in zip(*side, strict=True)
        ]
        for side in ((body.inputs, params["in_dims"]), (body.outputs, params["out_dims"]))
    )
    if not any(_terms(x, manual) for x in (*body.inputs, *body.outputs)):
        return body, ins, outs

    def as_block(x: Value) -> ArrayType:
        own, type = x.type.sharding, x.type
        type = type.with_sharding(own._replace(unreduced=own.unreduced - set(manual)))
        for _ in _terms(x, manual):
            type = type.stacked(1)
        return type

    with Builder(body.name) as builder:
        inputs = [reshape(builder.input(as_block(x), x.name), x.shape) for x in body.inputs]
        outputs = builder.replay(body, inputs)
        pairs = zip(outputs, map(as_block, body.outputs), strict=True)
        return builder.finish([builder.cast(reshape(y, t.shape), t) for y, t in pairs]), ins, outs


def _cut(whole: Axis, block: Axis, outline: Outline) -> tuple[Axis, Axis]:
    """Note that the axis `whole` is made of several of `block`, and give the two."""
    if block.size:
        outline.cut([whole], [whole.size // block.size])
        outline.same_product([whole], [Axis(whole.size // block.size), block])
    return whole, block


def _padded_blocks(whole: AxisList, block: AxisList) -> list[tuple[int, AxisList]]:
    """For each sharded axis with padding: its position, and its axes of devices and of a block."""
    return [
        (position, (Axis(a.size // b.size), b))
        for position, (a, b) in enumerate(zip(whole, block, strict=True))
        if a is not b and (a.varies or b.varies)
    ]


def _joined_blocks(op: Op, x: Value, axes: AxisList, block: AxisList, dims: Dims) -> Value:
    """A result `x` of the padded `op`, with the padding of all its blocks moved to the end."""
    if not (sharded := _padded_blocks(axes, block)):
        return x
    for position, parts in sharded:
        apart = (*x.shape[:position], *capacities(parts), *x.shape[position + 1 :])
        x = merged(reshape(x, apart), position, parts)
    # Along automatic axes, the compiler would choose another sharding.
    where = {name: op.params[name] for name in ("mesh", "devices")}
    automatic = tuple(
        None if not names or set(names) & set(op.params["explicit"]) else names
        for names in padded(dims, len(axes))
    )
    if not any(automatic):
        return x
    return bind("sharding_constraint", resized(x, capacities(axes)), dims=automatic, **where)
