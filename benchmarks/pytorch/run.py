"""Time training steps on plax beside PyTorch, taking turns in one process.

    python benchmarks/pytorch/run.py [NAME ...] [--held-out] [--pretrained] [--eager] [--rounds N]

By default it runs the twelve models that plax is tuned on. Each group has a mean of its own.
Both sides start from the same weights and batch, and their losses must agree before and after
the first update. A time is the least of all steps. The ratio is that of the faster of eager and
compiled PyTorch over plax's, so above 1 means that plax is faster. `torch.compile` needs a C++
compiler, and about a minute for each model until its cache is filled; --eager leaves it out.

Each file of models has PyTorch's side in a file beside it, such as `text_torch.py` for `text.py`.
To profile plax alone, put this folder on PYTHONPATH. This does not import PyTorch:

    from run import load
    step, state, batch = load("llama")
    state, loss = plax.jit(step, donate_argnums=0)(state, batch)
"""

import argparse
import importlib
import math
import statistics
import sys
import time

import plax

plax.as_jax()  # before a model imports optax, Flax or Equinox

FILES = {
    "images": ["mlp", "cnn", "vit", "resnet", "mobilenet", "unet", "mixer"],
    "text": ["gpt", "llama", "lstm", "long_attention", "bert"],
    "held_out": ["t5", "dit", "convnext", "conformer", "gru_tagger"],
    "pretrained": ["distilgpt2", "resnet18"],
}
FILE_OF = {name: file for file, names in FILES.items() for name in names}
GROUPS = {
    "tuned": FILES["images"] + FILES["text"],
    "held-out": FILES["held_out"],
    "pretrained": FILES["pretrained"],
}
# The libraries draw different masks, so these are checked with a rate of zero.
WITH_DROPOUT = {"bert"}


def build(name, **options):
    return getattr(importlib.import_module(FILE_OF[name]), name)(**options)


def load(name):
    """Return a model's `step`, not yet jitted, and its `state` and `batch` on the device."""
    model = build(name)
    return model.step, *plax.device_put((model.state, model.batch))


def plax_stepper(model):
    update = plax.jit(model.step, donate_argnums=0)
    state, batch = plax.device_put((model.state, model.batch))

    def step():
        nonlocal state
        state, loss = plax.block_until_ready(update(state, batch))
        return float(loss)

    return step


def steppers(name, compiled, **options):
    """For each side, a function that trains for one step and returns the loss."""
    from training_torch import stepper

    model = build(name, **options)
    peer = getattr(importlib.import_module(f"{FILE_OF[name]}_torch"), name)
    sides = {"eager": stepper(peer, model, compiled=False, **options)}
    if compiled:
        sides["compiled"] = stepper(peer, model, compiled=True, **options)
    return {"plax": plax_stepper(model), **sides}


def check(name, sides):
    """Exit unless all sides have the same loss, and the first update changes it alike."""
    losses = {side: (step(), step()) for side, step in sides.items()}
    first, second = losses["eager"]
    for before, after in losses.values():
        starts_alike = math.isclose(before, first, rel_tol=1e-4)
        if not (starts_alike and math.isclose(after - before, second - first, rel_tol=1e-2)):
            sys.exit(f"{name}: the losses before and after an update differ: {losses}")


def least_seconds(step):
    time.sleep(0.03)  # the other library's threads stop spinning
    times = []
    while sum(times) < 0.15:
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return min(times)


def compare(name, compiled, rounds):
    """Check and time one model, print its row, and return its ratio."""
    sides = steppers(name, compiled)
    check(name, steppers(name, False, dropout=0.0) if name in WITH_DROPOUT else sides)
    turns = [{side: least_seconds(step) for side, step in sides.items()} for _ in range(rounds)]
    seconds = {side: min(turn[side] for turn in turns) for side in sides}
    ratio = min(seconds[side] for side in sides if side != "plax") / seconds["plax"]
    cells = (f"{side} {least * 1e3:7.1f} ms" for side, least in seconds.items())
    print(f"{name:15}", *cells, f"{ratio:.2f}x", sep="   ", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FILE_OF))
    parser.add_argument("--held-out", action="store_true", help="the models not to be tuned on")
    parser.add_argument("--pretrained", action="store_true", help="fine-tune published weights")
    parser.add_argument("--all", action="store_true", help="all three groups")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--rounds", type=int, default=4, help="turns that each side takes")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in FILE_OF]:
        parser.error(f"there is no model {unknown[0]}. Choose from {', '.join(FILE_OF)}.")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1.")

    chosen = list(FILE_OF) if args.all else args.names
    if args.held_out:
        chosen += GROUPS["held-out"]
    if args.pretrained:
        chosen += GROUPS["pretrained"]
    chosen = chosen or GROUPS["tuned"]
    for group, names in GROUPS.items():
        ratios = [compare(name, not args.eager, args.rounds) for name in names if name in chosen]
        if len(ratios) > 1:
            mean = statistics.geometric_mean(ratios)
            print(f"{len(ratios)} {group} models: geometric mean {mean:.2f}x", end=", ")
            print(f"least {min(ratios):.2f}x", flush=True)


if __name__ == "__main__":
    main()
