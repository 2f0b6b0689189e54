"""The plan for a `dot_general`, as a stack of matrix products, which native/product.cc runs."""

import enum
from typing import NamedTuple

from lowering.kernels.plan import Plan, UnplannableError, planner
from lowering.kernels.rounding import VECTOR, divide_up, round_up
from lowering.kernels.views import FLOATS, NARROW_FLOATS, Axis, View, size_of, written
from txpr.primitives.dot import free_axes
from txpr.tape import Op
from txpr.types import F32

# Up to this many rows, a matrix is streamed. With contiguous rows of 16 bits it is twice as many.
_MAX_FEW_ROWS = 8
_MAX_PARTS = 4
# As in native/product_streams.cc: the most sums and columns to which one task adds scaled rows, and
# the elements that are worth a task.
_MAX_SUMS, _MAX_COLUMNS, _MIN_TASK_ELEMENTS = 2**14, 5120, 48 * 1024
# Up to this many rows, columns and terms, choosing blocks takes longer than multiplying.
MAX_SMALL_SIDE = 16


class Method(enum.IntEnum):
    """As in native/product.cc."""

    BLOCKS = 0
    SCALED_ROWS = 1
    INNER_PRODUCTS = 2
    SMALL_MATRICES = 3


class Matrices(NamedTuple):
    """`result = left @ right`. The axes of each view are its matrices, rows and columns."""

    left: View
    right: View
    result: View

    @property
    def sizes(self) -> tuple[int, ...]:
        """The matrices, rows and columns of the result, and the terms of each sum."""
        return (*map(size_of, self.result.axes), size_of(self.left.axes[2]))

    def transposed(self) -> "Matrices":
        """The same product, as `result.T = right.T @ left.T`."""
        right, left, result = (x._replace(axes=(x.axes[0], x.axes[2], x.axes[1])) for x in self)
        return Matrices(left, right, result)


@planner
def product(plan: Plan) -> None:
    """For a body that reads two views, multiplies them, and may move and round the result."""
    dot, result = _product_and_result(plan)
    matrices = _as_matrices(dot, plan.views[dot.operands[0]], plan.views[dot.operands[1]], result)
    if any(x.array is None or x.array.dtype not in FLOATS for x in matrices):
        raise UnplannableError
    method, matrices = _fastest(matrices)
    count, rows, columns, _ = matrices.sizes
    parts, pitch = _parts(method, matrices), round_up(columns, VECTOR)
    if parts > 1:
        plan.workspace_bytes = 4 * count * parts * rows * pitch
    plan.add(method, parts, pitch)
    plan.add_operand(matrices.left)
    plan.add_operand(matrices.right)
    plan.add_result(matrices.result)


def _product_and_result(plan: Plan) -> tuple[Op, View]:
    """The `dot_general` behind the body's output, and where its elements go in that."""
    if len(plan.body.outputs) != 1 or plan.body.has_effects:
        raise UnplannableError
    (output,) = plan.body.outputs
    moves: list[Op] = []
    op = plan.producers.get(output)
    while op is not None and (op.name in ("reshape", "transpose") or is_rounding(op)):
        if not is_rounding(op):
            moves.insert(0, op)
        op = plan.producers.get(op.operands[0])
    if op is None or op.name != "dot_general" or op.results[0].dtype not in FLOATS:
        raise UnplannableError
    is_empty = not all(x.type.size for x in op.operands)
    if is_empty or (view := written(op.results[0], moves)) is None:
        raise UnplannableError
    return op, view._replace(array=output)


def is_rounding(op: Op) -> bool:
    """Whether `op` converts float32 to 16 bits, as writing a result can."""
    is_conversion = op.name == "convert_element_type"
    return is_conversion and op.operands[0].dtype == F32 and op.results[0].dtype in NARROW_FLOATS


def _as_matrices(dot: Op, left: View, right: View, result: View) -> Matrices:
    contracting, batch = dot.params["contracting"], dot.params["batch"]
    rows, columns = (free_axes(x.ndim, i, contracting, batch) for i, x in enumerate(dot.operands))
    # The terms may be taken in any order, and that of the larger operand's memory has longest runs.
    side = 0 if dot.operands[0].type.size >= dot.operands[1].type.size else 1
    larger = (left, right)[side]
    pairs = sorted(zip(*contracting, strict=True), key=lambda x: -_stride(larger.axes[x[side]]))
    first, last = len(batch[0]), len(batch[0]) + len(rows)
    return Matrices(
        left.grouped(batch[0], rows, [i for i, _ in pairs]),
        right.grouped(batch[1], [i for _, i in pairs], columns),
        result.grouped(range(first), range(first, last), range(last, len(result.axes))),
    )


