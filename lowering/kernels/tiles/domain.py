"""The stack of matrices over which a `tiles` kernel runs, and what each operation asks of it.

Every value of a kernel has an element for each element of the stack, or for each row, in row-major
order and whatever its shape. So a reshape costs nothing, and only reductions and products fix where
a row or a matrix ends.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from lowering.kernels.plan import ELEMENTS
from lowering.kernels.tiles.nodes import Combiner, Extent
from lowering.kernels.views import FLOATS, Factor, View
from txpr.tape import Op
from txpr.types import BOOL, I32, DType

# A longer row would not stay in the second cache between its reduction and its uses.
_MAX_ROW = 2**17
# A tile takes several matrices of up to this size, each as a band of its rows.
_MAX_BAND = 2**11

_OF_FLOATS = {
    "reduce_sum": Combiner.ADD,
    "reduce_max": Combiner.MAXIMUM,
    "reduce_min": Combiner.MINIMUM,
}
_OF_INDICES = {"argmax": Combiner.ARGMAX, "argmin": Combiner.ARGMIN}
_COMBINERS: dict[DType, dict[str, Combiner]] = {
    **dict.fromkeys(FLOATS, _OF_FLOATS),
    BOOL: {"reduce_and": Combiner.AND, "reduce_or": Combiner.OR},
    I32: {"reduce_sum": Combiner.ADD_INTEGERS},
}


class Domain(NamedTuple):
    """A stack of `size` elements. The other sizes are 0 while nothing has fixed them."""

    size: int
    matrices: int = 0
    columns: int = 0
    # Whether rows are reduced, so that a value may have an element for each.
    has_rows: bool = False
    # Whether something is summed over all elements, which cannot be done to a value for each row.
    has_totals: bool = False

    def joined(self, other: "Domain") -> "Domain | None":
        """The domain of a kernel for the operations of both, if there is one."""
        if self == other:
            return self
        if self.size != other.size:
            small, large = sorted((self, other))
            is_by_row = large.has_rows and small == Domain(large.size // large.columns)
            return large if is_by_row else None
        matrices, columns = self.matrices or other.matrices, self.columns or other.columns
        if other.matrices not in (0, matrices) or other.columns not in (0, columns):
            return None
        if self.size % ((matrices or 1) * (columns or 1)):
            return None
        has_rows, has_totals = self.has_rows or other.has_rows, self.has_totals or other.has_totals
        return Domain(self.size, matrices, columns, has_rows, has_totals)

    @property
    def has_bands(self) -> bool:
        """Whether its matrices are so small that a kernel without products takes them for one."""
        return self.matrices > 1 and self.size <= _MAX_BAND * self.matrices

    def is_spread(self, view: View) -> bool:
        """Whether `view` repeats a value with an element for each row along those rows."""
        if not self.has_rows or view.array is None or view.shifts:
            return False
        rows = self.size // self.columns
        return view.array.type.size == rows and view.flat == (
            Factor(rows, 1),
            Factor(self.columns, 0),
        )


def common_domain(domains: Iterable[Domain]) -> Domain | None:
    """The domain of a kernel for the operations of all `domains`, if there is one."""
    # A domain for each row joins only one whose rows are known, so those come first.
    ordered = sorted(domains, key=lambda x: (x.size, x.has_rows), reverse=True)
    common = ordered[0] if ordered else None
    for other in ordered[1:]:
        common = common and common.joined(other)
    return common


class Reduction(NamedTuple):
    combiner: Combiner
    # Of the result, where a scalar is one for each matrix.
    extent: Extent
    domain: Domain


def combiner_of(op: Op) -> Combiner | None:
    """How the kernel combines elements for `op`, if that is a reduction that it knows."""
    return _COMBINERS.get(op.operands[0].dtype, {}).get(op.primitive.name) if op.operands else None


def reduction_of(op: Op) -> Reduction | None:
    """How the kernel runs `op`, if that reduces one run of neighbouring axes."""
    if op.primitive.name in _OF_INDICES:
        return _search(op)
    combiner = combiner_of(op)
    return None if combiner is None else _along(op, op.params["axes"], combiner)


def _search(op: Op) -> Reduction | None:
    """The index of an extremum cannot be put together from parts, so a tile must hold its axis."""
    if op.operands[0].dtype not in FLOATS or op.results[0].dtype != I32:
        return None
    found = _along(op, [op.params["axis"]], _OF_INDICES[op.primitive.name])
    return found if found and (found.extent is Extent.ROW or found.domain.has_bands) else None


def _along(op: Op, reduced: Iterable[int], combiner: Combiner) -> Reduction | None:
    shape, size = op.operands[0].shape, op.operands[0].type.size
    axes = [axis for axis in reduced if shape[axis] > 1]
    if not axes or not size:
        return None
    before, after = math.prod(shape[: min(axes)]), math.prod(shape[max(axes) + 1 :])
    if before * after != op.results[0].type.size:
        return None
    # One result for the whole stack can be gathered from any number of matrices.
    matrices = before if before > 1 else 0
    if after > 1:
        return Reduction(combiner, Extent.COLUMN, Domain(size, matrices, after))
    if before == 1 or size // before > _MAX_ROW:
        return Reduction(combiner, Extent.SCALAR, Domain(size, matrices, has_totals=True))
    return Reduction(combiner, Extent.ROW, Domain(size, 0, size // before, has_rows=True))


def joins_equal_parts(op: Op) -> bool:
    """Whether `op` is a concatenation that a kernel can write, a part for each of its values."""
    if op.primitive.name != "concatenate" or op.results[0].dtype not in ELEMENTS:
        return False
    return len({x.shape for x in op.operands}) == 1 and op.results[0].type.size > 0
