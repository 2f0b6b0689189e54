"""How `lax` prepares operands: weak ones take the others' dtype, and some shapes broadcast."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.sharding import NamedSharding
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import as_array, wide_kinds
from plax._core.dtypes import PYTHON_KINDS
from plax._core.promotion import adopt, broadcast, common_shape, promote, promotion_of
from plax.errors import DTypeError
from txpr.types import INTEGER, DType

__all__ = ["dtype"]

# What the keyword `out_sharding` takes.
OutSharding: TypeAlias = NamedSharding | PartitionSpec | None


def of_one_dtype(name: str, operands: Sequence[Any]) -> list[Array]:
    """Arrays, the weak ones in the dtype of the others. The primitive refuses other mismatches."""
    wide = wide_kinds(operands)
    entered = [x if type(x) in PYTHON_KINDS else as_array(x, name, wide) for x in operands]
    strong = next((x for x in entered if type(x) is Array and not x.weak_type), None)
    if strong is None:
        return promote(name, entered)
    return [adopt(x, strong.dtype, name) for x in entered]


def of_one_shape(name: str, arrays: Sequence[Array]) -> list[Array]:
    """Scalars and axes of size one are broadcast. The primitive refuses other mismatches."""
    shapes = {x.shape for x in arrays if x.ndim}
    shape = max(shapes, default=())
    if len(shapes) > 1:
        if len(set(map(len, shapes))) > 1:
            return list(arrays)
        shape = common_shape(name, [x.shape for x in arrays])
    return [broadcast(x, shape) for x in arrays]


def elementwise_operands(name: str, *operands: Any) -> list[Array]:
    """The operands of the elementwise operation `name`, as arrays of one dtype and one shape."""
    if len(kinds := set(map(type, operands))) > 1 and kinds <= PYTHON_KINDS.keys():
        raise DTypeError(
            f"{name}: operands must have one dtype, got the numbers {operands}.\n"
            "Write them alike, or use plax.numpy, which promotes."
        )
    return of_one_shape(name, of_one_dtype(name, operands))


def check_index_dtypes(name: str, role: str, values: Sequence[Any]) -> None:
    """Raise if integer arrays among `values` differ in width. Those of 64 bits go with any."""
    dtypes = {
        x.dtype.itemsize: x.dtype.name
        for x in values
        if hasattr(x, "dtype") and not getattr(x, "weak_type", False)
        if x.dtype.kind in INTEGER and x.dtype.itemsize < 8
    }
    if len(dtypes) > 1:
        raise DTypeError(
            f"{name}: {role} must have one width, got {' and '.join(dtypes.values())}.\n"
            "Convert them with astype."
        )


@public
def dtype(x: Any) -> DType:
    """The dtype that a value has as an operand of plax.

    Args:
        x: An array, a NumPy array or a Python number.

    Returns:
        A NumPy dtype. Python's numbers and NumPy's 64-bit arrays give one of 32 bits, unless
        `enable_x64` is on.
    """
    return promotion_of([x])[0]
