"""Default dtypes and promotion.

Promotion is the least upper bound in JAX's lattice, in which a weak value (a Python number, or
something made only of them) lies below every dtype of its kind. A result is 64 bits wide only if an
operand is, or `enable_x64` is on, or uint32 meets a signed integer: nothing narrower holds both.
"""

import functools
import itertools
from typing import Any, TypeAlias

import numpy as np

from plax._base.options import options
from plax.errors import DTypeError
from txpr.types import BOOL, DTYPE_NAMES, DTYPES, GENERATORS, KINDS, ArrayType, DType

DTypeLike: TypeAlias = Any

# The dtype of the tangent of an integer: it has no bytes, as there is nothing to know.
float0 = np.dtype([("float0", np.void, 0)])

PYTHON_KINDS: dict[type, str] = {bool: "b", int: "i", float: "f", complex: "c"}

# These are formats for storage, which meet no other dtype of their kind without `astype`.
_SMALL_FLOATS = [name for name in DTYPES if name.startswith(("f4", "f8"))]
_SMALL_INTEGERS = ["i2", "u2", "i4", "u4"]
_WIDENS_TO = {
    **dict.fromkeys([*_SMALL_FLOATS, *_SMALL_INTEGERS, *(DTYPE_NAMES[x] for x in GENERATORS)], ""),
    "bool": "weak_i",
    "weak_i": " ".join(["u8 i8", *_SMALL_INTEGERS]),
    "u8": "u16 i16",
    "u16": "u32 i32",
    "u32": "u64 i64",
    "u64": "weak_f",
    "i8": "i16",
    "i16": "i32",
    "i32": "i64",
    "i64": "weak_f",
    "weak_f": " ".join(["weak_c bf16 f16", *_SMALL_FLOATS]),
    "bf16": "f32",
    "f16": "f32",
    "f32": "f64 c64",
    "f64": "c128",
    "weak_c": "c64",
    "c64": "c128",
    "c128": "",
}


WIDE = frozenset(DTYPES[name] for name in ("i64", "u64", "f64", "c128"))
is_wide = WIDE.__contains__


@functools.cache
def of_kind(kind: str, wide: bool) -> DType:
    """The 32-bit or the 64-bit dtype of a kind."""
    size = 8 if wide else 4
    return BOOL if kind == "b" else np.dtype(f"{kind}{2 * size if kind == 'c' else size}")


def default(kind: str) -> DType:
    return of_kind(kind, options.enable_x64)


def names_float0(dtype: DTypeLike) -> bool:
    return isinstance(dtype, np.dtype) and dtype == float0


def as_dtype(dtype: DTypeLike, fallback: DType | None = None) -> DType:
    """The dtype that a `dtype=` argument names. Python's own types name the defaults."""
    if dtype is None:
        return default("f") if fallback is None else fallback
    if isinstance(dtype, type) and dtype in PYTHON_KINDS:
        return default(PYTHON_KINDS[dtype])
    return ArrayType((), any_dtype(dtype)).dtype


def any_dtype(dtype: DTypeLike) -> DType:
    """NumPy's dtype for `dtype` in native byte order, even if no plax array can have it."""
    try:
        named: DType = np.dtype(dtype)
    except TypeError:
        raise DTypeError(
            f"{dtype!r} is not a dtype.\nUse one such as plax.numpy.float32."
        ) from None
    return named if named.isnative else named.newbyteorder("=")


def kind_of(dtype: DType) -> str:
    """The kind of any dtype. Those of ml_dtypes that plax lacks have the kind that they mean."""
    if kind := KINDS.get(dtype):
        return kind
    return dtype.name[0] if dtype.type.__module__ == "ml_dtypes" else dtype.kind


@functools.cache
def _upper_bounds(node: str) -> frozenset[str]:
    return frozenset([node, *itertools.chain(*map(_upper_bounds, _WIDENS_TO[node].split()))])


@functools.lru_cache(maxsize=4096)
def promote_dtypes(
    operands: tuple[tuple[DType, bool], ...], at_least: str, x64: bool
) -> tuple[DType, bool]:
    """The dtype and the weakness of a result, from those of the operands.

    With `at_least` "i", bool becomes an integer; with "f", integers become floats too.
    """
    nodes = [f"weak_{KINDS[dtype]}" if weak else DTYPE_NAMES[dtype] for dtype, weak in operands]
    common = frozenset.intersection(*map(_upper_bounds, nodes))
    if not common:
        names = " and ".join(dict.fromkeys(DTYPE_NAMES[dtype] for dtype, _ in operands))
        raise DTypeError(
            f"there is no dtype to which {names} promote.\n"
            + (
                "A key is no number: see its own with random.key_data."
                if any(dtype in GENERATORS for dtype, _ in operands)
                else "Float8, and dtypes of fewer bits, must first be converted with astype."
            )
        )
    least = next(node for node in common if _upper_bounds(node) == common)
    wide = x64 or any(is_wide(dtype) for dtype, _ in operands)
    weak = least.startswith("weak_")
    dtype = of_kind(least[-1], wide) if weak else DTYPES[least]
    if at_least == "f" and KINDS[dtype] in "biu":
        return of_kind("f", wide and is_wide(dtype)), weak
    return (of_kind("i", x64) if at_least == "i" and dtype == BOOL else dtype), weak
