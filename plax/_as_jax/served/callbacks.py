"""Callbacks as JAX makes them: with arrays as arguments, and failing with a `JaxRuntimeError`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from plax._as_jax.registry import serve
from plax._base.tracebacks import public
from plax._core.array import from_host
from plax._staging.functions import check_callable, name_of
from plax._transforms import callbacks
from plax.errors import JaxRuntimeError
from plax.tree_util import tree_map


@dataclasses.dataclass(frozen=True)
class _Callback:
    """Equal for equal functions, so that a loop that is traced again finds its program."""

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        check_callable(self.function, "a callback")

    @property
    def __name__(self) -> str:
        return name_of(self.function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map(
            lambda x: from_host(x) if type(x) is np.ndarray else x, (args, kwargs)
        )
        try:
            return self.function(*args, **kwargs)
        except Exception as error:  # libraries know their own errors by this text
            raise JaxRuntimeError(f"a callback raised {type(error).__name__}: {error}") from error


@serve("jax")
@public
def pure_callback(
    callback: Callable[..., Any], result_shape_dtypes: Any, *args: Any, **kwargs: Any
) -> Any:
    return callbacks.pure_callback(_Callback(callback), result_shape_dtypes, *args, **kwargs)


@serve("jax.experimental")
@public
def io_callback(
    callback: Callable[..., Any], result_shape_dtypes: Any, *args: Any, **kwargs: Any
) -> Any:
    return callbacks.io_callback(_Callback(callback), result_shape_dtypes, *args, **kwargs)


@serve("jax.debug")
@public
def callback(function: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any) -> Any:
    """Without a function, it gives itself with the options that it was given."""
    if function is None:
        return functools.partial(callback, **kwargs)
    return callbacks.debug_callback(_Callback(function), *args, **kwargs)
