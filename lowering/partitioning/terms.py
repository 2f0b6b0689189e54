"""Unreduced values as ordinary ones, so that XLA takes no sum before the program asks for it.

A value that is unreduced along some mesh axes becomes a stack of its terms, with a leading
dimension for each of those axes, which that axis shards. An operation that is linear in it is
batched over them, and a `reshard` adds them up.

Terms come about where an operation sums over a sharded dimension, as a product may. Each such sum
is recorded twice, whole and by terms, and pruning leaves the form that is used.
"""

from collections.abc import Sequence
from typing import NamedTuple

from txpr.builder import Builder, bind, bind_all, build, current
from txpr.compose import add_batch, broadcast, iota, move_axis, reshape, select, total, transpose
from txpr.factors import dims_of, unreduced_result
from txpr.mesh import size_of
from txpr.passes.batch import batch
from txpr.passes.prune import prune
from txpr.passes.retype import retype
from txpr.primitive import Linearity, Values
from txpr.primitives.regions.loop import Loop
from txpr.primitives.regions.shard_map import with_terms_stacked
from txpr.sharding import MeshAxes, MeshAxis
from txpr.tangents import is_zero
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import I32, ArrayType
from txpr.values import Literal, Value

# The operations that give the terms of their result when they are run on blocks of their operands.
_SUMS = ("reduce_sum", "dot_general", "conv", "scatter")


def stack_type(type: ArrayType, axes: MeshAxes | None = None) -> ArrayType:
    """The type of a stack of terms along `axes`, which by default are the unreduced ones."""
    axes = type.sharding.terms if axes is None else axes
    if not axes:
        return type
    type = type.with_sharding(type.sharding.without(frozenset((*axes, *type.sharding.terms))))
    for axis in reversed(axes):
        type = type.stacked(axis[1], (axis,))
    return type


@cached_on_tape
def has_terms(tape: Tape) -> bool:
    """Whether any value in `tape` or in its regions is unreduced."""
    values = (x for op in tape.ops for x in (*op.operands, *op.results))
    return any(x.type.sharding.unreduced for x in (*tape.inputs, *values, *tape.outputs)) or any(
        has_terms(region) for op in tape.ops for region in op.tapes
    )


@cached_on_tape
def as_stacks(tape: Tape) -> Tape:
    """The inlined `tape`, with a stack of terms for each value that is unreduced."""
    if not has_terms(tape):
        return tape
    with Builder(tape.name) as builder:
        walk = _Walk()
        for x in tape.inputs:
            walk.stacks[x] = _Stack(
                builder.input(stack_type(x.type), x.name), x.type.sharding.terms
            )
        for op in tape.ops:
            builder.source = op.source
            walk.record(op)
        return prune(builder.finish([walk.as_declared(x) for x in tape.outputs]))


class _Stack(NamedTuple):
    """Terms along `axes`, which are in the order of their names. With no axes, the value itself."""

    value: Value
    axes: MeshAxes = ()


