import itertools

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import grad, jit, jvp, lax, vjp, vmap
from plax._core import concrete
from tests.support import WAYS, assert_same


def forward(f):
    return lambda x: jvp(f, (x,), (pnp.ones_like(x),))[1]


MODES = {"forward": forward, "reverse": grad, "through jit": lambda f: grad(jit(f))}


def test_argnums_aux_and_pytrees():
    def f(p, x, *, scale):
        return scale * p["a"] * p["b"][0] * x, {"note": "kept", "twice": 2 * x}

    params = {"a": 2.0, "b": [3.0], "c": None}
    (value, aux), (to_x, to_p) = plax.value_and_grad(f, (-1, 0), has_aux=True)(params, 5.0, scale=2)
    assert (value, aux, to_x) == (60, {"note": "kept", "twice": 10}, 12)
    assert to_p == {"a": 30, "b": [20], "c": None}


def test_unused_arguments_and_integers():
    gradient = grad(lambda x, unused, n: x * n, (0, 1, 2), allow_int=True)
    for to_x, to_unused, to_n in (gradient(1.0, np.ones(2), 3), jit(gradient)(1.0, np.ones(2), 3)):
        assert (to_x, to_unused.tolist(), to_n.dtype) == (3, [0, 0], plax.float0)
    _, (tangent, of_index) = jvp(
        lambda x: (x.max(), x.argmax()), [np.float32([1, 2])], [np.float32([5, 7])]
    )
    assert (tangent, of_index.dtype) == (7, plax.float0)


def test_complex_conventions():
    assert_same(grad(lambda z: abs(z) ** 2)(3 + 4j), np.complex64(6 - 8j))
    assert_same(grad(pnp.sin, holomorphic=True)(1j), np.complex64(np.cos(1j)))


def test_a_pullback_is_a_pytree_and_can_be_used_again():
    _, pullback = jit(lambda x: vjp(pnp.sin, x))(np.zeros(3))
    assert_same(vmap(pullback)(np.eye(3)), (np.eye(3, dtype="f4"),))
    assert_same(jit(lambda back: back(np.ones(3)))(pullback), (np.ones(3, "f4"),))


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(MODES, repeat=2)))
def test_perturbations_are_not_confused(outer, inner):
    outer, inner = MODES[outer], MODES[inner]
    assert outer(lambda x: x * inner(lambda y: x * y * y + x)(x))(3.0) == 54
    assert outer(lambda x: x * inner(lambda y: x)(x))(3.0) == 0


def test_eighth_derivative():
    f = pnp.sin
    for mode in list(MODES.values()) * 2 + [grad] * 2:
        f = mode(f)
    assert_same(f(1.0), np.sin(np.float32(1)))


class TestPythonControlFlow:
    @pytest.mark.parametrize("mode", [grad, forward])
    def test_if_and_while(self, mode):
        def f(x):
            while x < 10:
                x = x * x if x > 2 else 2 * x
            return x

        assert [mode(f)(1.0), mode(f)(3.0), mode(f)(20.0)] == [32, 108, 1]
        assert mode(mode(f))(3.0) == 108

    def test_each_value_is_worked_out_once(self, monkeypatch):
        ran, run = [], concrete.execute_op
        monkeypatch.setattr(concrete, "execute_op", lambda op, x: ran.append(op.name) or run(op, x))

        def f(x):
            pnp.exp(x)
            while x < 100:
                x = x + 1
            return x

        assert grad(f)(0.0) == 1
        assert sorted(ran) == ["add"] * 100 + ["lt"] * 101

    def test_what_is_not_traced_stays_concrete(self):
        kept = []

        def f(x, n):
            kept.append(pnp.arange(3) * n)
            return x * float(lax.stop_gradient(x)) * len(range(x.astype(int)))

        assert grad(f)(2.5, 2) == 5
        assert kept[0].tolist() == [0, 2, 4]

    def test_an_unmapped_value_may_steer_under_vmap(self):
        f = vmap(lambda x, s: x * s if s > 0 else x, (0, None))
        assert grad(lambda s: f(np.ones(3), s).sum())(2.0) == 3


