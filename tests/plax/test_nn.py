"""Activations, averages and attention."""

import jax
import mpmath as mp
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import nn
from plax.errors import ArgumentError, AxisError, DTypeError, ShapeError
from tests.support import WAYS, assert_same, generator, sample

NAMES = (
    "celu elu gelu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log_sigmoid "
    "mish relu relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus "
    "swish tanh"
).split()


def assert_as_jax(on, *args):
    expected = jax.jit(on(jax))(*args)
    for way in WAYS.values():
        assert_same(way(on(plax))(*args), expected)


def activations(px):
    return [
        *(getattr(px.nn, name) for name in NAMES),
        lambda x: px.nn.gelu(x, approximate=False),
        lambda x: px.nn.celu(x, 2.0),
        lambda x: px.nn.squareplus(x, 1),
        lambda x: px.nn.log1mexp(abs(x) + 0.01),
    ]


def test_activations_and_their_derivatives():
    def on(px):
        return lambda corners, smooth: [
            (f(corners), px.vmap(px.grad(f))(corners), px.vmap(px.grad(px.grad(f)))(smooth))
            for f in activations(px)
        ]

    smooth = np.float32([-9, -2.5, -0.3, 0.4, 2, 7])
    args = np.float32([-3, -1, 0, 1, 3, 6, *smooth]), smooth
    # In 32 bits, JAX's second derivative of gelu at 7 is made of the rounding of tanh.
    with jax.enable_x64(True):
        exact = jax.jit(on(jax))(*map(np.float64, args))
    for way in WAYS.values():
        assert_same(way(on(plax))(*args), plax.tree.map(np.float32, exact))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_activations_keep_their_dtype_and_have_no_nan_far_out(dtype):
    x = pnp.asarray([-np.inf, -6e4, -200, 200, 6e4, np.inf], dtype)
    for name in NAMES:
        f = getattr(nn, name)
        assert f(x).dtype == dtype, name
        assert not pnp.isnan(f(x)).any(), name
        assert not pnp.isnan(plax.vmap(plax.grad(f))(x[1:-1])).any(), name
        assert pnp.isnan(f(pnp.asarray(np.nan, dtype))), name


def softplus(x):
    return mp.log1p(mp.exp(x))


FORMULAS = {
    "celu": (nn.celu, lambda x: x if x > 0 else mp.expm1(x)),
    "gelu": (
        nn.gelu,
        lambda x: x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + 0.044715 * x**3))) / 2,
    ),
    "exact gelu": (lambda x: nn.gelu(x, approximate=False), lambda x: x * mp.ncdf(x)),
    "log1mexp": (lambda x: nn.log1mexp(abs(x)), lambda x: mp.log1p(-mp.exp(-abs(x)))),
    "log_sigmoid": (nn.log_sigmoid, lambda x: -softplus(-x)),
    "logaddexp2": (lambda x: pnp.logaddexp2(0, x), lambda x: mp.log(1 + 2**x, 2)),
    "mish": (nn.mish, lambda x: x * mp.tanh(softplus(x))),
    "sigmoid": (nn.sigmoid, mp.sigmoid),
    "silu": (nn.silu, lambda x: x * mp.sigmoid(x)),
    "soft_sign": (nn.soft_sign, lambda x: x / (1 + abs(x))),
    "softplus": (nn.softplus, softplus),
    "squareplus": (nn.squareplus, lambda x: (x + mp.sqrt(x**2 + 4)) / 2),
    "tanh": (nn.tanh, mp.tanh),
}


@pytest.mark.parametrize(("function", "formula"), FORMULAS.values(), ids=FORMULAS)
def test_activations_keep_two_derivatives_far_from_zero(function, formula):
    x = np.outer([-1, 1], [4, 7, 11, 20, 30, 60, 200, 3e3, 2**20]).ravel()
    with mp.workdps(120):
        exact = np.array([[float(y) for y in mp.diffs(formula, mp.mpf(at), 2)] for at in x])

    @plax.vmap
    def derivatives(x):
        slope = plax.grad(function)
        return pnp.stack([function(x), slope(x), plax.grad(slope)(x), plax.jacfwd(slope)(x)])

    for way, dtype, rtol, atol in [
        ("eager", "float64", 1e-11, 1e-100),
        ("eager", "float32", 5e-5, 1e-35),
        ("compiled", "float32", 5e-5, 1e-35),
    ]:
        got = WAYS[way](derivatives)(pnp.asarray(x, dtype))
        np.testing.assert_allclose(got, exact[:, [0, 1, 2, 2]], rtol, atol)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("name", ["gelu", "mish", "silu", "softplus", "squareplus"])
def test_smooth_ramps_end_as_relu(name, way):
    function, x = getattr(nn, name), np.float32([-np.inf, -3e38, -1e25, 1e25, 3e38, np.inf])
    slope = plax.grad(function)
    got = way(plax.vmap(lambda x: (function(x), slope(x), plax.grad(slope)(x))))(x)
    assert_same(got, [np.maximum(x, 0), np.float32(x > 0), np.zeros_like(x)])


