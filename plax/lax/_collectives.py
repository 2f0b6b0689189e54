"""Communication along the named axes of a `shard_map` or a `vmap`.

Each takes a pytree, and one axis name or several. `axis_index_groups` cuts the places along the
axes into groups that work among themselves.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from plax._core.array import Array
from plax._core.coercion import as_array, as_axis, as_ints
from plax._core.dispatch import apply
from plax._core.dtypes import PYTHON_KINDS, default
from plax._core.named_axes import look_up, made_varying, pairs
from plax._core.operation import named_operation, operation
from plax._core.promotion import cast
from plax.errors import ArgumentError, ShardingError
from plax.lax._reductions import reduce_prod
from plax.lax._shapes import reshape, transpose
from plax.tree_util import tree_map
from txpr.lists import moving
from txpr.mesh import size_of
from txpr.primitives.collectives import Groups, group_size
from txpr.types import BOOL, I32

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "axis_index", "axis_size", "pcast", "pmax", "pmean",
    "pmin", "ppermute", "pshuffle", "psum", "psum_scatter", "pswapaxes", "pvary", "reduce_scatter",
]  # fmt: skip

_GivenGroups: TypeAlias = Sequence[Sequence[int]] | None

_REDUCTIONS = {
    **dict.fromkeys(("add", "sum"), "sum"),
    **dict.fromkeys(("mul", "multiply", "prod"), "prod"),
    **dict.fromkeys(("max", "maximum"), "max"),
    **dict.fromkeys(("min", "minimum"), "min"),
    "mean": "mean",
}


class _Among:
    """The places that take part in one collective."""

    def __init__(self, name: str, axis_name: Any, groups: _GivenGroups = None) -> None:
        self.name, self.axes = name, look_up(name, axis_name)
        self.groups: Groups = None if groups is None else tuple(as_ints(x, name) for x in groups)
        self.count = group_size(name, pairs(self.axes), self.groups) if self.axes else 1

    def each(self, function: Callable[[Array], Array], tree: Any) -> Any:
        return tree_map(lambda leaf: function(as_array(leaf, self.name)), tree)

    def apply(self, primitive: str, x: Array, **params: Any) -> Array:
        if not self.axes:
            raise ShardingError(f"{self.name}: needs at least one axis name.")
        return apply(primitive, x, axes=pairs(self.axes), groups=self.groups, **params)

    def reduced(self, x: Array, by: str) -> Array:
        if x.dtype == BOOL and by not in ("max", "min"):
            x = cast(x, default("i"))
        if by == "mean" or not self.axes:
            return self.reduced(x, "sum") / self.count if by == "mean" else x
        if by == "prod":
            x = self.the_same(reduce_prod(self.apply("all_gather", x), [0]))
        else:
            x = self.apply("all_reduce", x, by=by)
        untracked = pairs(axis for axis in self.axes if not axis.is_tracked)
        return apply("pcast", x, axes=untracked) if untracked and self.groups is None else x

    def the_same(self, x: Array) -> Array:
        return x if self.groups else apply("pcast", x, axes=pairs(self.axes), to="same")

    def parts(self, x: Array, axis: int, tiled: bool) -> Array:
        """`x` with a first dimension that has a part for each place, cut from `axis`."""
        axis = as_axis(axis, x.ndim, self.name)
        size = x.shape[axis]
        if size % self.count if tiled else size != self.count:
            raise ShardingError(
                f"{self.name}: dimension {axis} of {x.type} must be "
                f"{'divisible by' if tiled else 'of size'} {self.count}, the number of places."
                + ("" if tiled else "\nWith tiled=True, it may be any multiple of that.")
            )
        if tiled:
            x = reshape(x, (*x.shape[:axis], self.count, size // self.count, *x.shape[axis + 1 :]))
        return transpose(x, moving(x.ndim, [axis], [0]))

    def joined(self, x: Array, axis: int, tiled: bool) -> Array:
        """Undo `parts`."""
        axis = as_axis(axis, x.ndim - bool(tiled), self.name)
        x = transpose(x, moving(x.ndim, [0], [axis]))
        merged = (*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
        return reshape(x, merged) if tiled else x


def _as_reduction(op: Any, name: str) -> str:
    word = getattr(op, "__name__", op)
    if not isinstance(word, str) or word not in _REDUCTIONS:
        raise ArgumentError(
            f"{name}: {op!r:.60} is not a reduction.\nUse one of {', '.join(_REDUCTIONS)}."
        )
    return _REDUCTIONS[word]


def _all_reduce(name: str, x: Any, by: str, axis_name: Any, groups: _GivenGroups) -> Any:
    among = _Among(name, axis_name, groups)

    def reduce(leaf: Any) -> Any:
        if type(leaf) in PYTHON_KINDS:  # so that `psum(1, name)` is a size
            return (
                leaf * among.count if by == "sum" else leaf**among.count if by == "prod" else leaf
            )
        return among.reduced(as_array(leaf, name), by)

    return tree_map(reduce, x)


@operation
def all_reduce(x: Any, op: Any, axis_name: Any, *, axis_index_groups: _GivenGroups = None) -> Any:
    """The reduction of `x` over all places by `op`: `lax.add`, `mul`, `max`, `min`, or its name."""
    return _all_reduce(
        "all_reduce", x, _as_reduction(op, "all_reduce"), axis_name, axis_index_groups
    )


def _reduction(by: str, summary: str) -> Callable[..., Any]:
    def reduce(x: Any, axis_name: Any, *, axis_index_groups: _GivenGroups = None) -> Any:
        return _all_reduce(f"p{by}", x, by, axis_name, axis_index_groups)

    return named_operation(
        reduce, f"p{by}", f"The {summary} of `x` over all places along the axes."
    )


psum, pmean = _reduction("sum", "sum"), _reduction("mean", "mean")
pmax, pmin = _reduction("max", "maximum"), _reduction("min", "minimum")


@operation
def all_gather(
    x: Any,
    axis_name: Any,
    *,
    axis_index_groups: _GivenGroups = None,
    axis: int = 0,
    tiled: bool = False,
    to: str = "varying",
) -> Any:
    """`x` from all places: stacked along a new `axis`, or if `tiled`, joined along that one."""
    among = _Among("all_gather", axis_name, axis_index_groups)
    if to not in ("varying", "invarying"):
        raise ArgumentError(f'all_gather: to must be "varying" or "invarying", got {to!r}.')

    def gather(x: Array) -> Array:
        whole = among.joined(among.apply("all_gather", x), axis, tiled)
        return whole if to == "varying" else among.the_same(whole)

    return among.each(gather, x)


@operation
def reduce_scatter(
    x: Any,
    op: Any,
    axis_name: Any,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _GivenGroups = None,
    tiled: bool = False,
) -> Any:
    """As `all_reduce`, where each place gets only its own slice, or if `tiled` its own block."""
    among = _Among("reduce_scatter", axis_name, axis_index_groups)
    by = _as_reduction(op, "reduce_scatter")

    def scatter(x: Array) -> Array:
        parts = among.parts(
            cast(x, default("i")) if x.dtype == BOOL and by not in ("max", "min") else x,
            scatter_dimension,
            tiled,
        )
        if by in ("sum", "mean"):
            total = among.apply("reduce_scatter", parts)
            return total if by == "sum" else total / among.count
        return apply(f"reduce_{by}", among.apply("all_to_all", parts), axes=(0,))

    return among.each(scatter, x)


@operation
def psum_scatter(
    x: Any,
    axis_name: Any,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: _GivenGroups = None,
    tiled: bool = False,
) -> Any:
    """`reduce_scatter` by addition."""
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
    axis_name: Any,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: _GivenGroups = None,
    tiled: bool = False,
) -> Any:
    """Send each place its part along `split_axis`, and join what comes along `concat_axis`."""
    among = _Among("all_to_all", axis_name, axis_index_groups)
    return among.each(
        lambda x: among.joined(
            among.apply("all_to_all", among.parts(x, split_axis, tiled)), concat_axis, tiled
        ),
        x,
    )


@operation
def pswapaxes(x: Any, axis_name: Any, axis: int, *, axis_index_groups: _GivenGroups = None) -> Any:
    """Exchange a named axis with a dimension of its size."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


