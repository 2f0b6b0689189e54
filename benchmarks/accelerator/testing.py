"""One process's share of the tests, for `run.py`."""

import sys

import pytest
from progress import Progress

# The most important first: the runtime, then what calls NVIDIA's libraries, then every primitive.
TESTS = """
    tests/accelerator tests/plax/test_callbacks.py tests/txpr/test_edges.py
    tests/plax/test_linalg.py tests/plax/test_solves.py tests/plax/test_fourier.py
    tests/plax/test_half_precision.py tests/plax/test_models.py tests/plax/test_jit.py
    tests/plax/test_checks.py tests/txpr/test_primitives.py tests/plax/test_nn.py
    tests/plax/test_indexing.py tests/plax/test_control_flow.py tests/plax/test_random.py
    tests/test_random_programs.py
""".split()
MAX_DETAIL = 2000


class Reporter:
    """A plugin of pytest."""

    def __init__(self, progress):
        self._progress = progress

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = items[self._progress.take_share([item.nodeid for item in items])]

    def pytest_collectreport(self, report):
        if "No module named 'mpmath'" in report.longreprtext:  # an oracle, which one can do without
            self._progress.note(report.nodeid, "skipped")
        elif not report.passed:
            self._note(report)

    def pytest_runtest_logstart(self, nodeid):
        self._progress.begin(nodeid)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._note(report)

    def _note(self, report):
        self._progress.note(report.nodeid, report.outcome, detail=report.longreprtext[-MAX_DETAIL:])


if __name__ == "__main__":
    progress = Progress()
    flags = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    status = pytest.main([*flags, *(progress.words or TESTS)], [Reporter(progress)])
    # Failures are in the notes, and a share may be empty.
    is_complete = status in (0, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    sys.exit(0 if is_complete else status)
