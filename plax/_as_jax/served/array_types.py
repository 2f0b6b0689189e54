"""Which objects count as arrays, and which arrays there are."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import numpy as np

import plax
from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import serve, serve_as
from plax._core.array import Array, is_traced, literal_of
from plax.core import valid_jaxtype

serve_as(valid_jaxtype, "jax.extend.core.valid_jaxtype")


class _Handlers(dict[type, Callable[[Any], Any]]):
    """A table by which JAX learns to take another class for an array.

    plax takes whatever has `__array__` as it takes NumPy's arrays, and can be told nothing else.
    """

    def __init__(self, path: str, handler: Callable[[Any], Any]) -> None:
        super().__init__({np.ndarray: handler})
        self._path = path

    def __setitem__(self, cls: type, handler: Callable[[Any], Any]) -> None:
        if handler is not self[np.ndarray] or not hasattr(cls, "__array__"):
            refuse(f"{self._path} for {cls.__name__}, unless it is to be treated as a NumPy array")
        super().__setitem__(cls, handler)


for _path, _handler in (
    ("jax.core.pytype_aval_mappings", plax.typeof),
    ("jax.interpreters.xla.canonicalize_dtype_handlers", plax.numpy.asarray),
):
    serve_as(_Handlers(_path, _handler), _path)


@serve("jax.numpy")
@functools.wraps(plax.numpy.reshape)
def reshape(a: Any, *args: Any, **kwargs: Any) -> Any:
    # JAX leaves NumPy's arrays to NumPy, and libraries count on the result staying concrete.
    if type(a) is np.ndarray and kwargs.keys() <= {"shape", "order"}:
        shape = (kwargs.pop("shape"),) if "shape" in kwargs else ()
        return np.reshape(a, *shape, *args, **kwargs)
    return plax.numpy.reshape(a, *args, **kwargs)


@serve("jax")
def live_arrays(platform: str | None = None) -> list[Array]:
    """The arrays that hold memory for their elements, which those of one number do not."""
    arrays = [x for x in gc.get_objects() if type(x) is Array]
    held = [x for x in arrays if not (is_traced(x) or literal_of(x) or x.is_deleted())]
    backend = plax.devices(platform)[0].platform
    return [x for x in held if next(iter(x.devices())).platform == backend]
