"""Training steps of Flax and Equinox through `from_jax`, against the same steps run by JAX."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plax
from plax.errors import ArgumentError
from tests.support import assert_same, generator, sample

eqx = pytest.importorskip("equinox")
nnx = pytest.importorskip("flax.nnx")
optax = pytest.importorskip("optax")
train_state = pytest.importorskip("flax.training.train_state")

X = sample("f32[4,3]", generator("libraries"))
SGD = optax.sgd(0.1, momentum=0.9)
batches = pytest.mark.parametrize("batch", [jnp.asarray, plax.numpy.asarray], ids=["jax", "plax"])


class Tied(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.first = self.last = nnx.Linear(3, 3, rngs=rngs)
        self.norm, self.drop = nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x):
        return self.last(self.drop(self.norm(self.first(x))))


def nnx_step(model, optimizer, x):
    loss, grads = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
    optimizer.update(model, grads)
    return loss


def nnx_training(step, x):
    model = Tied()
    optimizer = nnx.Optimizer(model, SGD, wrt=nnx.Param)
    kernel, losses = model.first.kernel, [step(model, optimizer, x) for _ in range(3)]
    assert model.first is model.last and model.first.kernel is kernel
    kernel[...] += 1  # which Flax refuses for a variable of a finished trace
    state = jax.tree.leaves(nnx.state((model, optimizer), nnx.Not(nnx.RngKey)))
    assert all(isinstance(x, jax.Array) for x in state)
    return losses, state


@pytest.fixture(scope="module")
def nnx_reference():
    return nnx_training(nnx.jit(nnx_step), X)


NNX_STEPS = {
    "jitted": (nnx.jit(nnx_step), jnp.asarray),
    "donated": (nnx.jit(nnx_step, donate_argnums=(0, 1)), jnp.asarray),
    "plain": (nnx_step, np.asarray),
    "a batch of plax": (nnx_step, plax.numpy.asarray),
}


@pytest.mark.parametrize(("step", "batch"), NNX_STEPS.values(), ids=NNX_STEPS)
def test_nnx_updates_its_model_and_optimiser(step, batch, nnx_reference):
    assert_same(nnx_training(plax.from_jax(step), batch(X)), nnx_reference)


def test_an_nnx_model_is_differentiated_unless_it_changes():
    model, apply = Tied(), plax.from_jax(nnx.jit(lambda model, x: model(x).sum()))
    with pytest.raises(ArgumentError, match="under a transform that change would be lost"):
        plax.grad(lambda x: apply(model, x))(X)
    model.eval()
    assert_same(plax.grad(lambda x: apply(model, x))(X), jax.grad(lambda x: model(x).sum())(X))


def test_a_model_that_is_the_function_is_read_again_once_it_has_changed():
    model = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    for apply in map(plax.from_jax, (model, model.__call__)):
        before = apply(X)
        model.bias[...] += 1
        assert_same(apply(X), before + 1)


def test_a_new_equinox_model_has_jaxs_arrays():
    make = plax.from_jax(lambda: eqx.nn.Linear(3, 2, key=jax.random.key(0)))
    assert eqx.is_array(make().weight)


@batches
def test_an_equinox_model_stays_one(batch):
    def step(model, x):
        grads = eqx.filter_grad(lambda m: jax.vmap(lambda x: m(x, key=key))(x).sum())(model)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, grads))

    def saved(model):
        eqx.tree_serialise_leaves(file := io.BytesIO(), model)
        return file.getvalue()

    key = jax.random.key(0)
    layers = [eqx.nn.Linear(3, 2, key=key), eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(0.5)]
    model = eqx.nn.Sequential(layers)
    got, wanted = plax.from_jax(step)(model, batch(X)), eqx.filter_jit(step)(model, X)
    assert len(saved(got)) == len(saved(model)) and type(got.layers[2].p) is float
    assert_same(*(jax.tree.leaves(eqx.filter(x, eqx.is_array)) for x in (got, wanted)))


def test_equinox_donates():
    model = eqx.nn.Linear(3, 2, key=jax.random.key(0))
    halve = eqx.filter_jit(lambda m: jax.tree.map(lambda x: x / 2, m), donate="all")
    assert not plax.from_jax(halve)(model).weight.is_deleted() and model.weight.is_deleted()


@batches
def test_a_train_state_is_traced_once(batch):
    def step(state, x):
        traces.append(x)
        return state.apply_gradients(grads=jax.grad(lambda p: (x @ p["w"]).sum())(state.params))

    traces, converted = [], plax.from_jax(step)
    state = train_state.TrainState.create(apply_fn=None, params={"w": jnp.ones(3)}, tx=SGD)
    for _ in range(4):
        state = converted(state, batch(X))
    assert (len(traces), state.step) == (1, 4)
