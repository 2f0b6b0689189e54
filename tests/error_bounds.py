"""Running a tape in float64, with a bound on what rounding in its own dtypes can do to each value.

The bound holds for any order of a sum, and allows for subnormals being flushed. It is infinite for
an element that depends on an overflow. An infinity or a NaN with a finite bound must come out as
just that. Masks have the bound 1 where rounding can change them.
"""

import functools
import itertools
from typing import NamedTuple

import ml_dtypes
import numpy as np

from txpr.cost import cost
from txpr.interpret import walk
from txpr.passes.inline import inline
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.regions.loop import Loop
from txpr.types import FLOAT, KINDS, accumulator


class Bounded(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def bounded(tape, *arrays):
    with np.errstate(all="ignore"):
        return _run(inline(tape), [_exact(x) for x in arrays])


def violations(got, want, slack=4):
    """Where the array `got` is further from `want` than rounding explains."""
    got = np.asarray(got).astype(np.float64)
    value = want.value.astype(np.float64)
    with np.errstate(all="ignore"):
        is_same = (got == value) | (np.isnan(got) & np.isnan(value))
        return ~(is_same | np.isinf(want.error) | (abs(got - value) <= slack * want.error))


def _exact(x):
    x = np.asarray(x)
    return Bounded(x.astype(np.float64) if KINDS[x.dtype] == FLOAT else x, np.zeros(x.shape))


def _run(tape, inputs):
    return walk(tape, inputs, _step, lambda fixed: _exact(fixed.to_numpy()))


def _step(op, operands):
    if op.name == "scan":
        return _scan(op, operands)
    values = _evaluate(op, [x.value for x in operands])
    if op.name in _MOVING:
        errors = _evaluate(op, _errors_at_indices(op, operands))
        return list(map(Bounded, values, errors))
    (value,), dtype = values, op.results[0].dtype
    rule = _RULES.get(op.name, _elementwise)
    error = np.nan_to_num(rule(op, value, *operands), nan=np.inf, posinf=np.inf)
    if KINDS[dtype] == FLOAT:
        limits, size = ml_dtypes.finfo(dtype), _size(value)
        error = error + float(limits.eps) * size + float(limits.tiny) * (size + error > 0)
        error = np.where(size + error > float(limits.max), np.inf, error)
    return [Bounded(value, np.broadcast_to(error, value.shape))]


def _evaluate(op, arrays, **changes):
    params = {**op.params, **changes}
    if params.get("dtype") is not None and KINDS[params["dtype"]] == FLOAT:
        params["dtype"] = np.dtype(np.float64)
    return [np.asarray(x) for x in op.primitive.evaluate(arrays, (), **params)]


def _scan(op, operands):
    loop, order = Loop(op), -1 if op.params["reverse"] else 1
    (shared, carry, xs), rows = loop.inputs(operands), []
    for i in range(op.params["length"])[::order]:
        row = [Bounded(x.value[i], x.error[i]) for x in xs]
        carry, ys = loop.outputs(_run(loop.body, [*shared, *carry, *row]))
        rows.append(ys)
    stacks = zip(*rows[::order], strict=True)
    return [*carry, *(Bounded(*map(np.stack, zip(*ys, strict=True))) for ys in stacks)]


def _size(x):
    return np.where(np.isfinite(x), abs(x), 0)


def _errors_at_indices(op, operands):
    first = {"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}.get(op.name, len(operands))
    assert not any(x.error.any() for x in operands[first:])
    return [x.error for x in operands[:first]] + [x.value for x in operands[first:]]


def _of_summing(op, magnitudes, count):
    """The rounding in sums of `count` terms, whose magnitudes add up to these."""
    if op.results[0].type.kind != FLOAT:
        return 0
    limits = np.finfo(accumulator(op.results[0].dtype))
    error = count * float(limits.eps) / 2 * magnitudes
    error = error + count * float(limits.tiny) * (magnitudes > 0)
    return np.where(magnitudes > float(limits.max), np.inf, error)


def _sum(op, value, x):
    magnitudes, error = (_evaluate(op, [y])[0] for y in (_size(x.value), x.error))
    return error + _of_summing(op, magnitudes, x.value.size // value.size)


def _scatter(op, value, base, indices, updates):
    def scattered(x, y, update):
        return _evaluate(op, [x, indices.value, y], update=update)[0]

    if op.params["update"] != "add":
        assert op.params["update"] != "mul"
        return scattered(base.error, updates.error, op.params["update"].replace("min", "max"))
    magnitudes = scattered(_size(base.value), _size(updates.value), "add")
    count = indices.value.size
    return scattered(base.error, updates.error, "add") + _of_summing(op, magnitudes, count)


def _product(op, value, x, y):
    def product(a, b):
        is_zero = not (a.any() and b.any())
        return np.zeros(value.shape) if is_zero else _evaluate(op, [a * 1.0, b * 1.0])[0]

    a, b = _size(x.value), _size(y.value)
    error = product(x.error, b + y.error) + product(a, y.error)
    if op.name != "mul":
        error = error + _of_summing(op, product(a, b), cost(op).flops // (2 * value.size) + 1)
    # Times an infinity, it matters which sign a factor has, and whether it has one.
    is_open = product(np.isinf(x.value), y.error > b) + product(x.error > a, np.isinf(y.value)) > 0
    is_open |= product(np.isinf(x.error), y.error >= 0) + product(a >= 0, np.isinf(y.error)) > 0
    if op.name == "conv":
        # XLA's kernels differ on whether they multiply by the zeros that pad an image.
        is_odd = ~np.isfinite(y.value) | np.isinf(y.error)
        is_open |= product(a >= 0, is_odd) < is_odd.sum((*range(is_odd.ndim - 3), -2))
    return np.where(is_open, np.inf, error)


def _elementwise(op, value, *operands):
    """The greatest change at a corner of the operands' intervals, which suits monotone pieces."""
    assert isinstance(op.primitive, Elementwise) or op.name == "iota", op.name
    error = np.zeros(value.shape)
    if any(x.error.any() for x in operands):
        for corner in itertools.product(*map(_ends, operands)):
            (moved,) = _evaluate(op, corner)
            is_same = (moved == value) | (np.isnan(moved) & np.isnan(value))
            error = np.maximum(error, np.where(is_same, 0, abs(moved * 1.0 - value)))
    if op.name in ("tanh", "exp", "log") and op.results[0].dtype.itemsize == 4:
        error = error + 8 * np.finfo(np.float32).eps * _size(value)
    if op.name == "div":
        error = np.where(operands[1].error > abs(operands[1].value), np.inf, error)
    is_open = functools.reduce(np.logical_or, (np.isinf(x.error) for x in operands), False)
    return np.where(is_open, np.inf, error)


def _ends(x):
    if not x.error.any():
        return [x.value]
    if x.value.dtype == bool:
        return [x.value, x.value ^ (x.error > 0)]
    return [x.value - x.error, x.value + x.error]


def _comparison(op, value, x, y):
    error = x.error + y.error
    return 1.0 * (np.isinf(error) | (error > 0) & (abs(x.value * 1.0 - y.value) <= error))


def _select(op, value, mask, x, y):
    either = abs(x.value * 1.0 - y.value) + x.error + y.error
    return np.where(mask.error > 0, either, np.where(mask.value, x.error, y.error))


def _choice(op, value, x):
    return x.error.max(op.params["axes"])


def _norm(op, value, x):
    rounding = _of_summing(op, _size(value), x.value.size // value.size)
    return _evaluate(op, [x.error])[0] + rounding


_MOVING = set(
    """
    broadcast_in_dim reshape transpose rev slice split pad concatenate stop_gradient
    gather dynamic_slice dynamic_update_slice
    """.split()
)
_RULES = {
    "reduce_sum": _sum,
    "reduce_norm": _norm,
    "scatter": _scatter,
    "select": _select,
    **dict.fromkeys(["mul", "dot_general", "conv"], _product),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge"], _comparison),
    **dict.fromkeys(["reduce_max", "reduce_min", "reduce_or", "reduce_and"], _choice),
}
