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
    """Where the headers are that a native kernel is compiled against.

    Returns:
        The folder in jaxlib that holds `xla/ffi/api/ffi.h`, for a C++ compiler's `-I`.
    """
    return kernels.include_dir()


@public
def pycapsule(funcptr: Any) -> Any:
    """Wrap a handler from a shared library in the form that XLA takes.

    Args:
        funcptr: A function of a `ctypes.CDLL`, defined by `XLA_FFI_DEFINE_HANDLER_SYMBOL`.

    Returns:
        A `PyCapsule` with its address, for `register_ffi_target`.
    """
    if not isinstance(funcptr, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise ArgumentError(
            f"pycapsule: expected a function of a ctypes.CDLL, got {funcptr!r:.60}."
        )
    return kernels.capsule(funcptr)


@public
def register_ffi_target(name: str, fn: Any, platform: str = "cpu") -> None:
    """Make a native kernel known to XLA, so that `ffi_call` can name it.

    Args:
        name: The name for `ffi_call` to use. It holds for the whole process.
        fn: The handler, as a `PyCapsule` or as a function of a `ctypes.CDLL`.
        platform: Where the kernel runs, such as "cpu", "cuda" or "rocm". One name may have a
            handler for each.
    """
    is_capsule = type(fn).__name__ == "PyCapsule"
    kernels.register(name, fn if is_capsule else pycapsule(fn), platform.lower())


@public
def ffi_call(
    target_name: str, result_shape_dtypes: Any, *, vmap_method: str | None = None
) -> Callable[..., Any]:
    """Make a function that calls a registered native kernel.

    The kernel gets row-major buffers and must have no side effects. The function has no derivative
    until `custom_jvp` or `custom_vjp` gives it one.

    Args:
        target_name: The name that `register_ffi_target` was given.
        result_shape_dtypes: A pytree of arrays or `ShapeDtypeStruct`s that describes the results.
        vmap_method: What `vmap` does. None or "sequential" calls the kernel for each element.
            "expand_dims" and "broadcast_all" call it once with a leading batch axis, which for an
            unbatched operand has size 1 or the full size.

    Returns:
        A function `(*arrays, **attributes)` whose result is like `result_shape_dtypes`. An
        attribute is a string, a bool, a real number, a vector or a dict. NumPy's numbers keep their
        dtypes, and Python's have 64 bits.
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
