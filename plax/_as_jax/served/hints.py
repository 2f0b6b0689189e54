"""Hints to XLA, which change no value. plax accepts them, and passes none on."""

import contextlib
from collections.abc import Iterator
from typing import Any

from plax._as_jax.registry import serve
from plax.errors import ArgumentError

_PROCESSORS = ("device", "device_host", "tpu_sparsecore")


@serve("jax.experimental.compute_on")
@contextlib.contextmanager
def compute_on(compute_type: str) -> Iterator[None]:
    """A context or a decorator. The work inside it runs on the device, as all the rest does."""
    if compute_type not in _PROCESSORS and not str(compute_type).startswith("gpu_stream:"):
        raise ArgumentError(
            f"compute_on: needs one of {_PROCESSORS} or 'gpu_stream:N', got {compute_type!r:.60}."
        )
    yield


@contextlib.contextmanager
def _unchanged() -> Iterator[None]:
    """Unlike `nullcontext`, this is a decorator too."""
    yield


@serve("jax.experimental.xla_metadata")
def set_xla_metadata(x: Any = None, **attributes: Any) -> Any:
    """`x`, or without it a context or a decorator. No operation gets the `attributes`."""
    return _unchanged() if x is None else x


@serve("jax.experimental.layout")
def with_layout_constraint(x: Any, layouts: Any) -> Any:
    """`x`. Inside a program, XLA chooses the layouts."""
    return x
