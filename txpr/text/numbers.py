"""Array contents as text, exact to the bit."""

import base64

import numpy as np

from txpr.types import KINDS, ArrayType, DType, NDArray, accumulator, bounds

# Larger constants are written as bytes, which is shorter and far quicker.
MAX_LISTED = 64


def format_scalar(scalar: NDArray) -> str:
    """The shortest decimal that reads back as `scalar`, or its bits if there is none."""
    kind = KINDS[scalar.dtype]
    if kind == "k":
        return str(int.from_bytes(scalar.tobytes(), "little"))
    if kind in "biu":
        return str(scalar).lower()
    text = str(scalar.astype(accumulator(scalar.dtype))[()]).strip("()")
    if parse_scalar(text, scalar.dtype).tobytes() == scalar.tobytes():
        return text
    return f"{int.from_bytes(scalar.tobytes(), 'little'):#x}"


def parse_scalar(text: str, dtype: DType) -> NDArray:
    """Undo `format_scalar`. Raises ValueError or OverflowError."""
    kind = KINDS[dtype]
    if kind == "b":
        return np.array(("false", "true").index(text), dtype)
    if kind in "iu":
        least, greatest = bounds(dtype)
        if not least <= int(text) <= greatest:
            raise OverflowError(text)
        return np.array(int(text), dtype)
    if kind == "k" or text.startswith("0x"):
        return np.frombuffer(int(text, 0).to_bytes(dtype.itemsize, "little"), dtype).reshape(())
    with np.errstate(over="ignore"):
        return np.array(float(text) if kind == "f" else complex(text), dtype)


def format_bytes(array: NDArray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def parse_bytes(text: str, type: ArrayType) -> NDArray:
    """Undo `format_bytes`. Raises ValueError."""
    data = base64.b64decode(text, validate=True)
    if len(data) != type.nbytes:
        raise ValueError(f"{type} has {type.nbytes} bytes, not {len(data)}")
    elements = np.frombuffer(data, np.uint8 if type.kind == "b" else type.dtype)
    return elements.astype(type.dtype, copy=False).reshape(type.shape)
