"""NumPy's transcendental functions, made independent of the processor.

With AVX-512, NumPy switches to vector routines that are a few units off in the last place, even
where the result is a whole number. Computing in a wider dtype rounds that error away.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from txpr.types import FLOAT, KINDS, NDArray


def computed_in(dtype: type[np.floating[Any]], function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with real floats converted to `dtype` first. The caller rounds the result."""

    def widened(*arrays: NDArray) -> Any:
        if KINDS[arrays[0].dtype] != FLOAT:
            return function(*arrays)
        return function(*(x.astype(dtype, copy=False) for x in arrays))

    return widened


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, rounded correctly for the floats that are narrower than float64."""
    return computed_in(np.float64, function)


def exact_at_powers(function: Callable[[NDArray], Any]) -> Callable[[NDArray], Any]:
    """As `in_float64`, and for float64 too, at the price of the slow `long double`."""
    narrow, wide = in_float64(function), computed_in(np.longdouble, function)
    return lambda x: wide(x) if x.dtype == np.float64 else narrow(x)
