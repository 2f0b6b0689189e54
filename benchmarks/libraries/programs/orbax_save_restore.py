"""Orbax: a CheckpointManager saves parameters, optax state and a key locally; training resumes."""

import json
import tempfile

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp

optimiser = optax.adam(0.1)
params = {"w": jnp.ones((3, 2)), "scale": jnp.ones(2, jnp.bfloat16)}
state = {"params": params, "slots": optimiser.init(params), "key": jax.random.key(0)}


@jax.jit
def step(state):
    key, draw = jax.random.split(state["key"])
    x = jax.random.normal(draw, (8, 3))
    scale = state["params"]["scale"].astype(jnp.float32)
    value, grads = jax.value_and_grad(lambda p: ((x @ p["w"] * scale) ** 2).mean())(state["params"])
    updates, slots = optimiser.update(grads, state["slots"])
    params = optax.apply_updates(state["params"], updates)
    return {"params": params, "slots": slots, "key": key}, value


out = []
options = ocp.CheckpointManagerOptions(max_to_keep=2)
with (
    tempfile.TemporaryDirectory() as folder,
    ocp.CheckpointManager(folder, options=options) as kept,
):
    for number in range(3):
        state, value = step(state)
        kept.save(number, args=ocp.args.StandardSave(state))
        out.append(value)
    kept.wait_until_finished()
    like = jax.tree.map(ocp.utils.to_shape_dtype_struct, state)
    restored = kept.restore(kept.latest_step(), args=ocp.args.StandardRestore(like))
    out += [*kept.all_steps(), step(restored)[1], step(state)[1]]
out += [isinstance(restored["params"]["w"], jax.Array), restored["params"]["scale"].dtype.itemsize]
print(json.dumps([float(v) for v in out]))
