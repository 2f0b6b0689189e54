"""MLIR's syntax for types, numbers, lists and shardings."""

import functools
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from txpr.mesh import OpenDims
from txpr.types import DTYPE_NAMES, KINDS, ArrayType, DType, NDArray, real_dtype, storage_dtype

_IRREGULAR = {"bool": "i1", "c64": "complex<f32>", "c128": "complex<f64>"}


def element_type(dtype: DType) -> str:
    name = DTYPE_NAMES[storage_dtype(dtype)]
    if name.startswith(("f4", "f8")):
        return name[:2] + name[2:].upper()
    return f"ui{name[1:]}" if name.startswith("u") else _IRREGULAR.get(name, name)


@functools.lru_cache(maxsize=4096)
def tensor(type: ArrayType | None) -> str:
    """The MLIR type for an array type, where None stands for the token that orders effects."""
    if type is None:
        return "!stablehlo.token"
    return f"tensor<{''.join(f'{size}x' for size in type.shape)}{element_type(type.dtype)}>"


def commas(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def ints(numbers: Iterable[int]) -> str:
    return f"[{commas(numbers)}]"


def array_attribute(name: str, entries: Sequence[int]) -> str:
    return f"{name} = array<i64: {commas(entries)}>" if entries else f"{name} = array<i64>"


def layout(fastest_first: Sequence[int]) -> str:
    """The order in memory of the axes of a custom call's operand or result."""
    axes = ints(fastest_first) if fastest_first else ""
    return f"dense<{axes}> : tensor<{len(fastest_first)}xindex>"


def row_major(types: Iterable[ArrayType | None]) -> str:
    """The row-major layout of each operand, or each result, of a custom call."""
    ranks = (0 if type is None else type.ndim for type in types)
    return f"[{commas(layout(range(rank)[::-1]) for rank in ranks)}]"


def number(scalar: NDArray) -> str:
    kind = KINDS[scalar.dtype]
    if kind == "c":
        parts = (np.asarray(part, real_dtype(scalar.dtype)) for part in (scalar.real, scalar.imag))
        return f"({commas(map(number, parts))})"
    if kind != "f":
        return str(scalar).lower()
    if not math.isfinite(scalar):
        return f"0x{int.from_bytes(scalar.tobytes(), 'little'):X}"
    # MLIR reads a float as a double and wants a point in it.
    mantissa, e, exponent = repr(float(scalar)).partition("e")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}{e}{exponent}"


def dense(array: NDArray) -> str:
    """The contents of a constant."""
    if array.size == 0:
        return "dense<>"
    if array.size == 1:
        return f"dense<{number(array.reshape(()).view(storage_dtype(array.dtype)))}>"
    if array.dtype == np.bool_:  # whose packing in hexadecimal differs between versions
        return f"dense<{str(array.tolist()).lower()}>"
    return f'dense<"0x{array.tobytes().hex()}">'


def string(text: str) -> str:
    """`text` as an MLIR string, with its quotes and escapes."""
    return (
        '"' + re.sub(rb"[^ !#-\[\]-~]", lambda m: b"\\%02X" % m[0][0], text.encode()).decode() + '"'
    )


def names(axes: Iterable[str]) -> str:
    return f"{{{commas(map(string, axes))}}}"


def sharding_attribute(dims: OpenDims, rank: int, is_open: bool = False) -> str:
    """Shardy's text for a sharding on the module's mesh. XLA may shard open dimensions further."""

    def dimension(axes: tuple[str, ...] | None) -> str:
        entries = list(map(string, axes or ()))
        return f"{{{commas([*entries, '?'] if is_open or axes is None else entries)}}}"

    return f"<@mesh, [{commas(map(dimension, (*dims, *[()] * (rank - len(dims)))))}]>"


def output_aliases(pairs: Iterable[tuple[int, int]], result_count: int) -> str:
    """The attribute of a custom call by which, in each pair, a result takes an operand's memory."""
    entries = (
        "#stablehlo.output_operand_alias<"
        f"output_tuple_indices = [{result if result_count > 1 else ''}], "
        f"operand_index = {operand}, operand_tuple_indices = []>"
        for operand, result in pairs
    )
    return f"output_operand_aliases = [{commas(entries)}]"
