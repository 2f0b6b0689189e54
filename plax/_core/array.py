"""The array that users hold, and where its contents are."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from lowering.runtime import buffers
from lowering.runtime.client import default_device
from lowering.runtime.sharding import Placement
from txpr.source import Source
from txpr.types import ArrayType, DType, Flags, NDArray, Shape
from txpr.values import Constant, Fixed, Literal

if TYPE_CHECKING:
    from plax._core.recipes import Recipe
    from plax._core.trace import Trace

    _Unary: TypeAlias = Callable[["Array"], "Array"]
    _Binary: TypeAlias = Callable[["Array", Any], "Array"]


# A greater number at each call.
moment = itertools.count(1).__next__
_blank = object.__new__


class Donated(NamedTuple):
    """What is left of an array that was given to a jitted `function`, or to none and deleted."""

    function: str
    source: Source | None


class Array:
    """An n-dimensional array, with NumPy's operators and methods. No other shares its elements.

    Make one with `plax.numpy`, `plax.from_numpy` or `plax.device_put`.
    """

    # `_data` is a NumPy array, a `Literal`, a `Value` of `_trace`, or `Donated`; or None while the
    # contents are only in `_buffer`. `_device` is None unless the user chose one.
    # `_birth` is the `moment` at which it got its contents, negated for the result of indexing.
    # `_recipe` is how a weak float was made (`_recipes.py`).
    __slots__ = (
        "__weakref__", "_birth", "_buffer", "_data", "_device", "_recipe", "_trace", "_type",
        "_weak",
    )  # fmt: skip

    __array_priority__ = 100  # so that NumPy leaves `ndarray + Array` to us

    def __init__(
        self,
        type: ArrayType,
        weak: bool,
        data: Any,
        buffer: buffers.Buffer = None,
        device: Placement | None = None,
        trace: Trace | None = None,
    ) -> None:
        self._type = type
        self._weak = weak
        self._data = data
        self._buffer = buffer
        self._device = device
        self._trace = trace
        self._birth = moment()
        self._recipe: Recipe | None = None

    @property
    def type(self) -> ArrayType:
        """The shape and the dtype together. They print as on a tape: `f32[3,4]`."""
        return self._type

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def ndim(self) -> int:
        return self._type.ndim

    @property
    def size(self) -> int:
        return self._type.size

    @property
    def itemsize(self) -> int:
        return self._type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._type.nbytes

    @property
    def weak_type(self) -> bool:
        """Whether this is like a Python number, and takes the dtype of what it is combined with."""
        return self._weak

    @property
    def device(self) -> Placement:
        """The device that holds the array, or its sharding if it is on a mesh."""
        return self._device or default_device()

    def is_deleted(self) -> bool:
        """Whether this array has been donated or deleted."""
        return type(self._data) is Donated or (
            self._buffer is not None and self._buffer.is_deleted()
        )

    if TYPE_CHECKING:  # plax.numpy installs the rest
        __neg__: ClassVar[_Unary]
        __invert__: ClassVar[_Unary]
        __add__: ClassVar[_Binary]
        __radd__: ClassVar[_Binary]
        __sub__: ClassVar[_Binary]
        __rsub__: ClassVar[_Binary]
        __mul__: ClassVar[_Binary]
        __rmul__: ClassVar[_Binary]
        __truediv__: ClassVar[_Binary]
        __rtruediv__: ClassVar[_Binary]
        __floordiv__: ClassVar[_Binary]
        __rfloordiv__: ClassVar[_Binary]
        __mod__: ClassVar[_Binary]
        __rmod__: ClassVar[_Binary]
        __pow__: ClassVar[_Binary]
        __rpow__: ClassVar[_Binary]
        __matmul__: ClassVar[_Binary]
        __rmatmul__: ClassVar[_Binary]
        __and__: ClassVar[_Binary]
        __or__: ClassVar[_Binary]
        __xor__: ClassVar[_Binary]
        __lshift__: ClassVar[_Binary]
        __rshift__: ClassVar[_Binary]
        __lt__: ClassVar[_Binary]
        __le__: ClassVar[_Binary]
        __gt__: ClassVar[_Binary]
        __ge__: ClassVar[_Binary]
        __getitem__: ClassVar[_Binary]
        __rand__: ClassVar[_Binary]
        __ror__: ClassVar[_Binary]

        T: ClassVar[Array]
        mT: ClassVar[Array]  # noqa: N815
        real: ClassVar[Array]
        imag: ClassVar[Array]
        astype: ClassVar[Callable[..., Array]]
        reshape: ClassVar[Callable[..., Array]]

        def __eq__(self, other: object) -> Array: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Array: ...  # type: ignore[override]
        def __abs__(self) -> Array: ...
        def __float__(self) -> float: ...
        def __int__(self) -> int: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Any: ...
        def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray: ...
        def __getattr__(self, name: str) -> Any: ...


Array.__module__ = "plax"

ArrayLike: TypeAlias = Array | NDArray | np.generic | complex


def from_host(array: NDArray, weak: bool = False) -> Array:
    """Wrap a NumPy array that nobody else will write to."""
    return Array(ArrayType(array.shape, array.dtype), weak, array)


def from_buffers(
    results: Sequence[buffers.Buffer],
    kinds: Sequence[tuple[ArrayType, Placement | None]],
    weak: Flags,
) -> list[Array]:
    """The results of a program. To call `Array` for each would take twice as long."""
    arrays: list[Array] = []
    for position, (type, place) in enumerate(kinds):
        x = _blank(Array)
        x._type, x._weak, x._device = type, weak[position], place
        x._buffer, x._birth = results[position], moment()
        x._data = x._trace = x._recipe = None
        arrays.append(x)
    return arrays


def from_literal(type: ArrayType, scalar: Any, weak: bool = False) -> Array:
    return Array(type, weak, Literal(type, scalar))


def is_traced(x: object) -> bool:
    """Whether `x` is an array that stands for a value on a tape, and has no contents of its own."""
    return type(x) is Array and x._trace is not None


def placement_of(x: object) -> Placement | None:
    """The device or sharding that the user chose for `x`; None if none, or if `x` is no array."""
    return x._device if type(x) is Array else None


def is_only_on_device(x: Array) -> bool:
    """Whether the host must fetch the contents of `x` before it can read them."""
    return x._data is None


def alias(x: Array, weak: bool | None = None) -> Array:
    """Another array with the same contents, in the same memory. By default it is as weak as `x`."""
    other = Array(
        x._type, x._weak if weak is None else weak, x._data, x._buffer, x._device, x._trace
    )
    other._recipe = x._recipe
    return other


def with_weakness(x: Array, weak: bool) -> Array:
    return x if x._weak == weak else alias(x, weak)


def load(value: Fixed) -> Array:
    """A literal or a constant of a tape, as an array."""
    if not isinstance(value, Constant):
        return Array(value.type, False, value)
    return alias(value.data, False) if type(value.data) is Array else from_host(value.to_numpy())
