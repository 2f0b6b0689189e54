import json

import pytest

import plax
from plax._base.options import options
from tests.support import ROOT, generator, sample
from tests.txpr.cases import CASES
from txpr.cost import total_flops
from txpr.inspection.accounts import entries

MODEL = """
import plax, plax.numpy as np
from benchmarks.workloads import WORKLOADS

@plax.jit
def layer(w, x):
    return np.tanh(x @ w)

def loss(w, x):
    unused = x @ x.T
    with plax.named_scope("hidden"):
        h = layer(w, x)
    return h.sum()

def step(w, xs):
    return plax.vmap(plax.grad(loss), (None, 0))(w, xs)

def loop(w, xs):
    return plax.lax.scan(lambda h, x: (np.tanh(h @ w + x), None), xs[0], xs)[0].sum()

def chain(x):
    y = np.exp(x)
    z = np.sin(np.cos(y)).reshape(-1)
    return z.sum() + y.sum()

def gram(x):
    return x @ x.T

def calls_back(x):
    return plax.pure_callback(abs, x, x * 2)

class workloads:
    def __getattr__(self, name):
        step, *args = WORKLOADS[name.removesuffix("_args")](plax, np, plax.lax)
        return (lambda: tuple(args)) if name.endswith("_args") else step
workloads = workloads()
"""
LOSS = "m.py:loss f32[4,2] f32[8,4]"


@pytest.fixture
def cost(command, tmp_path, monkeypatch):
    (tmp_path / "m.py").write_text(MODEL)
    monkeypatch.syspath_prepend(ROOT)
    return lambda line: json.loads(command(f"cost {line} --json"))


@pytest.mark.parametrize(
    ("by", "rows"),
    [
        ("line", {"m.py:7": 128 + 16, "m.py:13": 16}),
        ("scope", {"hidden": 128 + 16, "loss": 16}),
        ("primitive", {"dot_general": 2 * 8 * 4 * 2, "tanh": 16, "reduce_sum": 16}),
    ],
)
def test_flops_and_bytes(cost, by, rows):
    found = cost(f"{LOSS} --by {by}")
    assert {row["name"]: row["flops"] for row in found["rows"]} == rows
    assert (found["flops"], found["bytes"]) == (160, 4 * (8 + 32 + 16 + 2 * 16 + 16 + 1))
    assert found["kept"] is None and found["collectives"] is None


NESTED = """
import plax, plax.numpy as np

@plax.jit
def square(x):
    with plax.named_scope("inner"):
        return x @ x

def block(x):
    with plax.named_scope("outer"):
        return square(x)

def loss(x):
    with plax.named_scope("model"):
        return plax.checkpoint(block)(x).sum()

twice = plax.custom_vjp(lambda x: 2 * x)
twice.defvjp(lambda x: (2 * x, x), lambda x, g: (g @ x,))

def with_rules(x):
    with plax.named_scope("model"):
        return plax.nn.gelu(twice(x)).sum()
"""


@pytest.mark.parametrize(
    ("depth", "scope"), [(0, "model/outer/inner"), (1, "model"), (2, "model/outer")]
)
def test_scopes_hold_what_is_computed_again_and_add_up_by_depth(cost, tmp_path, depth, scope):
    (tmp_path / "nested.py").write_text(NESTED)
    rows = cost(f"nested.py:loss f32[8,8] --transform grad --by scope --depth {depth}")["rows"]
    assert rows[0]["name"] == scope and rows[0]["flops"] >= 2 * 2 * 8**3


@pytest.mark.parametrize("transform", ["grad", "jit,grad", "jvp"])
def test_a_custom_rule_works_in_the_scope_of_its_call(cost, tmp_path, transform):
    (tmp_path / "nested.py").write_text(NESTED)
    rows = cost(f"nested.py:with_rules f32[8,8] --transform {transform} --by scope")["rows"]
    assert [x["name"] for x in rows] == ["model"]


def test_files_of_one_name_are_told_apart(cost, tmp_path):
    for folder in "pq":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.py").write_text("f = lambda x: x * x")
    (tmp_path / "two.py").write_text(
        "import p.model, q.model\nf = lambda x: p.model.f(q.model.f(x))"
    )
    assert {x["name"] for x in cost("two.py:f f32[2]")["rows"]} == {"p/model.py:1", "q/model.py:1"}


@pytest.mark.cpu
def test_the_tuned_stage_is_the_program_that_runs(cost):
    name = "m.py:workloads.per_example"
    found = cost(f"{name} --args {name}_args --stage tuned")
    assert found["xla"]["peak_bytes"] < 64 * 256 * 256 * 4 > found["peak_bytes"]  # a gradient each


