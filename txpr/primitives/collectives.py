"""Communication among the participants along named axes: a mesh's devices, or a `vmap`'s lanes.

The participants along several axes are numbered in row-major order. `groups` lists those that work
together, if not all do. What is gathered or scattered lies along the first dimension.
"""

import typing
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, new_axes, require_fixed
from txpr.builder import bind
from txpr.compose import add_batch, convert, move_axis, reshape, select, total
from txpr.errors import ShapeError, ShardingError
from txpr.factors import Refuse, dims_of, with_axes_of_operands
from txpr.mesh import MeshAxes, describe_mesh, size_of
from txpr.primitive import Linearity, Simple, Values, primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.regions.lanes import row
from txpr.sharding import ShardedDims, Sharding, manual_as
from txpr.tangents import Linear, Tangent, only_where, through
from txpr.tape import Op
from txpr.types import I32, NUMBER, ORDERED, ArrayType, Flags, NDArray, accumulator
from txpr.values import Constant, Literal, Value

Groups: TypeAlias = tuple[tuple[int, ...], ...] | None


def _table(entries: Any) -> Value:
    array = np.array(entries, I32)
    return Constant(ArrayType(array.shape, I32), array)


def group_size(name: str, axes: MeshAxes, groups: Groups) -> int:
    count = size_of(axes)
    if not axes or len(dict(axes)) < len(axes) or count < 0:
        raise ShardingError(f"{name}: needs one or more different axes, got {describe_mesh(axes)}.")
    if groups is None:
        return count
    if len(set(map(len, groups))) != 1 or sorted(sum(groups, ())) != list(range(count)):
        raise ShardingError(
            f"{name}: axis_index_groups must split the indices from 0 to {count - 1} into groups "
            f"of one size, got {[list(group) for group in groups]}."
        )
    return len(groups[0])


class Collective(Simple):
    """An operation over named `axes`, along which it makes its operand vary. Most are linear."""

    is_collective = states_sharding = True
    # How many first axes of the operand, and of the result, have an entry for each device.
    device_axes = (0, 0)

    def unbind_op(self, op: Op, operands: Values, axis: str, index: Value) -> Values:
        return (self.unbound(axis, index, *operands, **op.params),)

    def locally(self, everyone: Value, own: Value, **params: Any) -> Value:
        """The result for participant `own` of a group, from the operands of all in the group."""
        raise NotImplementedError

    def unbound(
        self,
        name: str,
        index: Value,
        x: Value,
        *,
        axes: MeshAxes,
        groups: Groups = None,
        **params: Any,
    ) -> Value:
        """The result without the axis `name`, along which this participant has `index`."""
        everyone, own, stride = x, Literal(index.type, 0), 1
        for axis in reversed(axes):
            if axis[0] == name:
                everyone, position = bind("all_lanes", everyone, index, size=axis[1]), index
            else:
                everyone = bind("all_gather", everyone, axes=(axis,))
                position = bind("axis_index", axes=(axis,))
            own, stride = own + position * stride, stride * axis[1]  # type: ignore[assignment]
        everyone = reshape(everyone, (stride, *x.shape))
        if groups is None:
            return self.locally(everyone, own, **params)
        seats = {i: (group, seat) for group in groups for seat, i in enumerate(group)}
        members, seat = (row(_table([seats[i][k] for i in range(stride)]), own) for k in (0, 1))
        picks = reshape(members, (*members.shape, 1))
        windows = {
            "window_dims": tuple(range(1, everyone.ndim)),
            "collapsed": (0,),
            "index_map": (0,),
        }
        return self.locally(
            bind("gather", everyone, picks, sizes=(1, *x.shape), **windows), seat, **params
        )

    def compute(self, *arrays: NDArray, axes: MeshAxes, **params: Any) -> Any:
        raise ShardingError(
            f"{self.name}: has a value only inside a shard_map or a vmap over "
            f"{describe_mesh(axes)}."
        )

    def jvp(self, out: Value, x: Value, dx: Value, **params: Any) -> Tangent:
        return bind(self.name, dx, **params)

    def batch(self, size: int, batched: Flags, x: Value, **params: Any) -> Value:
        return bind(self.name, x, **params)

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        """The last dimensions are sharded as the operand's. Any before those hold the parts."""
        dims = dims_of(op.operands[0]) if op.operands else ()
        rank = op.results[0].ndim
        return [((), *dims)[len(dims) + 1 - rank :]]

    def linear_operands(self, op: Op) -> Sequence[Sequence[int]]:
        return [[0]] if op.params.get("by", "sum") == "sum" else []

    def along_own_axes(self, op: Op) -> Sharding:
        """How the result lies along the axes of the collective."""
        return Sharding(varying=frozenset(op.params["axes"]))

    def shard_op(self, op: Op, refuse: Refuse) -> Sequence[Sharding]:
        (result,) = with_axes_of_operands(op, self.result_dims(op, refuse), refuse)
        return [result.without(frozenset(op.params["axes"])).joined(self.along_own_axes(op))]

    def count_flops(self, op: Op) -> int:
        return 0

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        taken, given = self.device_axes
        devices = new_axes(op.results[0].shape[:given])
        outline.avoid([*devices, *(axis for axes in operands for axis in axes[:taken])])
        return [devices + (operands[0][taken:] if operands else ())]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        taken, given = self.device_axes
        require_fixed(
            op, [*results[0][:given], *(axis for x in operands for axis in x.axes[:taken])]
        )
        return None


