"""Initial values for weights, the same as JAX's for the same key in 32 and 64 bits.

An initializer is a function `(key, shape, dtype=None, out_sharding=None)`. `zeros` and `ones` are
initializers, and the other functions return one.

>>> from plax import nn, random
>>> nn.initializers.he_normal()(random.key(0), (3, 3, 16, 32)).shape
(3, 3, 16, 32)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from plax import lax, random
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.half_precision import rounded
from plax._core.operation import named_operation, operation
from plax._core.promotion import converted
from plax._core.requested_dtypes import narrow, narrows
from plax._core.static_arguments import as_axes, as_axis, as_ints, check_choice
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
_Draw: TypeAlias = Callable[[ArrayLike, Shape, DType], Array]

_INITIALIZE = """Initial weights.

Args:
    key: A random key. The same key gives the same weights.
    shape: The shape of the weights.
    dtype: Their dtype, by default the one that the initializer was made with, or else float32.
    out_sharding: How to shard them, as a `NamedSharding` or a `PartitionSpec`.

Returns:
    An array of that shape and dtype.
"""


@runtime_checkable
class Initializer(Protocol):
    """The type of a function `(key, shape, dtype=None, out_sharding=None)` that makes weights."""

    def __call__(
        self,
        key: ArrayLike,
        shape: Sequence[int],
        dtype: DTypeLike = None,
        out_sharding: Any = None,
    ) -> Array: ...


def _initializer(
    name: str, draw: _Draw, dtype: DTypeLike, scale: ArrayLike | None = None
) -> Initializer:
    """The initializer that checks its arguments, calls `draw` and multiplies by any `scale`."""

    def initialize(
        key: ArrayLike, shape: Sequence[int], dtype: DTypeLike = dtype, out_sharding: Any = None
    ) -> Array:
        # Narrow floats are drawn and scaled in float32, and so rounded only once.
        wanted = as_dtype(narrow(dtype) if narrows() else dtype)
        weights = draw(key, as_ints(shape, name), wanted if scale is None else accumulator(wanted))
        if scale is not None:
            weights *= converted(scale, weights.dtype, name)
        return placed(rounded(weights, wanted), name, out_sharding=out_sharding)

    return named_operation(initialize, name, _INITIALIZE)


def constant(value: ArrayLike, dtype: DTypeLike = None) -> Initializer:
    """Make an initializer that fills the weights with a given value.

    Args:
        value: A number, or an array that broadcasts to the shape of the weights.
        dtype: The dtype of the weights unless the call names one. None is float32, even for an
            integer `value`.

    Returns:
        An initializer `(key, shape, dtype=None)`, which ignores its key.

    Examples:
        >>> from plax import nn, random
        >>> nn.initializers.constant(7)(random.key(0), (2,))
        Array([7., 7.], dtype=float32)
    """
    return _initializer("constant", lambda _, shape, dtype: xp.full(shape, value, dtype), dtype)


@operation
def zeros(
    key: ArrayLike | None, shape: Sequence[int], dtype: DTypeLike = None, out_sharding: Any = None
) -> Array:
    """The initializer that sets every weight to 0, as is usual for a bias.

    Args:
        key: Ignored, and may be None.
        shape: The shape of the weights.
        dtype: Their dtype, by default float32.
        out_sharding: How to shard them, as a `NamedSharding` or a `PartitionSpec`.

    Returns:
        Zeros of that shape and dtype.

    Examples:
        >>> from plax import nn, random
        >>> nn.initializers.zeros(random.key(0), (3,))
        Array([0., 0., 0.], dtype=float32)
    """
    weights = xp.zeros(as_ints(shape, "zeros"), as_dtype(dtype))
    return placed(weights, "zeros", out_sharding=out_sharding)


@operation
def ones(
    key: ArrayLike | None, shape: Sequence[int], dtype: DTypeLike = None, out_sharding: Any = None
) -> Array:
    """The initializer that sets every weight to 1, as is usual for the scale of a normalisation.

    Args:
        key: Ignored, and may be None.
        shape: The shape of the weights.
        dtype: Their dtype, by default float32.
        out_sharding: How to shard them, as a `NamedSharding` or a `PartitionSpec`.

    Returns:
        Ones of that shape and dtype.

    Examples:
        >>> from plax import nn, random
        >>> nn.initializers.ones(random.key(0), (3,), "bfloat16")
        Array([1, 1, 1], dtype=bfloat16)
    """
    weights = xp.ones(as_ints(shape, "ones"), as_dtype(dtype))
    return placed(weights, "ones", out_sharding=out_sharding)


def uniform(scale: ArrayLike = 0.01, dtype: DTypeLike = None) -> Initializer:
    """Make an initializer of uniform weights from 0 up to `scale`. They are not centred on 0.

    Args:
        scale: The upper limit.
        dtype: The dtype of the weights unless the call names one. None is float32.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """
    return _initializer("uniform", random.uniform, dtype, scale)


def normal(stddev: ArrayLike = 0.01, dtype: DTypeLike = None) -> Initializer:
    """Make an initializer of normal weights with mean 0.

    Args:
        stddev: The standard deviation, whatever the shape of the weights.
        dtype: The dtype of the weights unless the call names one. None is float32.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """
    return _initializer("normal", random.normal, dtype, stddev)


def truncated_normal(
    stddev: ArrayLike = 0.01,
    dtype: DTypeLike = None,
    lower: ArrayLike = -2.0,
    upper: ArrayLike = 2.0,
) -> Initializer:
    """Make an initializer of `stddev` times a standard normal that is truncated to an interval.

    Args:
        stddev: The standard deviation before truncation. With the default limits, that of the
            weights is 0.88 times this.
        dtype: The dtype of the weights unless the call names one. None is float32.
        lower, upper: The limits, in units of `stddev`.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """

    def draw(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
        return random.truncated_normal(key, lower, upper, shape, dtype)

    return _initializer("truncated_normal", draw, dtype, stddev)


def _complex_with_radius(
    key: ArrayLike, shape: Shape, dtype: DType, radius: Callable[[Array], Array]
) -> Array:
    """Complex numbers of uniform phase, whose magnitude is `radius` of a uniform float."""
    u, phase = (random.uniform(part, shape, real_dtype(dtype)) for part in random.split(key))
    return radius(u) * lax.exp(2j * math.pi * phase)


def _unit_uniform(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """Uniform numbers of variance 1: on an interval about 0 or, if complex, on a disc."""
    if KINDS[dtype] == "c":
        return _complex_with_radius(key, shape, dtype, lambda u: lax.sqrt(2 * u))
    return random.uniform(key, shape, dtype, -1, 1) * math.sqrt(3)


def _unit_truncated_normal(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
    """Normal numbers truncated at a magnitude of 2, then scaled back to variance 1."""
    if KINDS[dtype] == "c":
        drawn = _complex_with_radius(
            key, shape, dtype, lambda u: lax.sqrt(-lax.log1p(math.expm1(-4) * u))
        )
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
    scale: float | Array,
    mode: str,
    distribution: str,
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
) -> Initializer:
    """Make an initializer of weights with mean 0 and variance `scale / fan`.

    The fan-in is the number of inputs that feed one output, and the fan-out the number of outputs
    that one input feeds. Axes that no argument names are a convolution's window, and count in both.

    Args:
        scale: The variance for a fan of 1.
        mode: Which fan to divide by: "fan_in", "fan_out", their mean "fan_avg", or their geometric
            mean "fan_geo_avg".
        distribution: "normal", "uniform", or "truncated_normal", which is truncated at two standard
            deviations and then widened to have the variance asked for.
        in_axis, out_axis: The axis or axes of the weights that count inputs, and outputs.
        batch_axis: Axes that count in neither fan, such as that of a stack of layers.
        dtype: The dtype of the weights unless the call names one. None is float32.

    Returns:
        An initializer `(key, shape, dtype=None)`. With the default axes, the shape must have at
        least two.
    """
    name = "variance_scaling"
    check_choice(name, "mode", mode, list(_FANS))
    check_choice(name, "distribution", distribution, list(_OF_UNIT_VARIANCE))

    def draw(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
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


@operation
def glorot_normal(
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
    *,
    gain: float | Array = 1.0,
) -> Initializer:
    """Make Glorot and Bengio's initializer: truncated normal, of variance `2 / (fan_in + fan_out)`.

    It is also called `xavier_normal`. See `variance_scaling` for how the fans are counted.

    Args:
        in_axis, out_axis: The axis or axes of the weights that count inputs, and outputs.
        batch_axis: Axes that count in neither fan, such as that of a stack of layers.
        dtype: The dtype of the weights unless the call names one. None is float32.
        gain: A factor on the weights, and so on their standard deviation.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """
    axes = in_axis, out_axis, batch_axis
    return variance_scaling(gain**2, "fan_avg", "truncated_normal", *axes, dtype)


@operation
def glorot_uniform(
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
    *,
    gain: float | Array = 1.0,
) -> Initializer:
    """Make Glorot and Bengio's initializer: uniform, of variance `2 / (fan_in + fan_out)`.

    It is also called `xavier_uniform`. See `variance_scaling` for how the fans are counted.

    Args:
        in_axis, out_axis: The axis or axes of the weights that count inputs, and outputs.
        batch_axis: Axes that count in neither fan, such as that of a stack of layers.
        dtype: The dtype of the weights unless the call names one. None is float32.
        gain: A factor on the weights, and so on their standard deviation.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """
    axes = in_axis, out_axis, batch_axis
    return variance_scaling(gain**2, "fan_avg", "uniform", *axes, dtype)


@operation
def he_normal(
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
    *,
    gain: float | Array = 1.0,
) -> Initializer:
    """Make He's initializer for `relu` networks: truncated normal, of variance `2 / fan_in`.

    It is also called `kaiming_normal`. See `variance_scaling` for how the fans are counted.

    Args:
        in_axis, out_axis: The axis or axes of the weights that count inputs, and outputs.
        batch_axis: Axes that count in neither fan, such as that of a stack of layers.
        dtype: The dtype of the weights unless the call names one. None is float32.
        gain: A factor on the weights, and so on their standard deviation.

    Returns:
        An initializer `(key, shape, dtype=None)`.

    Examples:
        >>> from plax import nn, random
        >>> weights = nn.initializers.he_normal()(random.key(0), (200, 50))
        >>> print(f"{weights.var():.3f}")
        0.010
    """
    axes = in_axis, out_axis, batch_axis
    return variance_scaling(2 * gain**2, "fan_in", "truncated_normal", *axes, dtype)


@operation
def he_uniform(
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
    *,
    gain: float | Array = 1.0,
) -> Initializer:
    """Make He's initializer for `relu` networks: uniform, of variance `2 / fan_in`.

    It is also called `kaiming_uniform`. See `variance_scaling` for how the fans are counted.

    Args:
        in_axis, out_axis: The axis or axes of the weights that count inputs, and outputs.
        batch_axis: Axes that count in neither fan, such as that of a stack of layers.
        dtype: The dtype of the weights unless the call names one. None is float32.
        gain: A factor on the weights, and so on their standard deviation.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """
    axes = in_axis, out_axis, batch_axis
    return variance_scaling(2 * gain**2, "fan_in", "uniform", *axes, dtype)


@operation
def lecun_normal(
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
    *,
    gain: float | Array = 1.0,
) -> Initializer:
    """Make LeCun's initializer: truncated normal, of variance `1 / fan_in`.

    See `variance_scaling` for how the fans are counted.

    Args:
        in_axis, out_axis: The axis or axes of the weights that count inputs, and outputs.
        batch_axis: Axes that count in neither fan, such as that of a stack of layers.
        dtype: The dtype of the weights unless the call names one. None is float32.
        gain: A factor on the weights, and so on their standard deviation.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """
    axes = in_axis, out_axis, batch_axis
    return variance_scaling(gain**2, "fan_in", "truncated_normal", *axes, dtype)


@operation
def lecun_uniform(
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
    *,
    gain: float | Array = 1.0,
) -> Initializer:
    """Make LeCun's initializer: uniform, of variance `1 / fan_in`.

    See `variance_scaling` for how the fans are counted.

    Args:
        in_axis, out_axis: The axis or axes of the weights that count inputs, and outputs.
        batch_axis: Axes that count in neither fan, such as that of a stack of layers.
        dtype: The dtype of the weights unless the call names one. None is float32.
        gain: A factor on the weights, and so on their standard deviation.

    Returns:
        An initializer `(key, shape, dtype=None)`.
    """
    axes = in_axis, out_axis, batch_axis
    return variance_scaling(gain**2, "fan_in", "uniform", *axes, dtype)


xavier_normal, xavier_uniform = glorot_normal, glorot_uniform
kaiming_normal, kaiming_uniform = he_normal, he_uniform


def orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: DTypeLike = None
) -> Initializer:
    """Make an initializer of uniformly random orthogonal matrices, times `scale`.

    The columns are orthonormal, or the rows if there are fewer of those.

    Args:
        scale: The factor on the matrix, and so each of its singular values.
        column_axis: The axis that counts the columns. All other axes together count the rows.
        dtype: The dtype of the weights unless the call names one. None is float32.

    Returns:
        An initializer `(key, shape, dtype=None)`, for shapes of two axes or more.
    """

    def draw(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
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
    """Make an initializer of convolution kernels that are orthogonal at the centre, else zero.

    Args:
        scale: The factor on the orthogonal matrix.
        column_axis: Which of that matrix's two axes counts its columns.
        dtype: The dtype of the weights unless the call names one. None is float32.

    Returns:
        An initializer `(key, shape, dtype=None)`, for shapes `(*window, inputs, outputs)` with at
        least as many outputs as inputs.
    """

    def draw(key: ArrayLike, shape: Shape, dtype: DType) -> Array:
        if len(shape) < 3 or shape[-2] > shape[-1]:
            raise ShapeError(
                "delta_orthogonal: the shape must be a window, then the inputs, then at least as "
                f"many outputs, got {shape}."
            )
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], dtype)
        margins = [((size - 1) // 2, size // 2, 0) for size in shape[:-2]] + [(0, 0, 0)] * 2
        return lax.pad(xp.expand_dims(matrix, tuple(range(len(shape) - 2))), 0, margins)

    return _initializer("delta_orthogonal", draw, dtype)