X = np.float32([-4, 0, 16, 4])
SLOPES = np.float32([0, 0, 0.125, 0.25])
MASKED = {
    "plain": lambda x: pnp.where(x > 0, pnp.sqrt(x), 0),
    "other branch": lambda x: pnp.where(x <= 0, 0, pnp.sqrt(x)),
    "nested": lambda x: pnp.where(x >= 0, pnp.where(x != 0, pnp.sqrt(x), 0), 0),
    "used twice": lambda x: pnp.where(x > 5, r := pnp.sqrt(x), 0) + pnp.where(x == 4, r, 0),
    "moved": lambda x: pnp.where(x[::-1] > 0, pnp.sqrt(x).reshape(2, 2).T.T.ravel()[::-1], 0),
    "broadcast": lambda x: pnp.where(x > 0, pnp.sqrt(x) * pnp.full((2, 4), 0.5), 0),
    "summed": lambda x: pnp.where(x > 0, pnp.stack([pnp.sqrt(x)] * 2).mean(0), 0),
    "split": lambda x: pnp.where(x > 0, pnp.concatenate(pnp.split(pnp.sqrt(x), 2)), 0),
    "jitted branch": lambda x: pnp.where(x > 0, jit(pnp.sqrt)(x), 0),
    "jitted where": lambda x: jit(pnp.where)(x > 0, pnp.sqrt(x), 0),
    "mapped": vmap(lambda x: pnp.where(x > 0, pnp.sqrt(x), 0)),
    "out of a loop": lambda x: pnp.where(
        x > 0, lax.scan(lambda _, y: (None, pnp.sqrt(y)), None, x)[1], 0
    ),
    "into a loop": lambda x: lax.scan(
        lambda _, r: (None, pnp.where(r > 0, r, 0)), None, pnp.sqrt(x)
    )[1],
    "shared by a loop": lambda x: (
        lambda r: lax.scan(lambda _, w: (None, pnp.where(x > 0, w * r, 0)), None, pnp.full(2, 0.5))[
            1
        ]
    )(pnp.sqrt(x)),
    "in a loop": lambda xs: lax.scan(
        lambda c, x: (c + pnp.where(x > 0, pnp.sqrt(x), 0), None), 0.0, xs
    )[0],
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("f", MASKED.values(), ids=MASKED)
def test_the_branch_not_taken_stays_out_of_the_gradient(f, way):
    first = grad(lambda x: f(x).sum())
    assert_same(way(first)(X), SLOPES)
    assert_same(way(grad(lambda x: first(x).sum()))(X), np.float32([0, 0, -1 / 256, -1 / 32]))


def test_a_numerical_zero_does_not_hide_an_infinity():
    assert np.isnan(grad(lambda x: pnp.sqrt(x) ** 2)(0.0))
    assert np.isnan(grad(lambda x: pnp.where(x < 0, pnp.sqrt(x), 0))(-1.0))


@pytest.mark.parametrize("mode", [grad, forward])
@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: pnp.maximum(x, 0), 0.0, 0.5),
        (lambda x: pnp.stack([x, 0.0, 0.0, 0.0]).max(), 0.0, 0.25),
        (lambda x: x ** np.float32(0), 0.0, 0),
        (lambda y: 0.0**y, 2.0, 0),
        (lambda y: 6e24 / y * 1e24, 2e24, -1.5),
        (lambda x: pnp.expm1(x) * np.exp(70), -70.0, 1),
        (plax.nn.relu, 0.0, 0),
        (plax.nn.softplus, 0.0, 0.5),
        (lambda x: x * pnp.ones(3)[np.int32(7)], 1.0, 1),
    ],
)
def test_slopes_at_awkward_points(f, x, slope, mode):
    assert_same(mode(f)(x), np.float32(slope))


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_padding_of_a_sequence_stays_out_of_the_gradient(way):
    def loss(w):
        padded = np.float32([1, np.nan, np.nan])
        _, states = lax.scan(lambda h, x: (pnp.tanh(h * w + x),) * 2, 0.5, padded)
        return pnp.where(pnp.arange(3) < 1, states, 0).sum()

    assert_same(way(grad(loss))(1.0), grad(lambda w: pnp.tanh(0.5 * w + 1))(1.0))


def test_a_linear_map_of_integers_has_an_exact_transpose():
    def function(x):
        return plax.numpy.pad(2 * x[1:] - x[0], 1).cumsum()

    big = 2**25 + 1  # which float32 would round
    (got,) = plax.linear_transpose(function, plax.numpy.arange(3))(plax.numpy.array([5, 1, 0, big]))
    assert got.tolist() == [-2 * big - 1, 2 * big + 2, 2 * big]
    with pytest.raises(plax.errors.DerivativeError, match="not linear"):
        plax.linear_transpose(lambda x: x + 1, 0)
