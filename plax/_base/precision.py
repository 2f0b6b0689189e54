"""The precision of matrix products and convolutions, as users may name it."""

import enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plax._base.options import options
from plax.errors import ArgumentError
from txpr.types import DTYPE_NAMES, DTYPES, DType


class Precision(enum.Enum):
    """How many bits of float32 an accelerator multiplies. The CPU always uses all."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    def __str__(self) -> str:
        return self.name

    @classmethod
    def _missing_(cls, value: object) -> "Precision | None":
        return cls[_PRECISIONS[value].upper()] if value in _PRECISIONS else None


class DotAlgorithmPreset(enum.Enum):
    """A way to multiply matrices of real floats, which rounds alike on every platform.

    A name gives the formats to which the two factors are rounded, and then that of the sums. `X3`,
    `X6` and `X9` write each factor as a sum of two or three such parts, and add up that many
    products of parts. Sums of 16 bits are made in float32 and rounded once. `ANY_F8` takes float8
    as it is, `ANY` sums in the dtype of the result, and `FAST_ACCUM` changes nothing. Derivatives
    of factors that had to be rounded use the same algorithm.

    The result has the dtype that it would have without an algorithm. Integers, complex numbers,
    convolutions and ragged products take `Precision.HIGHEST` for any algorithm but `DEFAULT`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> x, one = np.array([1 + 2**-10]), np.ones(1)
        >>> print(lax.dot(x, one, precision="BF16_BF16_F32"))
        1.0
        >>> print(lax.dot(x, one, precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X3))
        1.0009766
    """

    DEFAULT = enum.auto()
    ANY_F8_ANY_F8_F32 = enum.auto()
    ANY_F8_ANY_F8_F32_FAST_ACCUM = enum.auto()
    ANY_F8_ANY_F8_ANY = enum.auto()
    ANY_F8_ANY_F8_ANY_FAST_ACCUM = enum.auto()
    F16_F16_F16 = enum.auto()
    F16_F16_F32 = enum.auto()
    BF16_BF16_BF16 = enum.auto()
    BF16_BF16_F32 = enum.auto()
    BF16_BF16_F32_X3 = enum.auto()
    BF16_BF16_F32_X6 = enum.auto()
    BF16_BF16_F32_X9 = enum.auto()
    TF32_TF32_F32 = enum.auto()
    TF32_TF32_F32_X3 = enum.auto()
    F32_F32_F32 = enum.auto()
    F64_F64_F64 = enum.auto()

    def __str__(self) -> str:
        return self.name


class DotAlgorithm(NamedTuple):
    """A `DotAlgorithmPreset`, spelt out. One that equals no preset is refused where it is used.

    Args:
        lhs_precision_type, rhs_precision_type: The dtypes to which the factors are rounded. For
            float8, the factors must be float8 already.
        accumulation_type: The dtype of the sums.
        lhs_component_count, rhs_component_count: Must be 1.
        num_primitive_operations: How many products of parts are added up: 1, 3, 6 or 9.
        allow_imprecise_accumulation: Permits less exact sums, which plax does not make.
    """

    lhs_precision_type: Any
    rhs_precision_type: Any
    accumulation_type: Any
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False


PrecisionLike: TypeAlias = (
    Precision
    | DotAlgorithmPreset
    | DotAlgorithm
    | str
    | tuple[Precision | str, Precision | str]
    | None
)


class Algorithm(NamedTuple):
    """What the name of a preset says."""

    # Such as "f8", "tf32" or "bf16_x3".
    factors: str
    # None for the dtype of the result.
    sums: DType | None


def _read_preset(name: str) -> Algorithm:
    factors, _, sums, *count = name.removesuffix("_FAST_ACCUM").replace("ANY_", "").split("_")
    return Algorithm("_".join([factors, *count]).lower(), DTYPES.get(sums.lower()))


ALGORITHMS = {
    name: _read_preset(name) for name in DotAlgorithmPreset.__members__ if name != "DEFAULT"
}

_PRECISIONS: dict[Any, str] = {
    **{member: member.name.lower() for member in Precision},
    **dict.fromkeys((None, "default", "fastest", "bfloat16", "DEFAULT"), "default"),
    **dict.fromkeys(("high", "tensorfloat32", "bfloat16_3x"), "high"),
    **dict.fromkeys(("highest", "float32"), "highest"),
}


def _preset_name(algorithm: DotAlgorithm) -> str | None:
    """The name of the preset that equals `algorithm`, or None."""
    left, right, sums = (DTYPE_NAMES.get(np.dtype(x), "").upper() for x in algorithm[:3])
    left, right = ("ANY_F8" if x.startswith("F8") else x for x in (left, right))
    count = algorithm.num_primitive_operations
    name = f"{left}_{right}_{sums}" + ("" if count == 1 else f"_X{count}")
    is_whole = algorithm.lhs_component_count == algorithm.rhs_component_count == 1
    return name if is_whole and name in ALGORITHMS else None


def precision_or_algorithm(precision: Any, name: str) -> str:
    """A key of `ALGORITHMS`, or the name that a tape uses. Of a pair, the higher counts."""
    precision = options.default_matmul_precision if precision is None else precision
    if isinstance(precision, DotAlgorithmPreset):
        precision = precision.name
    elif isinstance(precision, DotAlgorithm):
        if (preset := _preset_name(precision)) is None:
            raise ArgumentError(
                f"{name}: {precision} is not supported.\nUse one of lax.DotAlgorithmPreset."
            )
        return preset
    if isinstance(precision, str) and precision in ALGORITHMS:
        return precision
    given = precision if isinstance(precision, tuple | list) else [precision]
    if not given or not all(entry in _PRECISIONS for entry in given):
        raise ArgumentError(f"{name}: {precision!r} is not a precision.\nUse lax.Precision.")
    return max((_PRECISIONS[entry] for entry in given), key=("default", "high", "highest").index)


def without_algorithm(method: str) -> str:
    """The precision that stands for `method` in a product that has no algorithms."""
    return "highest" if method in ALGORITHMS else method


def as_precision(precision: Any, name: str) -> str:
    """The name that a tape uses for `precision`."""
    return without_algorithm(precision_or_algorithm(precision, name))
