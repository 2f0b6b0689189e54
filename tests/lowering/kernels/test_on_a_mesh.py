"""Kernels in a `shard_map`, and in sharded programs that plax writes as one."""

from collections import Counter

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering import pipeline
from lowering.partitioning import choice
from plax import P, lax
from tests.kernels import assert_close, kernels_everywhere, needs_kernels
from tests.sharded_programs import RandomProgram, check_on_a_mesh
from tests.support import generator, sample

pytestmark = [
    needs_kernels,
    pytest.mark.skipif(
        plax.default_backend() != "cpu" or plax.device_count() < 4, reason="needs four CPU devices"
    ),
]

constrain = lax.with_sharding_constraint
BOTH = ("a", "b")


@pytest.fixture(autouse=True)
def mesh():
    with (
        plax.set_mesh(plax.make_mesh((2, 2), BOTH, [plax.sharding.AxisType.Auto] * 2)),
        kernels_everywhere(),
    ):
        yield


def arguments(specs):
    rng = generator(str(specs))
    arrays = [sample(type, rng) for type, _ in specs]
    return arrays, [plax.device_put(x, spec) for x, (_, spec) in zip(arrays, specs, strict=True)]


def lowered(function, args, **options):
    return plax.jit(lambda *args: function(*args), **options).lower(*args)


def checked(function, *specs, tolerance=1e-5):
    """The executable, which has kernels and gives what the interpreter does, and its arguments."""
    arrays, args = arguments(specs)
    program = lowered(function, args)
    assert "@plax_" in program.as_text()
    compiled = program.compile()
    assert_close(
        compiled(*args), txpr.interpret(plax.make_tape(function)(*args), *arrays), tolerance
    )
    return compiled, args


def traffic(compiled):
    return sum(x.bytes * (x.times or 1) for x in compiled.collectives())


def block(embedding, qkv, out, scale, tokens):
    x = constrain(embedding[tokens], P("a"))
    h = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1) * scale
    q, k, v = pnp.split((h @ qkv).reshape(*x.shape[:2], 2, -1), 3, -1)
    x = x + plax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
    scores = plax.nn.log_softmax(x @ embedding.T)
    return -pnp.take_along_axis(scores, tokens[..., None], -1).mean()


def transformer(*specs):
    types = [
        "f32[32,16] -1 1",
        "f32[16,48] -0.3 0.3",
        "f32[16,16] -0.3 0.3",
        "f32[16]",
        "i32[4,12] 0 32",
    ]
    return plax.grad(block, (0, 1, 2, 3)), *zip(types, [*specs, P("a")], strict=True)


def convnet(w, x):
    y = lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    y = plax.nn.relu((y - y.mean((0, 1, 2))) * lax.rsqrt(y.var((0, 1, 2)) + 1))
    return (lax.reduce_window(y, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME") ** 2).sum()


def recurrent(w, xs):
    return lax.scan(lambda h, x: (pnp.tanh(h @ w + x), None), xs[0], xs)[0].sum()


def dropout(w, x):
    return pnp.where(plax.random.bernoulli(plax.random.key(0), 0.5, x.shape), x @ w, 0).sum()


def until_small(w, x):
    x = lax.while_loop(lambda x: (x * x).sum() > 1, lambda x: 0.1 * x @ w, x)
    return lax.cond(x.sum() > 0, lambda: x.T @ x, lambda: -w)


def partly_manual(w, x):
    shifted = plax.shard_map(
        lambda x: lax.ppermute(x, "a", [(0, 1)]), out_specs=P("a"), in_specs=P("a")
    )
    return shifted(x @ w) @ w


W, ROWS = ("f32[16,16]", P()), ("f32[32,16]", P(BOTH))
PROGRAMS = {
    "data": transformer(P(), P(), P(), P()),
    "fsdp": transformer(P(None, "a"), P("a"), P("a"), P("a")),
    "tensor": transformer(P(), P(None, "b"), P("b"), P()),
    "all three": transformer(P(None, "a"), P("a", "b"), P("b", "a"), P()),
    "convnet": (plax.grad(convnet), ("f32[3,3,4,8]", P()), ("f32[4,6,6,4]", P(BOTH))),
    "recurrent": (
        plax.grad(recurrent),
        ("f32[16,16] -0.3 0.3", P()),
        ("f32[5,8,16]", P(None, "b")),
    ),
    "dropout": (plax.grad(dropout), W, ROWS),
    "loop and branch": (until_small, W, ROWS),
    "a shard_map inside": (partly_manual, W, ("f32[32,16]", P("a"))),
    "sharded table": (
        plax.value_and_grad(lambda table, rows: pnp.tanh(table[rows]).sum()),
        ("f32[256,16]", P(BOTH)),
        ("i32[24] -9 300", P()),
    ),
}


QUICK = ("all three", "loop and branch", "sharded table")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else [pytest.mark.slow]) for x in PROGRAMS]
)
def test_a_sharded_program_has_kernels_and_communicates_no_more(name, option):
    compiled, args = checked(*PROGRAMS[name])
    option("tuning", False)
    by_xla = lowered(PROGRAMS[name][0], args).compile()
    assert traffic(compiled) <= traffic(by_xla)
    assert compiled.output_shardings == by_xla.output_shardings


