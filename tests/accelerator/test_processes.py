"""What outlasts a process, or takes several. With the stand-in, other processes use the CPU."""

import subprocess
import sys

import numpy as np
import pytest

import plax
from lowering.runtime.compile import executable
from tests.support import ROOT


def test_a_program_comes_back_from_the_disk_cache(option, tmp_path, monkeypatch):
    option("compilation_cache_dir", str(tmp_path))
    x = np.arange(6, dtype="f4").reshape(2, 3)

    def gram():
        plax.clear_caches()
        return plax.jit(lambda x: x @ x.T + 17)(x).tolist()

    assert gram() == (x @ x.T + 17).tolist()
    monkeypatch.delattr(executable, "_compiled")
    assert gram() == (x @ x.T + 17).tolist()


@pytest.mark.skipif(plax.default_backend() == "tpu", reason="this process holds the TPU")
def test_launched_processes_have_a_device_each(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(
        "import plax\n"
        "from plax.experimental.multihost_utils import process_allgather\n"
        "print(plax.local_device_count(), process_allgather(plax.process_index() + 1).sum())"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    count = min(plax.device_count(), 2)
    command = [sys.executable, "-m", "plax", "launch", f"-n{count}", "--devices=1", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    total = count * (count + 1) // 2
    assert sorted(done.stdout.splitlines()) == [f"[{i}] 1 {total}" for i in range(count)], (
        done.stderr
    )
