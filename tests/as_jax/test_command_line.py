"""`--as-jax` on models of Flax and Equinox, the user's line in errors, and the README's program."""

import importlib.util
import json
import re
from pathlib import Path

import pytest

from tests.support import ROOT, python

LIBRARIES = "equinox", "flax", "optax"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(importlib.util.find_spec, LIBRARIES)), reason="needs libraries"),
]
MODELS = Path(__file__).with_name("programs") / "models.py"
COMMANDS = {
    "nnx scopes": "cost M:nnx_step --args M:nnx_args --by scope --top 50",
    "nnx lines": "cost M:loss --args M:nnx_args --transform grad --top 50",
    "equinox scopes": "cost M:equinox_step --args M:equinox_args --by scope --top 50",
    "linen scopes": "cost M:linen_loss --args M:linen_args --by scope",
    "show": "show M:batched_loss --args M:equinox_args --transform grad",
    "check": "check M:equinox_step --args M:equinox_args --numerics",
    "wrong": "check M:loss --args M:too_wide",
    "diff": "diff M:loss M:loss --args M:nnx_args",
    "run": "run M:batched_loss --args M:equinox_args --transform value_and_grad",
    "in place": "run M:nnx_training --args M:nnx_training_args",
    "profile": "profile M:nnx_training --args M:nnx_training_args",
    "a model as result": "run M:equinox_training --args M:equinox_args",
    "view": "view M:nnx_step --args M:nnx_args -o PAGE",
}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return tmp_path_factory.mktemp("view") / "page.html"


@pytest.fixture(scope="module")
def reports(page):
    """The status and the `--json` of each command. One process runs them all."""
    code = """
        import contextlib, io, json, sys
        from plax.cli import main
        for words in json.loads(sys.argv[1]):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                status = main([*words, "--as-jax", "--json"])
            print(json.dumps([status, json.loads(printed.getvalue() or "null")]))
    """
    lines = [
        [x.replace("M:", f"{MODELS}:").replace("PAGE", str(page)) for x in line.split()]
        for line in COMMANDS.values()
    ]
    done = python(code, json.dumps(lines))
    assert (done.returncode, done.stderr) == (0, "")
    found = dict(zip(COMMANDS, map(json.loads, done.stdout.splitlines()), strict=True))
    assert {name for name, (status, _) in found.items() if status} == {"wrong"}
    return {name: report for name, (_, report) in found.items()}


def line_of(text):
    return next(i for i, x in enumerate(MODELS.read_text("utf-8").splitlines(), 1) if text in x)


def rows(report):
    return {row["name"] for row in report["rows"]}


def test_modules_have_scopes(reports):
    layers = {f"Stack/blocks.{i}/{name}" for i in range(2) for name in ("up", "down")}
    assert layers <= rows(reports["nnx scopes"])
    assert {f"Classifier/body/layers.{i}" for i in range(2)} <= rows(reports["equinox scopes"])
    assert {"Compact/head", "Compact/Dense_0"} <= rows(reports["linen scopes"])


def test_operations_name_the_users_lines(reports, page):
    assert all(x.startswith("models.py:") for x in rows(reports["nnx lines"]))
    assert any(f":{line_of('self.up(x)')}" in x for x in rows(reports["nnx lines"]))
    assert set(re.findall(r"(\w+\.py):\d", json.dumps(reports["show"]))) == {"models.py"}
    assert "site-packages" not in page.read_text("utf-8")


def test_a_step_keeps_its_update_of_the_model(reports):
    outputs = {x["name"]: x["values"] for x in reports["in place"]["outputs"]}
    assert [x for name, x in outputs.items() if name.startswith("new.optimizer.step")] == [1]
    (up,) = (x for x in reports["profile"]["scopes"] if x["name"] == "Stack/blocks.0/up")
    assert up["backward"]["flops"] >= 2 * 3 * 4 * 8
    shapes = [x["shape"] for x in reports["a model as result"]["outputs"]]
    assert shapes[:4] == [[8, 4], [8], [2, 8], [2]]


def test_a_mistake_inside_a_library_is_the_users_line(reports):
    (error,) = reports["wrong"]["errors"]
    assert (Path(error["file"]).name, error["line"]) == ("models.py", line_of("self.up(x)"))


def test_the_program_of_the_readme_prints_what_it_says(tmp_path):
    pattern = r"```python\n(.*?)```\s+```console\n\$ plax python fit.py\n(.*?)```"
    program, printed = re.search(pattern, (ROOT / "README.md").read_text("utf-8"), re.S).groups()
    mistake = "model(x.T)"  # which fails inside Flax, and must be reported at its own line
    (script := tmp_path / "fit.py").write_text(f"{program}{mistake}", "utf-8")
    done = python("import plax.cli; plax.cli.main()", "python", str(script))
    assert done.stdout == printed
    assert f"  at fit.py:{len(program.splitlines()) + 1} in <module>\n" in done.stderr