class _Walk:
    """Records the operations of one tape on stacks."""

    def __init__(self) -> None:
        # Each value along the axes that its type has as unreduced.
        self.stacks: dict[Value, _Stack] = {}
        # Some values along more axes, whose sum has been taken only in `stacks`.
        self._finer: dict[Value, _Stack] = {}

    def _stack(self, x: Value) -> _Stack:
        if isinstance(x, Literal):
            return _Stack(x.of_type(x.type.with_sharding(x.type.sharding.manual)))
        return self.stacks.get(x) or _Stack(x)

    def as_declared(self, x: Value) -> Value:
        return current().cast(self._regrouped(x, x.type.sharding.terms), stack_type(x.type))

    def record(self, op: Op) -> None:
        declared = [y.type.sharding.terms for y in op.results]
        if op.name == "reshard":
            dims = (*[(name,) for name, _ in declared[0]], *op.params["dims"])
            params = {**op.params, "dims": dims, "unreduced": ()}
            value = bind(op.name, self._regrouped(op.operands[0], declared[0]), **params)
            results = [_Stack(value, declared[0])]
        elif op.primitive.has_typed_regions:
            results = list(map(_Stack, self._with_regions(op), declared))
        else:
            # Not the declared axes: a literal has no terms, though it may stand for what had.
            operands = list(map(self._stack, op.operands))
            axes = tuple(sorted(unreduced_result(op, [frozenset(x.axes) for x in operands])))
            results = [_Stack(value, axes) for value in _by_terms(op, operands, axes)]
            self._note_finer(op, axes)
        for y, stack, axes in zip(op.results, results, declared, strict=True):
            value = _regrouped(stack, y, axes)
            self.stacks[y] = _Stack(current().cast(value, stack_type(y.type)), axes)

    def _regrouped(self, x: Value, axes: MeshAxes) -> Value:
        """The terms of `x` along `axes`, whichever it has."""
        stack, finer = self._stack(x), self._finer.get(x)
        is_needed = finer and set(finer.axes).difference(stack.axes).intersection(axes)
        return _regrouped(finer if finer and is_needed else stack, x, axes)

    def _note_finer(self, op: Op, present: MeshAxes) -> None:
        """Record `op` once more, if its results can be had as terms along more axes."""
        if op.regions or op.primitive.has_effect or not op.primitive.linear_operands(op):
            return
        operands = [self._finer.get(x) or self._stack(x) for x in op.operands]
        taken = {axis for y in op.results for axis in y.type.sharding.sharded}
        passed = unreduced_result(op, [frozenset(x.axes) for x in operands]) - taken
        summed = _summed_blocks(op, {*taken, *(axis for x in operands for axis in x.axes)})
        axes = tuple(sorted(passed.union(*[own for split in summed for own in split.values()])))
        if set(axes) > set(present):
            operands = [
                _in_blocks(_Stack(_regrouped(stack, x, kept), kept), split)
                for stack, x, split in zip(operands, op.operands, summed, strict=True)
                for kept in [tuple(axis for axis in stack.axes if axis in passed)]
            ]
            for y, value in zip(op.results, _by_terms(op, operands, axes), strict=True):
                self._finer[y] = _Stack(current().cast(value, stack_type(y.type, axes)), axes)

    def _with_regions(self, op: Op) -> Values:
        operands, params = list(map(self.as_declared, op.operands)), dict(op.params)
        regions = tuple(map(as_stacks, op.tapes))
        if op.name == "shard_map":
            if any(x.type.sharding.terms for x in (*op.body.inputs, *op.body.outputs)):
                return self._summed_outside(op)
            body, ins, outs = with_terms_stacked(op.body, params)
            regions = (as_stacks(body),)
            params |= {"in_dims": tuple(ins), "out_dims": tuple(outs)}
        if op.name != "scan":
            return bind_all(op.name, operands, regions, **params)
        # A scan goes along the first dimension of its rows, so their terms come second.
        loop = Loop(op)
        shared, carry, xs = loop.inputs(operands)
        pairs = zip(xs, loop.inputs(op.operands)[2], strict=True)
        xs = tuple(move_axis(x, x.ndim - old.ndim, 0) for x, old in pairs)
        carry, ys = loop.outputs(loop.bind(regions[0], shared, carry, xs))
        pairs = zip(ys, loop.outputs(op.results)[1], strict=True)
        return [*carry, *(move_axis(y, 0, y.ndim - old.ndim) for y, old in pairs)]

    def _summed_outside(self, op: Op) -> Values:
        """A `shard_map` over some axes, of which an operand or a result is unreduced along others.

        Those sums are taken before it, or inside it.
        """

        def summed(x: Value) -> ArrayType:
            own = x.type.sharding
            others = frozenset(axis for axis in own.terms if axis[0] not in op.params["manual"])
            return x.type.with_sharding(own.without(others))

        def whole(*values: Value) -> Values:
            body = retype(op.body, list(map(summed, op.body.inputs)))
            body = retype(body, body.input_types, list(map(summed, body.outputs)))
            operands = [current().cast(x, summed(x)) for x in values]
            results = bind_all(op.name, operands, (body,), **op.params)
            return [current().cast(y, old.type) for y, old in zip(results, op.results, strict=True)]

        tape = build(op.name, [x.type for x in op.operands], whole, op.source)
        return current().replay(as_stacks(tape), list(map(self.as_declared, op.operands)))


