"""Matrix algebra on values, for rules and expansions. Other axes are a batch."""

import functools
import math
import operator

from txpr.axes import Padded
from txpr.builder import bind
from txpr.compose import broadcast, convert, iota, move_axis, select, slice_axis, total, unreduce
from txpr.padding import is_real
from txpr.primitives.windows import Windows
from txpr.types import I32, ArrayType
from txpr.values import Literal, Value


def conjugate(x: Value) -> Value:
    return bind("conj", x) if x.type.kind == "c" else x


def real(x: Value) -> Value:
    return bind("real", x) if x.type.kind == "c" else x


def is_finite(x: Value) -> Value:
    parts = [bind("real", x), bind("imag", x)] if x.type.kind == "c" else [x]
    return functools.reduce(operator.and_, (bind("abs", part) < math.inf for part in parts))


def transposed(x: Value) -> Value:
    return move_axis(x, x.ndim - 1, x.ndim - 2)


def adjoint(x: Value) -> Value:
    return conjugate(transposed(x))


def product(first: Value, *rest: Value) -> Value:
    """The matrix product, from the left and in full precision."""
    batch = tuple(range(first.ndim - 2))
    axes = {"contracting": ((first.ndim - 1,), (first.ndim - 2,)), "batch": (batch, batch)}
    for factor in rest:
        first = bind("dot_general", first, factor, **axes, precision="highest")
    return first


def rows(x: Value, start: int, stop: int | None = None) -> Value:
    return slice_axis(x, start, x.shape[-2] if stop is None else stop, x.ndim - 2)


def columns(x: Value, start: int, stop: int | None = None) -> Value:
    return slice_axis(x, start, x.shape[-1] if stop is None else stop, x.ndim - 1)


def resized(x: Value, height: int, width: int) -> Value:
    """`x` cropped, or filled with zeros, below and to the right."""
    if x.shape[-2:] == (height, width):
        return x
    growth = (*[0] * (x.ndim - 2), height - x.shape[-2], width - x.shape[-1])
    zero = Literal(ArrayType((), x.dtype), 0)
    return bind("pad", x, zero, padding=tuple((0, after, 0) for after in growth))


def row_numbers(x: Value) -> Value:
    return iota(x.shape, x.ndim - 2, I32)


def column_numbers(x: Value) -> Value:
    return iota(x.shape, x.ndim - 1, I32)


def on_diagonal(x: Value) -> Value:
    return row_numbers(x).equals(column_numbers(x))


def continued_by_identity(a: Padded) -> Value:
    """A padded square matrix as one whose factors, and solutions, start with those of the real."""
    mask = is_real(a.axes, range(a.value.ndim - 2, a.value.ndim))
    if mask is None:
        return a.value
    return select(mask, a.value, convert(on_diagonal(a.value), a.value.dtype))


def rows_in_place(order: Padded) -> Value:
    """Padded pivots, or a padded order of rows, made to leave the rows of the padding in place."""
    mask = is_real(order.axes, [order.value.ndim - 1])
    return order.value if mask is None else select(mask, order.value, column_numbers(order.value))


def triangle(x: Value, lower: bool, strict: bool = False) -> Value:
    """One triangle of `x`, without the diagonal if `strict`, and zeros elsewhere."""
    far, near = row_numbers(x), column_numbers(x)
    if not lower:
        far, near = near, far
    return select(far > near if strict else far >= near, x, 0)


def diagonal(x: Value) -> Value:
    """The diagonal of a square matrix."""
    return total(select(on_diagonal(x), x, 0), [x.ndim - 1])


def hermitian(x: Value, lower: bool) -> Value:
    """The Hermitian matrix that one triangle of `x` stands for."""
    half = triangle(x, lower, strict=True)
    return select(on_diagonal(x), convert(real(x), x.dtype), half + adjoint(half))


def per_row(vector: Value, like: Value) -> Value:
    """A matrix shaped as `like` whose row `i` is `vector[i]` throughout."""
    return unreduce(vector, like.shape, (like.ndim - 1,))


def per_column(vector: Value, like: Value) -> Value:
    return unreduce(vector, like.shape, (like.ndim - 2,))


def per_matrix(scalar: Value, like: Value) -> Value:
    return broadcast(scalar, like.shape, range(scalar.ndim))


def _row_windows(x: Value) -> dict[str, tuple[int, ...]]:
    axis, batch = x.ndim - 2, tuple(range(x.ndim - 2))
    return Windows((axis + 1,), (axis,), (axis,), batch, batch)._asdict()


def take_rows(x: Value, order: Value) -> Value:
    """The matrix whose row `i` is row `order[i]` of `x`."""
    if not x.type.size:
        return x
    indices = broadcast(order, (*order.shape, 1), range(order.ndim))
    return bind("gather", x, indices, sizes=(*[1] * order.ndim, x.shape[-1]), **_row_windows(x))


def put_rows(x: Value, order: Value) -> Value:
    """Undo `take_rows` by a permutation."""
    if not x.type.size:
        return x
    indices = broadcast(order, (*order.shape, 1), range(order.ndim))
    return bind("scatter", x, indices, x, update="set", unique=True, **_row_windows(x))


def take_columns(x: Value, order: Value) -> Value:
    return transposed(take_rows(transposed(x), order))


def divide_left(a: Value, b: Value, lower: bool, unit: bool = False) -> Value:
    """`inv(a) @ b` for a triangular `a`."""
    return bind("triangular_solve", a, b, lower=lower, unit=unit)


def divide_right(b: Value, a: Value, lower: bool) -> Value:
    """`b @ inv(a)` for a triangular `a`."""
    return transposed(bind("triangular_solve", a, transposed(b), lower=lower, transposed=True))
