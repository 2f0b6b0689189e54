"""The type of a value: a shape, a dtype and, on a mesh, a sharding."""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import ml_dtypes
import numpy as np

from txpr.errors import DTypeError, ShapeError, ShardingError
from txpr.sharding import WHOLE, MeshAxes, ShardedDims, Sharding, axis_text

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]
Flags: TypeAlias = tuple[bool, ...]

MAX_RANK = 64
_MAX_BYTES = 2**63 - 1


class prng_key(np.void):  # type: ignore[misc]  # noqa: N801
    """The scalar type of random keys. Their bits can be moved, but not computed on."""


_FLOAT8 = "e3m4 e4m3 e4m3fn e4m3fnuz e4m3b11fnuz e5m2 e5m2fnuz e8m0fnu"

# A dtype's kind is NumPy's letter for it, which NumPy itself gets wrong for the narrow floats.
_TABLE: list[tuple[str, Any, str]] = [
    ("bool", np.bool_, "b"),
    *((f"i{bits}", f"int{bits}", "i") for bits in (2, 4, 8, 16, 32, 64)),
    *((f"u{bits}", f"uint{bits}", "u") for bits in (2, 4, 8, 16, 32, 64)),
    ("f4e2m1fn", ml_dtypes.float4_e2m1fn, "f"),
    *((f"f8{form}", getattr(ml_dtypes, f"float8_{form}"), "f") for form in _FLOAT8.split()),
    ("bf16", ml_dtypes.bfloat16, "f"),
    *((f"f{bits}", f"float{bits}", "f") for bits in (16, 32, 64)),
    *((f"c{bits}", f"complex{bits}", "c") for bits in (64, 128)),
    ("prng_key", (prng_key, [("key<fry>", np.uint64)]), "k"),
    ("rbg_key", (prng_key, [("key<rbg>", np.uint32, 4)]), "k"),
    ("unsafe_rbg_key", (prng_key, [("key<urbg>", np.uint32, 4)]), "k"),
]
DTYPES: dict[str, DType] = {name: np.dtype(dtype) for name, dtype, _ in _TABLE}
DTYPE_NAMES: dict[DType, str] = {dtype: name for name, dtype in DTYPES.items()}
KINDS: dict[DType, str] = {DTYPES[name]: kind for name, _, kind in _TABLE}

BOOL, I32, I64 = DTYPES["bool"], DTYPES["i32"], DTYPES["i64"]
F32, F64 = DTYPES["f32"], DTYPES["f64"]
KEY = DTYPES["prng_key"]
# The dtype of the keys of each generator.
KEYS = {"threefry2x32": KEY, "rbg": DTYPES["rbg_key"], "unsafe_rbg": DTYPES["unsafe_rbg_key"]}
GENERATORS = {dtype: name for name, dtype in KEYS.items()}
# NumPy gives an element of these a byte, of which it uses the low bits. XLA packs them.
SUB_BYTE = {DTYPES[name]: int(name[1]) for name in "i2 u2 i4 u4 f4e2m1fn".split()}

# Sets of kinds.
INTEGER = "iu"
BITS = "biu"
FLOAT = "f"
INEXACT = "fc"
REAL = "iuf"
NUMBER = "iufc"
ORDERED = "biuf"
ANY = "biufck"


class ArrayType:
    """The type of an array. Equal types are one object, so they compare and hash by identity.

    `kind` is NumPy's letter for the dtype: "b", "i", "u", "f" or "c", or "k" for a random key.
    A type `is_plain` if its `sharding` names no mesh axis, as that of any type without a mesh.
    """

    __slots__ = ("__weakref__", "dtype", "is_plain", "kind", "ndim", "shape", "sharding", "size")

    shape: Shape
    dtype: DType
    kind: str
    ndim: int
    size: int
    sharding: Sharding
    is_plain: bool

    def __new__(cls, shape: Shape, dtype: DType, sharding: Sharding = WHOLE) -> ArrayType:
        is_plain = sharding is WHOLE or sharding == WHOLE
        key = (shape, dtype) if is_plain else (shape, dtype, sharding)
        known = _types.get(key)
        if known is not None:
            return known
        _check_representable(shape, dtype)
        if not is_plain:
            _check_sharding(shape, sharding)
        new = super().__new__(cls)
        new.sharding, new.is_plain = sharding, is_plain
        new.shape, new.dtype = tuple(map(int, shape)), DTYPES[DTYPE_NAMES[dtype]]
        new.kind = KINDS[dtype]
        new.ndim, new.size = len(shape), math.prod(new.shape)
        with _types_lock:
            return _types.setdefault(key, new)

    # Quicker than the table, and it keeps the types of an eager loop's temporaries alive.
    if not TYPE_CHECKING:
        __new__ = functools.lru_cache(maxsize=1024)(__new__)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_inexact(self) -> bool:
        """Whether values of this type have tangents."""
        return self.kind in INEXACT

    @property
    def dims(self) -> ShardedDims:
        """For each dimension, the explicit mesh axes that shard it."""
        return (*self.sharding.dims, *[()] * (self.ndim - len(self.sharding.dims)))

    @property
    def plain(self) -> ArrayType:
        """The shape and the dtype alone."""
        return self if self.is_plain else ArrayType(self.shape, self.dtype)

    @property
    def cotangent(self) -> ArrayType:
        return self if self.is_plain else self.with_sharding(self.sharding.cotangent)

    @property
    def row(self) -> ArrayType:
        """The type of one slice along the first axis."""
        if self.is_plain:
            return ArrayType(self.shape[1:], self.dtype)
        return ArrayType(self.shape[1:], self.dtype, self.sharding.with_dims(self.dims[1:]))

    def with_shape(self, shape: Iterable[int]) -> ArrayType:
        """A plain type of this dtype."""
        return ArrayType(tuple(shape), self.dtype)

    def with_dtype(self, dtype: DType) -> ArrayType:
        if self.is_plain:
            return ArrayType(self.shape, dtype)
        return ArrayType(self.shape, dtype, self.sharding)

    def with_sharding(self, sharding: Sharding) -> ArrayType:
        return ArrayType(self.shape, self.dtype, sharding)

    def joined(self, sharding: Sharding) -> ArrayType:
        """This type, with what `sharding` adds to its own."""
        return self.with_sharding(self.sharding.joined(sharding))

    def stacked(self, count: int, axes: MeshAxes = ()) -> ArrayType:
        """The type of `count` such arrays along a new first axis, which these `axes` shard."""
        if self.is_plain and not axes:
            return ArrayType((count, *self.shape), self.dtype)
        sharding = self.sharding.with_dims((axes, *self.dims))
        return ArrayType((count, *self.shape), self.dtype, sharding)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayType, (self.shape, self.dtype, *([] if self.is_plain else [self.sharding]))

    def __repr__(self) -> str:
        if self.is_plain:
            return f"{DTYPE_NAMES[self.dtype]}[{','.join(map(str, self.shape))}]"
        return DTYPE_NAMES[self.dtype] + self.sharding.text(self.shape, axis_text)


