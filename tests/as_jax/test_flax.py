"""Flax under `plax python`, where it leans on partial evaluation and on the shardings of types."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT

CHECKS = Path(__file__).with_name("programs") / "flax_checks.py"


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.skipif(find_spec("flax") is None, reason="needs Flax")
def test_flax():
    names = ["lazy_init", "nested_scans", "dropout_in_shard_map", "dropout_on_meshes", "references"]
    done = subprocess.run(
        [sys.executable, "-m", "plax", "python", CHECKS, *names],
        env={**os.environ, "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
        timeout=240,
        cwd=ROOT,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == names
