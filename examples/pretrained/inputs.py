"""Reading a model's files, text and numbers, with a one-line error for each mistake."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import plax

Weights = dict[str, plax.Array]
Shapes = dict[str, tuple[int, ...]]


class InputError(Exception):
    """A mistake in the user's input, which is reported without a traceback."""


@contextlib.contextmanager
def mistakes_explained() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, plax.errors.CheckpointError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def model_file(model: str, name: str) -> Path:
    """The file `name` of a folder, or of a model on the Hugging Face Hub."""
    if Path(model).is_dir():
        if not Path(model, name).is_file():
            raise InputError(f"the folder {model} has no {name}.")
        return Path(model, name)

    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(model, name))
    except huggingface_hub.errors.HFValidationError:
        raise InputError(f"there is no folder {model}.") from None
    except (OSError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InputError(f"{model} is no folder, and the Hub gave no {name}:\n{error}") from None


def read_config(model: str) -> dict[str, Any]:
    path = model_file(model, "config.json")
    with contextlib.suppress(json.JSONDecodeError):
        if isinstance(config := json.loads(read_text(path)), dict):
            return config
    raise InputError(f"{path} is not a JSON object.")


def read_weights(model: str, shapes: Shapes, prefix: str = "") -> Weights:
    """The tensors that `shapes` names, in float32. In the file a name may start with `prefix`."""
    path = model_file(model, "model.safetensors")
    found = {name.removeprefix(prefix): x for name, x in plax.load(path).items()}
    for name, shape in shapes.items():
        if name not in found or found[name].shape != shape:
            has = f"has {found[name].shape}" if name in found else "has none"
            raise InputError(f"{path} is another model's: {name} must be {shape}, and it {has}.")
    return {name: found[name].astype("float32") for name in shapes}


def read_text(path: Path) -> str:
    """The lines that are not blank, whichever editor saved them."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return "".join(f"{line}\n" for line in lines if line.strip())


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def amount(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be finite and not negative, got {text}")
    return float(text)
