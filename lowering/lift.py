"""Take the numbers out of a tape, so that one compiled program serves for all their values."""

import itertools
from collections import defaultdict

import numpy as np

from txpr.builder import Builder, bind
from txpr.compose import broadcast, reshape, slice_axis
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import I32, ArrayType, DType, NDArray
from txpr.values import Constant, Literal, Value


def lift_constants(tape: Tape) -> tuple[Tape, list[Constant]]:
    """`tape` with a further input for each constant outside its regions, and those constants."""
    constants = dict.fromkeys(x for x in _operands(tape) if type(x) is Constant)
    inputs: dict[Value, Value] = {x: Value(x.type) for x in constants}
    ops = [op._replace(operands=tuple(inputs.get(x, x) for x in op.operands)) for op in tape.ops]
    outputs = [inputs.get(x, x) for x in tape.outputs]
    return Tape(tape.name, [*tape.inputs, *inputs.values()], ops, outputs), list(constants)


def lift_literals(tape: Tape) -> tuple[Tape, list[NDArray]]:
    """`tape` with further inputs in place of its literals, and their values.

    The literals of one dtype become one vector, so that there is little to send to a device. The
    offsets at which inputs are sliced count as literals. Regions stay as they are.
    """
    tape = _with_dynamic_slices(tape)
    scalars: defaultdict[DType, list[NDArray]] = defaultdict(list)
    for x in _operands(tape):
        if type(x) is Literal:
            scalars[x.dtype].append(x.scalar)
    with Builder(tape.name, tape.inputs) as builder:
        vectors = {
            dtype: builder.input(ArrayType((len(x),), dtype)) for dtype, x in scalars.items()
        }
        positions = {dtype: itertools.count() for dtype in scalars}

        def lifted(x: Value) -> Value:
            if type(x) is not Literal:
                return x
            i = next(positions[x.dtype])
            return broadcast(reshape(slice_axis(vectors[x.dtype], i, i + 1, 0), ()), x.shape, ())

        for op in tape.ops:
            operands = tuple(map(lifted, op.operands))
            builder.ops.append(op._replace(operands=operands))
        outputs = list(map(lifted, tape.outputs))
    return builder.finish(outputs), [np.array(x, dtype) for dtype, x in scalars.items()]


def _operands(tape: Tape) -> list[Value]:
    return [*(x for op in tape.ops for x in op.operands), *tape.outputs]


def _with_dynamic_slices(tape: Tape) -> Tape:
    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        is_window = op.name == "slice" and set(op.params["strides"]) == {1}
        if not is_window or producer(operands[0]) or max(operands[0].shape) >= 2**31:
            return None
        starts = [Literal(ArrayType((), I32), start) for start in op.params["starts"]]
        return [bind("dynamic_slice", *operands, *starts, sizes=op.results[0].shape)]

    return rewrite(tape, rule, lambda region: region)