def _regrouped(stack: _Stack, x: Value, axes: MeshAxes) -> Value:
    """The terms of `x` along `axes`, from those in `stack`."""
    value = total(stack.value, [i for i, axis in enumerate(stack.axes) if axis not in axes])
    have = [axis for axis in stack.axes if axis in axes]
    for axis in axes:
        if axis not in have:
            value = _spread(value, x, axis)
            have.insert(0, axis)
    return transpose(value, [*map(have.index, axes), *range(len(axes), value.ndim)])


def _spread(value: Value, x: Value, axis: MeshAxis) -> Value:
    """`value`, whose last dimensions are those of `x`, as terms along a new first dimension.

    If `axis` shards `x`, each device keeps its own block. Otherwise the first device gets all.
    """
    copies = add_batch(value, axis[1])
    if is_zero(value):
        return copies
    owner: Value = Literal(ArrayType(copies.shape, I32), 0)
    for dim, own in enumerate(dims_of(x), copies.ndim - x.ndim):
        if axis in own and (block := copies.shape[dim] // size_of(own[: own.index(axis) + 1])):
            line = iota(copies.shape[dim : dim + 1], 0, I32) / block
            owner = broadcast(bind("rem", line, Literal(line.type, axis[1])), copies.shape, [dim])
    return select(iota(copies.shape, 0, I32).equals(owner), copies, 0)


def _summed_blocks(op: Op, taken: set[MeshAxis]) -> list[dict[int, MeshAxes]]:
    """For each operand, the dimensions that `op` adds up and that are sharded, with their axes."""
    factors, nothing = op.primitive.factors(op), [dict[int, MeshAxes]() for _ in op.operands]
    if not factors or factors.combiner != "sum" or op.name not in _SUMS:
        return nothing
    if op.primitive.linearity is Linearity.JOINT and not is_zero(op.operands[0]):
        return nothing  # each term would have all that a scatter adds to
    chosen: dict[int | None, MeshAxes] = {}
    for x, labels in zip(op.operands, factors.operands, strict=True):
        for label, axes in zip(labels, dims_of(x), strict=True):
            is_summed = label is not None and label not in factors.results[0]
            if axes and is_summed and label not in chosen and taken.isdisjoint(axes):
                chosen[label] = axes
                taken.update(axes)
    return [
        {dim: chosen[label] for dim, label in enumerate(labels) if label in chosen}
        for labels in factors.operands
    ]


def _in_blocks(stack: _Stack, split: dict[int, MeshAxes]) -> _Stack:
    """`stack`, with the blocks of some dimensions of its terms set apart as further terms."""
    value, start = stack.value, len(stack.axes)
    have = list(stack.axes)
    for dim, axes in split.items():
        for axis in axes:
            at, shape = start + dim, value.shape
            value = reshape(value, (*shape[:at], axis[1], shape[at] // axis[1], *shape[at + 1 :]))
            value, start = move_axis(value, at, 0), start + 1
            have.insert(0, axis)
    axes = tuple(sorted(have))
    return _Stack(transpose(value, [*map(have.index, axes), *range(start, value.ndim)]), axes)


def _by_terms(op: Op, operands: Sequence[_Stack], axes: MeshAxes) -> Values:
    """Record `op` for each term along `axes`. Terms along other axes are added up first."""
    kept = [tuple(axis for axis in x.axes if axis in axes) for x in operands]
    values = [
        total(x.value, [i for i, axis in enumerate(x.axes) if axis not in axes]) for x in operands
    ]
    if not axes:
        return current().record_sharded(op._replace(operands=tuple(values)))
    types = [x.type.with_shape(x.shape[len(own) :]) for x, own in zip(values, kept, strict=True)]
    tape = build(op.name, types, lambda *xs: bind_all(op.name, xs, **op.params), op.source)
    for axis in reversed(axes):
        flags = tuple(axis in own for own in kept)
        tape = batch(tape, axis[1], flags, (True,) * len(op.results))[0]
    return current().replay(tape, values)
