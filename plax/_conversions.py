"""How an array is pickled.

Users' pickles name `plax._conversions.unpickle`, so this module and that function keep their names.
"""

from collections.abc import Callable
from typing import Any

from plax._core.array import Array, from_host
from plax._core.conversions import to_numpy
from txpr.types import NDArray


def reduce_for_pickle(x: Array) -> tuple[Callable[..., Array], tuple[Any, ...]]:
    return unpickle, (to_numpy(x), x.weak_type)


def unpickle(contents: NDArray, weak: bool) -> Array:
    return from_host(contents, weak)
