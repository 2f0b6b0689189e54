"""The values of a tape.

A plain `Value` is an input or the result of an operation. A `Literal` or a `Constant` carries its
own contents and belongs to no tape, so any tape or region may use it and no pass has to move it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias

import numpy as np

from txpr.types import ArrayType, DType, NDArray, Shape


class Recorder(Protocol):
    """What the operators of a `Value` need of a `Builder`."""

    def bind(self, name: str, operands: tuple[Value, ...], params: dict[str, Any]) -> Value: ...


recorder: ContextVar[Recorder] = ContextVar("recorder")

Operand: TypeAlias = "Value | complex"


def _operator(name: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        if isinstance(other, int | float | complex):
            other = Literal(self.type, other)
        elif not isinstance(other, Value):
            return NotImplemented
        return recorder.get().bind(name, (other, self) if reflected else (self, other), {})

    return method


class Value:
    """A typed SSA value. Its operators record strict primitives; `==` compares identity."""

    __slots__ = ("name", "type")

    def __init__(self, type: ArrayType, name: str = "") -> None:
        self.type = type
        self.name = name

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.type})"

    def __neg__(self) -> Value:
        return recorder.get().bind("neg", (self,), {})

    def __invert__(self) -> Value:
        return recorder.get().bind("not", (self,), {})

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_logical")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    equals, differs = _operator("eq"), _operator("ne")


class Fixed(Value):
    """A value whose contents are known without running the tape."""

    __slots__ = ()

    def to_numpy(self) -> NDArray:
        """The contents, which must not be written to."""
        raise NotImplementedError

    @property
    def key(self) -> Hashable:
        """Equal for two values exactly when their types and bits are."""
        raise NotImplementedError


class Literal(Fixed):
    """An array of any shape that is one number throughout."""

    __slots__ = ("scalar", "written")

    def __init__(self, type: ArrayType, scalar: Any) -> None:
        self.type = type
        self.name = ""
        self.scalar: NDArray = np.array(scalar, type.dtype)
        # The number before it was rounded. It is no part of the `key`.
        self.written = scalar if isinstance(scalar, float | complex | int) else self.scalar

    def of_type(self, type: ArrayType) -> Literal:
        """The same number, in another shape."""
        other = Literal(type, self.scalar)
        other.written = self.written
        return other

    def with_dtype(self, dtype: DType) -> Literal:
        """The number as it was written, in a wider `dtype`."""
        return Literal(self.type.with_dtype(dtype), self.written)

    def to_numpy(self) -> NDArray:
        # As `np.broadcast_to`, at a fifth of its cost.
        return np.ndarray(self.type.shape, self.type.dtype, self.scalar, 0, (0,) * self.type.ndim)

    @property
    def key(self) -> Hashable:
        return self.type, self.scalar.tobytes()


class Constant(Fixed):
    """A captured array. `data` never changes, and may stay on a device until NumPy asks for it."""

    __slots__ = ("_digest", "data", "is_sharded", "twin")

    def __init__(self, type: ArrayType, data: Any, is_sharded: bool = False) -> None:
        super().__init__(type)
        self.data = data
        self.is_sharded = is_sharded
        # If it was computed from Python numbers: a function that computes it again in 64 bits.
        self.twin: Callable[[], Fixed] | None = None
        self._digest: bytes | None = None

    def to_numpy(self) -> NDArray:
        return np.asarray(self.data, self.type.dtype)

    @property
    def key(self) -> Hashable:
        if self.is_sharded:  # no one process may have its contents
            return self
        if self._digest is None:
            import hashlib  # which loads OpenSSL

            contents = np.ascontiguousarray(self.to_numpy()).reshape(-1).view(np.uint8)
            self._digest = hashlib.sha256(contents.data).digest()
        return self.type, self._digest


def is_literal(value: Value, number: float) -> bool:
    """Whether `value` is known to be `number` throughout."""
    return isinstance(value, Literal) and bool(value.scalar == number)
