import subprocess
import sys

import pytest

import txpr
from plax.cli import main

MODEL = """
import numpy
import plax.numpy as np

def loss(w, x):
    return np.tanh(x @ w).sum()

def of_tree(params):
    return (params["a"] * params["b"]).sum()

def make_args():
    return ({"a": numpy.ones(3), "b": 2.0},)

def broken(x):
    return {}["key"]
"""
LOSS = ["model.py:loss", "f32[4,2]", "f32[8,4]"]


@pytest.fixture
def show(tmp_path, monkeypatch, capsys):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, status=0):
        assert main(["show", *words]) == status
        return capsys.readouterr()[status != 0]

    return run


def test_the_tape(show):
    text = show(*LOSS)
    assert "tape loss(w: f32[4,2], x: f32[8,4])" in text and "# model.py:6" in text
    assert show(*LOSS, "--transform", "grad", "--stage", "traced") == text


@pytest.mark.parametrize(
    ("transform", "outputs"),
    [("grad", "(f32[4,2],)"), ("grad,vmap:16", "(f32[16,4,2],)"), ("jvp", "(f32[], f32[])")],
)
def test_transforms(show, transform, outputs):
    text = show(LOSS[0], "--transform", transform, *LOSS[1:])
    assert str(txpr.parse(text).output_types) == outputs


@pytest.mark.parametrize(
    ("stage", "expected"),
    [("tuned", "tanh %0"), ("stablehlo", "stablehlo.tanh"), ("hlo", "HloModule")],
)
def test_stages(show, stage, expected):
    assert expected in show(*LOSS, "--stage", stage)


def test_other_targets(show, tmp_path):
    assert "params.a: f32[3]" in show("model.py:of_tree", "--args", "model.py:make_args")
    assert "logistic" in show("plax.nn:sigmoid", "bf16[2]")
    text = show(*LOSS)
    (tmp_path / "saved.txpr").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert show("saved.txpr") == text
    assert show("saved.txpr", "--transform", "grad") == show(*LOSS, "--transform", "grad")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["absent.py:f"], 2, "no file absent.py"),
        (["absent:f"], 2, "no module absent"),
        (["absent.txpr"], 2, "cannot read"),
        (["model.py"], 2, "file.py:function"),
        (["model.py:los"], 2, "Did you mean loss?"),
        (LOSS[:2], 2, "missing a required argument: 'x'"),
        ([*LOSS[:2], "float[3]"], 2, "not a type"),
        ([*LOSS, "--transform", "vmap"], 2, "vmap:SIZE"),
        ([*LOSS[:2], "f32[8,5]"], 1, "at model.py:6 in loss"),
        (["model.py:broken", "f32[]"], 1, "KeyError"),
    ],
)
def test_mistakes(show, words, status, message):
    error = show(*words, status=status)
    assert message in error and "cli" not in error


def test_as_a_module():
    command = [sys.executable, "-m", "plax", "show", "plax.numpy:sin", "f32[2]"]
    assert "= sin x" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
