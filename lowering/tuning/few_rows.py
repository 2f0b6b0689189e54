"""Multiply a large matrix by a few vectors without copying it, as in decoding a token at a time.

The time of such a product is that of reading the matrix. But XLA first packs a right operand,
widens one of 16 bits, and transposes one whose batch axes do not come first. So put the matrix on
the left if its rows are what is summed, or else give a library reduction the products, as that
reads any layout and widens as it goes.
"""

from lowering.tuning import costs
from lowering.tuning.factors import Factor, factors, is_narrow, multiplied
from lowering.tuning.frame import local, stored
from txpr.builder import bind
from txpr.compose import broadcast, convert, reshape, total, transpose
from txpr.lists import at
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import F32, accumulator
from txpr.values import Fixed, Value

# With more rows, packing the matrix pays for itself.
_MAX_ROWS = 32
# A smaller matrix is copied within a core's own cache, sooner than the few rows are turned twice.
_MIN_PACKED = 2**18
_MIN_SIZE = costs.KERNEL // 2
_MIN_ROW = 4 * costs.SHORT_AXIS


@local("dot_general")
def few_rows(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name != "dot_general" or accumulator(op.results[0].dtype) != F32:
        return None
    left, right = factors(op, operands, producer)
    few, matrix = (left, right) if left.rows <= right.rows else (right, left)
    x, result = matrix.x, op.results[0]
    if x.type.size < _MIN_SIZE or isinstance(x, Fixed) or not 0 < few.rows <= _MAX_ROWS:
        return None
    if min(x.shape[matrix.innermost], matrix.rows, matrix.depth) < _MIN_ROW:
        return None

    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    batch = [axis for axis in long if axis in matrix.batch]
    is_copied = is_narrow(x) or (batch != long[: len(batch)] and matrix.innermost in matrix.free)
    if few.rows == 1 and is_copied:
        return [convert(reshape(_summed(few, matrix, long), result.shape), result.dtype)]
    is_packed = bool(batch) if few.rows == 1 else not batch and x.type.size >= _MIN_PACKED
    if is_packed and matrix is right and matrix.innermost in matrix.summed:
        return [multiplied(op, left, right, exchanged=True)]
    return None


def _summed(vector: Factor, matrix: Factor, long: list[int]) -> Value:
    """With only the `long` axes of the matrix, as one of size 1 slows the library fourfold."""
    shape = at(matrix.x.shape, long)
    partners = dict(zip(matrix.batch + matrix.summed, vector.batch + vector.summed, strict=True))
    order = [partners[axis] for axis in sorted(partners)]
    dims = [place for place, axis in enumerate(long) if axis in partners]
    y = reshape(transpose(convert(vector.x, F32), (*order, *vector.free)), at(shape, dims))
    # Unless it waits for the vector, XLA widens it before a loop, which then reads twice as much.
    x = bind("store", matrix.x, y) if is_narrow(matrix.x) else matrix.x
    x = reshape(convert(x, F32), shape)
    summed = [place for place, axis in enumerate(long) if axis in matrix.summed]
    sums = stored(total(x * broadcast(stored(y), shape, dims), summed))
    kept = [axis for axis in long if axis not in matrix.summed]
    return transpose(sums, [kept.index(i) for i in matrix.batch + matrix.free if i in kept])
