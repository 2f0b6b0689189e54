"""Multiply a large matrix by a few vectors without copying it, as in decoding a token at a time.

The time of such a product is that of reading the matrix. But XLA first packs a right operand,
widens one of 16 bits, and transposes one whose batch axes do not come first. So put the matrix on
the left if its rows are what is summed, or else give a library reduction the products, as that
reads any layout and widens as it goes.
"""

from lowering.tuning import costs
from lowering.tuning.idioms import materialize
from lowering.tuning.patterns import made_by
from lowering.tuning.products.factors import Factor, factors, is_in_float32, is_narrow, multiplied
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import broadcast, convert, reshape, total, transpose
from txpr.lists import at
from txpr.types import F32
from txpr.values import Fixed, Value

# With more rows, packing the matrix pays for itself.
_MAX_ROWS = 32
# XLA packs a smaller matrix sooner than it transposes the few rows twice, whatever the cache.
_MIN_PACKED = 2**18
# Below these, the extra kernels or the library's work on each row take longer than the copy.
_MIN_SIZE = costs.KERNEL // 2
_MIN_ROW = 4 * costs.SHORT_AXIS


@rewrite(made_by("dot_general", where=is_in_float32), Phase.KERNELS)
def few_rows(match: Match) -> Outcome:
    op, (left, right) = match.op, factors(match)
    few, matrix = (left, right) if left.rows <= right.rows else (right, left)
    x, result = matrix.x, op.results[0]
    if not 0 < few.rows <= _MAX_ROWS or x.type.size < 2:
        return None
    long = [axis for axis, size in enumerate(x.shape) if size > 1]
    batch = [axis for axis in long if axis in matrix.batch]
    is_copied = is_narrow(x) or (batch != long[: len(batch)] and matrix.innermost in matrix.free)
    if few.rows == 1 and is_copied:
        return Proposal(
            lambda: [convert(reshape(_summed(few, matrix, long), result.shape), result.dtype)],
            _objection(matrix),
        )
    is_packed = bool(batch) if few.rows == 1 else not batch
    if not is_packed or matrix is not right or matrix.innermost not in matrix.summed:
        return None
    objection = _objection(matrix)
    if not objection and few.rows > 1 and x.type.size < _MIN_PACKED:
        objection = "the matrix is packed in less time than the rows are transposed"
    return Proposal(lambda: [multiplied(op, left, right, exchanged=True)], objection)


def _objection(matrix: Factor) -> str | None:
    if matrix.x.type.size < _MIN_SIZE:
        return "the matrix is small"
    if min(matrix.x.shape[matrix.innermost], matrix.rows, matrix.depth) < _MIN_ROW:
        return "the matrix is thin"
    return "the matrix is a constant" if isinstance(matrix.x, Fixed) else None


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
    sums = materialize(total(x * broadcast(materialize(y), shape, dims), summed))
    kept = [axis for axis in long if axis not in matrix.summed]
    return transpose(sums, [kept.index(i) for i in matrix.batch + matrix.free if i in kept])
