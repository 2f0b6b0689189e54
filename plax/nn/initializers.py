"""First values for weights, the same as JAX's for the same key in 32 and 64 bits.

An initializer is a function `(key, shape, dtype=None)`. `zeros` and `ones` are such functions, and
the rest make one.

>>> from plax import nn, random
>>> nn.initializers.he_normal()(random.key(0), (3, 3, 16, 32)).shape
(3, 3, 16, 32)
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from plax import lax, random
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_axes, as_axis, as_ints, check_choice
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.half_precision import rounded
from plax._core.operation import named_operation, operation
from plax._core.promotion import converted
from plax._sharding.keywords import placed
from plax.errors import ShapeError
from txpr.types import KINDS, DType, Shape, accumulator, real_dtype

__all__ = [
    "Initializer", "constant", "delta_orthogonal", "glorot_normal", "glorot_uniform", "he_normal",
    "he_uniform", "kaiming_normal", "kaiming_uniform", "lecun_normal", "lecun_uniform", "normal",
    "ones", "orthogonal", "truncated_normal", "uniform", "variance_scaling", "xavier_normal",
    "xavier_uniform", "zeros",
]  # fmt: skip

_Axes: TypeAlias = int | Sequence[int]
_Draw: TypeAlias = Callable[[Any, Shape, DType], Array]


@runtime_checkable
class Initializer(Protocol):
    """A function that gives the first value of an array of weights."""

    def __call__(
        self, key: Any, shape: Any, dtype: DTypeLike = None, out_sharding: Any = None
    ) -> Array: ...


def _initializer(name: str, draw: _Draw, dtype: DTypeLike, scale: Any = None) -> Initializer:
    def initialize(
        key: Any, shape: Any, dtype: DTypeLike = dtype, out_sharding: Any = None
    ) -> Array:
        # Narrow floats are drawn and scaled in float32, and so rounded only once.
        wanted = as_dtype(dtype)
        weights = draw(key, as_ints(shape, name), wanted if scale is None else accumulator(wanted))
        if scale is not None:
            weights *= converted(scale, weights.dtype, name)
        return placed(rounded(weights, wanted), name, out_sharding=out_sharding)

    return named_operation(initialize, name, "Weights of this shape and dtype.")


def constant(value: ArrayLike, dtype: DTypeLike = None) -> Initializer:
    """`value`, broadcast."""
    return _initializer("constant", lambda _, shape, dtype: xp.full(shape, value, dtype), dtype)


zeros = _initializer("zeros", lambda _, shape, dtype: xp.zeros(shape, dtype), None)
ones = _initializer("ones", lambda _, shape, dtype: xp.ones(shape, dtype), None)


def uniform(scale: ArrayLike = 0.01, dtype: DTypeLike = None) -> Initializer:
    """Uniform weights from 0 up to `scale`."""
    return _initializer("uniform", random.uniform, dtype, scale)


def normal(stddev: ArrayLike = 0.01, dtype: DTypeLike = None) -> Initializer:
    """Normal weights with this standard deviation."""
    return _initializer("normal", random.normal, dtype, stddev)


def truncated_normal(
    stddev: ArrayLike = 0.01,
    dtype: DTypeLike = None,
    lower: ArrayLike = -2.0,
    upper: ArrayLike = 2.0,
) -> Initializer:
    """`stddev` times a standard normal that is cut off at `lower` and `upper`."""

    def draw(key: Any, shape: Shape, dtype: DType) -> Array:
        return random.truncated_normal(key, lower, upper, shape, dtype)

    return _initializer("truncated_normal", draw, dtype, stddev)


def _in_the_plane(key: Any, shape: Shape, dtype: DType, radius: Callable[[Array], Array]) -> Array:
    """Complex numbers of any phase, whose magnitude is a function of a uniform float."""
    u, turns = (random.uniform(part, shape, real_dtype(dtype)) for part in random.split(key))
    return radius(u) * lax.exp(2j * math.pi * turns)


def _unit_uniform(key: Any, shape: Shape, dtype: DType) -> Array:
    if KINDS[dtype] == "c":
        return _in_the_plane(key, shape, dtype, lambda u: lax.sqrt(2 * u))
    return random.uniform(key, shape, dtype, -1, 1) * math.sqrt(3)


def _unit_truncated_normal(key: Any, shape: Shape, dtype: DType) -> Array:
    """Cut off at a magnitude of 2, and then scaled to make up for the variance that this loses."""
    if KINDS[dtype] == "c":
        drawn = _in_the_plane(key, shape, dtype, lambda u: lax.sqrt(-lax.log1p(math.expm1(-4) * u)))
        return drawn / 0.9531116438049121  # JAX's figure, 1% under the true deviation
    variance = 1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2))
    return random.truncated_normal(key, -2, 2, shape, dtype) / math.sqrt(variance)


_OF_UNIT_VARIANCE: dict[str, _Draw] = {
    "normal": random.normal,
    "truncated_normal": _unit_truncated_normal,
    "uniform": _unit_uniform,
}
_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}


@operation
def variance_scaling(
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
) -> Initializer:
    """Weights with mean 0 and variance `scale / fan`.

    `mode` is "fan_in", "fan_out", "fan_avg" or "fan_geo_avg", and `distribution` is "normal",
    "truncated_normal" or "uniform". Axes that are not named are a convolution's receptive field,
    and count in both fans.
    """
    name = "variance_scaling"
    check_choice(name, "mode", mode, list(_FANS))
    check_choice(name, "distribution", distribution, list(_OF_UNIT_VARIANCE))

    def draw(key: Any, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2 and in_axis == -2:
            raise ShapeError(
                f"{name}: weights of shape {shape} have no axes of inputs and of outputs.\n"
                "Give in_axis and out_axis, or use zeros or normal for a bias."
            )
        inputs, outputs, batch = (
            math.prod(shape[axis] or 1 for axis in as_axes(axes, len(shape), name))
            for axes in (in_axis, out_axis, batch_axis)
        )
        size = (math.prod(shape) or 1) / batch
        deviation = (scale / _FANS[mode](size / outputs, size / inputs)) ** 0.5
        weights = _OF_UNIT_VARIANCE[distribution](key, shape, accumulator(dtype))
        return weights * converted(deviation, weights.dtype, name)

    return _initializer(name, draw, dtype)


def _scaling(name: str, scale: int, mode: str, distribution: str) -> Callable[..., Initializer]:
    def make(
        in_axis: _Axes = -2,
        out_axis: _Axes = -1,
        batch_axis: _Axes = (),
        dtype: DTypeLike = None,
        *,
        gain: Any = 1.0,
    ) -> Initializer:
        axes = in_axis, out_axis, batch_axis
        return variance_scaling(scale * gain**2, mode, distribution, *axes, dtype)

    summary = f"`variance_scaling({scale} * gain**2, {mode!r}, {distribution!r})`."
    return named_operation(make, name, summary)


glorot_normal = xavier_normal = _scaling("glorot_normal", 1, "fan_avg", "truncated_normal")
glorot_uniform = xavier_uniform = _scaling("glorot_uniform", 1, "fan_avg", "uniform")
he_normal = kaiming_normal = _scaling("he_normal", 2, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = _scaling("he_uniform", 2, "fan_in", "uniform")
lecun_normal = _scaling("lecun_normal", 1, "fan_in", "truncated_normal")
lecun_uniform = _scaling("lecun_uniform", 1, "fan_in", "uniform")


def orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike = None
) -> Initializer:
    """`scale` times a random orthogonal matrix, whose rows are all axes but `column_axis`."""

    def draw(key: Any, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 2:
            raise ShapeError(f"orthogonal: weights must have two axes or more, got shape {shape}.")
        rows = list(shape)
        columns = rows.pop(as_axis(column_axis, len(shape), "orthogonal"))
        matrix = random.orthogonal(key, math.prod(rows), (), dtype, columns)
        return xp.moveaxis(matrix.reshape(*rows, columns), -1, column_axis)

    return _initializer("orthogonal", draw, dtype, scale)


def delta_orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike = None
) -> Initializer:
    """A convolution's kernel that is `orthogonal` at its centre, and zero elsewhere."""

    def draw(key: Any, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 3 or shape[-2] > shape[-1]:
            raise ShapeError(
                "delta_orthogonal: the shape must be a window, then the inputs, then at least as "
                f"many outputs, got {shape}."
            )
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], dtype)
        margins = [((size - 1) // 2, size // 2, 0) for size in shape[:-2]] + [(0, 0, 0)] * 2
        return lax.pad(xp.expand_dims(matrix, tuple(range(len(shape) - 2))), 0, margins)

    return _initializer("delta_orthogonal", draw, dtype)
