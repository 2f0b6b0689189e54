"""Mutable references: arrays that a function can change in place, under any transform.

>>> import plax, plax.numpy as np
>>> counts = plax.new_ref(np.zeros(3, int))
>>> @plax.jit
... def count(i):
...     counts[i] += 1
>>> count(2), count(2)
(None, None)
>>> counts
Ref([0, 0, 2], dtype=int32)
"""

from typing import Any

from plax._base.tracebacks import public
from plax._core.abstract import AbstractRef, ShapeDtypeStruct
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.references import Ref, RefPart, end, holding
from plax._core.static_arguments import check_choice
from plax.errors import ArgumentError
from plax.numpy._filled import zeros_like

__all__ = [
    "AbstractRef", "Ref", "addupdate", "empty_ref", "free_ref", "freeze", "get", "new_ref", "set",
    "swap",
]  # fmt: skip


def _checked(ref: Any, name: str, may_be_part: bool = True) -> Any:
    if type(ref) is not Ref and not (may_be_part and type(ref) is RefPart):
        raise ArgumentError(
            f"{name}: expected a reference, got {ref!r:.60}.\nMake one with plax.new_ref."
        )
    return ref


def _key(idx: Any) -> Any:
    return () if idx is None else idx


@public
def new_ref(init_val: ArrayLike, *, memory_space: None = None, kind: str | None = None) -> Ref:
    """Make a reference, which can be read and written by index.

    Args:
        init_val: Its first contents, which fix its shape, dtype and sharding. No write changes this
            array. A Python number gives float32 or int32, which is not weak.
        memory_space: Must be None.
        kind: None; or "no_grad_no_remat", for a reference through which no derivative flows.

    Returns:
        A `Ref`. One that is made in a transformed function cannot be used after that has returned.

    Examples:
        >>> import plax, plax.numpy as np
        >>> ref = plax.new_ref(np.zeros(3))
        >>> ref[1:] += 2
        >>> ref[...]
        Array([0., 2., 2.], dtype=float32)
    """
    check_choice("new_ref", "memory_space", memory_space, (None,))
    check_choice("new_ref", "kind", kind, (None, "no_grad_no_remat"))
    return holding(as_array(init_val, "new_ref"), stops_gradients=kind is not None)


@public
def empty_ref(ty: ShapeDtypeStruct, memory_space: None = None) -> Ref:
    """Make a reference that is to be written before it is read.

    Args:
        ty: Its shape, dtype and sharding: a `ShapeDtypeStruct`, or the result of `typeof`.
        memory_space: Must be None.

    Returns:
        A `Ref`, which holds zeros.
    """
    check_choice("empty_ref", "memory_space", memory_space, (None,))
    if not isinstance(ty, ShapeDtypeStruct):
        raise ArgumentError(f"empty_ref: expected a ShapeDtypeStruct, got {ty!r:.60}.")
    return holding(zeros_like(ty))


@operation
def freeze(ref: Ref) -> Array:
    """End a reference, and give its contents without a copy.

    Args:
        ref: A reference that this function has made, or any outside all transforms. Using it
            afterwards is an error.

    Returns:
        Its last contents, as an array.
    """
    return end(_checked(ref, "freeze", may_be_part=False), "frozen")


@public
def free_ref(ref: Ref) -> None:
    """End a reference, and give up its memory.

    Args:
        ref: A reference that this function has made, or any outside all transforms. Using it
            afterwards is an error.
    """
    end(_checked(ref, "free_ref", may_be_part=False), "freed")


@public
def get(ref: Ref, idx: Any = None) -> Array:
    """Read a reference, as `ref[idx]` does.

    Args:
        ref: The reference.
        idx: Any index that an array takes, or None for everything.

    Returns:
        An array, which later writes do not change.
    """
    elements: Array = _checked(ref, "get").get(_key(idx))
    return elements


@public
def set(ref: Ref, idx: Any, value: ArrayLike) -> None:
    """Write a reference, as `ref[idx] = value` does.

    Args:
        ref: The reference.
        idx: Any index that an array takes, or None for everything.
        value: The new elements, which broadcast to the shape of `ref[idx]` and take its dtype.
            Floats for integers, or complex numbers for real ones, are refused.
    """
    _checked(ref, "set").set(value, _key(idx))


@public
def swap(ref: Ref, idx: Any, value: ArrayLike) -> Array:
    """Write a reference, and give the elements that are replaced.

    Args:
        ref: The reference.
        idx: Any index that an array takes, or None for everything.
        value: The new elements, as for `set`.

    Returns:
        What `ref[idx]` was before.
    """
    old: Array = _checked(ref, "swap").swap(value, _key(idx))
    return old


@public
def addupdate(ref: Ref, idx: Any, x: ArrayLike) -> None:
    """Add to a reference. Unlike with `ref[idx] += x`, repeated indices add up.

    Args:
        ref: The reference.
        idx: Any index that an array takes, or None for everything.
        x: The terms, which broadcast to the shape of `ref[idx]`.
    """
    _checked(ref, "addupdate").addupdate(x, _key(idx))
