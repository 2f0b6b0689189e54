"""Imported programs get the kernels, and programs that leave this process get their bodies."""

from collections import Counter

import jax
import numpy as np
import pytest

import plax
import txpr
from lowering.emit import emit
from lowering.export import standalone_text
from lowering.kernels.plan import plan_for
from lowering.pipeline import lower, prepare
from tests.kernels import WHERE_FASTER, assert_close, left_to_xla, needs_kernels
from tests.support import generator, python, sample
from tests.tuning import compiled, operations

pytestmark = [needs_kernels, pytest.mark.cpu]

LENGTH = 128


def transformer(px):
    def loss(qkv, up, x):
        h = px.nn.standardize(x) @ qkv
        q, k, v = px.numpy.split(h.reshape(2, LENGTH, 2, -1), 3, -1)
        x = x + px.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
        return px.nn.logsumexp(px.nn.gelu(px.nn.standardize(x) @ up), -1).sum()

    return px.grad(loss, (0, 1, 2))


def convnet(px):
    def loss(w, x):
        axes = ("NHWC", "HWIO", "NHWC")
        y = px.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=axes)
        y = px.nn.relu(px.nn.standardize(y, (0, 1, 2)))
        y = px.lax.reduce_window(y, -np.inf, px.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return (y * y).sum()

    return px.grad(loss, (0, 1))


MODELS = {
    transformer: ["f32[32,96] -0.3 0.3", "f32[32,64] -0.3 0.3", f"f32[2,{LENGTH},32]"],
    convnet: ["f32[3,3,8,16]", "f32[4,16,16,8]"],
}
IMPORTS = {
    "from_jax": lambda function, arrays: plax.from_jax(function),
    "load": lambda function, arrays: plax.stablehlo.load(
        jax.jit(function).lower(*arrays).as_text()
    ),
}


def arrays_for(model):
    rng = generator(model.__name__)
    return [sample(spec, rng) for spec in MODELS[model]]


def tuned(function, arrays):
    return prepare(plax.make_tape(function)(*arrays), WHERE_FASTER)


def large_kernels(tape):
    ops = [op for op in operations(tape, "kernel") if any(x.type.size > 999 for x in op.operands)]
    return Counter(op.params["name"] for op in ops)


@pytest.mark.parametrize("way", ["from_jax", pytest.param("load", marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", MODELS)
def test_a_gradient_by_jax_gets_the_kernels_that_one_by_plax_does(model, way):
    arrays = arrays_for(model)
    function = IMPORTS[way](model(jax), arrays)
    imported, traced = tuned(function, arrays), tuned(model(plax), arrays)
    assert all(plan_for(op.params["name"], op.body) for op in operations(imported, "kernel"))
    assert left_to_xla(imported) <= left_to_xla(traced)
    assert large_kernels(imported).keys() == large_kernels(traced).keys()
    assert large_kernels(imported).total() <= large_kernels(traced).total() + 1
    assert max(x.type.size for op in imported.ops for x in op.results) < 4 * LENGTH**2
    want = txpr.interpret(plax.make_tape(model(plax))(*arrays), *arrays)
    assert_close(compiled(function, *arrays, target=WHERE_FASTER)(*arrays), want, 1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_exports_and_other_platforms_get_the_bodies(model):
    arrays = arrays_for(model)
    tape, with_kernels = plax.make_tape(model(plax))(*arrays), tuned(model(plax), arrays)
    assert "@plax_" in emit(with_kernels, "cpu").text
    texts = [
        *(standalone_text(with_kernels, platform) for platform in (None, "cpu")),
        *(emit(with_kernels, platform).text for platform in ("cuda", "tpu")),
        lower(tape, "cuda").text,
        jax.jit(plax.to_jax(model(plax))).lower(*arrays).as_text(),
    ]
    assert not any("@plax_" in text for text in texts)
    assert b"plax_" not in plax.stablehlo.export(model(plax), *arrays, platform="cpu")
    assert_close(
        txpr.interpret(plax.make_tape(plax.stablehlo.load(texts[0]))(*arrays), *arrays),
        txpr.interpret(tape, *arrays),
        1e-4,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", ["import plax as px", "import plax, jax as px; plax.accelerate_jax()"]
)
def test_a_fresh_process_runs_the_kernels_of_a_cached_executable(start, tmp_path):
    code = f"""
        {start}
        import os, numpy
        from lowering.runtime.compile import executable
        if os.listdir(os.environ["PLAX_CACHE_DIR"]):
            del executable._compiled
        x = numpy.ones((128, 128), "f")
        program = px.jit(lambda x: (x @ x + 1).max(1)).lower(x).compile()
        print("plax_product" in program.as_text(), numpy.asarray(program(x))[0])
    """
    runs = [python(code, PLAX_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [x.stdout for x in runs] == ["True 129.0\n"] * 2
    without = python(
        code.replace("del executable._compiled", "pass"),
        PLAX_CACHE_DIR=str(tmp_path),
        PLAX_KERNELS="0",
    )
    assert without.stdout == "False 129.0\n"
