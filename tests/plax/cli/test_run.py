import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import plax

MODEL = """
import plax, plax.numpy as np

def affine(params, x):
    return x @ params["w"] + params["b"][0]

def product(w, x):
    return x @ w

def make_args():
    return {"w": np.zeros((2, 3)), "b": [np.ones(3)]}, np.zeros((4, 2))

def stored_args():
    import numpy
    return numpy.load("w.npy"), numpy.ones((4, 2))

def same(result):
    return result

def alike(x):
    return {"a.b": x, "a": {"b": 2 * x}}

def odd(x, key):
    plax.debug.print("ran")
    return {"nan": x / 0 * 0, "complex": x * 1j, "key": key, "narrow": x.astype("bfloat16")}

count, scale = plax.new_ref(np.zeros(())), plax.new_ref(2.0)

def accumulate(state, x):
    state["total"][...] += scale[...] * x
    count[...] += 1
    return np.sum(state["total"][...] ** 2)

def accumulate_args():
    return {"total": plax.new_ref(np.ones(2))}, np.array([1.0, 2.0])

def described_args():
    state, x = accumulate_args()
    return plax.tree.map(plax.typeof, state), x
"""
W, X = np.arange(6.0).reshape(2, 3), np.arange(8, dtype=">f4").reshape(4, 2)


@pytest.fixture(autouse=True)
def files(command):
    Path("m.py").write_text(MODEL)
    Path("product.txpr").write_text(command("show m.py:product f32[2,3] f32[4,2]"))
    np.save("w.npy", W)
    np.save("x.npy", X)
    np.save("objects.npy", np.array([{}]))
    np.savez("named.npz", x=X, w=W)
    np.savez("numbered.npz", W, X)
    np.savez("paths.npz", **{"params.w": W, "params.b.0": np.zeros(3), "x": X})
    np.savez("stray.npz", ww=W)
    plax.save("params.safetensors", {"w": W.astype("f4"), "b": [np.zeros(3, "f4")]})
    Path("short.npz").write_bytes(Path("named.npz").read_bytes()[:100])
    Path("short.safetensors").write_bytes(b"12345")


def values(command, line):
    return [x["values"] for x in json.loads(command(f"run {line} --json"))["outputs"]]


@pytest.mark.parametrize(
    "line",
    [
        "m.py:product w.npy x.npy",
        "m.py:product named.npz",
        "m.py:product numbered.npz",
        "m.py:affine paths.npz",
        "m.py:affine params.safetensors x.npy",
        "m.py:affine --args m.py:make_args params.safetensors x.npy",
        "product.txpr w.npy x.npy",
        "product.txpr named.npz",
        "product.txpr numbered.npz",
    ],
)
def test_inputs_from_files(command, line):
    assert values(command, line) == [(X @ W).tolist()]


@pytest.mark.cpu
def test_given_arguments_are_repeated_under_vmap_and_the_rest_are_seeded(command):
    assert values(command, "product.txpr named.npz --transform vmap:2") == [[(X @ W).tolist()] * 2]
    assert values(command, "plax.numpy:power 2 -1e0 --transform grad:1") == [
        pytest.approx(np.log(2) / 2)
    ]
    line = "m.py:product w.npy f32[4,2]"
    assert values(command, line) == values(command, line) != values(command, f"{line} --seed 1")
    assert values(command, line) == values(command, "m.py:product w.npy f32[4@i,2] --mesh i=2")


