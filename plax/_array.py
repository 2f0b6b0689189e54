"""The array that users hold, and where its contents are."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from lowering.runtime import buffers
from lowering.runtime.client import Device, default_device
from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import NamedSharding, Place
from plax.errors import ArgumentError, DeletedArrayError, ShardingError
from txpr.source import Source
from txpr.types import ArrayType, DType, Flags, NDArray, Shape
from txpr.values import Constant, Fixed, Literal

if TYPE_CHECKING:
    from plax._recipes import Recipe
    from plax._tracing import Trace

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
        device: Place | None = None,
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
    def device(self) -> Place:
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
    results: Sequence[buffers.Buffer], kinds: Sequence[tuple[ArrayType, Place | None]], weak: Flags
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


def alias(x: Array, weak: bool) -> Array:
    """Another array with the same contents, in the same memory."""
    other = Array(x._type, weak, x._data, x._buffer, x._device, x._trace)
    other._recipe = x._recipe
    return other


def with_weakness(x: Array, weak: bool) -> Array:
    return x if x._weak == weak else alias(x, weak)


def load(value: Fixed) -> Array:
    """A literal or a constant of a tape, as an array."""
    if not isinstance(value, Constant):
        return Array(value.type, False, value)
    return alias(value.data, False) if type(value.data) is Array else from_host(value.to_numpy())


def check_usable(x: Array) -> None:
    """Raise unless `x` has contents."""
    if x._trace is not None:
        raise x._trace.escaped(x)
    if not x.is_deleted():
        return
    when = "its memory was donated to a jitted function"
    if type(x._data) is Donated:
        function, source = x._data
        where = f" at {source}" if source else ""
        if not function:
            message = f"this {x._type} has been deleted by its delete(){where}."
            raise DeletedArrayError(message) from None
        when = f"it was donated to {function}{where}"
    raise DeletedArrayError(
        f"this {x._type} has been deleted: {when}.\n"
        "Use the function's result in its place, pass a copy, or drop donate_argnums."
    ) from None


def to_host(x: Array) -> NDArray:
    """The contents of `x`, which must not be written to."""
    data = x._data
    if type(data) is np.ndarray:
        return data
    if type(data) is Literal and x._trace is None:
        return data.to_numpy()
    check_usable(x)
    contents = x._data = buffers.get(x._buffer, x._type, x.device)
    return contents


def to_buffer(x: Array, place: Place) -> buffers.Buffer:
    own = x._device or default_device()
    if place is not own and place != own:
        return buffers.put(to_host(x), place)
    if x._buffer is None:
        x._buffer = buffers.put(to_host(x), place)
    return x._buffer


def copy_of_buffer(x: Array) -> buffers.Buffer:
    if isinstance(x._device, NamedSharding):
        return buffers.put_blocks(buffers.get_blocks(x._buffer, x._type), x._type, x._device)
    return buffers.put(to_host(x), x.device)


def is_same_site(a: Device | Mesh, b: Device | Mesh) -> bool:
    """Meshes that differ only in the types of their axes are one site."""
    return getattr(a, "_grid", a) is getattr(b, "_grid", b)


def common_site(arrays: Iterable[Array]) -> Device | Mesh | None:
    """The device or the mesh on which any of `arrays` has been put, or None if none has."""
    site: Device | Mesh | None = None
    for x in arrays:
        if (place := x._device) is not None:
            own = place if type(place) is Device else place.mesh  # type: ignore[union-attr]
            if site is None:
                site = own
            elif own is not site and not is_same_site(own, site):
                are_devices = isinstance(own, Device) and isinstance(site, Device)
                raise (ArgumentError if are_devices else ShardingError)(
                    f"the arguments are on different {'devices' if are_devices else 'meshes'}: "
                    f"{site}, {own}.\nMove them to one with plax.device_put."
                )
    return site
