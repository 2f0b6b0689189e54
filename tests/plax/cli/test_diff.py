import json
import random
from pathlib import Path

import pytest

import txpr
from tests.support import ROOT
from txpr.inspection.difference import changes_in, compare
from txpr.inspection.rows import Rows

SAMPLE = (ROOT / "tests/samples/version1.txpr").read_text()
TAPE = """const $0: f32[2] = [1.0, 2.0]
tape f(x: f32[2], y: f32[2]) -> (f32[2], f32[2]) {
  %0: f32[2] = sin x
  %1: f32[2] = cos y
  print %0 format="a"
  print %1 format="b"
  %2: f32[2] = sub %0, %1
  %3: f32[2] = mul %2, 2.0
  %4: f32[2] = call %3 @g
  return %4, %2
}
tape g(z: f32[2]) -> (f32[2]) {
  %0: f32[2] = add z, $0
  return %0
}"""


def changes(command, line, status):
    found = json.loads(command(f"diff {line} --json", status))["changes"]
    return [f"{'+' if x['change'] == 'added' else '-'}{x['text'].split(' = ')[-1]}" for x in found]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("%2", "%renamed", []),
        ("y", "other", []),
        ("sin x", "sin x  # a.py:3", []),
        ("%0: f32[2] = sin x\n  %1: f32[2] = cos y", "%1: f32[2] = cos y\n  %0: f32[2] = sin x", []),
        ("sin", "tan", ["-sin x", "+tan x"]),
        ("sin x", "sin y", ["-sin x", "+sin y"]),
        ("sub %0, %1", "sub %1, %0", ["-sub %0, %1", "+sub %1, %0"]),
        ("%2, 2.0", "%2, -2.0", ["-mul %2, 2.0", "+mul %2, -2.0"]),
        ("%4, %2", "%2, %4", ["-return %4, %2", "+return %2, %4"]),
        ("add z", "sub z", ["-add z, $0", "+sub z, $0"]),
        ("[1.0,", "[1.5,", ["-[1.0, 2.0]", "+[1.5, 2.0]", "-add z, $0", "+add z, $0"]),
        ("  return %4", "  %9: f32[2] = neg x\n  return %4", ["+neg x"]),
        ('%0 format="a"\n  print %1 format="b"', '%1 format="b"\n  print %0 format="a"', ["-print %0 format=a", "+print %0 format=a"]),
    ],
)  # fmt: skip
def test_only_the_change_itself_is_shown(command, old, new, expected):
    Path("a.txpr").write_text(TAPE)
    Path("b.txpr").write_text(TAPE.replace(old, new))
    assert sorted(changes(command, "a.txpr b.txpr", int(bool(expected)))) == sorted(expected)


def test_a_rule_counts_too(command):
    Path("a.txpr").write_text(SAMPLE)
    Path("b.txpr").write_text(SAMPLE.replace("dx, 10.0", "dx, 11.0"))
    assert "same" in command("diff a.txpr a.txpr")
    assert "@@ double_jvp @@" in command("diff a.txpr b.txpr", 1)


def test_functions_stages_and_stablehlo(command):
    Path("m.py").write_text(
        "import plax.numpy as np\nf = lambda x: np.sin(x) * np.sin(x)\ng = lambda y: np.sin(y) * np.cos(y)\nh = lambda z: f(z)"
    )
    assert [x[:6] for x in changes(command, "m.py:f m.py:g f32[2]", 1)] == ["-sin x", "+cos y"]
    assert "-  %1: f32[2] = sin x" in command("diff m.py:f f32[2] --stage simplify", 1)
    assert command("diff m.py:f f32[2] --stage traced --stage inline").endswith("same program.\n")
    assert "+tape lambda(x: f32[3])" in command("diff m.py:f f32[2] m.py:f f32[3]", 1)
    for stage in ("stablehlo", "hlo"):
        assert "same" in command(f"diff m.py:f m.py:h f32[2] --stage {stage}")
        assert "cosine" in command(f"diff m.py:f m.py:g f32[2] --stage {stage}", 1)
    assert "different languages" in command("diff m.py:f f32[2] --stage tuned,hlo", 2)
    assert "at most two" in command("diff m.py:f m.py:g m.py:h", 2)


def test_two_checkouts_each_get_their_own_modules(command):
    for folder, function in {"old": "sin", "new": "cos"}.items():
        Path(folder).mkdir()
        Path(folder, "own_layers.py").write_text(f"from plax.numpy import {function} as layer")
        Path(folder, "model.py").write_text("from own_layers import layer as f")
    assert changes(command, "old/model.py:f new/model.py:f f32[2]", 1) == ["-sin x", "+cos x"]


def test_a_pair_is_the_same_exactly_when_it_computes_the_same_terms():
    """Small random graphs, in which many operations are alike, against writing each value out."""
    rng = random.Random(0)

    def terms(ops):
        found = {"x": "x", "y": "y"}
        for name, (op, a, b) in ops.items():
            found[name] = f"{op}({found[a]},{found[b]})"
        return sorted(found.values()), found["%4"]

    def listing(ops):
        body = "".join(f"{name}: f32[] = {op} {a}, {b}\n" for name, (op, a, b) in ops.items())
        return Rows(txpr.parse(f"tape f(x: f32[], y: f32[]) -> (f32[]) {{\n{body}return %4\n}}"))

    def drawn(i):
        return rng.choice(["sub", "div"]), *rng.choices(
            ["x", "y", *(f"%{n}" for n in range(i))], k=2
        )

    verdicts = []
    for _ in range(400):
        old = {f"%{i}": drawn(i) for i in range(5)}
        edited, new = (
            {**old, **{f"%{i}": drawn(i) for i in rng.sample(range(5), rng.randrange(2))}},
            {},
        )
        while ready := [
            x for x in edited if x not in new and set(edited[x][1:]) <= {"x", "y", *new}
        ]:
            name = rng.choice(ready)
            new[name] = edited[name]
        verdicts.append(any(changes_in(compare(listing(old), listing(new)))))
        assert verdicts[-1] == (terms(old) != terms(new)), (old, new)
    assert 100 < sum(verdicts) < 300
