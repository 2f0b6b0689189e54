"""The type of an array as a program sees it, traced or not."""

import functools
from typing import Any

from lowering.runtime.sharding import NamedSharding
from plax._base.tracebacks import public
from plax._core.abstract import AbstractRef, ShapedArray
from plax._core.array import Array, abstract_array, is_traced, placement_of
from plax._core.coercion import as_array
from plax._core.named_axes import varying_of
from plax._core.references import Ref, slot_of
from plax._sharding.inference import sharding_in_type
from plax._staging.arguments import (
    placeholder,
)


class _TypeOf(ShapedArray):
    """The type of one array, whose sharding is worked out only if it is asked for."""

    def __init__(self, x: Array) -> None:
        super().__init__(x.shape, x.dtype, weak_type=x.weak_type)
        del self.__dict__["sharding"]
        # Of a concrete array, only the placement is kept.
        self.__dict__["_array"] = (
            x if is_traced(x) else abstract_array(x.type, False, placement_of(x))
        )
        self.__dict__["vma"] = frozenset(dict(varying_of(x)))

    @functools.cached_property
    def sharding(self) -> NamedSharding:
        return sharding_in_type(self.__dict__["_array"])

    def update(self, **changes: Any) -> Any:
        return ShapedArray(self.shape, self.dtype, weak_type=self.weak_type).update(**changes)

    def __str__(self) -> str:
        names = sorted(self.__dict__["vma"])
        listed = names[0] if len(names) == 1 else f"({','.join(names)})"
        return f"{super().__str__()}{{V:{listed}}}" if names else super().__str__()


@public
def typeof(x: Any) -> ShapedArray:
    """The type of an array, traced or not.

    Args:
        x: An array, a number, a `ShapeDtypeStruct`, or a reference, whose type is an `AbstractRef`.

    Returns:
        A `ShapedArray`, with `shape`, `dtype`, `weak_type` and `sharding`. For a traced array on a
        mesh, reading the sharding's spec compiles all that leads to it. Inside a `shard_map`, its
        `vma` has the mesh axes along which the array may differ.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.typeof(np.ones((2, 3))))
        float32[2,3]
    """
    x = placeholder(x)
    if type(x) is Ref:
        return AbstractRef(_TypeOf(slot_of(x).contents))  # type: ignore[return-value]
    return _TypeOf(as_array(x, "typeof"))
