"""`jax.export.symbolic_shape`, as `eval_shape` resolves it."""

import jax
import pytest

import plax
import plax.numpy as pnp
from plax._as_jax.placeholders import NotServedError
from plax._as_jax.served.symbolic_shapes import eval_shape, is_symbolic_dim, symbolic_shape
from plax.errors import ShapeError

FUNCTIONS = {
    "kept": lambda xp, x: x.T,
    "reduced": lambda xp, x: x.sum(0),
    "flattened": lambda xp, x: x.reshape(-1),
    "outer": lambda xp, x: x @ x.T,
    "sure prefix": lambda xp, x: x[:2],
    "unsure prefix": lambda xp, x: x[:3],
    "strided": lambda xp, x: x[::50],
    "padded": lambda xp, x: xp.zeros(-x.shape[0] % 8),
    "padded after a stride": lambda xp, x: xp.zeros(x.shape[0] // 4 % 2),
    "seldom padded": lambda xp, x: xp.zeros(x.shape[0] % 16 // 15),
    "padded to a fixed size": lambda xp, x: xp.zeros(3 + x.shape[0] // 4 % 2),
    "joined": lambda xp, x: xp.concatenate([x, x], 1),
}


def described(shape):
    return [size if type(size) is int else str(size) in "ab" for size in shape]


def struct(spec, **options):
    return plax.ShapeDtypeStruct(symbolic_shape(spec, **options), "float32")


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
@pytest.mark.parametrize("spec", ["a, 3", "(a, b)"])
def test_the_same_sizes_are_open_as_in_jax(function, spec):
    shape = jax.export.symbolic_shape(spec, constraints=["a >= 2"])
    want = jax.eval_shape(lambda x: function(jax.numpy, x), jax.ShapeDtypeStruct(shape, "float32"))
    got = eval_shape(lambda x: function(pnp, x), struct(spec, constraints=["a >= 2"]))
    assert described(got.shape) == described(want.shape)


def test_a_size_that_rises_and_falls_is_open():
    for function in (lambda x: x[-10:20][5:], lambda x: pnp.zeros(2 if 70 < len(x) < 110 else 1)):
        assert type(eval_shape(function, struct("a")).shape[0]) is not int


def test_a_function_may_refuse_small_sizes():
    def prefixes(x):
        assert len(x) >= 20
        return x[:20], x[:21]

    assert [type(x.shape[0]) is int for x in eval_shape(prefixes, struct("a"))] == [True, False]


def test_the_first_trace_can_tell_which_sizes_are_open():
    seen = []
    eval_shape(lambda x: seen.append([*map(is_symbolic_dim, (*x.shape, x.size))]), struct("a, 3"))
    assert seen[0] == [True, False, True]


def test_no_size_is_made_up():
    sizes = []

    def pinned(x):
        sizes.append(len(x))
        return x + pnp.ones(sizes[0])

    with pytest.raises(ShapeError, match="every value"):
        eval_shape(pinned, struct("a"))
    with pytest.raises(ShapeError, match=r"every value .* such as 5"):
        eval_shape(lambda x: x + pnp.ones(2 if len(x) == 5 else 1), struct("a"))
    with pytest.raises(ShapeError, match="rank or dtype depends"):
        eval_shape(pnp.squeeze, struct("a"))
    derived = eval_shape(lambda x: x[::2], struct("a"))
    for misuse in (
        lambda: pnp.ones(symbolic_shape("a")),
        lambda: plax.jit(abs).lower(struct("a")),
        lambda: eval_shape(abs, derived),
        lambda: symbolic_shape("2 * a"),
    ):
        with pytest.raises(NotServedError, match="symbolic"):
            misuse()
