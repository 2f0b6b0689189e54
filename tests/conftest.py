import gc
import os
import sys

# Before jaxlib loads: the oracle must not look for accelerators, and a mesh needs four devices.
os.environ.setdefault("JAX_PLATFORMS", os.environ.get("PLAX_PLATFORM", "cpu"))
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")

import pytest

import plax

# Programs for other processes, which importing them here would run.
collect_ignore = ["checkpoints.py", "processes.py"]


def pytest_collection_finish():
    if "jax" in sys.modules:
        from tests import oracle

        oracle.compile_quickly()
    # The modules and the tests stay to the end, so no collection needs to visit them.
    gc.freeze()


@pytest.fixture
def option():
    """Set options of `plax.config` for one test."""
    before = {}

    def update(name, value):
        before.setdefault(name, plax.config.read(name))
        plax.config.update(name, value)

    yield update
    for name, value in before.items():
        plax.config.update(name, value)
