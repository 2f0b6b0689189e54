"""The names of `jax.core` that programs use."""

from plax._array import Array
from plax._shape_types import ShapedArray

__all__ = ["ShapedArray", "Tracer"]


class _IsTraced(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is Array and instance._trace is not None


class Tracer(metaclass=_IsTraced):
    """`isinstance(x, Tracer)` tells whether `x` is an array that a transform is tracing."""
