"""`plax cost --for`. Most of these need the CUDA plugin, and none a GPU."""

import json

import pytest

from lowering.runtime import plugins
from lowering.runtime.compile.deviceless import CARDS, absent_devices, can_compile_for_gpus
from tests.support import python

pytestmark = pytest.mark.cpu
needs_compiler = pytest.mark.skipif(not can_compile_for_gpus(), reason="needs the CUDA plugin")

MODEL = """
import plax, plax.numpy as np

def double(x):
    return 2 * x

donating = plax.jit(double, donate_argnums=0)

def gram(x):
    return x.T @ x

def repeated(x):
    return plax.lax.fori_loop(0, 100, lambda _, y: np.sort(y * 3 % 1), x)

def until_small(x):
    return plax.lax.while_loop(lambda y: y.sum() > 1, lambda y: y / 2, x)

factored = lambda x: np.linalg.cholesky(x) + np.linalg.eigh(x)[1]

attended = plax.grad(lambda x: plax.nn.dot_product_attention(x, x, x, is_causal=True).var())
"""
GIB = 2**30


@pytest.fixture
def cost(command, tmp_path):
    (tmp_path / "m.py").write_text(MODEL)
    return lambda words: json.loads(command(f"cost m.py:{words} --json"))


def test_without_the_plugin_it_says_what_to_install(cost, command, monkeypatch):
    monkeypatch.setattr(plugins, "is_installed", lambda backend: False)
    absent_devices.cache_clear()
    assert "pip install 'plax[cuda-compiler]'" in command("cost m.py:gram f32[8,8] --for h100", 2)


@pytest.mark.parametrize(
    ("flags", "message"), [("--for v100", "a100-40gb"), ("--for h100 --by scope", "takes no --by")]
)
def test_wrong_calls(cost, command, flags, message):
    assert message in command(f"cost m.py:gram f32[8,8] {flags}", 2)


@needs_compiler
@pytest.mark.parametrize(
    ("words", "gib", "verdict"),
    [
        ("double f32[16,268435456] --for h100", 32, "It fits, in 40% of 79.1 GiB."),
        ("double f32[32,268435456] --for h100", 64, "only with XLA_CLIENT_MEM_FRACTION=0.81."),
        ("double f32[32,268435456] --for a100-40gb", 64, "It does not fit"),
        ("donating f32[32,268435456] --for h100", 32, "besides 32.0 GiB donated"),
        ("double f32[32@a,268435456] --for h100 --mesh a=4", 16, "4 x NVIDIA H100"),
    ],
)
def test_memory(cost, command, words, gib, verdict):
    found = cost(words)
    assert (found["peak_bytes"], found["fits"]) == (gib * GIB, "not fit" not in verdict)
    assert verdict in command(f"cost m.py:{words}")


@needs_compiler
@pytest.mark.parametrize("card", CARDS)
def test_each_card_compiles_a_product(cost, card):
    found = cost(f"gram bf16[512,256] --for {card}")
    assert found["gpu"] == CARDS[card].name and found["result_bytes"] == 2 * 256**2
    assert {row["line"] for row in found["rows"]} == {10}


@needs_compiler
def test_a_loop_counts_each_step_if_its_length_is_known(cost):
    counted, endless = cost("repeated f32[64] --for h100"), cost("until_small f32[64] --for h100")
    assert 100 <= counted["launches"] < 1000 and not counted["has_unbounded_loop"]
    assert endless["launches"] < 10 and endless["has_unbounded_loop"]


@needs_compiler
def test_attention_is_cudnns_and_stores_no_scores(cost):
    found = cost("attended bf16[2,4096,8,64] --for h100")
    assert found["kinds"]["cudnn$fmhaSoftmax"] == found["kinds"]["cudnn$fmhaSoftmaxBackward"] == 1
    assert found["temporary_bytes"] < 2 * 8 * 4096**2


@needs_compiler
def test_collectives(cost, command):
    (found,) = cost("gram f32[64@b,32] --mesh a=2,b=2 --for h100")["collectives"]
    assert [found[x] for x in ("kind", "axes", "bytes", "line")] == ["all_reduce", ["b"], 4096, 10]
    assert "nothing in" in command("cost m.py:gram f32[8,6] --mesh a=2 --for h100", 2)


@needs_compiler
def test_a_program_that_is_written_for_jax(tmp_path):
    (file := tmp_path / "m.py").write_text(MODEL.replace("plax", "jax"))
    words = f"cost {file}:donating f32[8@a,256] --mesh a=2 --as-jax --for h100 --json".split()
    code = "import sys, plax.cli; plax.cli.main(sys.argv[1:])"
    done = python(code, *words, PLAX_PLATFORM=None, JAX_PLATFORMS=None)
    assert done.stderr == "" and json.loads(done.stdout)["donated_bytes"] == 4096


@needs_compiler
@pytest.mark.parametrize("words", ["factored f32[64,64]", "attended bf16[2,128,2,64]"])
def test_a_call_of_a_library_has_its_line(cost, words):
    assert all(row["line"] for row in cost(f"{words} --for h100")["rows"])
