"""What plax does differently when arrays live on an accelerator. On the CPU, these are skipped."""

import collections

import pytest

import plax
from lowering.runtime import buffers
from lowering.runtime.compile import executable


@pytest.fixture(autouse=True)
def on_an_accelerator():
    if plax.default_backend() == "cpu":
        pytest.skip("needs an accelerator, or PLAX_TEST_STAND_IN=1")


@pytest.fixture
def events(monkeypatch):
    """Counts the "launch"es, "compile"s and "fetch"es on accelerators, from its `clear()` on."""
    counts = collections.Counter()

    def count(owner, name, event, applies=lambda *args: True):
        original = getattr(owner, name)

        def counted(*args):
            if applies(*args):
                counts[event] += 1
            return original(*args)

        monkeypatch.setattr(owner, name, counted)

    def is_on_accelerator(program, *args):
        return program.loaded.local_devices()[0].client is plax.devices()[0].handle.client

    count(executable.Executable, "run", "launch", is_on_accelerator)
    count(executable, "load", "compile", lambda *args: args[2][0].platform != "cpu")
    count(buffers, "get", "fetch", lambda *args: args[2].platform != "cpu")
    count(buffers, "get_blocks", "fetch")
    return counts
