"""Types for annotations.

`ArrayLike` is what an operation takes for an array: a plax or NumPy array, or a number, but no
list. `DTypeLike` is what `dtype=` takes.
"""

from typing import TypeAlias

import numpy as np

from plax._core.array import Array

__all__ = ["ArrayLike", "DTypeLike"]

# Without type parameters, so that `isinstance` accepts them.
ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
DTypeLike: TypeAlias = str | type | np.dtype
