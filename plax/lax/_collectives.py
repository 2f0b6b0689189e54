"""Communication along the named axes of a `shard_map` or a `vmap`.

A participant is one index along those axes: a device of the mesh, or an element of the batch. Along
several axes, they are numbered in row-major order.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from plax._core.array import Array, from_host
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.dtypes import PYTHON_KINDS, default
from plax._core.named_axes import cast_to, look_up, pairs
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_axis, as_ints, check_choice
from plax.errors import ArgumentError, ShardingError, ShardingTypeError
from plax.lax._elementwise import select
from plax.lax._in_dim import dynamic_index_in_dim
from plax.lax._reductions import reduce_prod
from plax.lax._shapes import broadcast, broadcasted_iota, reshape, transpose
from plax.tree_util import tree_map
from txpr.lists import moving
from txpr.mesh import size_of
from txpr.primitive import PRIMITIVES
from txpr.primitives.collectives import Groups, group_size
from txpr.primitives.reduce import Reduction
from txpr.sharding import manual_as, names_of
from txpr.types import BOOL, I32

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "axis_index", "axis_size", "pcast", "pmax", "pmean",
    "pmin", "ppermute", "pshuffle", "psum", "psum_scatter", "pswapaxes", "pvary", "reduce_scatter",
]  # fmt: skip

_AxisNames: TypeAlias = Hashable | Sequence[Hashable]
_Reduction: TypeAlias = Callable[..., Array] | str
_GivenGroups: TypeAlias = Sequence[Sequence[int]] | None

_REDUCTIONS = {
    **dict.fromkeys(("add", "sum"), "sum"),
    **dict.fromkeys(("mul", "multiply", "prod"), "prod"),
    **dict.fromkeys(("max", "maximum"), "max"),
    **dict.fromkeys(("min", "minimum"), "min"),
    "mean": "mean",
}


class _Participants:
    """The devices or batch elements that take part in one collective."""

    def __init__(self, name: str, axis_name: _AxisNames, groups: _GivenGroups = None) -> None:
        self.name, self.axes = name, look_up(name, axis_name)
        self.groups: Groups = None if groups is None else tuple(as_ints(x, name) for x in groups)
        self.count = group_size(name, pairs(self.axes), self.groups) if self.axes else 1

    def each(self, function: Callable[[Array], Array], tree: Any) -> Any:
        """Apply `function` to each leaf of `tree`, as an array."""
        return tree_map(lambda leaf: function(as_array(leaf, self.name)), tree)

    def apply(self, primitive: str, x: Array, **params: Any) -> Array:
        """Apply a collective primitive along these axes, in these groups."""
        if not self.axes:
            raise ShardingError(f"{self.name}: needs at least one axis name.")
        return apply(primitive, x, axes=pairs(self.axes), groups=self.groups, **params)

    def reduced(self, x: Array, by: str) -> Array:
        """The reduction of `x` over the participants. `by` is a value of `_REDUCTIONS`."""
        if x.dtype == BOOL and by not in ("max", "min"):
            x = cast(x, default("i"))
        if by == "mean" or not self.axes:
            return self.reduced(x, "sum") / self.count if by == "mean" else x
        if by == "prod":
            x = self.invariant(reduce_prod(self.apply("all_gather", x), [0]))
        else:
            x = self.apply("all_reduce", x, by=by)
        untracked = pairs(axis for axis in self.axes if not axis.is_tracked)
        return apply("pcast", x, axes=untracked) if untracked and self.groups is None else x

    def reduced_in(self, groups: Sequence[Sequence[int]], x: Array, by: str) -> Array:
        """`reduced`, in `groups` of several sizes: among all, with a row for each group."""
        if sorted(itertools.chain(*groups)) != list(range(self.count)):
            raise ShardingError(
                f"{self.name}: axis_index_groups must hold each index from 0 to {self.count - 1} "
                f"once, got {[list(group) for group in groups]}."
            )
        if by == "mean":
            sizes = self.reduced_in(groups, as_array(1, self.name), "sum")
            return self.reduced_in(groups, x, "sum") / sizes
        if x.dtype == BOOL and by not in ("max", "min"):
            x = cast(x, default("i"))
        numbers = {index: number for number, group in enumerate(groups) for index in group}
        table = from_host(np.array([numbers[i] for i in range(self.count)], I32))
        own = dynamic_index_in_dim(table, axis_index(names_of(pairs(self.axes))), keepdims=False)
        shape, reduction = (len(groups), *x.shape), PRIMITIVES[f"reduce_{by}"]
        assert isinstance(reduction, Reduction)
        is_own = broadcasted_iota(I32, shape, 0) == own
        neutral = from_host(np.asarray(reduction.identity(x.dtype), x.dtype))
        rows = select(is_own, broadcast(x, shape[:1]), broadcast(neutral, shape))
        return dynamic_index_in_dim(self.reduced(rows, by), own, keepdims=False)

    def invariant(self, x: Array) -> Array:
        """`x`, marked as equal for all participants, unless they are in groups."""
        return x if self.groups else apply("pcast", x, axes=pairs(self.axes), to="same")

    def parts(self, x: Array, axis: int, tiled: bool) -> Array:
        """`x`, split along `axis` into a part for each participant, stacked on a new first axis."""
        axis = as_axis(axis, x.ndim, self.name)
        size = x.shape[axis]
        if size % self.count if tiled else size != self.count:
            raise ShardingError(
                f"{self.name}: dimension {axis} of {x.type} must be "
                f"{'divisible by' if tiled else 'of size'} {self.count}, "
                "the number of participants."
                + ("" if tiled else "\nWith tiled=True, it may be any multiple of that.")
            )
        if tiled:
            x = reshape(x, (*x.shape[:axis], self.count, size // self.count, *x.shape[axis + 1 :]))
        return transpose(x, moving(x.ndim, [axis], [0]))

    def joined(self, x: Array, axis: int, tiled: bool) -> Array:
        """Undo `parts`: move the first axis of `x` to `axis`, and if `tiled` merge it with that."""
        axis = as_axis(axis, x.ndim - 1 if tiled else x.ndim, self.name)
        x = transpose(x, moving(x.ndim, [0], [axis]))
        merged = (*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
        return reshape(x, merged) if tiled else x


def _as_reduction(op: _Reduction, name: str) -> str:
    word = getattr(op, "__name__", op)
    if not isinstance(word, str) or word not in _REDUCTIONS:
        raise ArgumentError(
            f"{name}: {op!r:.60} is not a reduction.\nUse one of {', '.join(_REDUCTIONS)}."
        )
    return _REDUCTIONS[word]


def _all_reduce(name: str, x: Any, by: str, axis_name: _AxisNames, groups: _GivenGroups) -> Any:
    if groups is not None and len({len(group) for group in groups}) > 1:
        everyone, uneven = _Participants(name, axis_name), [as_ints(x, name) for x in groups]
        return everyone.each(lambda leaf: everyone.reduced_in(uneven, leaf, by), x)
    participants = _Participants(name, axis_name, groups)

    def reduce(leaf: Any) -> Any:
        if type(leaf) in PYTHON_KINDS:  # so that `psum(1, name)` is a size
            return (
                leaf * participants.count
                if by == "sum"
                else leaf**participants.count
                if by == "prod"
                else leaf
            )
        return participants.reduced(as_array(leaf, name), by)

    return tree_map(reduce, x)


@operation
def all_reduce(
    x: Any, op: _Reduction, axis_name: _AxisNames, *, axis_index_groups: _GivenGroups = None
) -> Any:
    """Reduce `x` over the devices or batch elements along a named axis, and give all the result.

    Args:
        x: An array, or a pytree of arrays.
        op: "sum", "mean", "prod", "max" or "min", or one of the functions `lax.add`, `lax.mul`,
            `lax.max` and `lax.min`.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        axis_index_groups: Lists of indices along the axis that hold each index once. Each group
            then works on its own. None makes one group of all.

    Returns:
        A pytree like `x`, which is the same for all participants of a group. Booleans count as
        integers, except in "max" and "min".

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> product = plax.vmap(lambda x: lax.all_reduce(x, "prod", "i"), axis_name="i")
        >>> print(product(np.array([2, 3, 4])))
        [24 24 24]
    """
    return _all_reduce(
        "all_reduce", x, _as_reduction(op, "all_reduce"), axis_name, axis_index_groups
    )


@operation
def psum(x: Any, axis_name: _AxisNames, *, axis_index_groups: _GivenGroups = None) -> Any:
    """The sum of `x` over the devices or batch elements along a named axis, given to all.

    Booleans are counted, and floats of under 32 bits are summed in float32. A Python number is
    multiplied without any communication, so `psum(1, name)` is the size of the axis.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        axis_index_groups: Lists of indices along the axis that hold each index once. Each group
            then works on its own. None makes one group of all.

    Returns:
        A pytree like `x`, which is the same for all participants of a group.

    Examples:
        >>> import plax
        >>> from plax import P, lax, numpy as np
        >>> mesh = plax.make_mesh((4,), ("i",))
        >>> def total(block):  # each device has two of the eight elements
        ...     return lax.psum(block.sum(), "i")
        >>> print(plax.shard_map(total, mesh=mesh, in_specs=P("i"), out_specs=P())(np.arange(8)))
        28

        Under `vmap`, and in two groups:

        >>> def in_pairs(x):
        ...     return lax.psum(x, "i", axis_index_groups=[[0, 1], [2, 3]])
        >>> print(plax.vmap(in_pairs, axis_name="i")(np.array([1, 2, 10, 20])))
        [ 3  3 30 30]
    """
    return _all_reduce("psum", x, "sum", axis_name, axis_index_groups)


@operation
def pmean(x: Any, axis_name: _AxisNames, *, axis_index_groups: _GivenGroups = None) -> Any:
    """The mean of `x` over the devices or batch elements along a named axis, given to all.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        axis_index_groups: Lists of indices along the axis that hold each index once. Each group
            then works on its own. None makes one group of all.

    Returns:
        A pytree like `x`, which is the same for all participants of a group. Integers and booleans
        give floats.

    Examples:
        >>> import plax
        >>> from plax import P, lax, numpy as np
        >>> mesh = plax.make_mesh((4,), ("i",))
        >>> def loss(block):  # each device has two of the eight elements
        ...     return lax.pmean(block.mean(), "i")
        >>> print(plax.shard_map(loss, mesh=mesh, in_specs=P("i"), out_specs=P())(np.arange(8.0)))
        3.5
    """
    return _all_reduce("pmean", x, "mean", axis_name, axis_index_groups)


@operation
def pmax(x: Any, axis_name: _AxisNames, *, axis_index_groups: _GivenGroups = None) -> Any:
    """The maximum of `x` over the devices or batch elements along a named axis, given to all.

    It is taken element by element. Tied participants share the derivative evenly.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        axis_index_groups: Lists of indices along the axis that hold each index once. Each group
            then works on its own. None makes one group of all.

    Returns:
        A pytree like `x`, which is the same for all participants of a group.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> print(plax.vmap(lambda x: lax.pmax(x, "i"), axis_name="i")(np.array([3, 7, 5])))
        [7 7 7]
    """
    return _all_reduce("pmax", x, "max", axis_name, axis_index_groups)


@operation
def pmin(x: Any, axis_name: _AxisNames, *, axis_index_groups: _GivenGroups = None) -> Any:
    """The minimum of `x` over the devices or batch elements along a named axis, given to all.

    It is taken element by element. Tied participants share the derivative evenly.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        axis_index_groups: Lists of indices along the axis that hold each index once. Each group
            then works on its own. None makes one group of all.

    Returns:
        A pytree like `x`, which is the same for all participants of a group.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> print(plax.vmap(lambda x: lax.pmin(x, "i"), axis_name="i")(np.array([3, 7, 5])))
        [3 3 3]
    """
    return _all_reduce("pmin", x, "min", axis_name, axis_index_groups)


@operation
def all_gather(
    x: Any,
    axis_name: _AxisNames,
    *,
    axis_index_groups: _GivenGroups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """Collect `x` from all devices or batch elements along a named axis, and give each the whole.

    Its gradient is a `psum_scatter`.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        axis_index_groups: Lists of indices along the axis, of one length, that hold each index
            once. Each group then works on its own. None makes one group of all.
        axis: The axis of the result along which the values stand, in the order of their indices. A
            negative one counts from the end.
        tiled: If False, they are stacked along a new axis. If True, they are concatenated along one
            that they have.
        to: Whether the result counts as "varying" along the axis (see `pcast`), as "invarying"
            like that of a `psum`, or as "reduced". The values are the same.

    Returns:
        A pytree like `x`, in which each array has one more axis, or if `tiled` a longer one.

    Examples:
        >>> import plax
        >>> from plax import P, lax, numpy as np
        >>> mesh = plax.make_mesh((4,), ("i",))
        >>> def whole(block):
        ...     return lax.all_gather(block, "i", tiled=True)
        >>> print(plax.shard_map(whole, mesh=mesh, in_specs=P("i"), out_specs=P())(np.arange(8)))
        [0 1 2 3 4 5 6 7]
    """
    participants = _Participants("all_gather", axis_name, axis_index_groups)
    check_choice("all_gather", "to", to, ("varying", "invarying", "reduced"))

    def gather(x: Array) -> Array:
        whole = participants.apply("all_gather", x)
        if to == "reduced" and participants.groups is None:
            whole = apply("pcast", whole, axes=pairs(participants.axes), to=to)
        whole = participants.joined(whole, axis, tiled)
        return participants.invariant(whole) if to == "invarying" else whole

    return participants.each(gather, x)


@operation
def reduce_scatter(
    x: Any,
    op: _Reduction,
    axis_name: _AxisNames,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _GivenGroups = None,
    tiled: bool = False,
) -> Any:
    """Reduce `x` along a named axis as `all_reduce` does, but give each participant only its part.

    Args:
        x: An array, or a pytree of arrays.
        op: "sum", "mean", "prod", "max" or "min", or one of the functions `lax.add`, `lax.mul`,
            `lax.max` and `lax.min`.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        scatter_dimension: The axis of `x` that is shared out. A negative one counts from the end.
        axis_index_groups: Lists of indices along the axis, of one length, that hold each index
            once. Each group then works on its own. None makes one group of all.
        tiled: If False, that axis has one element for each participant, and the result lacks it. If
            True, its size is any multiple of their number, and each gets a block.

    Returns:
        A pytree like `x`. Participant `i` has slice or block `i` of the reduction along
        `scatter_dimension`.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> greatest = plax.vmap(lambda row: lax.reduce_scatter(row, "max", "i"), axis_name="i")
        >>> print(greatest(np.array([[1, 8], [5, 2]])))
        [5 8]
    """
    participants = _Participants("reduce_scatter", axis_name, axis_index_groups)
    by = _as_reduction(op, "reduce_scatter")

    def scatter(x: Array) -> Array:
        parts = participants.parts(
            cast(x, default("i")) if x.dtype == BOOL and by not in ("max", "min") else x,
            scatter_dimension,
            tiled,
        )
        if by in ("sum", "mean"):
            total = participants.apply("reduce_scatter", parts)
            return total if by == "sum" else total / participants.count
        return apply(f"reduce_{by}", participants.apply("all_to_all", parts), axes=(0,))

    return participants.each(scatter, x)


@operation
def psum_scatter(
    x: Any,
    axis_name: _AxisNames,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _GivenGroups = None,
    tiled: bool = False,
) -> Any:
    """Sum `x` along a named axis as `psum` does, but give each participant only its part.

    That moves less data than a `psum` and a slice. Its gradient is an `all_gather`.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        scatter_dimension: The axis of `x` that is shared out. A negative one counts from the end.
        axis_index_groups: Lists of indices along the axis, of one length, that hold each index
            once. Each group then works on its own. None makes one group of all.
        tiled: If False, that axis has one element for each participant, and the result lacks it. If
            True, its size is any multiple of their number, and each gets a block.

    Returns:
        A pytree like `x`. Participant `i` has slice or block `i` of the sum along
        `scatter_dimension`.

    Examples:
        >>> import plax
        >>> from plax import P, lax, numpy as np
        >>> mesh = plax.make_mesh((4,), ("i",))
        >>> def column_sums(rows):  # each device has one row, and gets two of the eight sums
        ...     return lax.psum_scatter(rows[0], "i", tiled=True)
        >>> x = np.tile(np.arange(8), (4, 1))
        >>> print(plax.shard_map(column_sums, mesh=mesh, in_specs=P("i"), out_specs=P("i"))(x))
        [ 0  4  8 12 16 20 24 28]
    """
    return reduce_scatter(
        x,
        "sum",
        axis_name,
        scatter_dimension=scatter_dimension,
        axis_index_groups=axis_index_groups,
        tiled=tiled,
    )


@operation
def all_to_all(
    x: Any,
    axis_name: _AxisNames,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: _GivenGroups = None,
    tiled: bool = False,
) -> Any:
    """Split `x` into a part for each participant along a named axis, and exchange the parts.

    Part `j` of participant `i` becomes part `i` of participant `j`. That moves the sharding of an
    array from one of its axes to another.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        split_axis: The axis of `x` to split. A negative one counts from the end.
        concat_axis: The axis of the result along which the parts that arrive stand, in the order of
            their senders. A negative one counts from the end.
        axis_index_groups: Lists of indices along the axis, of one length, that hold each index
            once. Each group then works on its own. None makes one group of all.
        tiled: If False, `split_axis` has one element for each participant and is removed, and
            `concat_axis` is new. If True, the parts are blocks, and both axes stay.

    Returns:
        A pytree like `x`, in which each array keeps its rank and its number of elements.

    Examples:
        >>> import plax
        >>> from plax import P, lax, numpy as np
        >>> mesh = plax.make_mesh((4,), ("i",))
        >>> def to_columns(rows):
        ...     columns = lax.all_to_all(rows, "i", split_axis=1, concat_axis=0, tiled=True)
        ...     print(rows.shape, columns.shape)
        ...     return columns
        >>> x = np.arange(96).reshape(8, 12)
        >>> y = plax.shard_map(to_columns, mesh=mesh, in_specs=P("i"), out_specs=P(None, "i"))(x)
        (2, 12) (8, 3)
        >>> print((y == x).all())
        True
    """
    participants = _Participants("all_to_all", axis_name, axis_index_groups)
    return participants.each(
        lambda x: participants.joined(
            participants.apply("all_to_all", participants.parts(x, split_axis, tiled)),
            concat_axis,
            tiled,
        ),
        x,
    )


@operation
def pswapaxes(
    x: Any, axis_name: _AxisNames, axis: int, *, axis_index_groups: _GivenGroups = None
) -> Any:
    """Exchange a named axis with an axis of `x`: an `all_to_all` that splits and joins that axis.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        axis: An axis of `x` with one element for each participant.
        axis_index_groups: Lists of indices along the axis, of one length, that hold each index
            once. Each group then works on its own. None makes one group of all.

    Returns:
        A pytree like `x`. Slice `j` of participant `i` is what slice `i` of participant `j` was.
    """
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


@operation
def ppermute(x: Any, axis_name: _AxisNames, perm: Sequence[tuple[int, int]]) -> Any:
    """Send `x` from some devices or batch elements along a named axis to others.

    The gradient travels back along the same routes.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        perm: Pairs `(source, target)` of indices along the axis, static under `jit`. No index may
            be a source twice, or a target twice.

    Returns:
        A pytree like `x` with what this participant was sent, or zeros if it is no target.

    Examples:
        >>> import plax
        >>> from plax import P, lax, numpy as np
        >>> mesh = plax.make_mesh((4,), ("i",))
        >>> def pass_on(block):
        ...     return lax.ppermute(block, "i", [(k, (k + 1) % 4) for k in range(4)])
        >>> ring = plax.shard_map(pass_on, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
        >>> print(ring(np.arange(8)))
        [6 7 0 1 2 3 4 5]
    """
    participants, routes = (
        _Participants("ppermute", axis_name),
        tuple(as_ints(x, "ppermute") for x in perm),
    )
    if any(len(route) != 2 for route in routes):
        raise ArgumentError(f"ppermute: perm must hold pairs (source, target), got {list(routes)}.")
    return participants.each(
        lambda x: apply("ppermute", x, axes=pairs(participants.axes), pairs=routes), x
    )


@operation
def pshuffle(x: Any, axis_name: _AxisNames, perm: Sequence[int]) -> Any:
    """Permute `x` among the participants along a named axis: a `ppermute` given by its sources.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        perm: For each participant, the index of the one from which it receives. No index may occur
            twice.

    Returns:
        A pytree like `x`. Participant `i` has the `x` of participant `perm[i]`.
    """
    return ppermute(x, axis_name, [(source, target) for target, source in enumerate(perm)])


@operation
def axis_index(axis_name: _AxisNames) -> Array:
    """The index of this device or batch element along a named axis.

    Args:
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.

    Returns:
        An int32 scalar from 0, which is traced. Along several axes it counts in row-major order.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> print(plax.vmap(lambda x: x + lax.axis_index("i"), axis_name="i")(np.full(3, 10)))
        [10 11 12]
    """
    index = None
    for axis in pairs(look_up("axis_index", axis_name)):
        own = apply("axis_index", axes=(axis,))
        index = own if index is None else index * axis[1] + own
    return cast(as_array(0, "axis_index"), I32) if index is None else index


@operation
def axis_size(axis_name: _AxisNames) -> int:
    """The number of devices or batch elements along a named axis.

    Args:
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.

    Returns:
        A Python int, which may be used in a shape. For several axes it is the product of their
        sizes.
    """
    return size_of(pairs(look_up("axis_size", axis_name)))


@operation
def pcast(x: Any, axis_name: _AxisNames, *, to: str) -> Any:
    """Mark `x` as varying along a named axis of a `shard_map`, without changing its values.

    The gradient by a value that is the same on all devices is summed over them. By one that counts
    as varying, each device gets its own.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        to: "varying"; or "unreduced", for a varying `x` that is one term of a sum over the axis; or
            "reduced", for one that is the same on all devices and whose gradient is to be left
            unreduced. The way back is a reduction such as `psum`.

    Returns:
        A pytree with the structure and values of `x`.
    """
    if isinstance(axis_name, set | frozenset):
        raise ArgumentError(
            f"pcast: axis_name must be a name or a tuple of names, got {axis_name}."
        )
    participants = _Participants("pcast", axis_name)
    check_choice("pcast", "to", to, ("varying", "unreduced", "reduced"))
    axes = frozenset(pairs(axis for axis in participants.axes if axis.is_tracked))

    def cast_one(x: Array) -> Array:
        own = x.type.sharding
        allowed = {
            "unreduced": own.varying - own.reduced,
            "reduced": axes - own.varying | own.reduced,
        }
        if wrong := axes - allowed.get(to, axes):
            needed = "vary" if to == "unreduced" else "be the same on all devices"
            raise ShardingTypeError(
                f"pcast: to be made {to} along {sorted(names_of(wrong))}, a value must {needed} "
                f"there, got {x.type}."
            )
        return cast_to(x, own.without(axes).joined(manual_as(to, axes)))

    return participants.each(cast_one, x)


@operation
def pvary(x: Any, axis_name: _AxisNames) -> Any:
    """Mark `x` as varying along a named axis: the same as `pcast(x, axis_name, to="varying")`.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.

    Returns:
        A pytree with the structure and values of `x`.
    """
    return pcast(x, axis_name, to="varying")
