"""Applying a function to each slice along an axis in turn."""

from collections.abc import Callable
from typing import Any

from plax._base.tracebacks import public
from plax._staging.functions import check_callable, wrapping
from plax._transforms.vmap import vmap
from plax.lax._scan import scan

__all__ = ["map"]


@public
def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """`f` of each slice along the first axis of `xs`, in a loop: `batch_size` at a time, or one."""
    check_callable(f, "map")
    if batch_size is None:
        return scan(wrapping(f, lambda _, x: (None, f(x))), None, xs)[1]
    return vmap(f, chunk_size=batch_size or None)(xs)
