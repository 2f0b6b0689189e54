"""`x[key] = value`."""

from typing import Any

from plax._array import Array
from plax.errors import ArgumentError
from plax.numpy._indexing import read


def get_item(x: Array, key: Any) -> Array:
    return read(x, key)


def set_item(x: Array, key: Any, value: Any) -> None:
    raise ArgumentError("plax arrays are immutable.\nWrite x = x.at[key].set(value).")
