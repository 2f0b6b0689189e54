"""`plax show --rewrites`."""

import json
from unittest import mock

import pytest

from tests.support import python
from tests.tuning import REFERENCE

pytestmark = pytest.mark.cpu

MODEL = """
import plax.numpy as np

def sums(x, a):
    rows = x.sum(1) + (2 * x).sum(1)
    few = x[:9].sum(1)
    return rows, few, (1 / np.einsum("i,j->ij", a, a)).sum(0)
"""
SUMS = "show model.py:sums f32[5000,3] f32[200] --rewrites"


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    # The decisions must not depend on whether the kernels are there.
    with mock.patch("lowering.target._this_machine", return_value=REFERENCE):
        yield


def test_each_decision_has_its_line_and_its_reason(command):
    lines = [" ".join(line.split()) for line in command(SUMS).splitlines() if line]
    assert lines[0].startswith("Target: cpu, ")
    assert lines[1:-1] == [
        "Applied",
        "short_axes model.py:5 reduce_sum x2",
        "Declined, as it would not be faster",
        "short_axes model.py:6 reduce_sum it is small enough for XLA's own loops",
        "Declined, as it cannot be done",
        "outer_product model.py:7 reduce_sum it divides by an outer product",
        "Not tried, as the native kernels are absent",
    ]


def test_as_json(command):
    found = json.loads(command(f"{SUMS} --json"))
    assert found["target"]["platform"] == "cpu" and "tiles" in found["not_tried"]
    assert [(x["rewrite"], x["verdict"], x["line"], x["count"]) for x in found["decisions"]] == [
        ("outer_product", "illegal", 7, 1),
        ("short_axes", "applied", 5, 2),
        ("short_axes", "unprofitable", 6, 1),
    ]
    assert [x["reason"] is None for x in found["decisions"]] == [False, True, False]


def test_rewrites_that_are_not_tried_are_named(command, option, tmp_path):
    on_a_mesh = command("show model.py:sums f32[5000@i,3] f32[200] --mesh i=2 --rewrites")
    assert "short_axes" in on_a_mesh.partition("Not tried, as the program is sharded")[2]
    arguments = SUMS.replace("model.py", str(tmp_path / "model.py")).split()
    code = "import sys, plax.cli; plax.cli.main(sys.argv[1:])"
    skipped = python(code, *arguments, PLAX_SKIP_REWRITES="short_axes").stdout
    assert skipped.endswith("Not tried, as PLAX_SKIP_REWRITES says so\n  short_axes\n")
    option("tuning", False)
    assert "Not tried, as tuning is off" in command(SUMS)


def test_a_program_that_no_rewrite_matches(command):
    assert "No rewrite matches" in command("show plax.numpy:sin f32[3] --rewrites")
    assert "not allowed with" in command(f"{SUMS} --list-stages", 2)
