"""The pytest plugin of `run.py`: it lists tests, keeps the chosen ones, and records outcomes."""

import importlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest


def _name(nodeid: str) -> str:
    """The same in every process, and on both systems."""
    return re.sub(r"0x[0-9a-f]{6,}", "0x", nodeid).replace("'plax.", "'jax.")


def _record(nodeid: str, outcome: str) -> None:
    """A later line about a test replaces an earlier one."""
    with open(os.environ["RECORD_OUTCOMES"], "a", encoding="utf-8") as record:
        print(json.dumps([_name(nodeid), outcome]), file=record)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    if listing := os.environ.get("RECORD_COLLECTED"):
        Path(listing).write_text(json.dumps([*{_name(x.nodeid) for x in items}]), "utf-8")
    if chosen := os.environ.get("RECORD_CHOSEN"):
        names = set(json.loads(Path(chosen).read_text("utf-8")))
        items[:] = [x for x in items if _name(x.nodeid) in names]


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Iterator[None]:
    config = importlib.import_module("jax").config
    _at_the_start["jax_enable_x64"] = config.jax_enable_x64
    return (yield)


def _restore_options() -> None:
    """A file that leaves 64 bits on would fail the later ones, and only in the longer run."""
    for name, value in _at_the_start.items():
        importlib.import_module("jax").config.update(name, value)


_at_the_start: dict[str, bool] = {}
_reports: list[str] = []


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _reports.append(report.outcome)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> Iterator[None]:
    _record(item.nodeid, "crashed")
    _reports.clear()
    result = yield
    _record(item.nodeid, next((x for x in ("failed", "skipped") if x in _reports), "passed"))
    if nextitem is not None and nextitem.path != item.path:
        _restore_options()
    return result
