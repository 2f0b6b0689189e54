"""Running a tape and keeping every value, and saying what is found among them."""

from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from txpr.interpret import evaluate
from txpr.primitives.elementwise import Elementwise
from txpr.tape import Op, Tape
from txpr.types import INEXACT, KINDS, SUB_BYTE, ArrayType, DType, NDArray, real_dtype
from txpr.values import Fixed, Value


class Fault(NamedTuple):
    """What is wrong, and the operations that it is traced to: the culprit, then what led to it."""

    message: str
    steps: Sequence["Step"] = ()


class Step(NamedTuple):
    op: Op
    remark: str


class Record:
    """All values of one run of a tape, by the interpreter."""

    def __init__(self, tape: Tape, arrays: Sequence[NDArray]) -> None:
        self.tape = tape
        self.producers = {x: op for op in tape.ops for x in op.results}
        self._arrays = dict(zip(tape.inputs, arrays, strict=True))
        for op in tape.ops:
            types = [x.type for x in op.results]
            results = evaluate(op.primitive, self.operands(op), op.params, op.regions, types)
            self._arrays.update(zip(op.results, results, strict=True))

    def __getitem__(self, x: Value) -> NDArray:
        return x.to_numpy() if isinstance(x, Fixed) else self._arrays[x]

    def operands(self, op: Op) -> list[NDArray]:
        return [self[x] for x in op.operands]


def is_inexact(array: NDArray) -> bool:
    return KINDS[array.dtype] in INEXACT


def widened(array: NDArray) -> NDArray:
    """`array` in a dtype in which NumPy computes without rounding of its own."""
    if KINDS[array.dtype] == "k":  # a longer one as the sum of its halves
        return np.asarray(np.ascontiguousarray(array[..., None]).view(np.uint64).sum(-1))
    if not is_inexact(array):
        return array.astype(np.int8) if array.dtype in SUB_BYTE else array
    return array.astype(np.complex128 if KINDS[array.dtype] == "c" else np.float64)


def epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(real_dtype(dtype)).eps)


def random_array(type: ArrayType, rng: np.random.Generator) -> NDArray:
    """Normal numbers. Integers are 0 or 1, which can index or label almost anything."""
    if type.kind == "k":
        seeds = rng.integers(0, 2**32, (*type.shape, type.dtype.itemsize // 8), np.uint64)
        return seeds.view(type.dtype)[..., 0]
    if not type.is_inexact:
        return np.asarray(rng.integers(0, 2, type.shape, np.uint8), type.dtype)
    values = rng.standard_normal(type.shape)
    return np.asarray(
        values + 1j * rng.standard_normal(type.shape) if type.kind == "c" else values, type.dtype
    )


def first_true(mask: NDArray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def at(index: tuple[int, ...]) -> str:
    return f" at [{','.join(map(str, index))}]" if index else ""


def number(array: NDArray, index: tuple[int, ...]) -> str:
    element = widened(np.asarray(array[index]))[()]
    return f"{element:.7g}" if is_inexact(array) else str(element)


def given(op: Op, operands: Sequence[NDArray], index: tuple[int, ...]) -> str:
    """The elements from which an operation makes the one at `index`, if they line up with it."""
    if not operands or not lines_up(op):
        return ""
    return f", given {' and '.join(number(x, index) for x in operands)}"


def lines_up(op: Op) -> bool:
    return isinstance(op.primitive, Elementwise)
