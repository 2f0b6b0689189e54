"""Matrix products in which one axis is divided into groups whose sizes are data."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from plax._base.precision import PrecisionLike, as_precision
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dispatch import apply_composition
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.static_arguments import as_ints
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.lax._dot import DotDimensionNumbers, as_pairs, in_one_dtype, multiply_as
from plax.lax._operands import OutSharding, of_one_dtype
from txpr.primitives.ragged import ragged_product
from txpr.types import DType
from txpr.values import Value

__all__ = ["RaggedDotDimensionNumbers", "ragged_dot", "ragged_dot_general"]


@dataclasses.dataclass(frozen=True)
class RaggedDotDimensionNumbers:
    """The roles of the axes in `ragged_dot_general`.

    Args:
        dot_dimension_numbers: The contracting and batch axes, as `dot_general` takes them.
        lhs_ragged_dimensions: A sequence with the one axis of `lhs` that is divided into groups.
        rhs_group_dimensions: A sequence with the axis of `rhs` that has an entry for each group.
            It is empty if the ragged axis is a contracting or a batch axis.
    """

    dot_dimension_numbers: DotDimensionNumbers
    lhs_ragged_dimensions: Sequence[int]
    rhs_group_dimensions: Sequence[int]

    def __post_init__(self) -> None:
        # As tuples, so that it can be a static argument.
        name = type(self).__name__
        vars(self).update(
            dot_dimension_numbers=as_pairs(self.dot_dimension_numbers, name),
            lhs_ragged_dimensions=as_ints(self.lhs_ragged_dimensions, name),
            rhs_group_dimensions=as_ints(self.rhs_group_dimensions, name),
        )


_ROWS_BY_MATRICES = RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,))


@operation
def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    group_offset: None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Multiply each group of consecutive rows by a matrix of its own, as a mixture of experts does.

    The work is about that of one `(m, k)` by `(k, n)` product, however many groups there are, and
    so is that of each derivative. A matrix whose group is empty is not read.

    Args:
        lhs: An array of shape `(m, k)`, whose rows are sorted by group.
        rhs: An array of shape `(g, k, n)`: a matrix for each group.
        group_sizes: `g` integers, which may be traced. A negative one counts as 0, and the groups
            stop at row `m`.
        precision, preferred_element_type, out_sharding: As in `dot_general`.
        group_offset: Must be None. To start at a later group, slice `rhs` and `group_sizes`.

    Returns:
        An array of shape `(m, n)`. Rows after the last group are zero.

    Examples:
        >>> from plax import lax, numpy as np
        >>> tokens, experts = np.ones((4, 1)), np.array([[[10.0]], [[20.0]], [[30.0]]])
        >>> print(lax.ragged_dot(tokens, experts, np.array([2, 0, 1])).ravel())
        [10. 10. 30.  0.]
    """
    x, y = of_one_dtype("ragged_dot", (lhs, rhs))
    if (x.ndim, y.ndim) != (2, 3):
        raise ShapeError(
            f"ragged_dot: needs a matrix and a stack of matrices, got {x.type} and {y.type}.\n"
            "Use vmap or ragged_dot_general for other ranks."
        )
    options = precision, preferred_element_type, group_offset, out_sharding
    return ragged_dot_general(x, y, group_sizes, _ROWS_BY_MATRICES, *options)


@operation
def ragged_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    ragged_dot_dimension_numbers: RaggedDotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    group_offset: None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """`dot_general`, with one axis of `lhs` divided into consecutive groups of given sizes.

    What the groups mean depends on that ragged axis. If it is kept in the result, each group is
    multiplied by its own slice of `rhs`, as in `ragged_dot`. If it is contracted, each group is
    summed separately. If it is a batch axis, the groups change nothing.

    Args:
        lhs, rhs: The factors.
        group_sizes: A vector of `g` integers. Or a vector for each index of the batch axes, and
            then of the axes that have the ragged one's role and come before it. Elements after the
            last group add nothing.
        ragged_dot_dimension_numbers: The roles of the axes.
        precision, preferred_element_type, out_sharding: As in `dot_general`.
        group_offset: Must be None.

    Returns:
        An array with the axes that `dot_general` gives, less the group axis of `rhs`. If the ragged
        axis is contracted, it has one more axis in front, of size `g`.
    """
    name, numbers = "ragged_dot_general", ragged_dot_dimension_numbers
    if group_offset is not None:
        raise ArgumentError(f"{name}: group_offset is not supported.\nSlice rhs and group_sizes.")
    if not isinstance(numbers, RaggedDotDimensionNumbers):
        raise ArgumentError(f"{name}: needs RaggedDotDimensionNumbers, got {numbers!r:.60}.")
    if len(numbers.lhs_ragged_dimensions) != 1:
        raise ArgumentError(
            f"{name}: lhs must have one ragged axis, got {list(numbers.lhs_ragged_dimensions)}."
        )
    contracting, batch = as_pairs(numbers.dot_dimension_numbers, name)

    def multiply(x: Array, y: Array, dtype: DType | None) -> Array:
        def composition(*operands: Value) -> list[Value]:
            product = ragged_product(
                *operands,
                contracting=contracting,
                batch=batch,
                ragged=numbers.lhs_ragged_dimensions[0],
                group_axes=tuple(numbers.rhs_group_dimensions),
                precision=as_precision(precision, name),
                dtype=dtype,
            )
            return [product]

        return apply_composition(composition, x, y, as_array(group_sizes, name))[0]

    x, y = of_one_dtype(name, (lhs, rhs))
    x, y, preferred = in_one_dtype(x, y, preferred_element_type)
    return placed(multiply_as(name, x, y, preferred, multiply), name, None, out_sharding)
