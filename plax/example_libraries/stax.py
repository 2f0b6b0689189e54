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

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from plax import lax, nn, random
from plax import numpy as xp
from plax._core.abstract import ShapeDtypeStruct
from plax._core.static_arguments import as_axes
from plax._transforms.jit.inspection import eval_shape
from plax.errors import ArgumentError
from plax.nn import elu, gelu, leaky_relu, log_softmax, relu, selu, sigmoid, softmax, softplus
from plax.nn.initializers import Initializer, glorot_normal, normal, ones, zeros

__all__ = [
    "AvgPool", "BatchNorm", "Conv", "Conv1DTranspose", "ConvTranspose", "Dense", "Dropout", "Elu",
    "Exp", "FanInConcat", "FanInSum", "FanOut", "Flatten", "Gelu", "GeneralConv",
    "GeneralConvTranspose", "Identity", "LeakyRelu", "LogSoftmax", "MaxPool", "Relu", "Selu",
    "Sigmoid", "Softmax", "Softplus", "SumPool", "Tanh", "elementwise", "elu", "gelu", "glorot",
    "glorot_normal", "leaky_relu", "log_softmax", "logsoftmax", "normal", "ones", "parallel",
    "randn", "relu", "selu", "serial", "shape_dependent", "sigmoid", "softmax", "softplus", "zeros",
]  # fmt: skip

Layer: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]
_Padding: TypeAlias = str | Sequence[tuple[int, int]]

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax
_GLOROT, _SMALL, _TINY = glorot_normal(), normal(), normal(1e-6)
# The dimension numbers of the convolutions that take none.
_IMAGES, _SEQUENCES = ("NHWC", "HWIO", "NHWC"), ("NHC", "HIO", "NHC")


def _layer(
    apply: Callable[[Any, Any], Any],
    shape_after: Callable[[Any], Any] = lambda shape: shape,
    draw: Callable[[Any, Any, Any], Any] | None = None,
) -> Layer:
    """The layer that computes `apply(params, inputs)`, with the output shape `shape_after(shape)`.

    `draw(first_key, second_key, input_shape)` gives its parameters, if it has any.
    """

    def init(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        if draw is None:
            return shape_after(input_shape), ()
        first, second = random.split(rng)
        return shape_after(input_shape), draw(first, second, tuple(input_shape))

    return init, lambda params, inputs, **kwargs: apply(params, inputs)


def _output_shape(fun: Callable[..., Any], shape: Any, *others: Any, batch: tuple[int, int]) -> Any:
    """The shape of the result of `fun`, for inputs of `shape` and of the shapes `others`.

    `batch` is the batch axis of the input and of the result. Its size may be -1, so it is copied
    and not traced.
    """
    sizes = [1 if axis == batch[0] else size for axis, size in enumerate(shape)]
    result = eval_shape(fun, *(ShapeDtypeStruct(x, "float32") for x in (sizes, *others)))
    return tuple(shape[batch[0]] if axis == batch[1] else n for axis, n in enumerate(result.shape))


def Dense(out_dim: int, W_init: Initializer = _GLOROT, b_init: Initializer = _SMALL) -> Layer:
    """A fully connected layer, `x @ W + b`, on the last axis.

    Args:
        out_dim: The size of the output's last axis.
        W_init: The initializer of `W`, by default `glorot_normal()`.
        b_init: The initializer of `b`, by default `normal(0.01)`.

    Returns:
        A layer `(init, apply)`, whose parameters are `(W, b)`.
    """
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
    strides: Sequence[int] | None,
    padding: _Padding,
    W_init: Initializer | None,
    b_init: Initializer,
) -> Layer:
    """The layer that applies `convolve`, a convolution of `lax`, and adds a bias."""
    input_spec, kernel_spec, output_spec = dimension_numbers
    steps = strides or (1,) * len(filter_shape)
    W_init = W_init or glorot_normal(kernel_spec.index("I"), kernel_spec.index("O"))  # noqa: N806
    bias_shape = tuple(out_chan if letter == "C" else 1 for letter in output_spec)
    batch = input_spec.index("N"), output_spec.index("N")

    def product(x: Any, kernel: Any) -> Any:
        return convolve(x, kernel, steps, padding, dimension_numbers=dimension_numbers)

    def kernel_shape(shape: Any) -> tuple[int, ...]:
        channels, window = {"I": shape[input_spec.index("C")], "O": out_chan}, iter(filter_shape)
        return tuple(channels[x] if x in channels else next(window) for x in kernel_spec)

    return _layer(
        lambda params, x: product(x, params[0]) + params[1],
        lambda shape: _output_shape(product, shape, kernel_shape(shape), batch=batch),
        lambda k1, k2, shape: (W_init(k1, kernel_shape(shape)), b_init(k2, bias_shape)),
    )


