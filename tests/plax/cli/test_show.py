"""`plax show`, and through it what all commands share: targets, transforms, stages and habits."""

import io
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plax
import txpr
from tests.support import ROOT, python

MODEL = """
import numpy, plax
import plax.numpy as np

def loss(w, x):
    return np.tanh(x @ w).sum()

def of_tree(params):
    return (params["a"] * params["b"]).sum()

def make_args():
    return ({"a": numpy.ones(3), "b": 2.0},)

def broken(x):
    return helper(x)

def helper(x):
    return {}["key"]

@plax.jit(static_argnums=1)
def power(x, n):
    return np.stack([x] * n)

class Model:
    apply = staticmethod(loss)

def noisy(x):
    print("tracing")
    with plax.named_scope('a"\\\\N &amp; <b>\\n\\x1b[0m'):
        return plax.lax.scan(lambda c, y: (c + y * numpy.arange(2), c), x[0], x)[0]

@plax.jit(dynamic_axes=(None, 0), buckets=[50])
def varying(w, x):
    return loss(w, x) / len(x)

def spectrum(x):
    return np.fft.fft(x)

def leaves(x):
    raise SystemExit(0)
"""
LOSS = "model.py:loss f32[4,2] f32[8,4]"
COMMANDS = "show check cost diff run view devices cache launch".split()


@pytest.fixture(autouse=True)
def model(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)


def test_the_tape(command):
    text = command(f"show {LOSS}")
    assert "tape loss(w: f32[4,2], x: f32[8,4])" in text and "# model.py:6" in text
    assert command(f"show {LOSS} --transform grad --stage traced") == text
    assert json.loads(command(f"show {LOSS} --json"))["text"] == text


@pytest.mark.parametrize(
    ("transform", "outputs"),
    [
        ("grad", "(f32[4,2],)"),
        ("grad:1", "(f32[8,4],)"),
        ("value_and_grad:all", "(f32[], f32[4,2], f32[8,4])"),
        ("grad,vmap:16", "(f32[16,4,2],)"),
        ("jvp,jvp", "(f32[], f32[], f32[], f32[])"),
        ("checkpoint,hessian,jit", "(f32[4,2,4,2],)"),
    ],
)
def test_transforms(command, transform, outputs):
    text = command(f"show model.py:loss --transform {transform} f32[4,2] f32[8,4]")
    assert str(txpr.parse(text).output_types) == outputs


def test_every_stage_that_is_listed_can_be_shown(command):
    program = f"show {LOSS} --transform grad,vmap:3,vmap:3"
    names = [x["name"] for x in json.loads(command(f"{program} --list-stages --json"))["stages"]]
    assert names[:4] == ["traced", "grad", "vmap:3", "vmap:3.2"] and "simplify" in names
    texts = {name: command(f"{program} --stage {name}") for name in [*names, "tuned", "vmap"]}
    assert texts["grad"] == command(f"show {LOSS} --transform grad")
    assert texts["tuned"] == texts[names[-3]] and texts["vmap"] == texts["vmap:3"]
    assert all("model.py:6" in text for text in texts.values())
    assert "%w: tensor<3x3x4x2xf32>" in texts["stablehlo"]
    assert "HloModule" in texts["hlo"] and "%w." in texts["hlo"]


