import gc
import shlex
import sys
import zlib
from collections import Counter

import pytest

import plax
from plax.cli import main

# Programs for other processes, which importing them here would run.
collect_ignore = ["as_jax/programs", "checkpoints.py", "processes.py"]
# It needs a compiler's packages, which the tests do not.
collect_ignore += ["native/check.py"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a table with 20 rows or more, a fixed third is quick, and the rest is slow."""
    rows = Counter(item.nodeid.partition("[")[0] for item in items)
    for item in items:
        if rows[item.nodeid.partition("[")[0]] >= 20 and zlib.crc32(item.nodeid.encode()) % 3:
            item.add_marker(pytest.mark.slow)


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


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `plax` in an empty folder. Gives what it printed, which for an error is the message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, status=0):
        try:
            got = main(shlex.split(line))
        except SystemExit as exit:
            got = exit.code
        out, err = capsys.readouterr()
        assert got == status, out + err
        assert "Traceback" not in err and "plax/cli" not in err and "PLAX_FULL" not in err
        return out or err

    return run
