"""The general matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from plax._base.precision import Precision, PrecisionLike, as_precision
from plax._core.array import Array, ArrayLike
from plax._core.coercion import from_number
from plax._core.dispatch import apply
from plax._core.dtypes import DTypeLike, as_dtype, is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast, promote
from plax._core.static_arguments import as_ints
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.lax._operands import OutSharding, of_one_dtype
from txpr.types import INEXACT, KINDS, DType

__all__ = [
    "DotDimensionNumbers",
    "Precision",
    "PrecisionLike",
    "batch_matmul",
    "dot",
    "dot_general",
]

_Pairs: TypeAlias = tuple[Sequence[int], Sequence[int]]
DotDimensionNumbers: TypeAlias = tuple[_Pairs, _Pairs]


def apply_product(
    primitive: str,
    x: Array,
    y: Array,
    precision: PrecisionLike,
    preferred: DTypeLike,
    **params: Any,
) -> Array:
    """Apply `dot_general` or `conv`, with the result in the `preferred` dtype if there is one."""
    wanted = as_dtype(preferred, x.dtype)
    if KINDS[wanted] != x.type.kind and x.dtype == y.dtype:
        x, y, _ = promote(primitive, (x, y, from_number(0, wanted, False)))
    is_wider = KINDS[wanted] == x.type.kind and wanted.itemsize > x.dtype.itemsize
    params |= {
        "precision": as_precision(precision, primitive),
        "dtype": wanted if is_wider else None,
    }
    product = apply(primitive, x, y, **params)
    return product if preferred is None else cast(product, wanted)


def _generality(dtype: DType) -> tuple[int, int, int]:
    """Orders dtypes by their kind, and then by their range."""
    kind = KINDS[dtype]
    exponent_bits = ml_dtypes.finfo(dtype).nexp if kind in INEXACT else 0
    return "buifc".find(kind), exponent_bits, dtype.itemsize


def _holding_both(a: DType, b: DType) -> DType:
    """The dtype in which operands of two dtypes are multiplied, so that no float is rounded."""
    less, more = sorted((a, b), key=_generality)
    if np.can_cast(less, more):
        return more
    return of_kind(KINDS[more], is_wide(less) or is_wide(more))


@operation
def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    *,
    out_sharding: OutSharding = None,
) -> Array:
    """Multiply two arrays and sum over pairs of axes: the general form of a matrix product.

    `plax.numpy.einsum` says the same with letters.

    Args:
        lhs, rhs: The factors. If their dtypes differ, they are multiplied in one that rounds
            neither's floats.
        dimension_numbers: `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`, four
            sequences of axes that count from 0. The `i`th axis of `lhs` in a pair goes with the
            `i`th of `rhs`, and has its size. Contracting axes are summed over. Along batch axes, a
            separate product is taken at each index.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None leaves the choice to the compiler.

    Returns:
        An array with the batch axes, then the remaining axes of `lhs`, then those of `rhs`. Unless
        a dtype is preferred, it has that of the factors. Of two it has the more general, in the
        order unsigned, signed, floating, complex, and within a kind the one with the wider range.

    Examples:
        >>> from plax import lax, numpy as np
        >>> a, b = np.array([[1, 2], [3, 4]]), np.array([[1, 0], [1, 1]])
        >>> print(lax.dot_general(a, b, (([1], [0]), ([], []))))  # a @ b
        [[3 2]
         [7 4]]

        Attention scores, "bqd,bkd->bqk", from bfloat16 into float32:

        >>> q, k = np.ones((8, 5, 64), "bfloat16"), np.ones((8, 7, 64), "bfloat16")
        >>> axes = ([2], [2]), ([0], [0])
        >>> scores = lax.dot_general(q, k, axes, preferred_element_type="float32")
        >>> print(scores.shape, scores.dtype)
        (8, 5, 7) float32
    """
    x, y = of_one_dtype("dot_general", (lhs, rhs))
    try:
        (a, b), (c, d) = dimension_numbers
    except (TypeError, ValueError):
        raise ArgumentError(
            "dot_general: dimension_numbers must be ((lhs contracting, rhs contracting), "
            f"(lhs batch, rhs batch)), got {dimension_numbers!r}."
        ) from None
    axes = [as_ints(group, "dot_general") for group in (a, b, c, d)]
    pairs = {"contracting": (axes[0], axes[1]), "batch": (axes[2], axes[3])}
    if x.dtype != y.dtype:
        result = as_dtype(preferred_element_type, max(x.dtype, y.dtype, key=_generality))
        exact = _holding_both(x.dtype, y.dtype)
        x, y, preferred_element_type = cast(x, exact), cast(y, exact), result
    product = apply_product("dot_general", x, y, precision, preferred_element_type, **pairs)
    return placed(product, "dot_general", None, out_sharding)


@operation
def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The product of two vectors or matrices, or with `dimension_numbers`, `dot_general`.

    Args:
        lhs, rhs: Arrays of rank 1 or 2. The last axis of `lhs` is contracted with the first of
            `rhs`.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.
        dimension_numbers: The contracting and batch axes, as `dot_general` takes them. With these,
            the factors may have any rank.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None leaves the choice to the compiler.

    Returns:
        A scalar for two vectors, a vector for a matrix and a vector, and a matrix for two matrices.
        Its dtype is as in `dot_general`.
    """
    x, y = of_one_dtype("dot", (lhs, rhs))
    if dimension_numbers is None:
        if not {x.ndim, y.ndim} <= {1, 2}:
            raise ShapeError(
                f"dot: needs vectors or matrices, got {x.type} and {y.type}.\n"
                "Give dimension_numbers, or use plax.numpy.matmul."
            )
        dimension_numbers = ((x.ndim - 1,), (0,)), ((), ())
    return dot_general(
        x, y, dimension_numbers, precision, preferred_element_type, out_sharding=out_sharding
    )


@operation
def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """The matrix products of two stacks of matrices, which are not broadcast.

    Args:
        lhs: An array of shape `(..., m, k)`.
        rhs: An array of shape `(..., k, n)`, with the same first sizes.
        precision: How many bits of float32 an accelerator multiplies: a `Precision`, a name such as
            "highest", or a pair, of which the higher is used. None takes the option
            `default_matmul_precision`. The CPU always uses all bits.

    Returns:
        An array of shape `(..., m, n)`.
    """
    x, y = of_one_dtype("batch_matmul", (lhs, rhs))
    if x.ndim < 2 or x.ndim != y.ndim:
        raise ShapeError(
            f"batch_matmul: needs stacks of matrices of one rank, got {x.type} and {y.type}.\n"
            "Use plax.numpy.matmul, which broadcasts."
        )
    batch = range(x.ndim - 2)
    return dot_general(x, y, (((x.ndim - 1,), (x.ndim - 2,)), (batch, batch)), precision)
