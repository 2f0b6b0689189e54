"""A mesh, and the sharding of an array on it, as the parameters of an operation give them."""

import math
import operator
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias, TypeVar, cast

import numpy as np

from txpr.errors import ShardingError
from txpr.sharding import AxisSet, ShardedDims
from txpr.sharding import MeshAxes as MeshAxes
from txpr.types import ArrayType, NDArray, accumulator

# For each dimension of an array, the mesh axes that shard it, the coarsest first.
Dims: TypeAlias = tuple[tuple[str, ...], ...]
# As `Dims`, where None leaves a dimension to the compiler.
OpenDims: TypeAlias = tuple[tuple[str, ...] | None, ...]
AnyDims = TypeVar("AnyDims", bound=OpenDims)


def size_of(axes: Iterable[tuple[str, int]]) -> int:
    """The number of devices along these axes."""
    return math.prod(size for _, size in axes)


def names_in(dims: OpenDims) -> list[str]:
    """The mesh axes that shard any dimension."""
    return [name for names in dims for name in names or ()]


def named_axes(names: Collection[str], mesh: MeshAxes) -> AxisSet:
    """The axes of `mesh` that have these `names`, each with its size."""
    return frozenset(axis for axis in mesh if axis[0] in names)


def sized(dims: OpenDims, mesh: MeshAxes) -> ShardedDims:
    """`dims` as a type has them: with the size of each axis, and only the axes in `mesh`."""
    sizes = dict(mesh)
    return tuple(tuple((x, sizes[x]) for x in names or () if x in sizes) for names in dims)


def spanned_axes(coarse: MeshAxes, fine: MeshAxes) -> dict[str, tuple[str, ...]] | None:
    """For two meshes of one list of devices: the axes of `fine` that make up each of `coarse`.

    None if an axis of `coarse` ends inside one of `fine`.
    """
    spans, rest = {}, list(fine)
    for name, size in coarse:
        taken: list[tuple[str, int]] = []
        while rest and size_of(taken) < size:
            taken.append(rest.pop(0))
        if size_of(taken) != size:
            return None
        spans[name] = tuple(x for x, count in taken if count > 1)
    return spans


def in_finer_axes(dims: AnyDims, mesh: MeshAxes, finer: MeshAxes) -> AnyDims:
    """`dims`, which name the axes of `mesh`, in those of a mesh that refines it."""
    if mesh == finer:
        return dims
    spans = spanned_axes(mesh, finer) or {}
    found = tuple(names and tuple(x for name in names for x in spans[name]) for names in dims)
    return cast(AnyDims, found)


def in_coarser_axes(dims: Dims, mesh: MeshAxes, coarser: MeshAxes) -> Dims | None:
    """Undo `in_finer_axes`. None if `dims` use an axis of `coarser` in part, or out of order."""
    spans = spanned_axes(coarser, mesh) or {}
    starting_with = {span[0]: name for name, span in spans.items() if span}
    found = tuple(tuple(starting_with[x] for x in names if x in starting_with) for names in dims)
    effective = tuple(tuple(x for x in names if dict(mesh)[x] > 1) for names in dims)
    return found if in_finer_axes(found, coarser, mesh) == effective else None


def common_refinement(a: Sequence[int], b: Sequence[int]) -> list[int] | None:
    """The shortest shape in which each axis of the shapes `a` and `b` is made of whole axes."""
    ends = sorted({1, *(end for shape in (a, b) for end in accumulate(shape, operator.mul))})
    if any(later % earlier for earlier, later in pairwise(ends)):
        return None
    return [later // earlier for earlier, later in pairwise(ends)]


def describe_mesh(axes: MeshAxes) -> str:
    return f"({', '.join(f'{name}={size}' for name, size in axes)})"


def check_axes(subject: str, mesh: MeshAxes) -> None:
    if len(dict(mesh)) < len(mesh) or any(size < 1 for _, size in mesh):
        raise ShardingError(
            f"{subject}: the mesh {describe_mesh(mesh)} needs distinct names and positive sizes."
        )


def check_mesh(subject: str, mesh: MeshAxes, devices: tuple[int, ...]) -> None:
    check_axes(subject, mesh)
    if not len(devices) == len(set(devices)) == size_of(mesh):
        raise ShardingError(
            f"{subject}: the mesh {describe_mesh(mesh)} needs as many distinct devices as its "
            f"size, got the devices {list(devices)}."
        )


def check_names(subject: str, dims: OpenDims, mesh: MeshAxes) -> None:
    names = names_in(dims)
    for name in names:
        if name not in dict(mesh):
            raise ShardingError(
                f"{subject}: the axis {name!r} is not in the mesh {describe_mesh(mesh)}.\n"
                "Name one of its axes, or None for a dimension that is not sharded."
            )
        if names.count(name) > 1:
            raise ShardingError(f"{subject}: the mesh axis {name!r} can shard only one dimension.")


def block_type(subject: str, type: ArrayType, dims: OpenDims, mesh: MeshAxes) -> ArrayType:
    """The type of the part that one device holds. Dimensions past `dims` are whole."""
    check_names(subject, dims, mesh)
    if len(dims) > type.ndim:
        raise ShardingError(
            f"{subject}: the PartitionSpec has {len(dims)} entries, but {type} has {type.ndim} "
            "dimensions.\nGive a scalar, or an array that is not sharded, the spec P()."
        )
    sizes, shape = dict(mesh), list(type.shape)
    for dim, names in enumerate(dims):
        count = math.prod(sizes[name] for name in names or ())
        if shape[dim] % count:
            raise ShardingError(
                f"{subject}: dimension {dim} of {type} has size {shape[dim]}, which is not "
                f"divisible by {count}, the size of the mesh axis "
                f"{' by '.join(map(repr, names or ()))}.\n"
                "Pad the array, or shard another dimension."
            )
        shape[dim] //= count
    return type.with_shape(shape)


def block_counts(dims: OpenDims, mesh: MeshAxes, rank: int) -> tuple[int, ...]:
    """Into how many blocks each of `rank` dimensions is cut."""
    counts = [size_of(named_axes(names or (), mesh)) for names in dims]
    return (*counts, *[1] * (rank - len(dims)))


def whole_type(subject: str, block: ArrayType, dims: Dims, mesh: MeshAxes) -> ArrayType:
    """Undo `block_type`."""
    check_names(subject, dims, mesh)
    sizes = dict(mesh)
    counts = [math.prod(sizes[name] for name in names) for names in padded(dims, block.ndim)]
    whole = block.with_shape(size * count for size, count in zip(block.shape, counts, strict=False))
    block_type(subject, whole, dims, mesh)
    return whole


def padded(dims: Dims, rank: int) -> Dims:
    """`dims` with an entry for each of `rank` dimensions."""
    return (*dims, *[()] * (rank - len(dims)))


def as_first_term(x: NDArray, axes: MeshAxes) -> NDArray:
    """A stack of terms along `axes` whose sum is `x`: all but the first are zero."""
    if not axes:
        return x
    stack = np.zeros((*dict(axes).values(), *x.shape), x.dtype)
    stack[(0,) * len(axes)] = x
    return stack


def sum_of_terms(stack: NDArray, axes: MeshAxes) -> NDArray:
    """Undo `as_first_term`."""
    if not axes:
        return stack
    return np.asarray(stack.sum(tuple(range(len(axes))), accumulator(stack.dtype)), stack.dtype)
