"""The runner of benchmarks/pytorch/, in processes of its own, as it has `jax` served by plax."""

import importlib.util

import pytest

from tests.support import python

IMPORT = "import sys; sys.path.insert(0, 'benchmarks/pytorch'); import run\n"


def test_a_model_trains_without_pytorch():
    code = """
step, state, batch = run.load("mlp")
step = run.plax.jit(step)
state, before = step(state, batch)
assert step(state, batch)[1] < before
assert "torch" not in sys.modules
"""
    done = python(IMPORT + code)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("losses", "agree"), [([2.0001, 1.9], True), ([2.01, 1.91], False), ([2.0, 1.895], False)]
)
def test_losses_must_start_and_change_alike(losses, agree):
    sides = f"dict(plax=iter({losses}).__next__, eager=iter([2.0, 1.9]).__next__)"
    done = python(IMPORT + f"run.check('model', {sides}); print('agree')")
    assert "agree" in done.stdout if agree else "model: the losses" in done.stderr


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_steps_agree_with_pytorchs():
    done = python(IMPORT + "run.main()", "mlp", "cnn", "--eager", "--rounds", "1")
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["mlp", "cnn", "2"]
