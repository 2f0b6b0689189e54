"""The array that users hold, and the states that it can be in.

An array is in exactly one of these:

| state | what it holds |
| --- | --- |
| concrete | its elements: as a `Literal`, in NumPy, in a device's buffer, or in two of those |
| offloaded | its elements in NumPy alone: a buffer is made for each use, and not kept |
| traced | a `Tracer`, the value that stands for it on a tape that is being recorded |
| abstract | nothing; it lends its type and its placement to a function that is only traced |
| deleted | a `Deletion`, from which an error can say what became of it |

Only a few files, which `tests/test_architecture.py` lists, touch the underscored attributes. The
rest of plax uses the properties and the functions here.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from lowering.runtime.buffers import Buffer
from lowering.runtime.client import default_device
from lowering.runtime.sharding import NamedSharding, Placement
from plax._core.array_methods import ArrayMethods
from txpr.source import Source
from txpr.types import ArrayType, DType, NDArray, Shape
from txpr.values import Constant, Fixed, Literal, Value

if TYPE_CHECKING:
    from plax._core.recipes import Recipe
    from plax._core.trace import Trace

# Each call gives a greater number. So a version identifies an array's contents, and also tells
# whether the array was made before or after some other event, such as the start of a trace.
next_version = itertools.count(1).__next__
_allocate = object.__new__


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Tracer:
    """What a traced array has in place of elements: a `value` on the tape of a `trace`."""

    trace: Trace
    value: Value


class Deletion(NamedTuple):
    """Where an array lost its elements, and to which jitted function, if it was donated."""

    source: Source | None
    donated_to: str | None = None


class Array(ArrayMethods):
    """An n-dimensional array, with NumPy's operators and methods. No other shares its elements.

    Make one with `plax.numpy`, `plax.from_numpy` or `plax.device_put`.
    """

    __slots__ = (
        "__weakref__", "_buffer", "_deletion", "_first_version", "_host", "_is_view", "_literal",
        "_offloaded_to", "_placement", "_recipe", "_run", "_tracer", "_version", "_weak", "type",
    )  # fmt: skip

    __array_priority__ = 100  # so that NumPy leaves `ndarray + Array` to us

    def __init__(
        self,
        type: ArrayType,
        weak: bool,
        host: NDArray | None = None,
        literal: Literal | None = None,
        buffer: Buffer | None = None,
        placement: Placement | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        # The shape, the dtype and the sharding. It is no property, as every operation reads it.
        self.type = type
        self._weak = weak
        self._host = host
        self._literal = literal
        self._buffer = buffer
        # None unless the user has chosen a device or a sharding.
        self._placement = placement
        # The kind of the host's memory that the user has chosen, if any. For a traced array, that
        # in which it will be if it is a result of `jit`.
        self._offloaded_to: str | None = None
        self._tracer = tracer
        self._deletion: Deletion | None = None
        # `_first_version` is the version of the first array with these elements. An alias keeps it.
        self._version = self._first_version = next_version()
        # Whether NumPy would have made it a view of another array, which forbids assignment.
        self._is_view = False
        # For a weak float: how to compute it again in 64 bits.
        self._recipe: Recipe | None = None
        # A number that the results of one run of a program share, as they become ready together.
        self._run: int | None = None

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.type.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.type.size

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements, however many devices hold them."""
        return self.type.nbytes

    @property
    def weak_type(self) -> bool:
        """Whether this is like a Python number, and takes the dtype of what it is combined with."""
        return self._weak

    @property
    def device(self) -> Placement:
        """The device that holds the array, or its sharding if it is on a mesh."""
        return self._placement or default_device()

    def is_deleted(self) -> bool:
        """Whether this array has been donated or deleted."""
        return self._deletion is not None or (
            self._buffer is not None and self._buffer.is_deleted()
        )


Array.__module__ = "plax"

ArrayLike: TypeAlias = Array | NDArray | np.generic | complex
# The type, the weakness and the placement of one result of a program.
ResultKind: TypeAlias = tuple[ArrayType, bool, Placement | None]


def type_at(type: ArrayType, placement: Placement | None) -> ArrayType:
    """The type of a concrete array of this shape and dtype that lies at `placement`."""
    if isinstance(placement, NamedSharding):
        return type.with_sharding(placement.in_type)
    return type.plain