@pytest.mark.cpu
def test_peak_memory_is_what_lives_at_once(cost):
    found = cost("m.py:chain f32[10,10] --sort peak")
    assert (found["peak_bytes"], found["argument_bytes"]) == (1600, 400)
    assert [(x["line"], x["peak_bytes"]) for x in found["rows"]] == [(23, 800), (22, 400), (24, 0)]


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (f"{LOSS} --transform grad", {("f32[8,2]", 1, 7)}),
        (f"{LOSS} --transform grad,vmap:5", {("f32[8,2]", 5, 7)}),
        ("m.py:step f32[4,2] f32[3,8,4]", {("f32[8,2]", 3, 7)}),
        (f"{LOSS} --transform checkpoint,grad", set()),
    ],
)
def test_what_is_kept_for_the_backward_pass(cost, line, kept):
    found = cost(line)
    assert {(x["type"], x["count"], x["line"]) for x in found["kept"]} == kept
    assert found["kept_bytes"] == sum(64 * count for _, count, _ in kept)


def test_a_loop_counts_each_step(cost, command):
    line = "m.py:loop f32[4,4] f32[10,4]"
    assert cost(line)["flops"] == 10 * (32 + 4 + 4) + 4
    assert {x["type"] for x in cost(f"{line} --transform grad")["kept"]} == {"f32[10,4]"}
    assert "XLA counts the body of a loop once" in command(f"cost {line}")


def test_rows_add_up_for_every_kind_of_region():
    for case in CASES:
        if case.name.startswith(("cond", "switch", "while", "scan", "fori", "custom", "map")):
            arrays = [plax.from_numpy(sample(spec, generator(case.name))) for spec in case.specs]
            tape = plax.make_tape(lambda *xs, case=case: case.function(plax.lax, *xs))(*arrays)
            assert sum(x.flops for x in entries(tape)) == total_flops(tape), case.name


@pytest.mark.cpu
def test_collectives(cost, command):
    (found,) = cost("m.py:gram f32[8,6@b] --mesh a=2,b=2")["collectives"]
    assert found == {
        "kind": "all_reduce",
        "axes": ["b"],
        "bytes": 256,
        "times": 1,
        "file": "m.py",
        "line": 27,
    }
    assert "nothing in this program is sharded" in command("cost m.py:gram f32[8,6] --mesh a=2", 2)


@pytest.mark.parametrize("flags", ["", "--mesh a=2,b=2"])
def test_the_inputs_of_a_file_are_sharded_as_their_types_say(cost, tmp_path, flags):
    body = "%0: f32[6] = reduce_sum x axes=[0]\n return %0"
    text = f"txpr 2\naxes b=2\ntape f(x: f32[8@b,6]) -> (f32[6]) {{\n{body}\n}}\n"
    (tmp_path / "f.txpr").write_text(text)
    (found,) = cost(f"f.txpr {flags}")["collectives"]
    assert (found["kind"], found["axes"], found["bytes"]) == ("all_reduce", ["b"], 24)


def test_a_tape_that_xla_cannot_compile_still_has_a_cost(cost, command, tmp_path):
    text = command("show m.py:calls_back f32[3]")
    (tmp_path / "a.txpr").write_text(text.replace("abs#", "gone#"))
    assert cost("a.txpr")["flops"] == 3


@pytest.mark.parametrize("name", ["mlp", "cnn", "gpt", "per_example", "graph", "dropout_mlp"])
def test_flops_are_within_a_tenth_of_xlas(cost, name):
    # The last stage has the guards that XLA is given, and so counts.
    with options.changed(tuning=False):
        found = cost(f"m.py:workloads.{name} --args m.py:workloads.{name}_args --stage tuned")
    assert found["flops"] == pytest.approx(found["xla"]["flops"], rel=0.1)


def test_a_rule_that_is_traced_late_has_the_line_of_its_call(command, tmp_path):
    (tmp_path / "late.py").write_text(
        "import plax\n"
        "loss = plax.jit(lambda x: (plax.nn.softmax(x) ** 2).sum())\n"
        "loss(plax.numpy.ones(3))\n"
        "slope = lambda x: plax.grad(loss)(x)\n"
        "curvature = lambda x: plax.jvp(slope, (x,), (x,))[1]\n"
    )
    rows = json.loads(command("cost late.py:curvature f32[3] --json"))["rows"]
    assert [x["line"] for x in rows if x["flops"]] == [2]
