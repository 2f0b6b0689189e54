"""Which platform plax takes, by the hardware, the plugins and the user's list, and what it says."""

import ctypes
import logging
import sys
import types

import pytest

from lowering.runtime import client, nvidia, plugins
from lowering.runtime.compile.deviceless import can_compile_for_gpus
from plax.errors import PlatformError
from tests.support import python

pytestmark = pytest.mark.cpu
HAS_PLUGIN_ALONE = can_compile_for_gpus() and nvidia.why_no_gpu() is not None


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Give this machine a "gpu" or a "plugin", and variables. jax's devices are really the CPU's."""
    cpu = client.devices("cpu")
    backend = types.SimpleNamespace(get_backend=lambda _: cpu[0].handle.client)
    jax = types.SimpleNamespace(extend=types.SimpleNamespace(backend=backend))
    for name in ("jax", "jax.extend", "jax.extend.backend"):
        monkeypatch.setitem(sys.modules, name, jax)
    monkeypatch.setattr(client, "_devices", {"cpu": cpu})
    monkeypatch.setattr(client, "on_accelerator", [])
    monkeypatch.setattr(client, "settings", {"platform": None, "cpu_devices": None})
    for variable in ("PLAX_PLATFORM", "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)

    def set_up(words):
        has = words.split()
        monkeypatch.setattr(nvidia, "_DRIVER_FILES", [tmp_path] if "gpu" in has else [])
        monkeypatch.setattr(plugins, "is_installed", lambda x: x == "cuda" and "plugin" in has)
        for name, value in (x.split("=") for x in has if "=" in x):
            monkeypatch.setenv(name, value)
        return backend

    return set_up


def chosen():
    return client.default_device.__wrapped__().backend


@pytest.mark.parametrize(
    ("words", "backend"),
    [
        ("", "cpu"),
        ("plugin", "cpu"),
        ("gpu plugin", "cuda"),
        ("gpu plugin CUDA_VISIBLE_DEVICES=", "cpu"),
        ("gpu plugin JAX_PLATFORMS=cpu,cuda", "cpu"),
        ("gpu plugin JAX_PLATFORMS=cpu,cuda PLAX_PLATFORM=GPU", "cuda"),
        ("gpu plugin JAX_PLATFORMS=cuda,cpu", "cuda"),
        ("gpu plugin JAX_PLATFORMS=tpu,cuda", "cuda"),
        ("plugin JAX_PLATFORMS=cuda,cpu", "cpu"),
        ("JAX_PLATFORMS=gpu,cpu", "cpu"),
    ],
)
def test_the_choice(machine, words, backend):
    machine(words)
    assert chosen() == backend


def test_the_option_takes_a_list_too(machine):
    machine("plugin PLAX_PLATFORM=cuda")
    client.configure("platform", "cuda,cpu")
    assert chosen() == "cpu"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("plugin JAX_PLATFORMS=cuda", "JAX_PLATFORMS=cuda: .*has no NVIDIA GPU"),
        ("PLAX_PLATFORM=gpu", "PLAX_PLATFORM=gpu: .*has no NVIDIA GPU"),
        ("gpu plugin PLAX_PLATFORM=cuda CUDA_VISIBLE_DEVICES=-1", "hides every GPU"),
        ("gpu JAX_PLATFORMS=cuda,cpu", r"no plugin.*\n.*plax\[cuda13\]"),
        ("PLAX_PLATFORM=tpu", r"no plugin.*\n.*plax\[tpu\]"),
        ("PLAX_PLATFORM=abacus", "no platform 'abacus'"),
    ],
)
def test_insisting_on_what_is_missing_is_an_error(machine, words, message):
    machine(words)
    with pytest.raises(PlatformError, match=message):
        chosen()


def test_the_list_of_devices_says_why_a_plugin_is_unused(machine, command):
    machine("plugin")
    assert "plugin is installed, but this machine has no NVIDIA GPU" in command("devices")


def test_a_gpu_without_a_plugin_is_a_warning(machine):
    machine("gpu")
    with pytest.warns(UserWarning, match="no plugin"):
        assert chosen() == "cpu"


def test_a_broken_plugin_is_a_warning_with_its_cause_and_no_traceback(machine, caplog):
    def fail(name):
        logger = logging.getLogger("jax._src.xla_bridge")
        logger.error("a plugin has failed", exc_info=RuntimeError("cuDNN is too old."))
        raise RuntimeError("Unknown backend cuda.")

    machine("gpu plugin").get_backend = fail
    with pytest.warns(UserWarning, match="did not start: cuDNN is too old"):
        assert chosen() == "cpu"
    assert not caplog.records


def test_a_platform_that_jax_may_not_start(machine):
    def fail(name):
        raise AssertionError

    machine("gpu plugin PLAX_PLATFORM=cuda JAX_PLATFORMS=rocm").get_backend = fail
    with pytest.raises(PlatformError, match="Add it to JAX_PLATFORMS=rocm"):
        chosen()


@pytest.mark.parametrize(("status", "count"), [(0, 3), (100, None)])
def test_the_driver_is_asked_for_the_number_of_gpus(monkeypatch, status, count):
    def get_count(reference):
        reference._obj.value = 3
        return 0

    driver = types.SimpleNamespace(cuInit=lambda flags: status, cuDeviceGetCount=get_count)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    assert nvidia.gpu_count() == count


@pytest.mark.skipif(not HAS_PLUGIN_ALONE, reason="needs the CUDA plugin, and no GPU")
@pytest.mark.parametrize("platforms", [None, "cuda,cpu"])
def test_the_real_plugin_without_a_gpu_is_not_even_loaded(platforms):
    code = "import sys, plax; print(plax.jit(abs)(-1).device, 'jax' in sys.modules)"
    done = python(code, PLAX_PLATFORM=None, JAX_PLATFORMS=platforms)
    assert (done.stdout, done.stderr) == ("cpu:0 False\n", "")


@pytest.mark.skipif(not HAS_PLUGIN_ALONE, reason="needs the CUDA plugin, and no GPU")
def test_the_real_plugin_with_a_driver_that_does_not_work():
    code = """
        import plax
        from lowering.runtime import nvidia
        nvidia.why_no_gpu = lambda: None
        plax.devices()
    """
    done = python(code, PLAX_PLATFORM=None, JAX_PLATFORMS="cuda")
    assert "PlatformError: JAX_PLATFORMS=cuda: the platform cuda did not start: " in done.stderr
    assert done.stderr.count("Traceback") == 1 and "did not start: \n" not in done.stderr
