"""The little that `lax` does for its operands: numbers take the dtype, and scalars the shape."""

from collections.abc import Sequence
from typing import Any

from plax._array import Array
from plax._dtypes import PYTHON_KINDS
from plax._entry import as_array, wide_kinds
from plax._promotion import adopt, broadcast, promote


def of_one_dtype(name: str, operands: Sequence[Any]) -> list[Array]:
    """Arrays, the weak ones in the dtype of the others. The primitive refuses other mismatches."""
    wide = wide_kinds(operands)
    entered = [x if type(x) in PYTHON_KINDS else as_array(x, name, wide) for x in operands]
    strong = next((x for x in entered if type(x) is Array and not x._weak), None)
    if strong is None:
        return promote(name, entered)
    return [adopt(x, strong.dtype, name) for x in entered]


def of_one_shape(arrays: Sequence[Array]) -> list[Array]:
    shape = next((x.shape for x in arrays if x.ndim), ())
    return [x if x.ndim else broadcast(x, shape) for x in arrays]
