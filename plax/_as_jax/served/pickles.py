"""The names to which JAX's own pickles refer, so that weights saved by JAX can be loaded."""

from collections.abc import Callable
from typing import Any

from plax._as_jax.registry import serve
from plax._core.array import Array, with_weakness
from plax._sharding.transfers import device_put


@serve("jax._src.array")
def _reconstruct_array(
    make_empty: Callable[..., Any], arguments: tuple[Any, ...], state: Any, flags: dict[str, Any]
) -> Array:
    """An array from the three parts of a pickled NumPy array, and whether it is weak."""
    contents = make_empty(*arguments)
    contents.__setstate__(state)
    return with_weakness(device_put(contents), flags.get("weak_type", False))
