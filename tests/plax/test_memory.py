"""`checkpoint` and `chunk_size`, by what they keep and by XLA's own figures."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import checkpoint, checkpoint_name, grad, jit, lax, vmap
from plax import checkpoint_policies as policies
from tests.support import WAYS, assert_same

each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
W, X = np.random.default_rng(0).uniform(-1, 1, (2, 4, 4)).astype("f4")


def scratch(function, *shapes):
    args = [plax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    return jit(function).lower(*args).compile().memory_analysis().temp_size_in_bytes


def block(w, x):
    for _ in range(6):
        x = pnp.tanh(x @ w)
    return x


@pytest.mark.cpu
@pytest.mark.parametrize("is_loop", [False, True])
def test_checkpoints_cut_scratch_memory(is_loop):
    def loss(layer, ws, x):
        if is_loop:
            return lax.scan(lambda x, w: (layer(w, x), None), x, ws)[0].sum()
        for w in ws:
            x = layer(w, x)
        return x.sum()

    plain, recomputing = (
        scratch(grad(lambda *args, f=f: loss(f, *args)), (12, 32, 32), (2048, 32))
        for f in (block, checkpoint(block))
    )
    assert recomputing < plain / 2.5


def layer(w, x):
    hidden = checkpoint_name(pnp.sin(jit(pnp.matmul)(x, w)), "hidden")
    return pnp.sin(checkpoint_name(pnp.sin(hidden), "late")).sum()


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        (None, 0),
        (policies.dots_saveable, 1),
        (policies.dots_with_no_batch_dims_saveable, 1),
        (policies.save_only_these_names("hidden", "late"), 2),
        (policies.save_any_names_but_these("late"), 1),
        (
            policies.save_from_both_policies(
                policies.dots_saveable, policies.save_only_these_names("late")
            ),
            2,
        ),
        (policies.everything_saveable, 3),
        (lambda primitive, *types, **params: primitive.name == "dot_general", 1),
    ],
)
def test_a_policy_says_what_is_kept(policy, kept):
    function = checkpoint(layer, policy=policy)
    saved = plax.tree.leaves(plax.vjp(function, W, X)[1])
    assert sum(not (np.array_equal(x, W) or np.array_equal(x, X)) for x in saved) == kept
    for way in WAYS.values():
        assert_same(way(grad(function, (0, 1)))(W, X), grad(layer, (0, 1))(W, X))


@each_way
def test_recomputing_repeats_no_effect(way, capsys):
    calls = []

    @checkpoint
    def f(x):
        plax.debug.print("forward")
        noise = plax.io_callback(lambda: (calls.append(1), np.float32(3))[1], x)
        return lax.scan(
            lambda c, _: (plax.debug.print("step") or pnp.sin(c), None), x * noise, length=1
        )[0]

    assert way(grad(checkpoint(f)))(np.float32(0)) == 3
    assert (capsys.readouterr().out.split(), calls) == (["forward", "step"], [1])


def test_checkpointed_functions_take_static_values_and_python_control_flow():
    @checkpoint(static_argnums=1)
    def f(x, power, mode="on"):
        return x**power if mode == "on" and x > 0 else x

    assert grad(f)(3.0, 2) == 6


@pytest.mark.cpu
def test_chunks_cut_scratch_memory_tenfold():
    def network(x, first, second):
        return pnp.tanh(x @ first) @ second

    whole, chunked = (
        scratch(vmap(network, (0, None, None), chunk_size=n), (1000, 256), (256, 1024), (1024, 256))
        for n in (None, 16)
    )
    assert chunked < whole / 10


@pytest.mark.cpu
@pytest.mark.parametrize("transform", [plax.jacfwd, plax.jacrev, plax.hessian])
def test_chunks_cut_the_scratch_memory_of_a_jacobian(transform):
    def f(x):
        y = pnp.sin(pnp.tanh(pnp.outer(x, x[:32])) @ pnp.cos(pnp.outer(x[:32], x[:128]))).sum(1)
        return y @ y if transform is plax.hessian else y

    whole, chunked = (scratch(transform(f, chunk_size=n), (1000,)) for n in (None, 16))
    assert chunked < whole / 10


@each_way
@pytest.mark.parametrize("size", [0, 1, 3, 4, 7])
def test_any_length_can_be_chunked(way, size, capsys):
    def f(w, x):
        plax.debug.print("once")
        plax.debug.print("each {}", x[0])
        return pnp.sin(x @ w), w.sum(), 2

    def run(chunk_size):
        mapped = vmap(f, (None, 1), (1, None, 0), chunk_size=chunk_size)
        both = plax.value_and_grad(lambda w, x: (mapped(w, x)[0] ** 2).sum(), (0, 1))
        xs = np.arange(4 * size, dtype="f4").reshape(4, size) / 8
        return way(mapped)(W, xs), way(both)(W, xs), capsys.readouterr().out

    (*chunked, printed), (*whole, expected) = run(3), run(None)
    assert_same(chunked, whole)
    assert printed == expected


def test_a_bounded_loop_keeps_nothing_for_each_step_that_is_the_same_in_all():
    def loss(w, x):
        def step(state):
            return state[0] + 1, pnp.tanh(state[1] @ (2 * w).T)

        return lax.while_loop(lambda state: state[0] < 11, step, (0, x), max_steps=200)[1].sum()

    assert scratch(grad(loss), (128, 128), (128,)) < 10 * 128 * 128 * 4

    def unrolled(w, x):
        for _ in range(11):
            x = pnp.tanh(x @ (2 * w).T)
        return x.sum()

    assert_same(jit(grad(loss))(W / 2, X[0]), grad(unrolled)(W / 2, X[0]))


def test_a_kept_checkpoint_sees_what_has_changed():
    scale, weight = 2.0, pnp.ones(())
    steered = plax.checkpoint(lambda x: 3 * x if x > 0 else -x)
    steered_within = plax.checkpoint(lambda x: x * plax.grad(lambda y: y if y > 0 else -y)(x))
    scaled = plax.checkpoint(lambda x: scale * x)
    weighted = plax.checkpoint(lambda x, w: weight * w * x)
    assert [plax.grad(steered)(x) for x in (1.0, -1.0)] == [3, -1]
    assert [plax.grad(steered_within)(x) for x in (1.0, -1.0)] == [1, -1]
    assert (plax.grad(scaled)(1.0), plax.grad(weighted)(1.0, weight)) == (2, 1)
    scale, weight = 5.0, 4 * weight
    assert (plax.grad(scaled)(1.0), plax.grad(weighted)(1.0, pnp.ones(()))) == (5, 4)


def test_clear_caches_forgets_eager_programs_and_checkpoints(option, caplog):
    traces, large = [], pnp.asarray(np.ones(2**18 + 7, "f4"))
    f = plax.checkpoint(lambda x: (traces.append(x), pnp.sin(x))[1])
    option("log_compiles", True)
    for _ in range(2):
        plax.clear_caches()
        for _ in range(2):
            plax.grad(f)(1.0), pnp.sin(large)
    assert len(traces) == caplog.text.count("Compiling sin") == 2
