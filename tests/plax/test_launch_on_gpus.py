"""`plax launch` where jax starts the platform. Its "GPUs" are CPU devices, of which there are 4."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.cpu, pytest.mark.slow]

PRELUDE = """
import os, signal, sys, time, jax, plax
from jax._src import hardware_utils, xla_bridge
from lowering.runtime import nvidia, plugins

nvidia.why_no_gpu, nvidia.gpu_count = lambda: None, lambda: 4
plugins.is_installed = lambda backend: backend == "cuda"
hardware_utils.has_visible_nvidia_gpu, xla_bridge._plugins_registered = lambda: True, True
if os.environ["JAX_PLATFORMS"] == "cuda":
    xla_bridge.register_backend_factory("cuda", xla_bridge.make_cpu_client, fail_quietly=False)
"""


@pytest.fixture
def launch(tmp_path):
    def launch(flags, code, platforms="cuda"):
        (script := tmp_path / "script.py").write_text(PRELUDE + code)
        command = [sys.executable, "-m", "plax", "launch", *flags.split(), script]
        variables = {"PLAX_PLATFORM": "", "JAX_PLATFORMS": platforms, "XLA_FLAGS": ""}
        variables["PYTHONPATH"] = str(ROOT)
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=120
        )

    return launch


@pytest.mark.parametrize(("flags", "gpus"), [("", ["0", "1"]), ("--devices 2", ["0,1", "2,3"])])
def test_each_process_has_gpus_of_its_own_and_a_cpu(launch, flags, gpus):
    code = """
first, cpu = plax.local_devices()[0], plax.local_devices(backend="cpu")[0]
print(first.backend, cpu.backend, jax.config.read("jax_cuda_visible_devices"))
"""
    done = launch(f"-n 2 {flags}", code)
    assert sorted(done.stdout.splitlines()) == [f"[{i}] cuda cpu {gpus[i]}" for i in (0, 1)]
    assert (done.returncode, done.stderr) == (0, "")


def test_too_few_gpus_are_an_error(launch):
    done = launch("-n 1 --devices 5", "plax.devices()")
    assert done.returncode == 1 and "process 0 is to use GPU 4, but sees only 4" in done.stderr


def test_sigterm_ends_a_process(launch):
    done = launch("-n 1", "plax.devices(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(5)")
    assert done.returncode == 143, done.stderr


def test_the_cpu_has_its_devices_when_the_plugin_does_not_start(launch):
    done = launch("-n 2 --devices 2", "print(plax.devices()[-1].backend, plax.device_count())", "")
    assert sorted(done.stdout.splitlines()) == ["[0] cpu 4", "[1] cpu 4"], done.stderr
