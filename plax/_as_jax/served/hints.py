"""Hints to XLA, which change no value. plax accepts them, and passes none on."""

import contextlib
from collections.abc import Callable
from typing import Any

from plax._as_jax.registry import serve
from plax.errors import ArgumentError

_PROCESSORS = ("device", "device_host", "tpu_sparsecore")


class _Unchanged(contextlib.nullcontext[None]):
    """A context, and a decorator that gives its function back with all its methods."""

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function


@serve("jax.experimental.compute_on")
def compute_on(compute_type: str) -> _Unchanged:
    """A context or a decorator. The work inside it runs on the device, as all the rest does."""
    if compute_type not in _PROCESSORS and not str(compute_type).startswith("gpu_stream:"):
        raise ArgumentError(
            f"compute_on: needs one of {_PROCESSORS} or 'gpu_stream:N', got {compute_type!r:.60}."
        )
    return _Unchanged()


@serve("jax.experimental.xla_metadata")
def set_xla_metadata(x: Any = None, **attributes: Any) -> Any:
    """`x`, or without it a context or a decorator. No operation gets the `attributes`."""
    return _Unchanged() if x is None else x


@serve("jax.experimental.layout")
def with_layout_constraint(x: Any, layouts: Any) -> Any:
    """`x`. Inside a program, XLA chooses the layouts."""
    return x
