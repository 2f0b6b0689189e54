"""Time the pretrained GPT-2 and ResNet-18 on plax beside JAX, in fresh processes, taking turns.

    python benchmarks/models.py [NAME ...] [--rounds N] [--gpt2 MODEL] [--resnet MODEL]

Both run the files of examples/pretrained. For JAX, `import plax` there gives jax, with optax as
its `optim`. Columns are JAX's time over plax's, so above 1 means that plax is faster. "first" is
the first call, which traces and compiles, with no compilation cache on either side; "later" is the
fastest of the others. Each figure is the least of the rounds. The results must agree.
"""

import argparse
import functools
import importlib
import json
import os
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/pretrained"))


def jax_as_plax():
    import jax
    import optax
    import safetensors.flax

    stand_in = types.ModuleType("plax")
    sharding = {"P": jax.sharding.PartitionSpec, "NamedSharding": jax.sharding.NamedSharding}
    vars(stand_in).update(vars(jax), **sharding, optim=optax, load=safetensors.flax.load_file)
    sys.modules.update({"plax": stand_in, "plax.numpy": jax.numpy})


def some_tokens(config, rows, length):
    shape = rows, min(length, config.n_positions // 2)
    return np.random.default_rng(0).integers(config.vocab_size, size=shape, dtype="int32")


# A case returns a function of no arguments to time. The result of its first call is compared.
def gpt2_logits(px, args):
    gpt2 = importlib.import_module("gpt2")
    weights, config = gpt2.load(args.gpt2)
    return functools.partial(gpt2.logits, weights, config, some_tokens(config, 1, 128))


def gpt2_generate(px, args, rows=1, given=16, dtype="float32"):
    gpt2, example = map(importlib.import_module, ("gpt2", "gpt2_generate"))
    weights, config = gpt2.load(args.gpt2)
    config = config._replace(eos_token_id=None)  # so that every call makes as many tokens
    prompts, steps = some_tokens(config, rows, given), min(32, config.n_positions // 2)
    weights, key = gpt2.cast(weights, dtype), px.random.key(0)
    return functools.partial(example.generate, weights, config, prompts, key, steps, 0.8)


def gpt2_fine_tune(px, args, dtype="float32"):
    gpt2, example = map(importlib.import_module, ("gpt2", "gpt2_fine_tune"))
    weights, config = gpt2.load(args.gpt2)
    state, tokens = (weights, example.optimiser(1e-4).init(weights)), some_tokens(config, 4, 129)
    step = px.jit(example.train_step, static_argnums=(2, 3), donate_argnums=0)

    def run():
        nonlocal state
        state, loss = px.block_until_ready(step(state, tokens, config, dtype, 1e-4))
        return loss

    return run


def resnet_call(px, args, name, rows):
    resnet = importlib.import_module("resnet")
    weights, _ = resnet.load(args.resnet)
    images = px.device_put(np.random.default_rng(0).standard_normal((rows, 3, 224, 224), "f4"))
    classes = [np.zeros(rows, "int32")] if name == "saliency" else []
    return functools.partial(getattr(resnet, name), weights, images, *classes)


CASES = {
    "gpt2_logits": gpt2_logits,
    "gpt2_generate": gpt2_generate,
    "gpt2_generate_8": functools.partial(gpt2_generate, rows=8),
    "gpt2_generate_long": functools.partial(gpt2_generate, given=480),
    "gpt2_generate_bf16": functools.partial(gpt2_generate, dtype="bfloat16"),
    "gpt2_fine_tune": gpt2_fine_tune,
    "gpt2_fine_tune_bf16": functools.partial(gpt2_fine_tune, dtype="bfloat16"),
    "resnet_logits": functools.partial(resnet_call, name="logits", rows=1),
    "resnet_logits_8": functools.partial(resnet_call, name="logits", rows=8),
    "resnet_saliency": functools.partial(resnet_call, name="saliency", rows=1),
}


def measure(args):
    if args.child == "jax":
        jax_as_plax()
    px = importlib.import_module("plax")
    run, times, sample = CASES[args.names[0]](px, args), [], None
    px.block_until_ready(getattr(run, "args", ()))
    while len(times) < 4 or sum(times[1:]) < 1:
        began = time.perf_counter()
        result = px.block_until_ready(run())
        times.append(time.perf_counter() - began)
        if sample is None:
            sample = np.ravel(result)[:: max(result.size // 1000, 1)].tolist()
    return {"first": times[0], "later": min(times[1:]), "sample": sample}


def in_fresh_process(system, name, args):
    models = ["--gpt2", args.gpt2, "--resnet", args.resnet]
    command = [sys.executable, __file__, name, *models, "--child", system]
    env = {**os.environ, "PLAX_CACHE_DIR": "", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stderr[-2000:]}\n{name} fails on {system}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(name, args):
    pairs = [[in_fresh_process(x, name, args) for x in ("plax", "jax")] for _ in range(args.rounds)]
    ours, theirs = zip(*pairs, strict=True)
    got, want = (np.array(runs[0]["sample"]) for runs in (ours, theirs))
    # In bfloat16 a rounding can change a drawn token, and with it all that follow.
    if name != "gpt2_generate_bf16":
        errors = abs(got - want) / abs(want).max()
        error, bound = errors.max(), 1e-2 if name.endswith("bf16") else 1e-3
        # A rounding can tip one ReLU, which moves the gradient of a whole patch, on JAX too.
        if name == "resnet_saliency":
            error, bound = np.median(errors), 1e-6
        if not error <= bound:
            sys.exit(f"{name}: the result differs from JAX's by {error:.1e} of the largest")
    cells = []
    for column in ("first", "later"):
        mine, other = (min(run[column] for run in runs) for runs in (ours, theirs))
        cells.append(f"{column} {other * 1e3:8.1f} / {mine * 1e3:8.1f} ms = {other / mine:5.2f}x")
    print(f"{name:20}", "   ".join(cells), flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--gpt2", default="distilbert/distilgpt2", metavar="MODEL")
    parser.add_argument("--resnet", default="timm/resnet18.a1_in1k", metavar="MODEL")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(CASES):
        parser.error(f"no case is called {min(unknown)}; there are {', '.join(CASES)}")
    if args.child:
        print(json.dumps(measure(args)))
        return
    for name in args.names or CASES:
        compare(name, args)


if __name__ == "__main__":
    main()
