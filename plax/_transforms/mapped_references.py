"""The references that a function under `vmap` is given, or closes over."""

from collections.abc import Sequence

from plax._core.array import Array
from plax._core.promotion import broadcast
from plax._core.references import Ref
from plax._staging.traced import Traced
from plax._transforms.mapped_axes import move_axis
from plax.errors import ShapeError
from txpr.lists import at, moving
from txpr.types import ArrayType, Flags

# The axis along which each mapped reference is mapped.
MappedAxes = dict[Ref, int]


def type_with_batch_first(ref: Ref, axis: int) -> ArrayType:
    type, order = ref.type, moving(ref.ndim, [axis], [0])
    sharding = type.sharding.with_dims(at(type.dims, order))
    return type.with_shape(at(type.shape, order)).with_sharding(sharding)


def with_batch_first(traced: Traced, axes: MappedAxes) -> tuple[Traced, Flags]:
    """`traced`, with the batch first in the contents of mapped references, and where those are."""
    captured, is_mapped = list(traced.captured), [False] * len(traced.captured)
    for use in traced.uses:
        if use.ref in axes:
            captured[use.input] = move_axis(captured[use.input], axes[use.ref], 0)
            is_mapped[use.input] = True
    return traced._replace(captured=captured), tuple(is_mapped)


def write_back(
    traced: Traced, outputs: Sequence[Array], batched: Flags, size: int, axes: MappedAxes
) -> tuple[list[Array], Flags]:
    """Store the `outputs` that belong to references. Gives the others, and which are batched."""
    count = len(traced.outputs.weak)
    last = []
    for use, x, is_batched in zip(traced.writes, outputs[count:], batched[count:], strict=True):
        assert use.ref is not None
        if use.ref not in axes:
            doing = "a backward rule uses" if use.is_backward else "the slices each write to"
            raise ShapeError(
                f"vmap({traced.tape.name}): {doing} a reference to {use.ref.type} that is not "
                "mapped.\nGive it an axis for the batch, and pass it as a mapped argument."
            )
        last.append(
            move_axis(x if is_batched else broadcast(x, (size, *x.shape)), 0, axes[use.ref])
        )
    return list(traced.written_back([*outputs[:count], *last])), batched[:count]
