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


def references():
    """Variables that hold references are trained by plain `jit`, to the same numbers as others."""

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.linear = nnx.Linear(X.shape[-1], 3, use_bias=False, rngs=rngs)
            self.norm = nnx.BatchNorm(3, rngs=rngs)
            self.dropout = nnx.Dropout(0.25, rngs=rngs)

        def __call__(self, x):
            return self.dropout(self.norm(self.linear(x)))

    def step(model, optimizer):
        graph, params, rest = nnx.split(model, nnx.Param, ...)

        def loss(params):
            # New variables for this trace, around the same references.
            inner = nnx.merge(graph, params, jax.tree.map(lambda x: x, rest))
            return ((inner(X) - 1) ** 2).mean()

        value, gradient = jax.value_and_grad(loss)(nnx.with_vars(params, ref=False))
        optimizer.update(model, gradient)
        return value

    def step_by_values(model, optimizer):
        value, gradient = nnx.value_and_grad(lambda m: ((m(X) - 1) ** 2).mean())(model)
        optimizer.update(model, gradient)
        return value

    def trained(step, ref):
        with nnx.var_defaults(ref=ref):
            model = Model(nnx.Rngs(0))
            optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
            losses = [step(model, optimizer) for _ in range(3)]
        assert isinstance(model.linear.kernel.get_raw_value(), jax.Ref) == ref
        return losses, model.norm.mean[...], model.linear.kernel[...]

    expected = trained(nnx.jit(step_by_values), False)
    for jit in (jax.jit, nnx.jit):
        for a, b in zip(trained(jit(step), True), expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        print(name)