def from_host(array: NDArray, weak: bool = False, placement: Placement | None = None) -> Array:
    """Wrap a NumPy array that nobody else will write to."""
    type = ArrayType(array.shape, array.dtype)
    return Array(
        type_at(type, placement) if placement else type, weak, array, None, None, placement
    )


def from_literal(type: ArrayType, scalar: object, weak: bool = False) -> Array:
    """An array that is one number throughout, and takes no memory."""
    return Array(type, weak, None, Literal(type, scalar))


def from_buffer(buffer: Buffer, type: ArrayType, weak: bool, placement: Placement | None) -> Array:
    """Wrap a buffer that is at `placement`, or for None on the default device."""
    return Array(type_at(type, placement), weak, None, None, buffer, placement)


def from_buffers(buffers: list[Buffer], kinds: Sequence[ResultKind]) -> list[Array]:
    """Turn the list of a program's results into arrays, in half the time of `from_buffer`."""
    run = next_version()
    for position, kind in enumerate(kinds):
        x = _allocate(Array)
        x.type, x._weak, x._placement = kind
        x._buffer, x._is_view, x._run = buffers[position], False, run
        x._version = x._first_version = next_version()
        x._host = x._literal = x._tracer = x._deletion = x._recipe = x._offloaded_to = None
        buffers[position] = x
    return buffers


def from_fixed(value: Fixed) -> Array:
    """A literal or a constant of a tape, as an array."""
    if isinstance(value, Literal):
        return Array(value.type, False, None, value)
    if isinstance(value, Constant) and type(value.data) is Array:
        return alias(value.data, False)
    return from_host(value.to_numpy())


def abstract_array(type: ArrayType, weak: bool, placement: Placement | None) -> Array:
    """An array without elements, for which a function can be traced and compiled but not run."""
    return Array(type_at(type, placement) if placement else type, weak, placement=placement)


def alias(x: Array, weak: bool | None = None) -> Array:
    """Another array with the same elements in the same memory, by default as weak as `x`.

    An assignment to either leaves the other as it is.
    """
    weak = x._weak if weak is None else weak
    other = Array(x.type, weak, x._host, x._literal, x._buffer, x._placement, x._tracer)
    other._deletion, other._recipe, other._first_version = x._deletion, x._recipe, x._first_version
    other._offloaded_to = x._offloaded_to
    return other


def with_weakness(x: Array, weak: bool) -> Array:
    return x if x._weak == weak else alias(x, weak)


def is_traced(x: object) -> bool:
    """Whether `x` is an array that stands for a value on a tape, and has no elements of its own."""
    return type(x) is Array and x._tracer is not None


def tracer_of(x: Array) -> Tracer | None:
    return x._tracer


def traced_value(x: Array) -> Value:
    """The value that the traced `x` is on the tape of its own trace."""
    assert x._tracer is not None
    return x._tracer.value


def literal_of(x: Array) -> Literal | None:
    """The one number that `x` is throughout, if that is how it is held."""
    return x._literal


def placement_of(x: object) -> Placement | None:
    """The device or sharding that the user chose for `x`; None if none, or if `x` is no array."""
    return x._placement if type(x) is Array else None


def offloaded_to(x: Array) -> str | None:
    """The kind of the host's memory that `x` has been put in, if any."""
    return x._offloaded_to


def has_elements(x: Array) -> bool:
    """Whether `x` is concrete, and not traced, abstract or deleted."""
    is_held = x._buffer is not None or x._host is not None or x._literal is not None
    return is_held and not x.is_deleted()


def has_buffer(x: Array) -> bool:
    """Whether the elements of `x` have been sent to a device, or were computed there."""
    return x._buffer is not None


def buffer_of(x: Array) -> Buffer | None:
    return x._buffer


def is_on_accelerator(x: Array) -> bool:
    """Whether `x` was put on an accelerator or computed there, so that work on it runs there.

    Neither reading it nor sending it as an argument changes that.
    """
    if x._placement is not None:
        return x._placement.platform != "cpu"
    return is_only_on_device(x) and default_device().platform != "cpu"


def shares_buffer(x: Array, y: Array) -> bool:
    """Whether donating `x` would delete `y`."""
    return x._buffer is y._buffer and x._buffer is not None


def is_only_on_device(x: Array) -> bool:
    """Whether the host must fetch the elements of `x` before it can read them."""
    return x._buffer is not None and x._host is None and x._literal is None
