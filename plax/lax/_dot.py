"""The general matrix product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from plax._base.precision import (
    ALGORITHMS,
    Algorithm,
    DotAlgorithm,
    DotAlgorithmPreset,
    Precision,
    PrecisionLike,
    precision_or_algorithm,
    without_algorithm,
)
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
from txpr.primitives.dot import Pairs
from txpr.types import (
    DTYPE_NAMES,
    F32,
    FLOAT,
    INEXACT,
    INTEGER,
    KINDS,
    DType,
    accumulator,
    bit_width,
)

__all__ = [
    "DotAlgorithm",
    "DotAlgorithmPreset",
    "DotDimensionNumbers",
    "Precision",
    "PrecisionLike",
    "batch_matmul",
    "dot",
    "dot_general",
]

_Pairs: TypeAlias = tuple[Sequence[int], Sequence[int]]
DotDimensionNumbers: TypeAlias = tuple[_Pairs, _Pairs]


def as_pairs(dimension_numbers: Any, name: str) -> tuple[Pairs, Pairs]:
    """The contracting and the batch axes of a product, as tuples."""
    try:
        (a, b), (c, d) = dimension_numbers
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{name}: dimension_numbers must be ((lhs contracting, rhs contracting), "
            f"(lhs batch, rhs batch)), got {dimension_numbers!r}."
        ) from None
    return (as_ints(a, name), as_ints(b, name)), (as_ints(c, name), as_ints(d, name))


def apply_product(
    primitive: str, x: Array, y: Array, precision: str, preferred: DTypeLike, **params: Any
) -> Array:
    """Apply `dot_general` or `conv`, with the result in the `preferred` dtype if there is one."""

    def multiply(x: Array, y: Array, dtype: DType | None) -> Array:
        return apply(primitive, x, y, **params, precision=precision, dtype=dtype)

    return multiply_as(primitive, x, y, preferred, multiply)


def _promotable(dtype: DType) -> DType:
    """`dtype`, or a whole byte in place of an integer that is too narrow to be promoted."""
    return accumulator(dtype) if KINDS[dtype] in INTEGER else dtype


def multiply_as(
    name: str,
    x: Array,
    y: Array,
    preferred: DTypeLike,
    multiply: Callable[[Array, Array, DType | None], Array],
) -> Array:
    """A product in the `preferred` dtype, by a `multiply` that can only widen within one kind."""
    wanted = as_dtype(preferred, x.dtype)
    if KINDS[wanted] != x.type.kind and x.dtype == y.dtype:
        x, y = (cast(v, _promotable(v.dtype)) for v in (x, y))
        x, y, _ = promote(name, (x, y, from_number(0, wanted, False)))
    is_wider = KINDS[wanted] == x.type.kind and bit_width(wanted) > bit_width(x.dtype)
    product = multiply(x, y, wanted if is_wider else None)
    return product if preferred is None else cast(product, wanted)


def in_one_dtype(x: Array, y: Array, preferred: DTypeLike) -> tuple[Array, Array, DTypeLike]:
    """Factors of one dtype, and the dtype to prefer for their product."""
    if x.dtype == y.dtype:
        return x, y, preferred
    result = as_dtype(preferred, max(x.dtype, y.dtype, key=_generality))
    exact = _holding_both(_promotable(x.dtype), _promotable(y.dtype))
    return cast(x, exact), cast(y, exact), result


def _by_algorithm(algorithm: Algorithm, x: Array, y: Array, result: DType, **axes: Pairs) -> Array:
    """The product of real floats, rounded and summed as the `algorithm` lays down."""
    factors, sums = algorithm.factors, result if algorithm.sums is None else algorithm.sums
    if factors == "f8":
        if x.dtype.itemsize > 1 or y.dtype.itemsize > 1:
            raise ArgumentError(
                f"dot_general: this algorithm multiplies float8, got {x.type} and {y.type}.\n"
                "Convert the factors with astype."
            )
        x, y, _ = in_one_dtype(x, y, None)
    elif factors in ("f32", "f64"):
        x, y = cast(x, sums), cast(y, sums)
    elif not DTYPE_NAMES[x.dtype] == DTYPE_NAMES[y.dtype] == factors:
        product = apply("rounded_dot", cast(x, F32), cast(y, F32), precision=factors, **axes)
        return cast(cast(product, sums), result)
    return cast(apply_product("dot_general", x, y, "highest", sums, **axes), result)


def _generality(dtype: DType) -> tuple[int, int, int]:
    """Orders dtypes by their kind, and then by their range."""
    kind = KINDS[dtype]
    exponent_bits = ml_dtypes.finfo(dtype).nexp if kind in INEXACT else 0
    return "buifc".find(kind), exponent_bits, bit_width(dtype)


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
            `default_matmul_precision`. The CPU always uses all bits. A `DotAlgorithmPreset`, its
            name or a `DotAlgorithm` instead fixes the rounding on every platform.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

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
    contracting, batch = as_pairs(dimension_numbers, "dot_general")
    axes = {"contracting": contracting, "batch": batch}
    method = precision_or_algorithm(precision, "dot_general")
    if method in ALGORITHMS and x.type.kind == y.type.kind == FLOAT:
        result = as_dtype(preferred_element_type, max(x.dtype, y.dtype, key=_generality))
        product = _by_algorithm(ALGORITHMS[method], x, y, result, **axes)
    else:
        x, y, preferred = in_one_dtype(x, y, preferred_element_type)
        product = apply_product("dot_general", x, y, without_algorithm(method), preferred, **axes)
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
            `default_matmul_precision`. The CPU always uses all bits. A `DotAlgorithmPreset`
            instead fixes the rounding on every platform.
        preferred_element_type: The dtype of the result. If it is wider than the operands, the
            products are summed in it.
        dimension_numbers: The contracting and batch axes, as `dot_general` takes them. With these,
            the factors may have any rank.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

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