def test_results_are_saved_summed_up_and_timed(command):
    assert "f32[4,3]  min 3, mean 19, max 47" in command("run product.txpr named.npz -o y.npy")
    command("run product.txpr named.npz -o y.safetensors")
    assert np.load("y.npy").tolist() == plax.load("y.safetensors")["result"].tolist()
    found = json.loads(command("run product.txpr --time --json"))
    assert 0 < found["best_step_seconds"] <= found["step_seconds"] and found["compile_seconds"] > 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("view m.py:product f32[2,3] f32[4,2] -o m.py", "is not a page"),
        ("view product.txpr -o ./product.txpr", "is not a page"),
        ("view product.txpr -o index.html", "is not a page"),
        ("run product.txpr w.npy x.npy -o x.npy", "an input"),
        ("run product.txpr w.npy x.npy -o link.npy", "an input"),
        ("run m.py:same result.safetensors -o result.safetensors", "an input"),
        ("run product.txpr -o params.safetensors", "is not a .safetensors file of results"),
        ("run product.txpr --args m.py:stored_args -o w.npy", "an input"),
        ("run product.txpr -o named.npz", "is not a .npz file of results"),
        ("run product.txpr -o model.safetensors", "is not a .safetensors file of results"),
        ("run product.txpr -o source.npy", "is not a .npy file"),
    ],
)
def test_an_output_replaces_no_input_and_nothing_unrelated(command, line, cause):
    Path("index.html").write_text("<!doctype html><title>plax</title>")
    Path("link.npy").hardlink_to("x.npy")
    Path("source.npy").symlink_to("m.py")
    safetensors.numpy.save_file({"w": W}, "model.safetensors")
    plax.save("result.safetensors", {"result": 1.0})
    before = (output := Path(line.split()[-1])).read_bytes()
    assert cause in command(line, 2) and output.read_bytes() == before


@pytest.mark.parametrize("name", ["y.npy", "y.npz", "y.safetensors", "y.html"])
def test_an_output_replaces_an_empty_file_and_an_earlier_output(command, name):
    Path(name).touch()
    verb, seen = "view" if name == "y.html" else "run", set()
    for rows in (1, 2):
        command(f"{verb} m.py:product f32[2,3] f32[{rows},2] -o {name}")
        seen.add(Path(name).read_bytes())
    assert len(seen) == 2


def test_results_whose_names_are_alike_are_all_kept(command):
    assert values(command, "m.py:alike 1.0") == [2, 1]


def test_every_dtype_is_reported_and_only_the_report_is_json(command):
    assert values(command, "m.py:odd 2.0 prng_key[]")[::2] == ["2j", "nan"]
    assert command("run m.py:odd f32[9] prng_key[] -o y.npz").startswith("ran\nresult.complex")
    assert np.load("y.npz")["result.narrow"].dtype == np.float32


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("product.txpr x.npy w.npy", "the argument w must be f32[2,3], got f32[4,2]"),
        ("product.txpr w.npy", "takes 2 arguments (w: f32[2,3], x: f32[4,2]), got 1"),
        ("product.txpr stray.npz", "Did you mean w?"),
        ("product.txpr w.npy y.npy", "no such file"),
        ("product.txpr objects.npy", "not a file of numeric arrays"),
        ("product.txpr short.npz", "cannot read short.npz"),
        ("product.txpr short.safetensors", "cannot read short.safetensors"),
        ("product.txpr -o y.txt", "must end in"),
        ("product.txpr -o absent/y.npz", "cannot write"),
        ("product.txpr --transform jvp -o y.npy", "holds one array"),
        ("product.txpr --seed -1", "whole number"),
    ],
)
def test_mistakes(command, line, message):
    assert message in command(f"run {line}", 2)


ACCUMULATE = "m.py:accumulate --args m.py:accumulate_args"


@pytest.mark.parametrize(("transform", "result"), [("jit", 34), ("grad:1", [12, 20])])
def test_references_are_inputs_and_what_is_written_is_an_output(command, transform, result):
    line = f"{ACCUMULATE} --transform {transform}"
    outputs = json.loads(command(f"run {line} --json"))["outputs"]
    found = {x["name"]: x["values"] for x in outputs}
    assert found == {"new.state.total": [3, 5], "new.reference.1": 1, "result": result}
    assert "state.total: f32[2]" in command(f"show {line}")
    command(f"check {line} --numerics")


def test_a_reference_that_has_only_a_type_holds_zeros(command):
    assert values(command, ACCUMULATE.replace("accumulate_args", "described_args"))[-1] == 20


def test_a_reference_is_no_argument_to_differentiate_by(command):
    assert "as in grad:1" in command(f"run {ACCUMULATE} --transform grad", 2)


@pytest.mark.parametrize("file", ["out.npz", "out.safetensors"])
def test_results_that_start_with_a_reference_may_be_overwritten(command, file):
    for _ in range(2):
        command(f"run {ACCUMULATE} -o {file}")