def test_functions_along_an_axis():
    def on(px):
        return lambda x, where: [
            px.nn.glu(x),
            px.nn.glu(x, 0),
            px.nn.logmeanexp(x),
            px.nn.logmeanexp(x, 1, where, keepdims=True),
            px.nn.standardize(x),
            px.nn.standardize(x, None, epsilon=0.5, algorithm="stable"),
            px.nn.standardize(x, where=where),
            px.nn.standardize(x, mean=0.1),
            px.nn.standardize(x, mean=x[:1], algorithm="stable"),
            px.nn.standardize(x, mean=1, variance=4),
            px.grad(lambda x: (px.nn.standardize(x) ** 3).sum() + px.nn.logmeanexp(x))(x),
        ]

    assert_as_jax(on, sample("f32[2,6]", generator("axis")), np.arange(6) % 3 > 0)


def test_an_offset_does_not_spoil_standardize():
    x = np.float32([-1, 0, 1])
    assert_same(nn.standardize(x + 1e5), nn.standardize(x))


RNG = generator("attention")
QUERY, KEY, VALUE = (sample(f"f32[2,{size},3]", RNG) for size in ("5,4", "6,2", "6,2"))
MASK = sample("bool[2,4,5,6]", RNG) & (np.arange(5) != 2)[:, None]
ATTENTION = {
    "plain": {},
    "bias": {"bias": sample("f32[4,5,6]", RNG), "scale": 0.3},
    "mask with an empty row": {"mask": MASK},
    "causal window": {"is_causal": True, "local_window_size": 2, "return_residual": True},
    "uneven window": {"local_window_size": (0, 3)},
    "lengths": {"query_seq_lengths": np.int32([3, 5]), "key_value_seq_lengths": np.int32([6, 2])},
}


@pytest.mark.parametrize("options", ATTENTION.values(), ids=ATTENTION)
def test_attention_and_its_gradient(options):
    def on(px):
        def loss(*heads):
            result = px.nn.dot_product_attention(*heads, **options)
            return sum((x**2).mean() for x in px.tree.leaves(result)), result

        return px.grad(loss, (0, 1, 2), has_aux=True)

    assert_as_jax(on, QUERY, KEY, VALUE)


def test_attention_without_a_batch_axis():
    attend = nn.dot_product_attention
    assert_same(plax.vmap(attend)(QUERY, KEY, VALUE), attend(QUERY, KEY, VALUE))


def test_a_bias_of_minus_infinity_is_a_mask():
    def gradient(**options):
        return plax.grad(lambda *x: nn.dot_product_attention(*x, **options).sum(), (0, 1, 2))

    by_bias = gradient(bias=np.where(MASK, 0, -np.inf))(QUERY, KEY, VALUE)
    assert all(np.isfinite(x).all() for x in map(np.asarray, by_bias))
    assert_same(by_bias, gradient(mask=MASK)(QUERY, KEY, VALUE))


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_attention_in_other_precisions(dtype):
    heads = [pnp.asarray(x, dtype) for x in (QUERY[0, :, :2], KEY[0], VALUE[0])]
    q, k, v = (np.asarray(x).astype(np.float64) for x in heads)
    weights = np.exp(np.einsum("tnh,snh->tns", q, k) / np.sqrt(3))
    expected = np.einsum("tns,snh->tnh", weights / weights.sum(-1, keepdims=True), v)
    assert_same(nn.dot_product_attention(*heads), expected.astype(dtype))


def attend(query=QUERY, key=KEY, **options):
    return nn.dot_product_attention(query, key, VALUE, **options)


BAD = [
    (lambda: nn.glu(np.ones(3)), ShapeError, "glu: axis 0 must have an even size"),
    (lambda: nn.glu(np.ones(4), 1), AxisError, "glu: axis 1"),
    (lambda: nn.standardize(np.ones(3), algorithm="x"), ArgumentError, "'fast', 'stable'"),
    (lambda: attend(query=QUERY[..., :2]), ShapeError, r"\[B,T,N,H\].*f32\[2,5,4,2\]"),
    (lambda: attend(query=QUERY[:, :, :3]), ShapeError, "3 heads of the query"),
    (lambda: attend(mask=MASK[..., :5]), ShapeError, "dot_product_attention"),
    (lambda: attend(mask=MASK * 1.0), DTypeError, "mask must be bool"),
    (lambda: attend(bias=np.ones((3, 1, 1, 1, 1))), ShapeError, "bias must broadcast"),
    (lambda: attend(query_seq_lengths=[1]), ShapeError, "each of 2 sequences"),
    (lambda: attend(local_window_size=(1, 2, 3)), ArgumentError, r"\(left, right\)"),
    (lambda: attend(implementation="fast"), ArgumentError, "cannot be 'fast'"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD, ids=[row[2] for row in BAD])
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