def GeneralConv(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """A convolution with a bias, for any number and order of axes.

    Args:
        dimension_numbers: A letter for each axis of the input, the kernel and the output, such as
            `("NCHW", "OIHW", "NCHW")`.
        out_chan: The number of output channels.
        filter_shape: The size of the kernel along each spatial axis.
        strides: The step of the window along each spatial axis, by default 1.
        padding: "VALID", "SAME", or a pair `(before, after)` for each spatial axis.
        W_init: The initializer of the kernel, by default `glorot_normal` over its channels.
        b_init: The initializer of the bias, by default `normal(1e-6)`.

    Returns:
        A layer `(init, apply)`, whose parameters are the kernel and the bias.
    """
    return _convolution(
        lax.conv_general_dilated,
        dimension_numbers,
        out_chan,
        filter_shape,
        strides,
        padding,
        W_init,
        b_init,
    )


def GeneralConvTranspose(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """A transposed convolution with a bias, for any number and order of axes.

    Args:
        dimension_numbers: A letter for each axis of the input, the kernel and the output, such as
            `("NCHW", "OIHW", "NCHW")`.
        out_chan: The number of output channels.
        filter_shape: The size of the kernel along each spatial axis.
        strides: The factor by which each spatial axis is enlarged, by default 1.
        padding: "VALID", "SAME", or a pair `(before, after)` for each spatial axis.
        W_init: The initializer of the kernel, by default `glorot_normal` over its channels.
        b_init: The initializer of the bias, by default `normal(1e-6)`.

    Returns:
        A layer `(init, apply)`, whose parameters are the kernel and the bias.
    """
    return _convolution(
        lax.conv_transpose,
        dimension_numbers,
        out_chan,
        filter_shape,
        strides,
        padding,
        W_init,
        b_init,
    )


def Conv(
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """A convolution with a bias, on images of shape [N,H,W,C].

    Args:
        out_chan: The number of output channels.
        filter_shape: The size of the kernel along each spatial axis.
        strides: The step of the window along each spatial axis, by default 1.
        padding: "VALID", "SAME", or a pair `(before, after)` for each spatial axis.
        W_init: The initializer of the kernel, by default `glorot_normal` over its channels.
        b_init: The initializer of the bias, by default `normal(1e-6)`.

    Returns:
        A layer `(init, apply)`, whose parameters are the kernel and the bias.
    """
    return _convolution(
        lax.conv_general_dilated, _IMAGES, out_chan, filter_shape, strides, padding, W_init, b_init
    )


def ConvTranspose(
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """A transposed convolution with a bias, on images of shape [N,H,W,C].

    Args:
        out_chan: The number of output channels.
        filter_shape: The size of the kernel along each spatial axis.
        strides: The factor by which each spatial axis is enlarged, by default 1.
        padding: "VALID", "SAME", or a pair `(before, after)` for each spatial axis.
        W_init: The initializer of the kernel, by default `glorot_normal` over its channels.
        b_init: The initializer of the bias, by default `normal(1e-6)`.

    Returns:
        A layer `(init, apply)`, whose parameters are the kernel and the bias.
    """
    return _convolution(
        lax.conv_transpose, _IMAGES, out_chan, filter_shape, strides, padding, W_init, b_init
    )


def Conv1DTranspose(
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """A transposed convolution with a bias, on sequences of shape [N,H,C].

    Args:
        out_chan: The number of output channels.
        filter_shape: The size of the kernel along each spatial axis.
        strides: The factor by which each spatial axis is enlarged, by default 1.
        padding: "VALID", "SAME", or a pair `(before, after)` for each spatial axis.
        W_init: The initializer of the kernel, by default `glorot_normal` over its channels.
        b_init: The initializer of the bias, by default `normal(1e-6)`.

    Returns:
        A layer `(init, apply)`, whose parameters are the kernel and the bias.
    """
    return _convolution(
        lax.conv_transpose, _SEQUENCES, out_chan, filter_shape, strides, padding, W_init, b_init
    )


def BatchNorm(
    axis: int | Sequence[int] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Initializer = zeros,
    gamma_init: Initializer = ones,
) -> Layer:
    """Batch normalisation: standardise by the batch's own statistics, then scale and shift.

    It keeps no running averages, and so does the same in training and in evaluation.

    Args:
        axis: The axis or axes over which the mean and variance are taken. The default suits images
            of shape [N,H,W,C].
        epsilon: Added to the variance, against division by zero.
        center: Whether to add a learnt shift, `beta`.
        scale: Whether to multiply by a learnt factor, `gamma`.
        beta_init, gamma_init: Their initializers, by default `zeros` and `ones`.

    Returns:
        A layer `(init, apply)`, whose parameters are `(beta, gamma)`, with `()` for one that is
        off.
    """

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
    """Make a layer of a function that keeps the shape of its input, such as an activation.

    Args:
        fun: A function of one array.
        **fun_kwargs: Passed to each call of it.

    Returns:
        A layer `(init, apply)` without parameters.
    """
    return _layer(lambda _, x: fun(x, **fun_kwargs))


Tanh, Exp, Relu, Sigmoid, Softplus = map(elementwise, (xp.tanh, xp.exp, relu, sigmoid, softplus))
Elu, LeakyRelu, Selu, Gelu = map(elementwise, (elu, leaky_relu, selu, gelu))
Softmax, LogSoftmax, Identity = map(elementwise, (softmax, log_softmax, lambda x: x))


def _pooling(
    kind: str,
    window_shape: Sequence[int],
    strides: Sequence[int] | None,
    padding: _Padding,
    spec: str | None,
) -> Layer:
    """The layer that takes the "max", "sum" or "mean" of each window."""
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
        lambda shape: _output_shape(reduced, shape, batch=(letters.index("N"), letters.index("N"))),
    )


def MaxPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    spec: str | None = None,
) -> Layer:
    """A layer that takes the maximum of each window.

    Args:
        window_shape: The size of the window along each spatial axis.
        strides: Its step along each, by default 1, so that windows overlap.
        padding: "VALID" for none, or "SAME" to keep the size when the strides are 1.
        spec: A letter for each axis of the input, such as "NCHW". N and C are not pooled. By
            default they are the first and the last axis.

    Returns:
        A layer `(init, apply)` without parameters.
    """
    return _pooling("max", window_shape, strides, padding, spec)


def SumPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    spec: str | None = None,
) -> Layer:
    """A layer that takes the sum of each window.

    Args:
        window_shape: The size of the window along each spatial axis.
        strides: Its step along each, by default 1, so that windows overlap.
        padding: "VALID" for none, or "SAME" to keep the size when the strides are 1.
        spec: A letter for each axis of the input, such as "NCHW". N and C are not pooled. By
            default they are the first and the last axis.

    Returns:
        A layer `(init, apply)` without parameters.
    """
    return _pooling("sum", window_shape, strides, padding, spec)


def AvgPool(
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    spec: str | None = None,
) -> Layer:
    """A layer that takes the mean of each window. Padding does not count towards it.

    Args:
        window_shape: The size of the window along each spatial axis.
        strides: Its step along each, by default 1, so that windows overlap.
        padding: "VALID" for none, or "SAME" to keep the size when the strides are 1.
        spec: A letter for each axis of the input, such as "NCHW". N and C are not pooled. By
            default they are the first and the last axis.

    Returns:
        A layer `(init, apply)` without parameters.
    """
    return _pooling("mean", window_shape, strides, padding, spec)


Flatten = _layer(
    lambda _, x: xp.reshape(x, (len(x), -1)), lambda shape: (shape[0], math.prod(shape[1:]))
)
FanInSum = _layer(lambda _, xs: sum(xs), lambda shapes: shapes[0])


def FanOut(num: int) -> Layer:
    """A layer that repeats its input, to feed the branches of `parallel`.

    Args:
        num: The number of branches.

    Returns:
        A layer `(init, apply)` without parameters, whose output is a list of `num` times the input.
    """
    return _layer(lambda _, x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """A layer that concatenates a list of inputs, such as the outputs of `parallel`.

    Args:
        axis: The axis to join along. The inputs must agree in the others.

    Returns:
        A layer `(init, apply)` without parameters.
    """

    def shape_after(shapes: Any) -> Any:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _layer(lambda _, xs: xp.concatenate(xs, axis), shape_after)


def Dropout(rate: float, mode: str = "train") -> Layer:
    """A layer that sets random elements to 0 in training, and divides the rest by `rate`.

    Args:
        rate: The probability that an element is kept, as in JAX's `stax`, and not that it is
            dropped.
        mode: "train" drops elements. With anything else the layer changes nothing.

    Returns:
        A layer `(init, apply)` without parameters. In training, `apply` needs a key as `rng=`.
    """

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
    """Compose layers, so that each takes the output of the one before.

    Args:
        *layers: Pairs `(init, apply)`, from the input on.

    Returns:
        A layer `(init, apply)`, whose parameters are a list of theirs. A key that `apply` gets as
        `rng=` is split among them.
    """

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
    """Put layers side by side, so that each takes its own item of a list of inputs.

    Args:
        *layers: Pairs `(init, apply)`, one for each input.

    Returns:
        A layer `(init, apply)` that gives a list of outputs, and whose parameters are a tuple of
        theirs. A key that `apply` gets as `rng=` is split among them.
    """

    def init(rng: Any, input_shape: Any) -> tuple[Any, Any]:
        triples = zip(layers, _keys(rng, len(layers)), input_shape, strict=True)
        shapes, params = zip(*(layer[0](key, shape) for layer, key, shape in triples), strict=True)
        return shapes, params

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        rows = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [layer[1](own, x, rng=key, **kwargs) for layer, own, x, key in rows]

    return init, apply


def shape_dependent(make_layer: Callable[[Any], Layer]) -> Layer:
    """Put off making a layer until the shape of its input is known.

    Args:
        make_layer: A function from that shape to a layer. It is called by `init`, and again by each
            `apply`.

    Returns:
        A layer `(init, apply)` that behaves as that layer does.
    """
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
