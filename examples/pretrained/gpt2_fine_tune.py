"""Fine-tune GPT-2 on a text file. The same command resumes a run that was stopped.

python examples/pretrained/gpt2_fine_tune.py book.txt --out tuned --steps 200
python examples/pretrained/gpt2_generate.py "Once" --model tuned
"""

import argparse
import hashlib
import json
import math
import shutil
from pathlib import Path
from typing import Any

import gpt2
import numpy
import safetensors.numpy
from inputs import InputError, Weights, amount, count, mistakes_explained, model_file, read_text
from tqdm import tqdm

import plax
import plax.numpy as np
from plax import Array, NamedSharding, P, nn, optim

AXIS = "devices"
WARMUP_STEPS = 10

State = tuple[Weights, Any]


def optimiser(rate: float) -> optim.GradientTransformation:
    schedule = optim.linear_schedule(rate / WARMUP_STEPS, rate, WARMUP_STEPS)
    return optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(schedule))


def loss(weights: Weights, config: gpt2.Config, tokens: Array, dtype: str) -> Array:
    # Only this copy is narrow: most updates are too small to change a bfloat16.
    scores = nn.log_softmax(gpt2.logits(gpt2.cast(weights, dtype), config, tokens[:, :-1]))
    return -np.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()


def train_step(
    state: State, tokens: Array, config: gpt2.Config, dtype: str, rate: float
) -> tuple[State, Array]:
    weights, moments = state
    value, gradient = plax.value_and_grad(loss)(weights, config, tokens, dtype)
    updates, moments = optimiser(rate).update(gradient, moments, weights)
    return (optim.apply_updates(weights, updates), moments), value


def sharding_for(x: Any, mesh: Any) -> NamedSharding:
    """Shard a matrix along the first axis that the mesh divides, and replicate all else."""
    axes = [axis for axis, size in enumerate(x.shape) if x.ndim > 1 and size % mesh.size == 0]
    return NamedSharding(mesh, P(*[None] * axes[0], AXIS) if axes else P())


def batch_for(step: int, text: numpy.ndarray, args: argparse.Namespace, mesh: Any) -> Array:
    """Windows of the text. They depend on the step alone, so a resumed run sees the same."""
    starts = numpy.random.default_rng(step).integers(len(text) - args.length, size=(args.batch, 1))
    rows = text[starts + numpy.arange(args.length + 1)]
    return plax.make_array_from_callback(rows.shape, NamedSharding(mesh, P(AXIS)), rows.__getitem__)


def fingerprints(model: str, text: numpy.ndarray) -> dict[str, str]:
    with model_file(model, "model.safetensors").open("rb") as file:
        weights = hashlib.file_digest(file, "sha256")
    return {"model": weights.hexdigest(), "text": hashlib.sha256(text).hexdigest()}


def resumed(path: Path, state: State, origin: dict[str, str]) -> tuple[State, list[float]]:
    """The state and the losses so far, which are none if there is no checkpoint."""
    try:
        saved = plax.load(path, like={"state": state, "origin": origin, "losses": ""})
    except FileNotFoundError:
        return state, []
    except plax.errors.CheckpointError as error:
        raise InputError(f"{path} cannot be resumed with this model:\n{error}") from None
    for name in origin:
        if saved["origin"][name] != origin[name]:
            raise InputError(f"{path} is of a run on another {name}. Choose another --out.")
    return saved["state"], json.loads(saved["losses"])


def publish(weights: Weights, losses: list[float], model: str, folder: Path) -> None:
    """Make `folder` a model that `transformers` reads too, and plot the losses there."""
    from matplotlib.figure import Figure

    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(model_file(model, name), folder / name)
    tensors = {f"transformer.{name}": numpy.asarray(x) for name, x in weights.items()}
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="training loss (nats per token)")
    axes.plot(range(1, len(losses) + 1), losses, marker=".")
    figure.savefig(folder / "loss.png")


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--model", default=gpt2.DEFAULT, help="a folder, or a name on the Hub")
    parser.add_argument("--steps", type=count, default=100, help="in all, with earlier runs'")
    parser.add_argument("--batch", type=count, default=4, help="windows of the text in a step")
    parser.add_argument("--length", type=count, default=128, help="tokens in a window")
    parser.add_argument("--rate", type=amount, default=1e-4, help="the learning rate")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--sharded", action="store_true", help="over all devices")
    parser.add_argument("--save-every", type=count, default=50, metavar="STEPS")
    return parser.parse_args(argv)


def check(args: argparse.Namespace, config: gpt2.Config, tokens: int, devices: int) -> None:
    if args.length > config.n_positions:
        raise InputError(f"--length {args.length} is over the model's {config.n_positions}.")
    if tokens <= args.length:
        raise InputError(f"{args.text} has {tokens} tokens, too few for --length {args.length}.")
    if args.batch % devices:
        raise InputError(f"--batch {args.batch} does not divide among {devices} devices.")
    is_foreign = (args.out / "config.json").exists() and not (args.out / "checkpoint").exists()
    if is_foreign or args.out.resolve() == Path(args.model).resolve():
        raise InputError("--out would overwrite a model. Choose another folder.")


@mistakes_explained()
def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    words = read_text(args.text)
    weights, config = gpt2.load(args.model)
    text = numpy.array(gpt2.load_tokenizer(args.model, config).encode(words).ids, "int32")
    is_sharded = args.sharded or plax.process_count() > 1
    mesh = plax.make_mesh((plax.device_count() if is_sharded else 1,), (AXIS,))
    check(args, config, len(text), mesh.size)
    args.out.mkdir(parents=True, exist_ok=True)

    def start(weights: Weights) -> State:
        return weights, optimiser(args.rate).init(weights)

    shardings = plax.tree.map(lambda x: sharding_for(x, mesh), plax.eval_shape(start, weights))
    weights = plax.device_put(weights, shardings[0])
    state = plax.jit(start, out_shardings=shardings, donate_argnums=0)(weights)
    checkpoint, origin = args.out / "checkpoint", fingerprints(args.model, text)
    state, losses = resumed(checkpoint, state, origin)
    step = plax.jit(
        train_step, static_argnums=(2, 3), donate_argnums=0, out_shardings=(shardings, None)
    )

    is_first, done = plax.process_index() == 0, len(losses)
    with tqdm(initial=done, total=max(args.steps, done), unit="step", disable=not is_first) as bar:
        for number in range(done + 1, args.steps + 1):
            tokens = batch_for(number, text, args, mesh)
            state, value = step(state, tokens, config, args.dtype, args.rate)
            losses.append(float(value))
            if not math.isfinite(losses[-1]):
                raise InputError(f"the loss is {value} at step {number}. Try a lower --rate.")
            bar.set_postfix(loss=f"{value:.4f}", refresh=False)
            bar.update()
            if number % args.save_every == 0 or number == args.steps:
                plax.save(
                    checkpoint, {"state": state, "origin": origin, "losses": json.dumps(losses)}
                )

    whole = plax.device_put(state[0], NamedSharding(mesh, P()))
    if is_first:
        publish(whole, losses, args.model, args.out)
        print(f"loss {losses[0]:.4f} at first, {losses[-1]:.4f} at step {len(losses)}")
        print(f"the model is in {args.out}, and the plot in {args.out / 'loss.png'}")


if __name__ == "__main__":
    main()