def test_a_gradient_that_a_loop_adds_up_is_summed_over_devices_once():
    compiled, _ = checked(*PROGRAMS["recurrent"])
    assert [(x.kind, x.bytes, x.times) for x in compiled.collectives()] == [("all_reduce", 1024, 1)]


def test_a_total_counts_its_start_once():
    def total(start, xs):
        return lax.scan(lambda total, x: (total + x.T @ x, None), start, xs)[0]

    checked(total, W, ("f32[3,8,16]", P(None, BOTH)))


def test_narrow_terms_are_added_in_float32():
    x = plax.device_put(
        pnp.array([[256, 1], [0, 0], [-256, 0], [0, 0]], "bfloat16").ravel(), P("a")
    )
    assert [float(y) for y in plax.jit(lambda x: (x.sum(), x @ pnp.ones_like(x)))(x)] == [1, 1]


def test_a_manual_body_has_kernels():
    def step(w, x):
        gradient = plax.grad(lambda w: plax.nn.softmax(x @ w).max(1).sum())(w)
        return pnp.tanh(gradient) + lax.psum(x.T @ x, BOTH)

    checked(plax.shard_map(step, in_specs=(P(), P(BOTH)), out_specs=P()), W, ROWS)


def test_a_body_that_is_manual_over_part_of_the_mesh_has_none():
    function = plax.shard_map(
        pnp.matmul, in_specs=(P("a"), P()), out_specs=P("a"), axis_names={"a"}
    )
    assert "@plax_" not in lowered(function, arguments([ROWS, W])[1]).as_text()


def test_each_device_keeps_the_order_of_its_effects():
    seen = []

    def note(x, step):
        plax.debug.callback(lambda i, _: seen.append((int(i), step)), lax.axis_index(BOTH), x)

    @plax.shard_map(in_specs=(P(), P(BOTH)), out_specs=P())
    def function(w, x):
        total = lax.psum(pnp.tanh(x @ w).sum(0), BOTH)
        note(total, 0)
        note(pnp.exp(x), 1)
        return total

    plax.jit(function)(*arguments([W, ROWS])[1])
    assert sorted(seen, key=lambda x: x[0]) == [(i, step) for i in range(4) for step in range(2)]


def test_a_print_happens_once_and_sees_the_whole_array(capsys):
    def function(w, x):
        plax.debug.print("{} {}", (x @ w).sum(), (x @ w)[:, 0])
        return x @ w

    args = plax.device_put((pnp.ones((2, 2)), pnp.arange(8.0).reshape(4, 2)), (P(), P(BOTH)))
    program = lowered(function, args)
    assert "@plax_" in program.as_text()
    program.compile()(*args)
    assert capsys.readouterr().out == "56.0 [ 1.  5.  9. 13.]\n"


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: pnp.roll(x @ w, 1, 0),
        lambda w, x: constrain(constrain(x @ w, P(BOTH)), P(None, BOTH)),
        lambda w, x: pnp.sort(x @ w, 0),
        lambda w, x: lax.scan(lambda h, row: (h @ w + row, None), w[0], x)[0],
    ],
)
def test_a_program_that_needs_other_communication_is_left_to_xla(function):
    assert "manual_computation" not in lowered(function, arguments([W, ROWS])[1]).as_text()


@pytest.mark.parametrize("spec", [P(), P("a")])
def test_a_donated_weight_is_updated_in_place(spec):
    def step(w, moment, x):
        moment = 0.9 * moment + plax.grad(lambda w: pnp.tanh(x @ w @ w).sum())(w)
        return w - moment, moment

    _, args = arguments([("f32[128,128]", spec)] * 2 + [("f32[256,128]", P("a"))])
    program = lowered(step, args, donate_argnums=(0, 1))
    assert program.as_text().count("tf.aliasing_output") == 2
    assert " copy(" not in program.compile().as_text().partition("ENTRY")[2]


@pytest.mark.slow
def test_random_programs(monkeypatch):
    """With gathers allowed anywhere, so that plax partitions nearly all."""
    partitioned, verdicts = pipeline._partitioned, Counter()

    def counted(tape, *args):
        txpr.verify(result := partitioned(tape, *args))
        verdicts[result is not tape] += 1
        return result

    monkeypatch.setattr(choice, "_NEGLIGIBLE_BYTES", 2**30)
    monkeypatch.setattr(pipeline, "_partitioned", counted)
    with plax.set_mesh(None):
        for seed in range(40):
            check_on_a_mesh(RandomProgram(seed))
    assert verdicts[True] > 2 * verdicts[False]