def _is_float32(view: View) -> bool:
    return view.array is not None and view.array.dtype == F32


def _stride(axis: Axis) -> int:
    return axis[-1].stride if axis else 1


def _fastest(matrices: Matrices) -> tuple[Method, Matrices]:
    """The method for a product, and the product or its transpose, whichever suits that."""
    _, rows, columns, depth = matrices.sizes
    if small := [x for x in (matrices, matrices.transposed()) if _are_small(x)]:
        return Method.SMALL_MATRICES, small[0]
    wide = matrices if rows <= columns else matrices.transposed()
    few, many = sorted((rows, columns))
    _, down, across = wide.right.axes
    if len(down) <= 1 and len(across) <= 1:
        # The lanes of each sum must be added up, which only a long one repays.
        if _stride(down) == 1 and few <= _MAX_FEW_ROWS and depth >= 8 * few:
            return Method.INNER_PRODUCTS, wide
        most = _MAX_FEW_ROWS if _is_float32(wide.right) else 2 * _MAX_FEW_ROWS
        # Blocks are read in place only if their rows are whole vectors.
        is_packed = many > VECTOR and many % VECTOR != 0 and few <= _MAX_FEW_ROWS // 2
        is_large = many >= 3 * VECTOR and (few == 1 or many * depth >= 2**14)
        if _stride(across) == 1 and few <= most and (is_large or is_packed):
            return Method.SCALED_ROWS, wide
    return Method.BLOCKS, min(matrices, matrices.transposed(), key=_time_in_blocks)


def _are_small(matrices: Matrices) -> bool:
    """Whether they are a stack for native/product_small.cc."""
    count, rows, columns, depth = matrices.sizes
    is_plain = all(_is_float32(x) and max(map(len, x.axes[1:])) <= 1 for x in matrices)
    has_rows = columns > 1 and _stride(matrices.result.axes[2]) == 1
    return count > 1 and max(rows, columns, depth) <= MAX_SMALL_SIDE and is_plain and has_rows


def _time_in_blocks(matrices: Matrices) -> float:
    """Roughly, in multiplications. Columns come in whole vectors, and most layouts need a copy."""
    _, rows, columns, depth = matrices.sizes
    left, right, result = matrices

    def copying(view: View) -> int:
        return 6 if _stride(view.axes[2]) == 1 else 14 if _stride(view.axes[1]) == 1 else 60

    def unless_in_place(view: View) -> int:
        is_plain = _is_float32(view) and copying(view) == 6
        return 0 if is_plain and max(map(len, view.axes[1:])) <= 1 else copying(view)

    # With one vector of columns, each multiplication has a load of its own.
    padded = max(round_up(columns, VECTOR), 1.25 * VECTOR)
    return (
        rows * depth * (padded + unless_in_place(left))
        + depth * columns * copying(right)
        + rows * columns * 2 * unless_in_place(result)
    )


def _parts(method: Method, matrices: Matrices) -> int:
    """Into how many parts each sum is cut, for threads to share where the result is too small."""
    count, rows, columns, depth = matrices.sizes
    if method == Method.SCALED_ROWS:
        # Each thread then reads whole rows, which lie together.
        pieces = count * divide_up(columns, min(_MAX_SUMS // rows, _MAX_COLUMNS))
        tasks = depth * columns * (1 + rows // 4) // _MIN_TASK_ELEMENTS
        most = min(depth // (16 * rows), tasks, max(2, depth * columns // 2**18))
    elif method == Method.INNER_PRODUCTS:
        pieces, most = count * divide_up(columns, 32), depth // 2**12
    else:
        # Adding up the parts must take less time than packing an operand again would.
        pieces = count * divide_up(rows * columns, 2**16)
        most = min(depth // 256, depth // (2 * max(rows, columns)), rows * columns * depth // 2**18)
    parts = min(_MAX_PARTS // pieces, most)
    return 1 << (parts.bit_length() - 1) if parts else 1
