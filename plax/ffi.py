"""Calling native kernels that are written against XLA's foreign function interface."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lowering.emit.foreign import attributes_text
from lowering.runtime.bindings import kernels
from lowering.runtime.formats import Layout
from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply_all
from plax._core.static_arguments import as_ints, check_choice
from plax._transforms.callbacks import as_vmap_method, declared
from plax.errors import ArgumentError
from txpr.types import Axes

__all__ = ["ffi_call", "include_dir", "pycapsule", "register_ffi_target", "register_ffi_type"]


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


def _as_capsule(fn: Any) -> Any:
    return fn if type(fn).__name__ == "PyCapsule" else pycapsule(fn)


@public
def register_ffi_target(name: str, fn: Any, platform: str = "cpu", api_version: int = 1) -> None:
    """Make a native kernel known to XLA, so that `ffi_call` can name it.

    Args:
        name: The name for `ffi_call` to use. It holds for the whole process.
        fn: The handler, as a `PyCapsule` or as a function of a `ctypes.CDLL`; or a dict of them
            for the stages of a kernel with state, such as "instantiate" and "execute".
        platform: Where the kernel runs, such as "cpu", "cuda" or "rocm". One name may have a
            handler for each.
        api_version: 1 for a handler of the foreign function interface, or 0 for the older kind of
            custom call.
    """
    check_choice("register_ffi_target", "api_version", api_version, (0, 1))
    is_staged = isinstance(fn, Mapping)
    handler = {stage: _as_capsule(x) for stage, x in fn.items()} if is_staged else _as_capsule(fn)
    kernels.register(name, handler, platform.lower(), api_version)


@public
def register_ffi_type(
    name: str, type_registration: Mapping[str, Any], platform: str = "cpu"
) -> None:
    """Make the type of a kernel's state known to XLA. Do so before registering the kernel.

    Args:
        name: A name for the type, which no other may have.
        type_registration: `PyCapsule`s with the addresses of its "type_id" and its "type_info".
        platform: Where the kernel runs.
    """
    kernels.register_type(name, dict(type_registration), platform.lower())


def _orders(layouts: Any, ranks: Sequence[int], name: str) -> list[Axes]:
    """The axes of each array from major to minor, for the argument `name` of `ffi_call`."""
    layouts = [None] * len(ranks) if layouts is None else layouts
    if len(layouts) != len(ranks):
        raise ArgumentError(f"ffi_call: {name} has {len(layouts)} layouts for {len(ranks)} arrays.")
    orders = []
    for layout, rank in zip(layouts, ranks, strict=True):
        if isinstance(layout, Layout):
            if layout.tiling:
                raise ArgumentError(
                    f"ffi_call: a kernel cannot take tiles, but {name} has {layout}."
                )
            layout = layout.major_to_minor
        orders.append(tuple(range(rank)) if layout is None else as_ints(layout, name))
        if len(orders[-1]) != rank:
            raise ArgumentError(f"ffi_call: {name} has {orders[-1]} for an array of rank {rank}.")
    return orders


@public
def ffi_call(
    target_name: str,
    result_shape_dtypes: Any,
    *,
    vmap_method: str | None = None,
    has_side_effect: bool = False,
    input_layouts: Sequence[Any] | None = None,
    output_layouts: Any = None,
    input_output_aliases: Mapping[int, int] | None = None,
    custom_call_api_version: int = 4,
    legacy_backend_config: str | None = None,
) -> Callable[..., Any]:
    """Make a function that calls a registered native kernel.

    The function has no derivative until `custom_jvp` or `custom_vjp` gives it one.

    Args:
        target_name: The name that `register_ffi_target` was given.
        result_shape_dtypes: A pytree of arrays or `ShapeDtypeStruct`s that describes the results.
        vmap_method: What `vmap` does. None or "sequential" calls the kernel for each element.
            "expand_dims" and "broadcast_all" call it once with a leading batch axis, which for an
            unbatched operand has size 1 or the full size.
        has_side_effect: Whether the kernel must run once for each call, even if nothing uses its
            results.
        input_layouts: For each operand, its axes from the one with the longest stride to the one
            with the shortest; or a `Layout`; or None for row-major.
        output_layouts: Likewise for each result, or for the only one.
        input_output_aliases: From the position of an operand to that of a result of the same type,
            which the kernel gets in one buffer. The caller's array is not changed.
        custom_call_api_version: 4, or a lower one for the older kind of custom call.
        legacy_backend_config: The string that such a call takes in the place of attributes.

    Returns:
        A function `(*arrays, **attributes)` whose result is like `result_shape_dtypes`. An
        attribute is a string, a bool, a real number, a vector or a dict. NumPy's numbers keep their
        dtypes, and Python's have 64 bits.
    """
    structure, params = declared("ffi_call", result_shape_dtypes)
    params |= {"function": str(target_name), "vmap_method": as_vmap_method("ffi_call", vmap_method)}

    check_choice("ffi_call", "custom_call_api_version", custom_call_api_version, (0, 1, 2, 3, 4))
    is_legacy = custom_call_api_version < 4
    if legacy_backend_config is not None and not is_legacy:
        raise ArgumentError(
            "ffi_call: legacy_backend_config needs a custom_call_api_version under 4."
        )
    aliases = (
        as_ints(pair, "input_output_aliases") for pair in (input_output_aliases or {}).items()
    )
    params |= {"api_version": custom_call_api_version, "aliases": tuple(sorted(aliases))}
    is_one_result = structure.num_nodes == structure.num_leaves
    of_results = [output_layouts] if is_one_result else output_layouts

    def call(*args: Any, **attributes: Any) -> Any:
        if attributes and is_legacy:
            raise ArgumentError(f"{target_name}: an older custom call takes no attributes.")
        arrays = as_arrays(args, target_name)
        given = {**params, "attributes": legacy_backend_config or attributes_text(attributes)}
        if input_layouts is not None or output_layouts is not None:
            given["layouts"] = (
                *_orders(input_layouts, [x.ndim for x in arrays], "input_layouts"),
                *_orders(of_results, list(map(len, params["shapes"])), "output_layouts"),
            )
        name = "custom_call_effect" if has_side_effect else "custom_call"
        return structure.unflatten(apply_all(name, arrays, (), given))

    return public(call)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
