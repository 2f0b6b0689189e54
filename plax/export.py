"""Functions that run without their Python, with their pytrees and their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

from lowering.runtime.client import default_device
from lowering.runtime.pytrees import registry
from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.abstract import OpenSize, ShapedArray
from plax._core.array import abstract_array, placement_of
from plax._interop.export.exported import DisabledSafetyCheck, Exported, Origin, exported_from
from plax._interop.export.modules import closed_tape
from plax._interop.export.record import read
from plax._interop.export.structures import (
    register_namedtuple_serialization,
    register_pytree_node_serialization,
)
from plax._staging.float0 import show_float0
from plax._transforms.jit.jit import jit
from plax._transforms.jit.stages import as_platforms, for_platforms
from plax.errors import ArgumentError, ShapeError
from plax.tree_util import tree_map

__all__ = [
    "DisabledSafetyCheck", "Exported", "default_export_platform", "deserialize", "export",
    "register_namedtuple_serialization", "register_pytree_node_serialization",
]  # fmt: skip


def default_export_platform() -> str:
    """The platform that `export` writes for unless it is told otherwise: that of plax's devices.

    Returns:
        "cpu", "cuda", "rocm" or "tpu".
    """
    return default_device().backend


@public
def export(
    fun_jit: Any,
    *,
    platforms: Sequence[str] | None = None,
    disabled_checks: Sequence[DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """Export a jitted function for one signature.

    Arrays that it closes over and its static arguments become part of the program. Host callbacks,
    such as `debug.print`, are refused.

    Args:
        fun_jit: What `jit` has returned, or one of plax's own functions.
        platforms: Some of "cpu", "cuda", "rocm" and "tpu", which need not be present. By default,
            `default_export_platform()`.
        disabled_checks: `DisabledSafetyCheck`s.

    Returns:
        A function that takes example arguments and gives an `Exported`. Only their types and
        shardings count, and a `ShapeDtypeStruct` may stand for an array.

    Examples:
        >>> import plax
        >>> cube = plax.export.export(plax.jit(lambda x: {"cube": x**3}))(2.0)
        >>> print(cube.call(3.0)["cube"])
        27.0
    """
    if str(getattr(fun_jit, "__module__", "")).startswith("plax."):  # JAX's own are jitted
        fun_jit = fun_jit if hasattr(fun_jit, "trace") else jit(fun_jit)
    if not hasattr(fun_jit, "trace") or not hasattr(fun_jit, "lower"):
        raise ArgumentError(f"export: needs a jitted function, got {fun_jit!r:.60}.\nUse plax.jit.")
    if not all(isinstance(check, DisabledSafetyCheck) for check in disabled_checks):
        raise ArgumentError(
            f"export: disabled_checks must hold DisabledSafetyChecks, got {disabled_checks!r:.60}."
        )
    wanted = as_platforms([default_export_platform()] if platforms is None else platforms, "export")
    disabled = tuple(check.name for check in disabled_checks)

    @public
    def for_arguments(*args: Any, **kwargs: Any) -> Exported:
        _check_fixed_sizes(registry.flatten((args, kwargs))[0])
        with for_platforms(wanted):
            recorded = fun_jit.trace(*args, **kwargs)
        call = recorded._call
        tape = closed_tape(call.traced)
        # The tape may take a Python float in 64 bits.
        pairs = list(zip(tape.input_types, call.arrays, strict=True))
        arguments = [abstract_array(type, x.weak_type, placement_of(x)) for type, x in pairs]
        in_types = tree_map(
            lambda x: ShapedArray(x.shape, x.dtype, getattr(x, "weak_type", False)),
            show_float0(call.structure.unflatten(arguments)),
        )
        return exported_from(
            Origin(tape, arguments), in_types, recorded.out_avals, wanted, disabled
        )

    return for_arguments


def _check_fixed_sizes(leaves: Sequence[Any]) -> None:
    for leaf in leaves:
        shape = getattr(leaf, "shape", ())
        if isinstance(shape, tuple) and any(isinstance(size, OpenSize) for size in shape):
            raise ShapeError(
                f"export: a program has fixed sizes, got the shape {shape}.\n"
                "Export the function for each size, or for one element and use vmap on its call."
            )


@public
def deserialize(blob: bytes | bytearray) -> Exported:
    """Read a function back. One with native kernels is native code: read only what you trust.

    Args:
        blob: What `Exported.serialize` gave, in this release of plax or an earlier one.

    Returns:
        An `Exported`, with as many derivatives as the `vjp_order` that it was serialized with.
    """
    record, *derivatives = read(blob)
    return Exported(record, None, derivatives)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