def test_stablehlo_is_a_target_like_any_other(command, monkeypatch):
    text = command(f"show {LOSS} --stage stablehlo")
    Path("loss.mlir").write_text(text)
    assert "# loss.mlir:4" in command("show loss.mlir:main")
    assert "same" in command(f"diff loss.mlir {LOSS} --transform grad")
    from lowering.runtime.bindings.mlir import parse

    with open("loss.mlirbc", "wb") as file:
        parse(text).operation.write_bytecode(file)
    for data in (text.encode(), Path("loss.mlirbc").read_bytes(), command(f"show {LOSS}").encode()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert "same" in command("diff - loss.mlirbc")
    for line in ("check --numerics", "cost", "run", "view -o page.html"):
        assert command(f"{line} loss.mlir") and command(f"{line} loss.mlirbc --transform grad")


def test_other_targets(command):
    assert "params.a: f32[3]" in command("show model.py:of_tree --args model.py:make_args")
    assert "logistic" in command("show plax.nn:sigmoid bf16[2]")
    assert "power(x: f32[2]) -> (f32[3,2])" in command("show model.py:power f32[2] 3")
    text = command(f"show {LOSS}")
    assert command("show model.py:Model.apply f32[4,2] f32[8,4]") == text
    saved = text.replace("\n  ", "\n\n\t")
    Path("saved.txpr").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    assert command("show saved.txpr") == text
    assert command("show saved.txpr --transform grad") == command(f"show {LOSS} --transform grad")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("shw", 2, "Did you mean show?"),
        ("show modle.py:f", 2, "no such file. Did you mean model.py?"),
        ("show plax.nmpy:sin", 2, "no module plax.nmpy. Did you mean plax.numpy?"),
        ("show absent.txpr", 2, "cannot read absent.txpr"),
        ("show model.py", 2, "file.py:function"),
        ("show model.py:los", 2, "Did you mean loss?"),
        ("show model.py:np", 2, "not a function, but a module"),
        ("show model.py:loss f32[4,2]", 2, "loss(w, x) does not take 1 argument: missing"),
        (f"show {LOSS} f32[]", 2, "too many"),
        ("show model.py:loss f32[4,2] float32[8x4]", 2, "Did you mean f32[8,4]?"),
        ("show model.py:loss f32[4,2] f32[8@data,4]", 2, "--mesh"),
        ("show model.py:loss f32[4,2] f32[7@i,4] --mesh i=2", 2, "not divisible"),
        (f"show {LOSS} --mesh i=0", 2, "names and sizes"),
        (f"show {LOSS} --mesh i=1000", 2, "needs 1000 devices"),
        (f"show {LOSS} --transform vmap", 2, "vmap:SIZE"),
        (f"show {LOSS} --transform grda", 2, "Did you mean grad?"),
        (f"show {LOSS} --transform grad:2", 2, "there are 2"),
        (f"show {LOSS} --stage tunde", 2, "Did you mean tuned?"),
        (f"show {LOSS} --stage hlo --format dot", 2, "a stage that is a tape"),
        (f"show {LOSS} --fast", 2, "unrecognized arguments: --fast"),
        (f"show {LOSS} --args model.py:make_args", 2, "not both"),
        ("show model.py:power f32[2] i32[]", 2, "static"),
        (f"view {LOSS} -o absent/page.html", 2, "cannot write"),
        ("devices cpu", 2, "unrecognized"),
        ("show model.py:loss f32[4,2] f32[8,5]", 1, "at model.py:6 in loss\n    return np.tanh"),
        ("show model.py:broken f32[]", 1, "KeyError: 'key'\n  at model.py:18 in helper"),
        ("show model.py:broken f32[]", 1, "called from model.py:15 in broken"),
        ("show model.py:leaves f32[]", 1, "sys.exit(0)"),
        ("show plax.numpy:sin f32[2] --transform grad", 1, "must be a scalar"),
    ],
)
def test_mistakes(command, line, status, message):
    assert message in command(line, status)


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("a.py", b"def f(x):\n    return x +\n", "a.py:2:15: SyntaxError"),
        ("a.py", b"import absent_module\n", "ModuleNotFoundError: No module named 'absent_module'\n  at a.py:1"),
        ("a.txpr", b"tape f(x: f32[]) -> () {\n\t%0: f32[] = negg x\n", "a.txpr:2:14: there is no primitive negg. Did you mean neg?\n   %0: f32[] = negg x\n               ^"),
        ("a.txpr", b"\xef\xbb\xbftxpr 1\n# caf\xe9", "a.txpr:2:6: this is not UTF-8"),
        ("a.txpr", b"", "a.txpr:1:1: the text holds no tape"),
        ("a.mlir", b"func.func @main() {\n  return %x : tensor<f32>\n}", "a.mlir:2:10: this is not valid"),
        ("a.mlirbc", b"ML\xefR\x01", "a.mlirbc: the bytecode is cut short"),
    ],
)  # fmt: skip
def test_a_mistake_in_a_file_is_pointed_at(command, file, contents, message):
    Path(file).write_bytes(contents)
    target = "a.py:f f32[]" if file == "a.py" else file
    assert message in command(f"check {target}", 1)
    (error,) = json.loads(command(f"check {target} --json", 1))["errors"]
    assert error["file"] == file