@primitive("all_reduce")
class AllReduce(Collective):
    """Narrow floats are added in float32. Tied extrema share the derivative evenly."""

    def infer(
        self,
        x: ArrayType,
        *,
        by: typing.Literal["sum", "max", "min"],
        axes: MeshAxes,
        groups: Groups = None,
    ) -> ArrayType:
        check_kind(self.name, x, NUMBER if by == "sum" else ORDERED)
        group_size(self.name, axes, groups)
        return x

    def locally(self, everyone: Value, own: Value, *, by: str) -> Value:  # type: ignore[override]
        return bind(f"reduce_{by}", everyone, axes=(0,))

    def unbound(self, name: str, index: Value, x: Value, **params: Any) -> Value:
        rest = tuple(axis for axis in params["axes"] if axis[0] != name)
        if params["groups"] is not None or not rest:
            return super().unbound(name, index, x, **params)
        own = tuple(axis for axis in params["axes"] if axis[0] == name)
        x = super().unbound(name, index, x, **{**params, "axes": own})
        return bind(self.name, x, **{**params, "axes": rest})

    def jvp(self, out: Value, x: Value, dx: Value, **params: Any) -> Tangent:
        def add_up(value: Value) -> Value:
            return bind(self.name, value, **{**params, "by": "sum"})

        if params["by"] == "sum":
            return add_up(dx)
        wide, wins = accumulator(x.dtype), x.equals(out) | x.differs(x)
        shared = through(add_up, only_where(wins, convert(dx, wide))) / add_up(convert(wins, wide))
        return through(lambda d: convert(d, x.dtype), shared)

    def transpose(
        self, cotangent: Value, x: Linear, *, by: str, axes: MeshAxes, groups: Groups
    ) -> list[Value]:
        if by != "sum":
            raise self.not_linear()
        if groups is None:
            return [bind("pcast", cotangent, axes=axes)]
        return [bind(self.name, cotangent, by=by, axes=axes, groups=groups)]

    def along_own_axes(self, op: Op) -> Sharding:
        return Sharding() if op.params["groups"] is None else super().along_own_axes(op)

    def count_flops(self, op: Op) -> int:
        return op.results[0].type.size


@primitive("pcast")
class Cast(Collective):
    """The identity, which makes a value count as varying along the axes, or as it is `to` be."""

    linearity = Linearity.SEPARATE

    def infer(
        self,
        x: ArrayType,
        *,
        axes: MeshAxes,
        to: typing.Literal["varying", "same", "unreduced", "reduced"] = "varying",
    ) -> ArrayType:
        group_size(self.name, axes, None)
        return x

    def compute(self, x: NDArray, **params: Any) -> Any:  # type: ignore[override]
        return x

    def unbound(self, name: str, index: Value, x: Value, **params: Any) -> Value:
        rest = tuple(axis for axis in params["axes"] if axis[0] != name)
        return bind(self.name, x, **{**params, "axes": rest}) if rest else x

    def transpose(self, cotangent: Value, x: Linear, *, axes: MeshAxes, to: str) -> list[Value]:
        if to != "same":  # the pass takes the sum, if the type of `x` asks for one
            return [cotangent]
        # Any one of the equal values would do, so each gets its share.
        return [bind(self.name, cotangent / size_of(axes), axes=axes)]

    def along_own_axes(self, op: Op) -> Sharding:
        return manual_as(op.params["to"], frozenset(op.params["axes"]))

    def shard_op(self, op: Op, refuse: Refuse) -> Sequence[Sharding]:
        rest = op.operands[0].type.sharding.without(frozenset(op.params["axes"]))
        return [rest.joined(self.along_own_axes(op))]


@primitive("all_gather")
class AllGather(Collective):
    """The result counts as varying, so that the transpose adds up what each device did with it."""

    device_axes = (0, 1)

    def infer(self, x: ArrayType, *, axes: MeshAxes, groups: Groups = None) -> ArrayType:
        return x.stacked(group_size(self.name, axes, groups))

    def locally(self, everyone: Value, own: Value) -> Value:  # type: ignore[override]
        return everyone

    def transpose(self, cotangent: Value, x: Linear, **params: Any) -> list[Value]:
        return [bind("reduce_scatter", cotangent, **params)]

    def batch(self, size: int, batched: Flags, x: Value, **params: Any) -> Value:
        return move_axis(bind(self.name, x, **params), 1, 0)


