"""Layers as pairs `init(key, input_shape) -> (output_shape, params)` and `apply(params, x)`.

A size of -1 in a shape stands for the batch. Keys are split as by JAX's `stax`, so a seed gives the
same network.

>>> import plax
>>> from plax.example_libraries import stax
>>> init, apply = stax.serial(stax.Dense(8), stax.Relu, stax.Dense(2))
>>> shape, params = init(plax.random.key(0), (-1, 3))
>>> shape, apply(params, plax.numpy.ones((5, 3))).shape
((-1, 2), (5, 2))
"""

# ruff: noqa: N802, N803

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from plax import lax, nn, random
from plax import numpy as xp
from plax._core.abstract import ShapeDtypeStruct
from plax._core.coercion import as_axes
from plax._transforms.jit.inspection import eval_shape
from plax.errors import ArgumentError
from plax.nn import elu, gelu, leaky_relu, log_softmax, relu, selu, sigmoid, softmax, softplus
from plax.nn.initializers import glorot_normal, normal, ones, zeros

__all__ = [
    "AvgPool", "BatchNorm", "Conv", "Conv1DTranspose", "ConvTranspose", "Dense", "Dropout", "Elu",
    "Exp", "FanInConcat", "FanInSum", "FanOut", "Flatten", "Gelu", "GeneralConv",
    "GeneralConvTranspose", "Identity", "LeakyRelu", "LogSoftmax", "MaxPool", "Relu", "Selu",
    "Sigmoid", "Softmax", "Softplus", "SumPool", "Tanh", "elementwise", "elu", "gelu", "glorot",
    "glorot_normal", "leaky_relu", "log_softmax", "logsoftmax", "normal", "ones", "parallel",
    "randn", "relu", "selu", "serial", "shape_dependent", "sigmoid", "softmax", "softplus", "zeros",
]  # fmt: skip

Layer: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax
_GLOROT, _SMALL, _TINY = glorot_normal(), normal(), normal(1e-6)


def _layer(
    apply: Callable[[Any, Any], Any],
    shape_after: Callable[[Any], Any] = lambda shape: shape,
    draw: Callable[[Any, Any, Any], Any] | None = None,
) -> Layer:
    """`draw(first_key, second_key, input_shape)` gives the parameters, if there are any."""

    def init(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        if draw is None:
            return shape_after(input_shape), ()
        first, second = random.split(rng)
        return shape_after(input_shape), draw(first, second, tuple(input_shape))

    return init, lambda params, inputs, **kwargs: apply(params, inputs)


def _traced_shape(fun: Callable[..., Any], shape: Any, *others: Any, batch: tuple[int, int]) -> Any:
    """The shape of the result. The size of the batch, which may be -1, passes between two axes."""
    sizes = [1 if axis == batch[0] else size for axis, size in enumerate(shape)]
    result = eval_shape(fun, *(ShapeDtypeStruct(x, "float32") for x in (sizes, *others)))
    return tuple(shape[batch[0]] if axis == batch[1] else n for axis, n in enumerate(result.shape))


def Dense(out_dim: int, W_init: Any = _GLOROT, b_init: Any = _SMALL) -> Layer:
    """An affine map of the last axis."""
    return _layer(
        lambda params, x: xp.dot(x, params[0]) + params[1],
        lambda shape: (*shape[:-1], out_dim),
        lambda k1, k2, shape: (W_init(k1, (shape[-1], out_dim)), b_init(k2, (out_dim,))),
    )


def _convolution(
    convolve: Callable[..., Any],
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: Any = None,
    b_init: Any = _TINY,
) -> Layer:
    of_input, of_kernel, of_output = dimension_numbers
    steps = strides or (1,) * len(filter_shape)
    W_init = W_init or glorot_normal(of_kernel.index("I"), of_kernel.index("O"))  # noqa: N806
    bias_shape = tuple(out_chan if letter == "C" else 1 for letter in of_output)
    batch = of_input.index("N"), of_output.index("N")

    def product(x: Any, kernel: Any) -> Any:
        return convolve(x, kernel, steps, padding, dimension_numbers=dimension_numbers)

    def kernel_shape(shape: Any) -> tuple[int, ...]:
        channels, window = {"I": shape[of_input.index("C")], "O": out_chan}, iter(filter_shape)
        return tuple(channels[x] if x in channels else next(window) for x in of_kernel)

    return _layer(
        lambda params, x: product(x, params[0]) + params[1],
        lambda shape: _traced_shape(product, shape, kernel_shape(shape), batch=batch),
        lambda k1, k2, shape: (W_init(k1, kernel_shape(shape)), b_init(k2, bias_shape)),
    )


GeneralConv = functools.partial(_convolution, lax.conv_general_dilated)
GeneralConvTranspose = functools.partial(_convolution, lax.conv_transpose)
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: Any = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = zeros,
    gamma_init: Any = ones,
) -> Layer:
    """Standardise over `axis` by the batch's own statistics, then scale and shift."""

    def draw(k1: Any, k2: Any, shape: Any) -> Any:
        axes = as_axes(axis, len(shape), "BatchNorm")
        kept = tuple(size for i, size in enumerate(shape) if i not in axes)
        return beta_init(k1, kept) if center else (), gamma_init(k2, kept) if scale else ()

    def apply(params: Any, x: Any) -> Any:
        z = nn.standardize(x, axis, epsilon=epsilon)
        z = z * xp.expand_dims(params[1], axis) if scale else z
        return z + xp.expand_dims(params[0], axis) if center else z

    return _layer(apply, draw=draw)


def elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> Layer:
    """A layer without parameters that keeps the shape."""
    return _layer(lambda _, x: fun(x, **fun_kwargs))


Tanh, Exp, Relu, Sigmoid, Softplus = map(elementwise, (xp.tanh, xp.exp, relu, sigmoid, softplus))
Elu, LeakyRelu, Selu, Gelu = map(elementwise, (elu, leaky_relu, selu, gelu))
Softmax, LogSoftmax, Identity = map(elementwise, (softmax, log_softmax, lambda x: x))


def _pooling(
    kind: str,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> Layer:
    letters = spec or f"N{'.' * len(window_shape)}C"
    window, steps = (
        tuple(1 if letter in "NC" else next(sizes) for letter in letters)
        for sizes in map(iter, (window_shape, strides or [1] * len(window_shape)))
    )
    start, combine = (-math.inf, lax.max) if kind == "max" else (0.0, lax.add)

    def reduced(x: Any) -> Any:
        return lax.reduce_window(x, start, combine, window, steps, padding)

    return _layer(
        lambda _, x: reduced(x) / reduced(xp.ones_like(x)) if kind == "mean" else reduced(x),
        lambda shape: _traced_shape(reduced, shape, batch=(letters.index("N"), letters.index("N"))),
    )


MaxPool, SumPool, AvgPool = (functools.partial(_pooling, kind) for kind in ("max", "sum", "mean"))
Flatten = _layer(
    lambda _, x: xp.reshape(x, (len(x), -1)), lambda shape: (shape[0], math.prod(shape[1:]))
)
FanInSum = _layer(lambda _, xs: sum(xs), lambda shapes: shapes[0])


def FanOut(num: int) -> Layer:
    """A list of `num` times the input, for `parallel`."""
    return _layer(lambda _, x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """Join a list of inputs along `axis`."""

    def shape_after(shapes: Any) -> Any:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _layer(lambda _, xs: xp.concatenate(xs, axis), shape_after)


def Dropout(rate: float, mode: str = "train") -> Layer:
    """While training, keep each element with the probability `rate`. `apply` needs `rng=`."""

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        if mode != "train":
            return inputs
        if rng is None:
            raise ArgumentError("Dropout: needs a key.\nCall apply(params, inputs, rng=key).")
        return xp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Any, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """One layer after another."""

    def init(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        params = []
        for init_layer, _ in layers:
            rng, key = random.split(rng)
            input_shape, own = init_layer(key, input_shape)
            params.append(own)
        return input_shape, params

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        for layer, own, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            inputs = layer[1](own, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Each layer on its own entry of a list of inputs."""

    def init(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        triples = zip(layers, _keys(rng, len(layers)), input_shape, strict=True)
        shapes, params = zip(*(layer[0](key, shape) for layer, key, shape in triples), strict=True)
        return shapes, params

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        rows = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [layer[1](own, x, rng=key, **kwargs) for layer, own, x, key in rows]

    return init, apply


def shape_dependent(make_layer: Callable[[Any], Layer]) -> Layer:
    """The layer that `make_layer` gives for the shape of the input."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
