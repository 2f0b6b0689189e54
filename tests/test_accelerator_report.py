"""The command that checks an accelerator, tried on the CPU."""

import runpy
import subprocess
import sys

import pytest

from tests.support import ROOT

FOLDER = ROOT / "benchmarks" / "accelerator"
TESTS = """
import os, pytest

def test_passes(): pass
def test_fails(): assert 1 + 1 == 3
def test_crashes(): os._exit(11)
def test_is_skipped(): pytest.skip()
def test_passes_after_the_crash(): pass
"""


def test_its_tests_exist(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    paths = runpy.run_path(str(FOLDER / "testing.py"))["TESTS"]
    assert [x for x in paths if not (ROOT / x).exists()] == []


@pytest.mark.cpu
@pytest.mark.slow
def test_a_report_has_every_outcome_and_the_times(tmp_path):
    (tests := tmp_path / "test_some.py").write_text(TESTS)
    flags = ["--folder", tmp_path, "--tests", tests, "--programs", "eager_std", "tridiagonal"]
    command = [sys.executable, FOLDER / "run.py", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1, done.stderr
    report = (tmp_path / "report.md").read_text("utf-8")
    assert "## Tests: 1 crashed, 1 failed, 2 passed, 1 skipped" in report
    assert "test_crashes: crashed" in report and "assert (1 + 1) == 3" in report
    assert "## Beside JAX: 2 agreed" in report and "\n| tridiagonal | " in report
