"""optax gives under `plax python` what it gives on JAX."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT

cases = pytest.importorskip("tests.as_jax.programs.optax_cases")


@pytest.fixture(scope="module")
def on_plax(tmp_path_factory):
    saved = tmp_path_factory.mktemp("optax") / "results.pickle"
    command = [sys.executable, "-m", "plax", "python", cases.__file__, saved]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return pickle.loads(saved.read_bytes())


@pytest.mark.parametrize("text", [*cases.OPTIMISERS, *cases.FUNCTIONS])
def test_results_are_those_of_jax(text, on_plax):
    got, want = on_plax[text], cases.results(text)
    assert len(got) == len(want) > 0
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