@operation
def ppermute(x: Any, axis_name: Any, perm: Sequence[tuple[int, int]]) -> Any:
    """Send `x` along each pair `(source, target)` of places. One that is no target gets zeros."""
    among, routes = _Among("ppermute", axis_name), tuple(as_ints(x, "ppermute") for x in perm)
    if any(len(route) != 2 for route in routes):
        raise ArgumentError(f"ppermute: perm must hold pairs (source, target), got {list(routes)}.")
    return among.each(lambda x: apply("ppermute", x, axes=pairs(among.axes), pairs=routes), x)


@operation
def pshuffle(x: Any, axis_name: Any, perm: Sequence[int]) -> Any:
    """Give place `i` the `x` of place `perm[i]`."""
    return ppermute(x, axis_name, [(source, target) for target, source in enumerate(perm)])


@operation
def axis_index(axis_name: Any) -> Array:
    """The index of this place along an axis, or in row-major order along several."""
    index = None
    for axis in pairs(look_up("axis_index", axis_name)):
        own = apply("axis_index", axes=(axis,))
        index = own if index is None else index * axis[1] + own
    return cast(as_array(0, "axis_index"), I32) if index is None else index


@operation
def axis_size(axis_name: Any) -> int:
    """The number of places along the axes."""
    return size_of(pairs(look_up("axis_size", axis_name)))


@operation
def pcast(x: Any, axis_name: Any, *, to: str) -> Any:
    """`x`, which now counts as "varying" along the axes: its gradient is not summed over them."""
    among = _Among("pcast", axis_name)
    if to != "varying":
        raise ArgumentError(f'pcast: to must be "varying", got {to!r}.\nReduce a value with psum.')
    axes = frozenset(pairs(axis for axis in among.axes if axis.is_tracked))
    return among.each(lambda x: made_varying(x, axes), x)


@operation
def pvary(x: Any, axis_name: Any) -> Any:
    """`pcast` to "varying"."""
    return pcast(x, axis_name, to="varying")
