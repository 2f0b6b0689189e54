"""How the leaves of a call's arguments become the arrays for which a function is traced."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.client import DEVICE_MEMORY
from lowering.runtime.sharding import NamedSharding
from plax._core.abstract import ManualAxisType, ShapeDtypeStruct
from plax._core.array import Array, abstract_array, from_literal
from plax._core.coercion import ARRAY_PROTOCOLS, UNCHANGED, as_array, wide_kinds
from plax._core.named_axes import axes_in_scope, pairs
from plax._core.recipes import without_literal
from plax._core.references import Ref, holding
from plax._core.requested_dtypes import narrow, narrows
from plax._core.trace import current_trace
from plax.errors import ArgumentError, Error
from txpr.types import ArrayType

_PLAIN = frozenset({Array, np.ndarray, float, int, bool})


def enter_leaves(
    leaves: Sequence[Any],
    transform: str,
    names: Callable[[], Sequence[str]],
    remedy: str = "",
    beside: Iterable[Any] = (),
) -> list[Array]:
    """The leaves of one call's arguments as arrays. `beside` has the call's other leaves."""
    wide = wide_kinds([*leaves, *beside])
    arrays = []
    for position, leaf in enumerate(leaves):
        try:
            x = as_jit_argument(leaf, wide) if transform == "jit" else as_array(leaf, "", wide)
        except Error as error:
            message = (
                f"{transform}: argument {names()[position]}: {error.message.removeprefix(': ')}"
            )
            if remedy and isinstance(error, ArgumentError):
                message += f"\n{remedy}"
            raise type(error)(message) from None
        # A number that is an argument must not be folded into a program that is kept.
        arrays.append(x if x is leaf else without_literal(x))
    return arrays


def as_jit_argument(leaf: Any, wide: str) -> Array:
    """A leaf of the arguments of a jitted function, as an array."""
    if isinstance(leaf, ShapeDtypeStruct):
        # This is the one trace whose tape is neither run nor kept, so any values will do.
        if (trace := current_trace()) is not None and trace.transform == "eval_shape":
            return from_literal(ArrayType(leaf.shape, leaf.dtype), 0, leaf.weak_type)
    elif type(leaf) not in _PLAIN and any(getattr(type(leaf), x, None) for x in ARRAY_PROTOCOLS):
        raise ArgumentError(
            f"a {type(leaf).__name__} would reach the function as a bare array.\n"
            "Pass that array, or register the class as a pytree."
        )
    return as_array(leaf, "", wide)


def placeholder(leaf: Any) -> Any:
    """An abstract array for a leaf of which only the shape and dtype count. Other leaves stay.

    That includes a NumPy array that would enter unchanged, which is thus not copied.
    """
    if type(leaf) is Ref:
        return leaf
    is_bare = hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not hasattr(leaf, "__array__")
    if is_bare or (type(leaf) is np.ndarray and leaf.dtype in UNCHANGED):
        described = ShapeDtypeStruct(leaf.shape, narrow(leaf.dtype) if narrows() else leaf.dtype)
        array_type = ArrayType(described.shape, described.dtype)
        sharding = getattr(leaf, "sharding", None)
        is_on_mesh = isinstance(sharding, NamedSharding) and not sharding.mesh.empty
        weak, manual = getattr(leaf, "weak_type", False), getattr(leaf, "manual_axis_type", None)
        if isinstance(manual, ManualAxisType) and axes_in_scope():
            own = manual.with_sizes(pairs(axes_in_scope()))
            own = own.joined(sharding.in_type) if isinstance(sharding, NamedSharding) else own
            array_type, is_on_mesh = array_type.with_sharding(own), False
        placement = sharding.with_memory_kind(DEVICE_MEMORY) if sharding and is_on_mesh else None
        x = abstract_array(array_type, weak, placement)
        return holding(x) if getattr(leaf, "is_ref", False) else x
    return leaf
