import functools
import json
from pathlib import Path

import numpy as np
import pytest

import plax
from lowering.emit.emitter import LOWERING_RULES
from tests.support import generator, sample
from tests.txpr.cases import CASES
from txpr.inspection.slopes import Slopes

MODEL = """
import plax, plax.numpy as np
from plax import lax

def sound(x):
    h = plax.nn.softmax(plax.nn.relu(x) @ x.T) + lax.stop_gradient(x).sum() + np.floor(x * 1e4).sum()
    h, _ = lax.scan(lambda c, row: (np.tanh(c + row), None), h[0], h)
    return np.where(x > 0, np.log(x), 0).sum() + np.sort(h).max(), np.where(x > 0, x, -np.inf)

def only_rounding(x):
    return plax.grad(lambda x: plax.nn.softmax(x).sum() * 1e4)(x)

def after_a_harmless_nan(x):
    safe = np.where(x > 0, np.log(x), 0)
    return safe + np.sqrt(x)  # late

def at_zero(x):
    return np.sqrt(np.sum((x - x[0, 0]) ** 2, where=x == x[0, 0]))  # root

def in_a_loop(x):
    def step(carry, _):
        return (carry[0] - 1, carry[1] + np.sqrt(carry[0])), None  # step
    return lax.scan(step, (x[0, 0] * 0 + 2.5, 0.0), length=5)[0][1]

def in_a_shard(x):
    return plax.shard_map(lambda x: np.arcsin(x * 9), in_specs=plax.P("i"), out_specs=plax.P("i"))(x)  # shard

def overflows(x):
    return np.exp(abs(x) + 100)  # large

@plax.custom_jvp
def cube(x):
    return x**3
cube.defjvp(lambda xs, dxs: (cube(*xs), 2 * xs[0] ** 2 * dxs[0]))

def wrong_rule(x):
    return lax.fori_loop(0, 2, lambda i, x: cube(np.sin(x)), x).sum()  # rule

@plax.custom_vjp
def clipped(x):
    return 5 * x
clipped.defvjp(lambda x: (5 * x, None), lambda _, g: (np.clip(5 * g, -1, 1),))

def wrong_pullback(x):
    return clipped(np.sin(x)).sum()  # pullback

def cancels(x):
    return np.sin((x + 1e8) - 1e8)  # sum

def miscompiled(x):
    return lax.scan(lambda c, row: (np.cbrt(c + row) * 2, None), x[0], x)[0].sum()  # cbrt

def whole(x):
    return x.astype(int) // 2
"""


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "m.py").write_text(MODEL)


def line_of(mark):
    return next(i for i, line in enumerate(MODEL.split("\n"), 1) if line.endswith(f"# {mark}"))


@pytest.mark.parametrize("function", ["sound", "only_rounding", "whole"])
def test_a_sound_program_passes(command, function):
    assert "FAILED" not in command(f"check m.py:{function} f32[6,4] --numerics")


@pytest.mark.parametrize(
    ("function", "check", "operation", "mark", "remark"),
    [
        ("after_a_harmless_nan", "finite", "sqrt", "late", "gives nan"),
        ("at_zero", "gradient, finite", "mul", "root", "inf and 0"),
        ("at_zero --transform grad", "finite", "mul", "root", "inf and 0"),
        ("in_a_loop", "finite", "sqrt", "step", "given -0.5, in step 3 of the scan"),
        ("in_a_shard --mesh i=2", "finite", "asin", "shard", "gives nan"),
        ("overflows", "finite", "exp", "large", "gives inf"),
        ("wrong_rule", "derivatives", "cube", "rule", "finite differences give"),
        ("wrong_pullback --transform grad", "derivatives", "clipped", "pullback", "reverse mode"),
        ("cancels", "derivatives", "sub", "sum", "where that starts"),
    ],
)  # fmt: skip
def test_the_first_operation_at_fault_is_named(command, function, check, operation, mark, remark):
    line = f"check m.py:{function} f32[6,4] --numerics"
    error = {x["check"]: x for x in json.loads(command(f"{line} --json", 1))["errors"]}[check]
    assert (error["operation"], error["line"]) == (operation, line_of(mark))
    assert remark in error["remark"]


def test_a_fault_of_the_compiler_is_found_inside_a_loop(command, monkeypatch):
    monkeypatch.setitem(LOWERING_RULES, "cbrt", lambda emitter, op, x: emitter.same("tanh", x))
    line = "check m.py:miscompiled f32[6,4] --numerics"
    text = command(line, 1)
    assert "FAILED  XLA" in text and " cbrt gives " in text and f"m.py:{line_of('cbrt')}" in text
    assert "FAILED" not in command(f"{line} --tolerance 1e9")


def test_a_nan_in_an_input_or_in_a_tape_without_sources(command):
    Path("a.txpr").write_text("tape f(x: f32[2]) -> (f32[2]) {\n\n%0: f32[2] = log x\nreturn %0\n}")
    for name, array in {"nan": [1, np.nan], "negative": [1, -1.0], "fine": [1, 2.0]}.items():
        np.save(name, array)
    assert "as the input x is" in command("check a.txpr nan.npy --numerics", 1)
    assert "at a.txpr:3: %0: f32[2] = log x" in command("check a.txpr negative.npy --numerics", 1)
    assert json.loads(command("check a.txpr fine.npy --numerics --json"))["ok"]


def test_no_primitive_is_blamed_for_its_derivative():
    checked = 0
    for case in {case.name.rpartition("-")[0]: case for case in CASES}.values():
        arrays = [sample(spec, generator(case.name)) for spec in case.specs]
        function = functools.partial(case.function, plax.lax)
        tape = plax.make_tape(function)(*map(plax.from_numpy, arrays))
        if case.is_smooth:
            slopes, moving = Slopes(generator(case.name)), [x.is_inexact for x in tape.input_types]
            assert slopes.find_fault(tape, arrays, tuple(moving)) is None, case.name
            checked += slopes.checked
    assert checked > 150
