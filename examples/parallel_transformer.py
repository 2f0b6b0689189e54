"""Train a small transformer on one device or on many. Every strategy gives the same losses.

    PLAX_CPU_DEVICES=4 python examples/parallel_transformer.py --strategy fsdp
    plax launch -n 2 --devices 2 examples/parallel_transformer.py --strategy tensor

With `--checkpoint PATH` it saves as it goes, and resumes from there, under any strategy.
"""

import argparse
import contextlib
from typing import Any

import numpy as np

import plax
import plax.numpy as pnp
from plax import Array, NamedSharding, P, lax

VOCAB, LENGTH, WIDTH, HEADS, LAYERS = 64, 16, 64, 4, 4
BATCH, MICRO_BATCHES = 32, 8
SAVE_EVERY = 5
AXIS = "devices"

# The weights of the layers are stacked along a first dimension.
SHAPES = {
    "tokens": (VOCAB, WIDTH),
    "positions": (LENGTH, WIDTH),
    "head": (WIDTH, VOCAB),
    "qkv": (LAYERS, WIDTH, 3, HEADS, WIDTH // HEADS),
    "out": (LAYERS, WIDTH, WIDTH),
    "up": (LAYERS, WIDTH, 4 * WIDTH),
    "down": (LAYERS, 4 * WIDTH, WIDTH),
}
IN_LAYERS = ("qkv", "out", "up", "down")

# A strategy is little more than a choice of the dimension along which each array is sharded.
SHARDED_DIMS: dict[str, dict[str, int]] = {
    "single": {},
    "data": {"batch": 0},
    "fsdp": {"batch": 0, **dict.fromkeys(SHAPES, 1)},
    "tensor": {"qkv": 3, "out": 1, "up": 2, "down": 1},
    "pipeline": dict.fromkeys(IN_LAYERS, 0),
}

Params = dict[str, Array]
OPTIMISER = plax.optim.adam(3e-3)


def spec(strategy: str, name: str) -> P:
    dims = SHARDED_DIMS[strategy]
    return P(*[None] * dims[name], AXIS) if name in dims else P()


def norm(x: Array) -> Array:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def layer(x: Array, weights: Params) -> Array:
    q, k, v = pnp.einsum("btw,wchd->cbthd", norm(x), weights["qkv"])
    mixed = plax.nn.dot_product_attention(q, k, v, is_causal=True)
    x = x + mixed.reshape(x.shape) @ weights["out"]
    return x + plax.nn.gelu(norm(x) @ weights["up"]) @ weights["down"]


def sequential(layers: Params, x: Array) -> Array:
    return lax.scan(lambda x, weights: (layer(x, weights), None), x, layers)[0]


@plax.shard_map(in_specs=(P(AXIS), P()), out_specs=P())
def pipelined(layers: Params, x: Array) -> Array:
    """Each device is a stage with its own layers, and passes micro-batches on to the next."""
    stage, stages = lax.axis_index(AXIS), lax.axis_size(AXIS)
    micro = lax.pcast(x.reshape(MICRO_BATCHES, -1, LENGTH, WIDTH), AXIS, to="varying")

    def tick(received: Array, fresh: Array) -> tuple[Array, Array]:
        y = sequential(layers, pnp.where(stage == 0, fresh, received))
        return lax.ppermute(y, AXIS, [(i, i + 1) for i in range(stages - 1)]), y

    # The last micro-batch needs `stages - 1` more ticks to reach the end.
    feed = pnp.pad(micro, [(0, stages - 1), (0, 0), (0, 0), (0, 0)])
    _, ys = lax.scan(tick, pnp.zeros_like(micro[0]), feed)
    return lax.psum(pnp.where(stage == stages - 1, ys[stages - 1 :], 0), AXIS).reshape(x.shape)


def loss(params: Params, tokens: Array, strategy: str) -> Array:
    x = params["tokens"][tokens[:, :-1]] + params["positions"]
    x = lax.with_sharding_constraint(x, spec(strategy, "batch"))
    run = pipelined if strategy == "pipeline" else sequential
    x = run({name: params[name] for name in IN_LAYERS}, x)
    scores = plax.nn.log_softmax(norm(x) @ params["head"])
    return -pnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()


@plax.jit(static_argnums=2, donate_argnums=0)
def train_step(state: Any, tokens: Array, strategy: str) -> tuple[Any, Array]:
    value, grads = plax.value_and_grad(loss)(state["params"], tokens, strategy)
    updates, moments = OPTIMISER.update(grads, state["moments"])
    params = plax.optim.apply_updates(state["params"], updates)
    return {"params": params, "moments": moments, "step": state["step"] + 1}, value


@plax.jit(static_argnums=0)
def initial_state(strategy: str) -> Any:
    """Under `jit`, so that each device makes only its own part."""
    keys = plax.random.split(plax.random.key(0), len(SHAPES))
    params = {
        name: 0.05 * plax.random.normal(key, shape)
        for key, (name, shape) in zip(keys, SHAPES.items(), strict=True)
    }
    state = {"params": params, "moments": OPTIMISER.init(params), "step": pnp.int32(0)}
    # A parameter's moments have its name, and so are sharded as it is.
    specs = plax.tree.map_with_path(
        lambda path, _: spec(strategy, getattr(path[-1], "key", "")), state
    )
    return lax.with_sharding_constraint(state, specs)


def batch_for(step: int, sharding: NamedSharding) -> Array:
    """Rows that count up, each from its own start and by its own stride."""
    start, stride = np.random.default_rng(step).integers((VOCAB, 4), size=(BATCH, 2)).T[..., None]
    tokens = (start + stride * np.arange(LENGTH + 1)) % VOCAB
    return plax.make_array_from_callback(tokens.shape, sharding, lambda index: tokens[index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategy", choices=SHARDED_DIMS, default="data")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--checkpoint", metavar="PATH")
    args = parser.parse_args()

    mesh = plax.sharding.Mesh(plax.devices()[: 1 if args.strategy == "single" else None], AXIS)
    with plax.set_mesh(mesh):
        state = initial_state(args.strategy)
        if args.checkpoint:
            with contextlib.suppress(FileNotFoundError):
                state = plax.load(args.checkpoint, like=state)
        for step in range(int(state["step"]), args.steps):
            tokens = batch_for(step, NamedSharding(mesh, spec(args.strategy, "batch")))
            state, value = train_step(state, tokens, args.strategy)
            if plax.process_index() == 0:
                print(f"step {step:3}  loss {value:.5f}", flush=True)
            if args.checkpoint and (step + 1) % SAVE_EVERY == 0:
                plax.save(args.checkpoint, state)


if __name__ == "__main__":
    main()
