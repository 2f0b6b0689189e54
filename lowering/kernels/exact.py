"""Running many small operations in one native call, with the very bits that NumPy would give.

An eager sampler is dozens of operations on a few numbers, and NumPy takes half a microsecond for
each. XLA is no help: it rounds differently, and would first wait for any program that is running.
So `native/exact.cc` interprets the operations whose results leave no room for rounding to differ:
those of unsigned integers, and single sums and products in float32. It also has `erf_inv`, for
normal samples, and gives up on the one number in ten million that it cannot be sure of.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lowering.kernels.library import Library
from txpr.primitives.smooth import ERF_INV_CENTRE, ERF_INV_TAILS
from txpr.tape import Op
from txpr.types import F32, F64, INTEGER, SUB_BYTE, ArrayType, NDArray
from txpr.values import Value

# In the order of `Code` in native/exact.cc.
_CODES = """
    convert_element_type and or xor not shift_left shift_right_logical add sub mul rem lt select
    threefry2x32 float_add float_sub float_mul float_lt float_erf_inv
""".split()
_OPERANDS = 4
# The bytes that each element takes.
_WORD = 8
_ERF_INV_TABLE = Value(ArrayType((len(ERF_INV_CENTRE + ERF_INV_TAILS),), F64))


class _Slot(NamedTuple):
    """The words that hold an array. A stride of 0 repeats one, and 1 gives them in a row."""

    start: int
    stride: int


class ExactProgram:
    """Those of some operations that can run natively, on `inputs` and the arrays `known`.

    Attributes:
        others: The operations that are left, in their order, to be run afterwards.
        results: The values that `run` gives: those that `others` or the `outputs` need.
        length: How many operations it runs.
    """

    def __init__(
        self,
        library: Library,
        ops: Sequence[Op],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        known: Mapping[Value, NDArray],
    ) -> None:
        self._function = library.handle.plax_exact
        self._slots: dict[Value, _Slot] = {}
        self._words = 1  # the first holds the number of instructions
        known = {**known, _ERF_INV_TABLE: np.array(ERF_INV_CENTRE + ERF_INV_TAILS)}
        constants = [x for x in known if x.dtype.itemsize <= _WORD]
        for x in constants:
            self._allocate(x, is_uniform=not any(known[x].strides))
        image = bytearray(_WORD * self._words)
        for x in constants:
            np.ndarray(x.shape, x.dtype, image, *self._place(x))[...] = known[x]
        for x in inputs:
            if x.dtype.itemsize <= _WORD:
                self._allocate(x)
        given = set(self._slots)

        self._instructions: list[list[int]] = []
        self.others = [op for op in ops if not self._add(op)]
        self.length = len(ops) - len(self.others)
        needed = dict.fromkeys([*(x for op in self.others for x in op.operands), *outputs])
        self.results = [x for x in needed if x in self._slots and x not in given]

        np.frombuffer(image, np.int64)[0] = len(self._instructions)
        self._image, self._code = bytes(image), np.array(self._instructions, np.int64).tobytes()
        self._inputs = [(i, x, *self._place(x)) for i, x in enumerate(inputs) if x in given]
        self._results = [(x, *self._place(x)) for x in self.results]

    def run(self, inputs: Sequence[NDArray]) -> list[NDArray] | None:
        """The `results` for these `inputs`, or None if NumPy's might be others."""
        memory = bytearray(_WORD * self._words)
        memory[: len(self._image)] = self._image
        for i, x, offset, strides in self._inputs:
            np.ndarray(x.type.shape, x.type.dtype, memory, offset, strides)[...] = inputs[i]
        if not self._function(self._code, ctypes.byref(ctypes.c_char.from_buffer(memory))):
            return None
        return [
            np.ndarray(x.type.shape, x.type.dtype, memory, offset, strides).copy()
            for x, offset, strides in self._results
        ]

    def _allocate(self, x: Value, is_uniform: bool = False) -> None:
        self._slots[x] = _Slot(self._words, 0 if is_uniform else 1)
        self._words += 1 if is_uniform else x.type.size

    def _place(self, x: Value) -> tuple[int, list[int]]:
        """The offset and the strides of `x`, in bytes."""
        start, stride = self._slots[x]
        strides = [_WORD * stride * math.prod(x.shape[i + 1 :]) for i in range(len(x.shape))]
        return _WORD * start, strides

    def _add(self, op: Op) -> bool:
        """Take `op` into the program if it can be, and say whether it was."""
        if not op.operands or not all(x in self._slots for x in op.operands):
            return False
        first, result = op.operands[0], op.results[0]
        if first.dtype in SUB_BYTE or result.dtype in SUB_BYTE:
            return False
        start, stride = self._slots[first]
        if op.name == "reshape" or (
            op.name == "bitcast_convert_type" and first.shape == result.shape
        ):
            self._slots[result] = _Slot(start, stride)
        elif op.name == "broadcast_in_dim" and first.type.size == 1:
            self._slots[result] = _Slot(start, 0)
        elif op.name == "split" and op.params["axis"] == 0:
            for piece in op.results:
                self._slots[piece] = _Slot(start, stride)
                start += stride * piece.type.size
        elif (form := _form(op)) is not None:
            code, operands = form
            slots = [self._slots[x] for x in operands]
            slots += [_Slot(0, 0)] * (_OPERANDS - len(slots))
            head = [_CODES.index(code), 8 * result.dtype.itemsize, result.type.size, self._words]
            self._instructions.append([*head, *(number for slot in slots for number in slot)])
            for x in op.results:
                self._allocate(x)
        else:
            return False
        return True


def _form(op: Op) -> tuple[str, Sequence[Value]] | None:
    """The code and the operands of the instruction for `op`, if there is one."""
    name, operands = ("lt", op.operands[::-1]) if op.name == "gt" else (op.name, op.operands)
    kind = operands[0].type.kind
    if name == "convert_element_type":
        is_exact = kind in "bu" and op.results[0].type.kind in INTEGER
    elif operands[0].dtype == F32:
        operands = (*operands, _ERF_INV_TABLE) if name == "erf_inv" else operands
        name, is_exact = f"float_{name}", True
    else:
        is_exact = kind == "u" or (kind == "b" and name in ("and", "or", "xor", "select"))
    return (name, operands) if is_exact and name in _CODES else None