def test_names_stay_text_in_a_graph_and_in_mlir(command):
    dot = command("show model.py:noisy f32[3,2] --format dot")
    assert dot.startswith("digraph") and r'label="a\"\\N &amp;amp; <b> ?[0m"' in dot
    text = command("show model.py:noisy f32[3,2] --stage stablehlo")
    assert "\x1b" not in text
    assert plax.stablehlo.load(text)(np.ones((3, 2), "f4"))[0].tolist() == [1, 4]
    if shutil.which("dot"):
        drawn = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, text=True)
        assert not drawn.stderr and r"a&quot;\N &amp;amp; &lt;b&gt; ?[0m" in drawn.stdout


def test_a_tape_shows_itself_in_a_notebook():
    def function(x):
        with plax.named_scope("<script>"):
            return plax.lax.scan(lambda c, y: (c * y, c), x[0], x)[0]

    html = plax.make_tape(function)(np.ones(3))._repr_html_()
    assert "&lt;script&gt;" in html and "<script" not in html
    assert html.count("<details") == 2 and 'title="3 FLOPs"' in html


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_examples(command, name):
    assert f"examples:\n  plax {name}" in command(f"{name} --help")


def test_devices_and_versions(command):
    found = json.loads(command("devices --json"))
    assert (
        len(found["devices"]) >= plax.device_count()
        and found["versions"]["numpy"] == np.__version__
    )
    assert "jaxlib" in command("devices") and plax.__version__ in command("--version")


def test_the_cache_is_measured_and_cleared(command, monkeypatch, tmp_path):
    from lowering.runtime.compile import cache

    monkeypatch.setitem(cache.settings, "folder", str(tmp_path))
    cache.write(tmp_path, cache.digest(b"key"), b"x" * 2000)
    assert json.loads(command("cache --json"))["entries"] == 1
    assert "Removed 1 program, 2.00 KiB." in command("cache --clear")
    assert "0 programs" in command("cache") and os.listdir() == ["model.py"]
    monkeypatch.setitem(cache.settings, "folder", "")
    assert "is off" in command("cache")


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_is_for_terminals(command, monkeypatch, no_color, is_coloured):
    assert "\x1b" not in command(f"show {LOSS}")
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with (
        open(terminal, "w") as file,
        open(screen, "rb", 0) as shown,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", file)
        command(f"show {LOSS}")
        assert (b"\x1b[" in shown.read(4096)) == is_coloured


def test_a_closed_pipe_is_a_quiet_end():
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "plax", "show", "plax.numpy:sin", "f32[2]"]
    ended = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (0, b"")


@pytest.mark.cpu
def test_show_starts_nothing_heavy_and_a_mesh_brings_its_devices():
    code = """
        import sys
        from lowering.runtime import client
        from plax.cli import main
        main(["show", "plax.numpy:sin", "f32[2]"])
        assert not client._devices and not {"jax", "scipy", "jaxlib.mlir"} & sys.modules.keys()
        sys.exit(main(["show", "plax.numpy:sin", "f32[6@i]", "--mesh", "i=6", "--stage", "hlo"]))
    """
    ended = python(code, XLA_FLAGS=None)
    assert ended.returncode == 0 and "= sin x" in ended.stdout and "f32[1]" in ended.stdout


def test_the_padding_stage(command):
    program = "show model.py:varying f32[4,2] f32[{},4] --transform grad,vmap:3"
    padded = command(f"{program.format(20)} --stage pad")
    assert "x: f32[3,50,4], sizes_i32" in padded and "x: f32[3,20,4]" in command(program.format(20))
    assert padded == command(f"{program.format(37)} --stage pad")
    assert "%x: tensor<3x50x4xf32>" in command(f"{program.format(20)} --stage stablehlo")
    stages = json.loads(command(f"{program.format(20)} --list-stages --json"))["stages"]
    assert [x["name"] for x in stages][:5] == ["traced", "grad", "vmap:3", "pad", "inline"]
    assert "w: f32[8,2], x: f32[8,8]" in command(f"show {LOSS} --dynamic-axes 0,None --stage pad")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (LOSS, "has no dynamic_axes"),
        (f"{LOSS} --dynamic-axes None,", "an entry for each of the arguments"),
        (f"{LOSS} --dynamic-axes first", "takes an entry for each argument"),
        ("model.py:spectrum c64[5] --dynamic-axes 0", "fft at model.py:"),
    ],
)
def test_why_there_is_no_padding_stage(words, message, command):
    status = 1 if "None," in words else 2
    assert message in command(f"show {words} --stage pad", status)
