"""Orbax and Keras under `plax python`, with files that pass to and from JAX."""

import importlib.util
import json

import pytest

from tests.support import python

ORBAX = """
    import sys
    system, source, target = sys.argv[1:]
    if system == "plax":
        import plax
        plax.as_jax()
    import jax, jax.numpy as jnp, numpy as np, orbax.checkpoint as ocp
    from jax.experimental.array_serialization.serialization import GlobalAsyncCheckpointManager

    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y"))
    on = lambda *spec: jax.NamedSharding(mesh, jax.P(*spec))
    state = {
        "sharded": jax.device_put(jnp.arange(32.0).reshape(8, 4), on("x", "y")),
        "copied": jax.device_put(jnp.arange(8, dtype=jnp.bfloat16), on()),
        "one": jax.device_put(jnp.int32(7), jax.devices()[1]),
        "key": jax.device_put(jax.random.split(jax.random.key(3), 4), on("y")),
    }

    def check(restored, like):
        for name, x in restored.items():
            assert isinstance(x, jax.Array) and x.dtype == state[name].dtype, name
            assert x.sharding.is_equivalent_to(like[name].sharding, x.ndim), name
            bits = jax.random.key_data if name == "key" else np.asarray
            np.testing.assert_array_equal(bits(x), bits(state[name]))

    with ocp.StandardCheckpointer() as checkpointer:
        if source:
            check(checkpointer.restore(source), state)
            like = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in state.items()}
            like = {name: x.update(sharding=on()) for name, x in like.items()}
            like["sharded"] = like["sharded"].update(sharding=on(None, ("y", "x")))
            check(checkpointer.restore(source, like), like)
        checkpointer.save(target, state)

    manager = GlobalAsyncCheckpointManager()
    if source:
        (x,) = manager.deserialize_with_paths([on("y")], [f"{source}.zarr"])
        check({"sharded": x}, {"sharded": jax.device_put(x, on("y"))})
    manager.serialize_with_paths([state["sharded"]], [f"{target}.zarr"])
    manager.wait_until_finished()
    print("done")
"""

KERAS = """
    import json, sys
    if sys.argv[1] == "plax":
        import plax
        plax.as_jax()
    import keras, numpy as np

    class Block(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = keras.Sequential([keras.layers.Dense(4, "tanh")])

        def call(self, x):
            return keras.ops.mean(self.inner(x), 1)

    keras.utils.set_random_seed(0)
    inputs = keras.Input((None, 3))
    model = keras.Model(inputs, Block()(inputs))
    model.compile("sgd", "mse")
    x = np.linspace(0, 1, 90, dtype="float32").reshape(6, 5, 3)
    fitted = model.fit(x, x[:, :4, 0], batch_size=3, epochs=2, shuffle=False, verbose=0)
    losses = fitted.history["loss"]
    print(json.dumps([model.output_shape, model.layers[1].inner.input_shape, losses]))
"""


def needs(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


@pytest.mark.slow
@needs("orbax")
def test_orbax_restores_on_each_what_it_saved_on_the_other(tmp_path):
    first, second, third = (str(tmp_path / name) for name in "abc")
    for arguments in ("jax", "", first), ("plax", first, second), ("jax", second, third):
        done = python(ORBAX, *arguments, JAX_NUM_CPU_DEVICES="4")
        assert done.stdout == "done\n", done.stderr


@pytest.mark.slow
@needs("keras")
def test_keras_infers_open_shapes_and_trains_as_on_jax(tmp_path):
    def run(system):
        done = python(KERAS, system, KERAS_BACKEND="jax", KERAS_HOME=str(tmp_path))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    (*shapes, losses), (*wanted_shapes, wanted_losses) = run("plax"), run("jax")
    assert shapes == wanted_shapes == [[None, 4], [None, None, 3]]
    assert losses == pytest.approx(wanted_losses, rel=1e-5)
