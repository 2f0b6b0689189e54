import json
import re
from pathlib import Path

import numpy as np
import pytest
import resnet
import resnet_saliency
import safetensors.numpy
from PIL import Image

from tests.support import assert_same, generator

PIXELS = generator("pixels").integers(256, size=(50, 70, 3), dtype="uint8")


@pytest.fixture
def tiny_resnet(tmp_path_factory, monkeypatch):
    """Random weights in timm's layout, with one block of each kind, which compiles quickly."""
    monkeypatch.setattr(resnet, "BLOCKS", {"layer1.0": 1, "layer2.0": 2})
    monkeypatch.setattr(resnet, "WIDTH", 8)
    folder, rng = tmp_path_factory.mktemp("resnet"), generator("resnet")
    config = {"architecture": "resnet18", "num_classes": 3}
    config["pretrained_cfg"] = {"input_size": [3, 40, 40], "crop_pct": 0.95}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {"bn1.num_batches_tracked": np.array(7)}
    for name, shape in resnet.shapes(classes=3).items():
        if len(shape) == 1 and name.endswith(("weight", "var")):
            tensors[name] = rng.uniform(0.5, 1.5, shape).astype("f4")
        else:
            tensors[name] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f4")
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def test_logits_and_saliency_are_jaxs(tiny_resnet):
    on_jax = {}
    exec(Path(resnet.__file__).read_text("utf-8").replace("plax", "jax"), on_jax)
    on_jax["BLOCKS"] = resnet.BLOCKS
    weights = {name: np.asarray(x) for name, x in resnet.load(str(tiny_resnet))[0].items()}
    images = generator("images").standard_normal((2, 3, 40, 40), "f4")
    assert_same(resnet.logits(weights, images), on_jax["logits"](weights, images))
    want = on_jax["saliency"](weights, images, np.array([2, 0]))
    got = resnet.saliency(weights, images, np.array([2, 0]))
    assert_same(got / float(want.max()), want / want.max())


def test_the_command_names_the_classes_and_draws(tiny_resnet, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("photo.jpg")
    Path("names.txt").write_bytes("\ufeffant\r\n\r\nbee\r\ncat\r\n".encode())
    resnet_saliency.main(["photo.jpg", "--model", str(tiny_resnet), "--labels", "names.txt"])
    chances, names = zip(*re.findall(r"([\d.]+)%  (.*)", capsys.readouterr().out), strict=True)
    assert sorted(names) == ["ant", "bee", "cat"]
    assert sum(map(float, chances)) == pytest.approx(100, abs=0.2)
    with Image.open("saliency.png") as drawn:
        assert np.asarray(drawn).std() > 0


def test_a_picture_is_the_same_however_it_was_saved(tmp_path):
    def read(picture, **options):
        picture.save(tmp_path / "picture.png", **options)
        return resnet_saliency.read_picture(tmp_path / "picture.png", 40, 0.95)

    grey = Image.fromarray(PIXELS[..., 0])
    want, turned = read(grey.convert("RGB")), Image.Exif()
    turned[0x0112] = 3  # the orientation of a camera that is upside down
    assert want.shape == (40, 40, 3)
    assert_same([read(grey.convert(mode)) for mode in ("L", "P", "RGBA")], [want] * 3, 0)
    assert_same(read(Image.fromarray(PIXELS[..., 0].astype("uint16") * 257)), want, 0)
    assert_same(read(grey.rotate(180), exif=turned), want, 0)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("absent.png", "No such file"),
        ("names.txt", "cannot identify image file"),
        ("photo.png --labels names.txt", "has 2 names, and the model 3 classes"),
        ("photo.png --out photo.png", "would overwrite the picture"),
        ("photo.png --model {gpt2}", "is not timm's ResNet-18"),
    ],
)
def test_mistakes(command, message, tiny_resnet, tiny_gpt2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("photo.png")
    Path("names.txt").write_text("ant\nbee\n")
    words = [word.format(gpt2=tiny_gpt2) for word in command.split()]
    with pytest.raises(SystemExit, match=message):
        resnet_saliency.main(["--model", str(tiny_resnet), *words])
