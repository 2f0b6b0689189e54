"""What all factorisations have in common.

Their NumPy rules call the LAPACK routines that compiled programs call on the CPU, in the same
precision, so the two make the same choices of signs and pivots. `numpy.linalg` would not.
"""

import abc
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.builder import bind_all
from txpr.errors import DTypeError, ShapeError
from txpr.primitive import Primitive, Types, Values
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import DTYPES, ArrayType, DType, Flags, NDArray

# The dtypes that LAPACK knows, and its letter for each.
LETTERS = {DTYPES["f32"]: "s", DTYPES["f64"]: "d", DTYPES["c64"]: "c", DTYPES["c128"]: "z"}
_FOR_COMPLEX = {"orgqr": "ungqr", "syevd": "heevd"}


def routine_name(name: str, dtype: DType) -> str:
    """LAPACK's name for the routine that it calls `name` for real numbers."""
    return LETTERS[dtype] + (_FOR_COMPLEX.get(name, name) if dtype.kind == "c" else name)


@functools.cache
def routine(name: str, dtype: DType) -> Any:
    from scipy.linalg import blas, lapack

    return getattr(blas if name == "trsm" else lapack, routine_name(name, dtype))


def check_matrix(name: str, x: ArrayType, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
        matrix = "square matrix" if square else "matrix"
        raise ShapeError(
            f"{name}: expected a {matrix}, or a stack of them in the last two axes, got {x}."
        )


def check_lapack_dtype(name: str, x: ArrayType) -> None:
    if x.dtype not in LETTERS:
        raise DTypeError(
            f"{name}: the operand must be float32, float64 or complex, got {x}.\n"
            "Convert it with astype."
        )


class Factorisation(Primitive):
    """A function of one matrix. Where it fails, its inexact results for that matrix are NaN."""

    needs_square = False
    # An iteration may never end on NaN or infinity, so such a matrix fails without one.
    is_iterative = False
    # Roughly, as a multiple of the longer side times the square of the shorter.
    work = 1.0

    @abc.abstractmethod
    def factor(self, *args: Any, **params: Any) -> Sequence[NDArray]:
        """`(matrix, **params)`: the results for one matrix that is not empty; none on failure."""

    @abc.abstractmethod
    def jvp(self, *args: Any, **params: Any) -> tuple[Values, Sequence[Tangent]]:
        """`(a, da, **params)`: the results and their tangents."""

    def operand(self, types: Types) -> ArrayType:
        if len(types) != 1:
            raise ShapeError(f"{self.name}: takes one operand, got {len(types)}.")
        check_matrix(self.name, types[0], self.needs_square)
        check_lapack_dtype(self.name, types[0])
        return types[0]

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        (a,) = arrays
        types = self.infer_types([ArrayType(a.shape, a.dtype)], (), **params)
        if not a.size:
            return [_of_empty(type) for type in types]
        results = [np.full(t.shape, np.nan if t.is_inexact else 0, t.dtype) for t in types]
        for index in np.ndindex(a.shape[:-2]):
            if not self.is_iterative or np.isfinite(a[index]).all():
                for result, part in zip(results, self.factor(a[index], **params), strict=False):
                    result[index] = part
        return results

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        return self.jvp(*primals, *tangents, **op.params)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        return bind_all(self.name, operands, **op.params), (True,) * len(op.results)

    def count_flops(self, op: Op) -> int:
        (a,) = op.operands
        return math.ceil(self.work * a.type.size * min(a.shape[-2:]))

    def independent_axes(self, op: Op) -> int:
        return op.operands[0].ndim - 2


def _of_empty(type: ArrayType) -> NDArray:
    """A result of factoring an empty matrix: empty too, or else an identity order or basis."""
    if not type.size:
        return np.zeros(type.shape)
    size = type.shape[-1]
    return np.broadcast_to(np.eye(size) if type.is_inexact else np.arange(size), type.shape)
