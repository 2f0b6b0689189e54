"""Train a small transformer on one device or on many. Every strategy gives the same losses.

    PLAX_CPU_DEVICES=4 python examples/parallel_transformer.py --strategy fsdp
    plax launch -n 2 --devices 2 examples/parallel_transformer.py --strategy expert --explicit

Each layer has a mixture of experts. The compiler works out how the activations are sharded; with
`--explicit`, their types say it, and the program settles what those leave open.
With `--checkpoint PATH` it saves as it goes, and resumes from there, under any strategy.
"""

import argparse
import contextlib
from typing import Any

import numpy as np

import plax
import plax.numpy as pnp
from plax import Array, NamedSharding, P, lax
from plax.sharding import AxisType

VOCAB, LENGTH, WIDTH, HEADS, LAYERS = 64, 16, 64, 4, 4
BATCH, MICRO_BATCHES = 32, 8
# An expert takes at most `CAPACITY` tokens of each sequence.
EXPERTS, CAPACITY = 4, 8
SAVE_EVERY = 5
AXIS = "devices"

# The weights of the layers are stacked along a first dimension.
SHAPES = {
    "tokens": (VOCAB, WIDTH),
    "positions": (LENGTH, WIDTH),
    "head": (WIDTH, VOCAB),
    "qkv": (LAYERS, WIDTH, 3, HEADS, WIDTH // HEADS),
    "out": (LAYERS, WIDTH, WIDTH),
    "router": (LAYERS, WIDTH, EXPERTS),
    "up": (LAYERS, EXPERTS, WIDTH, WIDTH),
    "down": (LAYERS, EXPERTS, WIDTH, WIDTH),
}
IN_LAYERS = ("qkv", "out", "router", "up", "down")

# A strategy is little more than a choice of the dimension along which each array is sharded.
SHARDED_DIMS: dict[str, dict[str, int]] = {
    "single": {},
    "data": {"batch": 0},
    "fsdp": {"batch": 0, **dict.fromkeys(SHAPES, 1)},
    "tensor": {"qkv": 3, "out": 1, "up": 3, "down": 2},
    "expert": {"batch": 0, "up": 1, "down": 1},
    "pipeline": dict.fromkeys(IN_LAYERS, 0),
}

Params = dict[str, Array]
OPTIMISER = plax.optim.adam(4e-3)


def spec(strategy: str, name: str) -> P:
    dims = SHARDED_DIMS[strategy]
    return P(*[None] * dims[name], AXIS) if name in dims else P()


def is_explicit() -> bool:
    return AXIS in plax.sharding.get_abstract_mesh().explicit_axes


def sharded(x: Any, specs: Any) -> Any:
    return plax.reshard(x, specs) if is_explicit() else lax.with_sharding_constraint(x, specs)


def like(x: Array) -> NamedSharding | None:
    """The `out_sharding` for a product that sums over a sharded dimension, and is to lie as `x`."""
    return plax.typeof(x).sharding if is_explicit() else None


def for_use(weights: Params, strategy: str) -> Params:
    """FSDP gathers weights as it needs them. Without explicit types, the compiler sees to that."""
    return plax.reshard(weights, P()) if strategy == "fsdp" and is_explicit() else weights


def norm(x: Array) -> Array:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def attention(x: Array, weights: Params) -> Array:
    q, k, v = pnp.einsum("btw,wchd->cbthd", x, weights["qkv"])
    mixed = plax.nn.dot_product_attention(q, k, v, is_causal=True)
    return pnp.matmul(mixed.reshape(x.shape), weights["out"], out_sharding=like(x))


def experts(x: Array, weights: Params, strategy: str) -> Array:
    """Each token goes to the expert that the router likes best, if that has a place left."""
    gates = plax.nn.softmax(x @ weights["router"])
    chosen = plax.nn.one_hot(gates.argmax(-1), EXPERTS, dtype=int)
    places = plax.nn.one_hot(chosen * chosen.cumsum(1) - 1, CAPACITY)
    by_expert, by_sequence = P(AXIS), P(None, AXIS)
    inputs = pnp.einsum("btec,btw->ebcw", places, x)
    if strategy == "expert":  # from the device of their sequence to that of their expert
        inputs = sharded(sharded(inputs, by_sequence), by_expert)
    hidden = plax.nn.gelu(pnp.einsum("ebcw,ewh->ebch", inputs, weights["up"]))
    outputs = pnp.einsum("ebch,ehw->ebcw", hidden, weights["down"], out_sharding=like(inputs))
    if strategy == "expert":  # and back
        outputs = sharded(sharded(outputs, by_expert), by_sequence)
    return pnp.einsum("btec,ebcw->btw", places * gates[..., None], outputs)


def sequential(layers: Params, x: Array, strategy: str) -> Array:
    def layer(x: Array, weights: Params) -> tuple[Array, None]:
        weights = for_use(weights, strategy)
        x = x + attention(norm(x), weights)
        return x + experts(norm(x), weights, strategy), None

    return lax.scan(layer, x, layers)[0]


@plax.shard_map(in_specs=(P(AXIS), P()), out_specs=P())
def pipelined(layers: Params, x: Array) -> Array:
    """Each device is a stage with its own layers, and passes micro-batches on to the next."""
    stage, stages = lax.axis_index(AXIS), lax.axis_size(AXIS)
    micro = lax.pcast(x.reshape(MICRO_BATCHES, -1, LENGTH, WIDTH), AXIS, to="varying")

    def tick(received: Array, fresh: Array) -> tuple[Array, Array]:
        y = sequential(layers, pnp.where(stage == 0, fresh, received), "pipeline")
        return lax.ppermute(y, AXIS, [(i, i + 1) for i in range(stages - 1)]), y

    # The last micro-batch needs `stages - 1` more ticks to reach the end.
    feed = pnp.pad(micro, [(0, stages - 1), (0, 0), (0, 0), (0, 0)])
    _, ys = lax.scan(tick, pnp.zeros_like(micro[0]), feed)
    return lax.psum(pnp.where(stage == stages - 1, ys[stages - 1 :], 0), AXIS).reshape(x.shape)


def loss(params: Params, tokens: Array, strategy: str) -> Array:
    layers = {name: params[name] for name in IN_LAYERS}
    ends = for_use({name: x for name, x in params.items() if name not in layers}, strategy)
    x = sharded(ends["tokens"][tokens[:, :-1]] + ends["positions"], spec(strategy, "batch"))
    x = pipelined(layers, x) if strategy == "pipeline" else sequential(layers, x, strategy)
    scores = plax.nn.log_softmax(norm(x) @ ends["head"])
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
    return sharded(state, specs)


def batch_for(step: int, sharding: NamedSharding) -> Array:
    """Rows that count up, each from its own start and by its own stride."""
    start, stride = np.random.default_rng(step).integers((VOCAB, 4), size=(BATCH, 2)).T[..., None]
    tokens = (start + stride * np.arange(LENGTH + 1)) % VOCAB
    return plax.make_array_from_callback(tokens.shape, sharding, lambda index: tokens[index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategy", choices=SHARDED_DIMS, default="data")
    parser.add_argument("--explicit", action="store_true", help="keep shardings in types")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--checkpoint", metavar="PATH")
    args = parser.parse_args()

    count = 1 if args.strategy == "single" else plax.device_count()
    mesh = plax.make_mesh(
        (count,), (AXIS,), (AxisType.Explicit if args.explicit else AxisType.Auto,)
    )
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