def _check_one_for_each(name: str, x: ArrayType, axes: MeshAxes, groups: Groups) -> None:
    count = group_size(name, axes, groups)
    if x.shape[:1] != (count,):
        raise ShapeError(
            f"{name}: the first dimension of {x} must have one part for each of {count} devices."
        )


@primitive("reduce_scatter")
class ReduceScatter(Collective):
    device_axes = (1, 0)

    def infer(self, x: ArrayType, *, axes: MeshAxes, groups: Groups = None) -> ArrayType:
        check_kind(self.name, x, NUMBER)
        _check_one_for_each(self.name, x, axes, groups)
        return x.with_shape(x.shape[1:])

    def locally(self, everyone: Value, own: Value) -> Value:  # type: ignore[override]
        return row(total(everyone, [0]), own)

    def transpose(self, cotangent: Value, x: Linear, **params: Any) -> list[Value]:
        return [bind("all_gather", cotangent, **params)]

    def batch(self, size: int, batched: Flags, x: Value, **params: Any) -> Value:
        return bind(self.name, move_axis(x, 1, 0), **params)

    def count_flops(self, op: Op) -> int:
        return op.operands[0].type.size


@primitive("all_to_all")
class AllToAll(Collective):
    """Part `j` of participant `i` becomes part `i` of participant `j`."""

    device_axes = (1, 1)

    def infer(self, x: ArrayType, *, axes: MeshAxes, groups: Groups = None) -> ArrayType:
        _check_one_for_each(self.name, x, axes, groups)
        return x

    def locally(self, everyone: Value, own: Value) -> Value:  # type: ignore[override]
        return row(move_axis(everyone, 1, 0), own)

    def transpose(self, cotangent: Value, x: Linear, **params: Any) -> list[Value]:
        return [bind(self.name, cotangent, **params)]

    def batch(self, size: int, batched: Flags, x: Value, **params: Any) -> Value:
        return move_axis(bind(self.name, move_axis(x, 1, 0), **params), 1, 0)


@primitive("ppermute")
class Permute(Collective):
    """Send along each pair `(source, target)`. A participant that is no target gets zeros."""

    def infer(
        self, x: ArrayType, *, axes: MeshAxes, pairs: tuple[tuple[int, int], ...]
    ) -> ArrayType:
        count = group_size(self.name, axes, None)
        for side in zip(*pairs, strict=True):
            if len(set(side)) < len(side) or not all(0 <= i < count for i in side):
                raise ShardingError(
                    f"ppermute: the sources, and the targets, must be different indices from 0 to "
                    f"{count - 1}, got {list(pairs)}."
                )
        return x

    def locally(self, everyone: Value, own: Value, *, pairs: Any) -> Value:  # type: ignore[override]
        sources = {target: source for source, target in pairs}
        source = row(_table([sources.get(i, -1) for i in range(everyone.shape[0])]), own)
        received = row(everyone, source)
        return select(
            bind("broadcast_in_dim", source >= 0, shape=received.shape, dims=()), received, 0
        )

    def transpose(self, cotangent: Value, x: Linear, *, axes: MeshAxes, pairs: Any) -> list[Value]:
        return [bind(self.name, cotangent, axes=axes, pairs=tuple(pair[::-1] for pair in pairs))]


@primitive("axis_index")
class AxisIndex(Collective):
    def infer(self, *, axes: tuple[tuple[str, int]]) -> ArrayType:
        return ArrayType((), I32)

    def unbound(self, name: str, index: Value, **params: Any) -> Value:  # type: ignore[override]
        return index


def collective_in_a_loop_over_lanes() -> ShardingError:
    """The error for an `all_lanes` that is still on a tape when that is run or compiled."""
    return ShardingError(
        "a collective cannot be in a branch or a loop that runs for one element of its vmap at "
        "a time, as one with effects does.\nMove the collective or the effect out of it."
    )


@primitive("all_lanes")
class AllLanes(Simple):
    """The first operand at every `index`. It lives only until `batch_over` has batched that."""

    def infer(self, x: ArrayType, index: ArrayType, *, size: int) -> ArrayType:
        return x.stacked(size)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        return [operands[0] if batched[0] else add_batch(operands[0], size)], (False,)

    def compute(self, *args: Any, **params: Any) -> Any:
        raise collective_in_a_loop_over_lanes()

    jvp = batch = compute

    def count_flops(self, op: Op) -> int:
        return 0
