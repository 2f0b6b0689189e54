"""Checks of Flax on four devices, which pass on JAX too. The arguments name those to run."""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import errors, nnx
from jax.sharding import AxisType

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")


class Net(nnx.Module):
    def __init__(self, rngs):
        self.layer, self.dropout = nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(jnp.tanh(self.layer(x)))


def trained(x):
    """The losses of three steps, and how often the step was traced."""
    model, traces = Net(nnx.Rngs(0)), []
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer, x):
        traces.append(None)
        value, grads = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
        optimizer.update(model, grads)
        return value + optax.tree.vdot(grads, grads)

    return [float(step(model, optimizer, x)) for _ in range(3)], len(traces)


def dropout_on_meshes():
    alone, traces = trained(X)
    assert traces == 1
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("data",), (axis_type,))
        with jax.set_mesh(mesh):
            np.testing.assert_allclose(trained(jax.device_put(X, jax.P("data")))[0], alone, 1e-5)
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    sharded = jax.device_put(X, jax.NamedSharding(mesh, jax.P("data")))
    np.testing.assert_allclose(trained(sharded)[0], alone, 1e-5)


def dropout_in_shard_map():
    def drop(x):
        return nnx.Dropout(0.5)(x + 1, rngs=nnx.Rngs(0))

    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        mapped = jax.shard_map(drop, in_specs=jax.P("data"), out_specs=jax.P("data"))
        found = jax.jit(mapped)(jax.device_put(X, jax.P("data")))
    np.testing.assert_allclose(found, np.concatenate([drop(x) for x in np.split(X, 4)]), 1e-6)


class Cell(nn.Module):
    @nn.compact
    def __call__(self, carry, x):
        return jnp.tanh(nn.Dense(4)(carry) + x), None


def shared(module):
    return nn.scan(module, variable_broadcast="params", split_rngs={"params": False})


class Rows(nn.Module):
    @nn.compact
    def __call__(self, carry, xs):
        return shared(nn.remat(nn.jit(Cell)))(name="cell")(carry, xs)


def nested_scans():
    model, start, xs = shared(Rows)(), jnp.zeros(4), X.reshape(2, 4, 4)
    params = model.init(jax.random.key(0), start, xs)["params"]

    def unrolled(params):
        carry = start
        for x in X:
            carry, _ = Cell().apply({"params": params["cell"]}, carry, x)
        return carry.sum()

    found = jax.grad(lambda params: model.apply({"params": params}, start, xs)[0].sum())(params)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-6), found, jax.grad(unrolled)(params)
    )


def lazy_init():
    like, key = jax.ShapeDtypeStruct(X.shape, X.dtype), jax.random.key(0)
    model = nn.Dense(3)
    jax.tree.map(np.testing.assert_array_equal, model.lazy_init(key, like), model.init(key, X))

    class FromData(nn.Module):
        @nn.compact
        def __call__(self, x):
            return self.param("mean", lambda key: x.mean())

    with np.testing.assert_raises(errors.LazyInitError):
        FromData().lazy_init(key, like)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        print(name)
