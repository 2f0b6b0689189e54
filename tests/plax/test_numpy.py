"""Expressions that give JAX's values and dtypes, eager and compiled."""

import copy
import pickle

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.support import ROOT, assert_same, generator, sample

SPECS = {
    "x": "f32[3,4]",
    "y": "f32[4] 0.5 2",
    "z": "f32[2,3,4]",
    "h": "f16[3,4]",
    "c": "c64[4]",
    "i": "i32[3,4]",
    "j": "i8[4] 1 4",
    "u": "u8[4] 0 200",
    "b": "bool[3,4]",
}
ARRAYS = {name: sample(spec, generator(name)) for name, spec in SPECS.items()}

EXPRESSIONS = """
x + y, 2 - i, h * 2.5, i / j, x // y, i // -j, x % -y, i % j, y**x, i**2, 2.0**i, x**-1, -u, +x, abs(c)
b + b, b * i, b & (x > 0), i | 3, ~i, i ^ j, i << 2, i >> j, u >> 1, x == i, x != 0, y < x, 1 >= i
[getattr(np, f)(v) for f in "exp expm1 log log1p sqrt sin cos tan tanh".split() for v in (y, j)]
[getattr(np, f)(v) for f in "floor ceil round sign square abs real imag".split() for v in (x, i, u)]
np.maximum(x, y), np.minimum(i, 0), np.arctan2(x, y), np.clip(x, -1, y), x.clip(max=0), x.round(1)
np.logaddexp(x, y), np.logaddexp(x - np.inf, -np.inf), c.real, c.imag, np.where(b, h, 0), np.where(i, 1, 2.0)
np.logical_and(x, b), np.logical_or(b, 0), np.logical_xor(b, i), np.logical_not(i)
np.isnan(np.log(x)), np.isinf(1 / i), np.isfinite(1 / i), np.isclose(x, x + 1e-7 * i), np.allclose(x, y)
x.sum(), z.sum((0, -1), keepdims=True), b.sum(0), u.sum(), np.sum(x, where=b, initial=1), x.sum(()), j.prod()
x.max(1), i.min(), x.max(0, where=b, initial=-5), b.all(0), i.any(), z.argmax(), z.argmin(1, keepdims=True)
h.mean(1), i.mean(), x.mean(where=b), z.var(0), x.std(1, ddof=1), c.var()
z.reshape(-1, 2), z.ravel(), z.T, z.mT, z.transpose(1, 0, 2), z.swapaxes(0, -1), np.moveaxis(z, [0, 1], [-1, 0])
np.expand_dims(x, (0, -1)), z[:1].squeeze(), np.broadcast_to(y, (2, 4)), np.flip(z, 1), np.flip(x)
np.concatenate([x, i], 1), np.concatenate([x, y], None), np.stack([y, j], -1), np.split(z, 2, -1), np.split(y, [1, 3])
x @ y, y @ x.T, z @ x.T, x @ z.mT, z[:, None] @ z.mT, y @ z.mT, y @ y, i @ j, b @ b.T
np.dot(z, z.mT), np.dot(2, x), np.tensordot(z, x), np.tensordot(z, x, ([1], [0])), np.outer(y, x)
np.einsum("ij,kj", x, x), np.einsum("bij,ij->jb", z, x), np.einsum("...j,j->...", z, y), np.einsum("ii", x[:, :3])
np.einsum("ii->i", x[:, 1:]), np.einsum("aij,kj,kl,l->ia", z, x, x, y), np.einsum("ij,ij->i", x[:1], x)
np.zeros(2), np.ones((1, 2), int), np.full(2, y[0]), np.full((2, 4), j), np.zeros_like(h), np.ones_like(b), np.full_like(i, 2.5)
np.arange(3), np.arange(1, 2, 0.25), np.arange(5, 0, -2, np.int8), np.linspace(0, y, 5), np.linspace(1, 2, 4, False)
np.eye(2, 3, 1), np.tril(z), np.triu(i, 1), np.array([[y[0], 1], [2, 3]]), np.array([1, 2.5]), np.array([]), np.array(y, ndmin=2)
np.linspace(0, 100, 101, dtype=int), np.round(x, 40), np.array([range(2)] * 2), round(x), divmod(x, y)
np.einsum("i->", u, preferred_element_type=int), np.dot(y, y, preferred_element_type=int), np.clip(u, j, 2.5)
np.take(x, i), np.take(z, j, 2), np.take(y, i, mode="clip"), np.take(y, i, mode="wrap")
np.take_along_axis(x, i, 1), np.take_along_axis(z, j[None, :, None], 1), np.take_along_axis(i, i, 0)
[getattr(nn, f)(3 * x) for f in "relu leaky_relu elu sigmoid silu softplus log_sigmoid gelu".split()]
nn.gelu(x, False), nn.relu(i), nn.softmax(z, 1), nn.log_softmax(50 * x), nn.softmax(x, where=y > 1)
nn.logsumexp(z, (0, 2), keepdims=True), nn.logsumexp(x, 1, where=b), nn.one_hot(i, 3), nn.one_hot(j, 4, axis=0, dtype=int)
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_like_jax(expression):
    def on(px):
        return lambda arrays: eval(expression, {"np": px.numpy, "nn": px.nn, **arrays})

    expected = jax.jit(on(jax))(ARRAYS)
    assert_same(on(plax)(plax.tree.map(pnp.asarray, ARRAYS)), expected)
    assert_same(plax.jit(on(plax))(ARRAYS), expected)


def test_conversions():
    x = pnp.asarray([[1.5, 2], [3, 4]])
    assert (float(x[0, 0]), int(x[0, 0]), x.item(3), len(x), f"{x[0, 0]:.2f}") == (
        1.5,
        1,
        4,
        2,
        "1.50",
    )
    assert [row.tolist() for row in x] == x.tolist() == plax.device_get([x])[0].tolist()
    assert repr(x[0]) == "Array([1.5, 2. ], dtype=float32)"
    assert repr(pnp.asarray(1)) == "Array(1, dtype=int32, weak_type=True)"
    assert isinstance(np.ones(2) * x, plax.Array) and np.sum(x) == 10.5
    assert (x == None) is False  # noqa: E711
    for clone in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(plax.device_put(x))):
        assert_same(clone, x)


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (lambda x: x.sum(2), np.exceptions.AxisError),
        (lambda x: x[:0].max(), ValueError),
        (lambda x: x.reshape(-1, 5), ValueError),
        (lambda x: pnp.concatenate([x, x.T]), ValueError),
        (lambda x: pnp.einsum("ij,ij", x, x.T), ValueError),
        (lambda x: bool(x), ValueError),
        (lambda x: float(x), TypeError),
        (lambda x: pnp.array([[1], [2, 3]]), ValueError),
        (lambda x: pnp.array(["a"]), TypeError),
        (lambda x: pnp.zeros((2**40, 2**40)), ValueError),
    ],
)
def test_mistakes_raise_what_numpy_users_catch(action, kind):
    with pytest.raises(kind) as caught:
        action(pnp.ones((3, 4)))
    assert isinstance(caught.value, plax.errors.Error)


def test_a_stored_pickle_still_loads():
    assert_same(
        pickle.loads((ROOT / "tests/samples/array.pickle").read_bytes()), np.float64([1.5, 2])
    )
