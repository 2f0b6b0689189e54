"""For the tests, the doctests and the processes that they start: the platform, and no disk cache.

They run on the CPU, on any machine. With `PLAX_PLATFORM=cuda`, say, they run on that accelerator,
and those that need the CPU are skipped. With `PLAX_TEST_STAND_IN=1`, they run on four CPU devices
that plax takes for GPUs: see tests/stand_in.py.
"""

import importlib
import os
from pathlib import Path

import pytest

# Before jaxlib loads.
PLATFORM = os.environ.setdefault("PLAX_PLATFORM", "cpu").replace("gpu", "cuda")
os.environ["PLAX_CACHE_DIR"] = ""
flags = "--xla_force_host_platform_device_count=4"
if PLATFORM == "cpu":
    os.environ["JAX_PLATFORMS"] = "cpu"
else:
    os.environ["JAX_PLATFORMS"] = f"cpu,{PLATFORM}"  # the oracle stays on the first
    # Processes share the GPU, and the tolerances are those of float32, not of TF32.
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "NVIDIA_TF32_OVERRIDE": "0"}
    flags += " --xla_gpu_enable_triton_gemm=false"
os.environ.setdefault("XLA_FLAGS", flags)
IS_STAND_IN = bool(os.environ.get("PLAX_TEST_STAND_IN"))

# Files that the marker `cpu` cannot serve, as they make a mesh when they load, or are not Python.
NEEDING_FOUR_DEVICES = """
    plax/_sharding/meshes.py plax/_transforms/shard_map.py test_checkpoints.py test_communication.py
    test_parallel_transformer.py test_parser_fuzz.py test_shard_map.py test_sharding.py
    test_sharding_in_types.py
""".split()
NEEDING_THE_CPU = """
    docs/*.md plax/_sharding/visualize.py plax/_transforms/jit/stages.py test_distributed.py
    test_partitioning.py test_fast_paths.py test_tuning*.py test_visualize.py
""".split()
IS_ON_CPU = PLATFORM == "cpu" and not IS_STAND_IN
SKIPPED = [] if IS_ON_CPU else NEEDING_THE_CPU + ([] if IS_STAND_IN else NEEDING_FOUR_DEVICES)
REASON = "needs the CPU platform, or its four devices"


def pytest_configure(config):
    if IS_STAND_IN:
        importlib.import_module("tests.stand_in").install()


def pytest_make_collect_report(collector):
    is_file = isinstance(collector, pytest.File)
    if is_file and any(map(Path(collector.path).match, SKIPPED)):
        why = str(collector.path), 0, f"Skipped: {REASON}"
        return pytest.CollectReport(collector.nodeid, "skipped", why, [])
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not IS_ON_CPU and item.get_closest_marker("cpu"):
        pytest.skip(REASON)
    try:
        return (yield)
    except RuntimeError as error:
        if not IS_ON_CPU and "only the CPU has it" in str(error):
            pytest.skip(str(error).partition("\n")[0])
        raise
