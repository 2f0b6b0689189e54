import json
import re
import shutil
import subprocess
import sys

import gpt2
import gpt2_fine_tune
import inputs
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import plax
from tests.support import ROOT, assert_same

TEXT = "The café opens at nine.\nIt closes at five.\n" * 4
STEPS = 20

on_four_devices = pytest.mark.skipif(plax.device_count() != 4, reason="needs four devices")


@pytest.fixture(scope="module")
def arguments(tiny_gpt2, tmp_path_factory):
    """A command line, for a model of one layer. An option that is given again wins."""
    folder = shutil.copytree(tiny_gpt2, tmp_path_factory.mktemp("tuning") / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"n_layer": 1}))
    (path := folder / "text.txt").write_text(TEXT, "utf-8")

    def made(out, *more, text=path):
        options = "--model", folder, "--out", out, "--steps", STEPS, "--length", 16, "--rate", 0.02
        return list(map(str, (text, *options, *more)))

    return made


def losses_in(out):
    return json.loads(plax.load(out / "checkpoint")["losses"])


@pytest.fixture(scope="module")
def finished(arguments, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    gpt2_fine_tune.main(arguments(out))
    return out


def test_it_learns_and_leaves_a_model_and_a_plot(finished):
    losses = losses_in(finished)
    assert len(losses) == STEPS
    assert losses[-1] < losses[0] / 2
    assert_same(gpt2.load(str(finished))[0], plax.load(finished / "checkpoint")["state"][0], 0)
    with Image.open(finished / "loss.png") as plot:
        assert np.asarray(plot).std() > 0


def test_bfloat16_follows_float32(arguments, finished, tmp_path):
    gpt2_fine_tune.main(arguments(tmp_path, "--dtype", "bfloat16"))
    assert losses_in(tmp_path) != losses_in(finished)
    assert losses_in(tmp_path) == pytest.approx(losses_in(finished), rel=0.02)


def test_an_interrupted_run_resumes_exactly(arguments, finished, tmp_path, monkeypatch, capsys):
    batch_for = gpt2_fine_tune.batch_for

    def interrupted(step, *others):
        if step == 8:
            raise KeyboardInterrupt
        return batch_for(step, *others)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(gpt2_fine_tune, "batch_for", interrupted)
        gpt2_fine_tune.main(arguments(tmp_path, "--save-every", 5))
    assert len(losses_in(tmp_path)) == 5
    gpt2_fine_tune.main(arguments(tmp_path))
    assert losses_in(tmp_path) == losses_in(finished)
    assert f"{STEPS}/{STEPS}" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.cpu
@on_four_devices
def test_two_processes_resume_from_four_devices(arguments, finished, tmp_path):
    gpt2_fine_tune.main(arguments(tmp_path, "--sharded", "--steps", 5))
    launch = [sys.executable, "-m", "plax", "launch", "-n", "2", "--devices", "1"]
    command = [*launch, gpt2_fine_tune.__file__, *arguments(tmp_path, "--sharded")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert losses_in(tmp_path) == pytest.approx(losses_in(finished), rel=1e-3)
    assert_same(gpt2.load(str(tmp_path))[0], plax.load(tmp_path / "checkpoint")["state"][0], 0)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\n" + TEXT.replace("\n", "\n \t\n\n"),
        TEXT.rstrip(),
        "\ufeff\r\n" + TEXT.replace("\n", "\r\n\r\n"),
    ],
    ids=["mark", "crlf", "cr", "blank lines", "no last newline", "all"],
)
def test_text_is_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "text.txt").write_bytes(saved.encode())
    assert inputs.read_text(tmp_path / "text.txt") == TEXT


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "No such file"),
        (b"\r\n\r\n", [], "has 0 tokens, too few for --length 16"),
        (b"x" * 15, [], "has 16 tokens, too few for --length 16"),
        (TEXT.encode("utf-16"), [], "is not UTF-8"),
        (TEXT.encode(), ["--length", 33], "--length 33 is over the model's 32"),
        (TEXT.encode(), ["--rate", 1e30], "Try a lower --rate"),
        pytest.param(
            TEXT.encode(), ["--sharded", "--batch", 6], "among 4 devices", marks=on_four_devices
        ),
    ],
    ids=["absent", "blank", "short", "utf-16", "length", "rate", "batch"],
)
def test_mistakes(content, options, message, arguments, tmp_path):
    if content is not None:
        (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=re.escape(message)):
        gpt2_fine_tune.main(arguments(tmp_path / "out", *options, text=tmp_path / "text.txt"))
    assert not (tmp_path / "out/checkpoint").exists()


def test_the_checkpoint_of_another_run_is_refused(arguments, finished, tiny_gpt2, tmp_path):
    (tmp_path / "other.txt").write_text(TEXT.upper(), "utf-8")
    twin = shutil.copytree(finished, tmp_path / "twin")  # the same shapes, with other weights
    before = safetensors.numpy.load_file(finished / "model.safetensors")
    for command, message in [
        (arguments(finished, "--model", tiny_gpt2), "cannot be resumed with this model"),
        (arguments(finished, "--model", twin), "of a run on another model"),
        (arguments(finished, text=tmp_path / "other.txt"), "of a run on another text"),
        (arguments(finished, "--model", finished), "would overwrite a model"),
        (arguments(tiny_gpt2), "would overwrite a model"),
    ]:
        with pytest.raises(SystemExit, match=message):
            gpt2_fine_tune.main(command)
    assert_same(safetensors.numpy.load_file(finished / "model.safetensors"), before, 0)