_types: weakref.WeakValueDictionary[tuple[Any, ...], ArrayType] = weakref.WeakValueDictionary()
_types_lock = threading.RLock()


def _check_representable(shape: Shape, dtype: DType) -> None:
    if dtype not in KINDS:
        supported = ", ".join(known.name for known in KINDS if known not in GENERATORS)
        raise DTypeError(f"dtype {dtype} is not supported.\nUse one of {supported}.")
    if len(shape) > MAX_RANK:
        raise ShapeError(f"an array has at most {MAX_RANK} axes, got {len(shape)}.")
    if any(size < 0 for size in shape):
        raise ShapeError(f"sizes must not be negative, got shape {shape}.")
    # XLA aborts the process on such a size, even if another axis is empty.
    if math.prod(int(size) or 1 for size in shape) * dtype.itemsize > _MAX_BYTES:
        raise ShapeError(f"an array of shape {shape} and dtype {dtype} has over 2**63 bytes.")


def _check_sharding(shape: Shape, sharding: Sharding) -> None:
    sharded = [axis for axes in sharding.dims for axis in axes]
    named = [*sharded, *(sharding.varying | sharding.marked)]
    counts = [math.prod(size for _, size in axes) for axes in sharding.dims]
    if len(counts) > len(shape) or any(not n or size % n for size, n in zip(shape, counts)):  # noqa: B905
        raise ShardingError(
            f"an array of shape {shape} cannot be split into {counts} equal parts along its "
            "dimensions.\nPad the array, or shard another dimension."
        )
    if len(set(named)) < len(named) or sharding.unreduced & sharding.reduced:
        raise ShardingError(
            f"a type can name a mesh axis only once, got {sharding.text(shape, axis_text)}."
        )


def accumulator(dtype: DType) -> DType:
    """The dtype in which to add up many numbers of `dtype`.

    It is float32 for the narrow floats, and a whole byte for integers that have less.
    """
    if KINDS[dtype] == FLOAT:
        return F32 if dtype.itemsize < F32.itemsize else dtype
    return DTYPES[f"{KINDS[dtype]}8"] if dtype in SUB_BYTE else dtype


def bit_width(dtype: DType) -> int:
    """The bits of one element, which for the narrowest dtypes are fewer than its byte has."""
    return SUB_BYTE.get(dtype, 8 * dtype.itemsize)


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if KINDS[dtype] == "c" else dtype


@functools.cache
def bounds(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of an ordered dtype."""
    if KINDS[dtype] in INTEGER:
        limits = ml_dtypes.iinfo(dtype)
        return limits.min, limits.max
    if KINDS[dtype] == FLOAT and dtype.itemsize == 1 and not np.isinf(dtype.type(math.inf)):
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    return (False, True) if dtype == BOOL else (-math.inf, math.inf)


def storage_dtype(dtype: DType) -> DType:
    """The dtype as which XLA holds `dtype`. Its only one of 128 bits is complex."""
    return dtype if dtype not in GENERATORS else DTYPES["u64" if dtype == KEY else "c128"]


def key_words(keys: NDArray) -> NDArray:
    """The uint32 words of each of `keys` along a new last axis, in the order of `key_data`."""
    words = np.ascontiguousarray(keys[..., None]).view(np.uint32)
    return words[..., ::-1] if keys.dtype == KEY else words


def dilated(size: int, dilation: int) -> int:
    """The room that `size` elements take when they stand `dilation` apart."""
    return (size - 1) * dilation + 1 if size else 0


def counter_dtype(count: int) -> DType:
    """The narrower of int32 and int64 that can count to `count`."""
    return I32 if count <= bounds(I32)[1] else I64


def describe(types: Iterable[ArrayType]) -> str:
    """Types as a message shows them: `(f32[3], i32[])`."""
    return f"({', '.join(map(str, types))})"
