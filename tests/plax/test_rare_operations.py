"""Operations of `lax` that have no primitive of their own, and mistakes that JAX refuses too."""

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from plax.errors import Error
from plax.scipy import linalg
from tests.support import WAYS, assert_same


def over_four(function, mapping):
    if mapping == "vmap":
        return plax.vmap(function, axis_name="i")
    mesh = plax.make_mesh((4,), ("i",), (plax.sharding.AxisType.Auto,))
    each = lambda *blocks: function(*(x[0] for x in blocks))[None]  # noqa: E731
    return plax.shard_map(each, mesh=mesh, in_specs=plax.P("i"), out_specs=plax.P("i"))


@pytest.mark.parametrize("mapping", ["vmap", "shard_map"])
def test_ragged_slices_reach_their_places_and_gradients_return(mapping):
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, 3, (4, 4, 2), "int32")  # by sender, receiver and slice
    starts = (sizes.reshape(4, 8).cumsum(1, "int32") - sizes.reshape(4, 8)).reshape(sizes.shape)
    places = np.broadcast_to(np.arange(0, 16, 2, "int32").reshape(4, 1, 2), sizes.shape)
    rows, output = np.float32(rng.normal(size=(4, 16, 3))), np.full((4, 17, 3), 9, "float32")
    expected, is_sent = output.copy(), np.zeros_like(rows)
    for index in np.ndindex(sizes.shape):
        (sender, receiver, _), steps = index, np.arange(sizes[index])
        expected[receiver, places[index] + steps] = rows[sender, starts[index] + steps]
        is_sent[sender, starts[index] + steps] = 1

    def exchange(rows):
        vectors = (x.reshape(4, 8) for x in (starts, sizes, places, sizes.swapaxes(0, 1)))
        each = over_four(lambda *args: lax.ragged_all_to_all(*args, axis_name="i"), mapping)
        return each(rows, output, *vectors)

    result, pull = plax.vjp(plax.jit(exchange), rows)
    assert_same([result, *pull(np.ones_like(output))], [expected, is_sent])


def test_broadcasting_and_sending():
    def each(x):
        token = lax.psend(x, "i", [(0, 1)])
        return pnp.stack([lax.pbroadcast(x, "i", 2), lax.precv(token, x, "i", [(0, 1)])])

    assert over_four(each, "shard_map")(pnp.arange(1, 5)).T.tolist() == [[3] * 4, [0, 1, 0, 0]]


@pytest.mark.parametrize("accuracy", [lax.AccuracyMode.HIGHEST, lax.Tolerance(ulps=1)])
def test_the_highest_accuracy_rounds_once(accuracy):
    x = np.linspace(-8, 8, 999, dtype="float32")
    got = plax.jit(lambda x: [f(x, accuracy=accuracy) for f in (lax.tanh, lax.expm1)])(x)
    assert_same(got, [np.float32(f(np.float64(x))) for f in (np.tanh, np.expm1)], 0)


def test_a_sink_keeps_work_and_tokens_pass_through():
    def f(x, token, keep):
        lax.dce_sink({"unused": pnp.sin(x)}, prevent_mlir_dce=keep)
        return lax.stage(2) * x, lax.after_all(token, token), lax.shape_as_value(x.shape)

    jitted, args = plax.jit(f, static_argnums=2), (pnp.ones(3), lax.create_token())
    assert ["sine" in jitted.lower(*args, keep).as_text() for keep in (False, True)] == [
        False,
        True,
    ]
    assert [x.tolist() for x in jitted(*args, True)] == [[2] * 3, [], [3]]


def test_corners_that_jax_defines():
    tiny = np.float32([-1e-44, -0.0, 1e-44])
    assert_same(pnp.signbit(plax.jit(pnp.spacing)(tiny)), np.array([True, False, False]))
    assert pnp.fft.fft(pnp.zeros((2, 0))).shape == (2, 0)
    assert pnp.take_along_axis(pnp.ones(2), pnp.array([-1, 5]), mode="one_hot").tolist() == [1, 0]
    z = np.complex64([[1 + 1j, 1 + 2j, -1, 1 + 2j], [0, complex(0, np.nan), 5, np.nan]])
    assert_same([pnp.argmax(z, 1), pnp.argmin(z, 1)], list(np.int32([z.argmax(1), z.argmin(1)])))
    assert pnp.array(np.ma.array([1, 2], mask=False)).tolist() == [1, 2]
    assert pnp.ravel_multi_index((1, 4), (2, 3), "ignore") == 7
    assert len({pnp.frompyfunc(lax.add, 2, 1, identity=x) for x in (0, 0, 1)}) == 2


MISTAKES = {
    "must be finite scalars that are real": lambda: pnp.arange(1j),
    "would lose its mask": lambda: pnp.array(np.ma.array([1, 2], mask=[0, 1])),
    "has none": lambda: 1 in pnp.ones(()),
    "has no axis to run along": lambda: pnp.cumulative_sum(1.0),
    "as many axes": lambda: pnp.tensordot(pnp.ones(2), pnp.ones(2), ([0], [0, 1])),
    "transforms two axes": lambda: pnp.fft.rfft2(pnp.ones((2, 2)), axes=[0]),
    "must be a sequence": lambda: plax.random.choice(plax.random.key(0), 5, 2),
    "must not be negative": lambda: lax.broadcast_shapes((-1,)),
    "got a function": lambda: lax.stop_gradient(lambda x: x),
    "the structure that it takes": lambda: lax.reduce(pnp.ones(2), 0.0, lambda x, y: [x + y], [0]),
    "one bound must be positive": lambda: lax.Tolerance(),
    "accuracy must be": lambda: lax.exp(1.0, accuracy="high"),
    "takes tokens": lambda: lax.after_all(pnp.ones(1)),
    "must be complex": lambda: linalg.dft(2, dtype="float32"),
    "size must be positive": lambda: linalg.helmert(0),
    "not empty": lambda: linalg.leslie(pnp.ones(1), pnp.ones(0)),
    "got a scalar": lambda: linalg.convolution_matrix(1.0, 2),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes(words):
    with pytest.raises(Error, match=words):
        MISTAKES[words]()


def test_conversions_that_lose_something_warn_the_user_once():
    with pytest.warns(np.exceptions.ComplexWarning, match="imaginary part") as caught:
        pnp.astype(pnp.array(1j).astype("float32") * 1j, "int32")
    assert [x.filename for x in caught] == [__file__] * 2
    with pytest.warns(DeprecationWarning, match="labels should be integers"):
        plax.nn.one_hot(1.5, 3)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_angles_and_limits_of_complex_numbers(way):
    x, y = np.complex64([[1 + 2j, -3 + 1j, 0.5, 2 - 1j], [2 - 1j, 1j, -1, 4]])
    assert_same(way(lax.atan2)(x, y), jax.lax.atan2(x, y))
    low, high = np.complex64([0, 1 + 1j])
    assert_same(way(lax.clamp)(low, x, high), np.complex64([high, low, 0.5, high]))
