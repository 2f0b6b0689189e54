"""Calling native kernels that are written against XLA's foreign function interface."""

import ctypes
from collections.abc import Callable
from typing import Any

from lowering.emit.foreign import attributes_text
from lowering.runtime.bindings import kernels
from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply_all
from plax._transforms.callbacks import as_vmap_method, declared
from plax.errors import ArgumentError

__all__ = ["ffi_call", "include_dir", "pycapsule", "register_ffi_target"]


def include_dir() -> str:
    """The folder to give a C++ compiler for `xla/ffi/api/ffi.h`."""
    return kernels.include_dir()


@public
def pycapsule(funcptr: Any) -> Any:
    """A handler from a library that `ctypes` has loaded, ready for `register_ffi_target`."""
    if not isinstance(funcptr, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise ArgumentError(
            f"pycapsule: expected a function of a ctypes.CDLL, got {funcptr!r:.60}."
        )
    return kernels.capsule(funcptr)


@public
def register_ffi_target(name: str, fn: Any, platform: str = "cpu") -> None:
    """Make a handler, a capsule or a function of a `ctypes` library, known to XLA by `name`."""
    is_capsule = type(fn).__name__ == "PyCapsule"
    kernels.register(name, fn if is_capsule else pycapsule(fn), platform.lower())


@public
def ffi_call(
    target_name: str, result_shape_dtypes: Any, *, vmap_method: str | None = None
) -> Callable[..., Any]:
    """A function `(*arrays, **attributes)` that calls a registered kernel on row-major buffers.

    It has no derivative until `custom_jvp` or `custom_vjp` gives it one. `vmap_method` is as for
    `pure_callback`.
    """
    structure, params = declared("ffi_call", result_shape_dtypes)
    params |= {"function": str(target_name), "vmap_method": as_vmap_method("ffi_call", vmap_method)}

    def call(*args: Any, **attributes: Any) -> Any:
        given = {**params, "attributes": attributes_text(attributes)}
        return structure.unflatten(
            apply_all("custom_call", as_arrays(args, target_name), (), given)
        )

    return public(call)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
