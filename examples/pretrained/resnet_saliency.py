"""Classify a picture with ResNet-18, and draw which of its pixels decide the class.

python examples/pretrained/resnet_saliency.py photo.jpg --out saliency.png
"""

import argparse
from pathlib import Path
from typing import Any

import numpy
import resnet
from inputs import InputError, mistakes_explained, read_text
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import plax

# How timm prepares a picture, where config.json does not say.
IMAGENET = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def read_picture(path: Path, size: int, crop: float) -> numpy.ndarray:
    """The middle square of a picture, as [height, width, colour] from 0 to 1."""
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
        if picture.mode.startswith("I;16"):  # which `convert` would clip, not scale
            picture = Image.fromarray((numpy.asarray(picture) >> 8).astype("uint8"))
        picture = picture.convert("RGBA").convert("RGB")
    square = ImageOps.fit(picture, (size, size), Image.Resampling.BICUBIC, bleed=(1 - crop) / 2)
    return numpy.asarray(square, "float32") / 255


def class_names(path: Path | None, classes: int) -> list[str]:
    if path is None:
        return [f"class {number}" for number in range(classes)]
    if len(names := read_text(path).splitlines()) != classes:
        raise InputError(f"{path} has {len(names)} names, and the model {classes} classes.")
    return names


def draw(picture: numpy.ndarray, saliency: Any, title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    left.imshow(picture)
    left.set_title(title)
    # A few pixels are far above the rest.
    right.imshow(saliency, cmap="inferno", vmin=0, vmax=numpy.quantile(saliency, 0.99))
    right.set_title("gradient of its score")
    figure.savefig(path, format="png")


@mistakes_explained()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--model", default=resnet.DEFAULT, help="a folder, or a name on the Hub")
    parser.add_argument("--labels", type=Path, help="a file with each class's name on a line")
    parser.add_argument("--out", type=Path, default=Path("saliency.png"), help="a PNG to write")
    args = parser.parse_args(argv)
    if args.out.resolve() == args.picture.resolve():
        raise InputError("--out would overwrite the picture. Choose another file.")

    weights, recipe = resnet.load(args.model)
    recipe = IMAGENET | recipe
    names = class_names(args.labels, len(weights["fc.bias"]))
    picture = read_picture(args.picture, recipe["input_size"][-1], recipe["crop_pct"])
    images = ((picture - recipe["mean"]) / recipe["std"]).transpose(2, 0, 1)[None]

    probabilities = plax.nn.softmax(resnet.logits(weights, images)[0])
    probabilities, best = plax.lax.top_k(probabilities, min(5, len(names)))
    for probability, number in zip(probabilities, best, strict=True):
        print(f"{probability:6.1%}  {names[number]}")
    saliency = numpy.asarray(resnet.saliency(weights, images, best[:1])[0])
    draw(picture, saliency, names[best[0]], args.out)
    print(f"the saliency map is in {args.out}")


if __name__ == "__main__":
    main()
