"""Batch normalisation, as the specification defines it."""

from collections.abc import Callable

from lowering.importer.reader import Operation, import_rule
from txpr.builder import bind
from txpr.compose import broadcast, total
from txpr.lists import without
from txpr.primitive import Values
from txpr.values import Value


def _by_feature(op: Operation, x: Value) -> tuple[Callable[[Value], Value], ...]:
    """Functions that spread a vector of features over `x`, and that sum and average back to one."""
    axis = op["feature_index"]
    rest, count = without(range(x.ndim), [axis]), x.type.size // max(x.shape[axis], 1)
    return (
        lambda v: broadcast(v, x.shape, [axis]),
        lambda v: total(v, rest),
        lambda v: total(v, rest) / count,
    )


@import_rule("batch_norm_inference")
def _inference(
    op: Operation, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> Value:
    spread, *_ = _by_feature(op, x)
    gain = scale * bind("rsqrt", variance + op["epsilon"])
    return (x - spread(mean)) * spread(gain) + spread(offset)


@import_rule("batch_norm_training")
def _training(op: Operation, x: Value, scale: Value, offset: Value) -> Values:
    spread, _, average = _by_feature(op, x)
    mean = average(x)
    centred = x - spread(mean)
    variance = average(centred * centred)
    return _inference(op, x, scale, offset, mean, variance), mean, variance


@import_rule("batch_norm_grad")
def _gradient(
    op: Operation, x: Value, scale: Value, mean: Value, variance: Value, cotangent: Value
) -> Values:
    spread, add_up, average = _by_feature(op, x)
    inverse = bind("rsqrt", variance + op["epsilon"])
    standard = (x - spread(mean)) * spread(inverse)
    rest = cotangent - spread(average(cotangent)) - standard * spread(average(cotangent * standard))
    return rest * spread(scale * inverse), add_up(cotangent * standard), add_up(cotangent)
