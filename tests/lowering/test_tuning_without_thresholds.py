"""Small random programs, on a target where a rewrite applies wherever it is legal.

Their elements are small integers, so the order of a sum changes nothing. Set PLAX_TEST_SEEDS to try
more programs than the usual 150.
"""

import os

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.pipeline import prepare
from lowering.tuning.driver import _Walk, run_phase
from lowering.tuning.table import REWRITES
from tests import random_steps as steps
from tests.programs import random_program
from tests.sharded_programs import RandomProgram
from tests.support import assert_same
from tests.tuning import NO_THRESHOLDS, compiled, rewritten
from txpr.passes.inline import inline
from txpr.passes.prune import prune
from txpr.passes.simplify import simplify
from txpr.tape import use_counts

SEEDS = int(os.environ.get("PLAX_TEST_SEEDS", "150"))


def outer_product(draw, x):
    """Of a row of `x` and another array, with batch axes or none, and with axes in any order."""
    row = x.ravel()[:6]
    batch = draw.choice([(), (1,), (3,), (2, 2)])
    a = row * draw.floats([*batch, 1])
    b = draw.floats([*batch, draw.between(1, 4)])
    g = draw.choice(
        [lambda: a[..., None] * b[..., None, :], lambda: a[..., None] @ b[..., None, :]]
    )()
    return g.transpose(draw.order(g.ndim)) if draw.chance() else g


def scaling(draw, x):
    s = draw.floats([size if draw.chance(0.3) else 1 for size in x.shape])
    forms = [
        lambda: x * s,
        lambda: -x / 2**s,
        lambda: abs(x) + 0,
        lambda: x**2,
        lambda: pnp.where(s > 0, x * s, x),
        lambda: pnp.where(s > 0, draw.floats(s.shape), x),
        lambda: pnp.nan_to_num(plax.lax.stop_gradient(x / s), nan=5, posinf=6, neginf=-6),
        lambda: x.ravel() * pnp.broadcast_to(s, x.shape).ravel(),
    ]
    return draw.choice(forms)()


def reduction(draw, x):
    axes = draw.subset(range(x.ndim))
    forms = [
        lambda: x.sum(axes),
        lambda: pnp.round(pnp.linalg.vector_norm(plax.lax.stop_gradient(x), axis=axes) ** 2 / 7),
        lambda: pnp.tensordot(draw.floats([x.shape[i] for i in axes]), x, (range(len(axes)), axes)),
        lambda: pnp.vdot(x, x),
    ]
    return draw.choice(forms)()


def reduced_outer_product(draw, x):
    x = outer_product(draw, x)
    moves = [steps.reshape, steps.transpose, lambda draw, x: pnp.concatenate([x, -x], draw.axis(x))]
    for _ in range(draw.between(0, 3)):
        x = draw.choice([scaling, scaling, *moves])(draw, x)
    return reduction(draw, x)


def product(draw, x):
    """In float32 or bfloat16, with axes in any order, of which some may have size 1."""
    batch, summed, rows, columns = (draw.choice([(), (1,), (2,), (5,), (3, 2)]) for _ in range(4))
    dtype, shared = draw.choice(["float32", "bfloat16"]), len(batch) + len(summed)
    operands, axes = [], []
    for free in (rows, columns):
        order = draw.order(shared + len(free))
        y = plax.lax.stop_gradient(draw.floats([*batch, *summed, *free]))
        operands.append(y.astype(dtype).transpose(order))
        axes.append([order.index(axis) for axis in range(shared)])
    numbers = [y[len(batch) :] for y in axes], [y[: len(batch)] for y in axes]
    return plax.lax.dot_general(*operands, numbers).T.astype("float32") + x.sum()


def stencil(draw, x):
    x = pnp.tile(x.ravel()[:5], (2, draw.between(1, 3)))
    return sum(pnp.roll(x, draw.between(-2, 2), -1) * i for i in range(1, 4))


# Some programs are of any steps, and the others of what some rewrite is about.
STEPS = [
    [reduced_outer_product],
    steps.STEPS,
    [product, product, stencil],
    steps.STEPS,
    [reduced_outer_product],
]


def program_and_tape(seed):
    chosen = STEPS[seed % len(STEPS)]
    program = RandomProgram(seed, chosen, 4 if chosen is steps.STEPS else 1)
    return program, plax.make_tape(program.function())(*program.arguments)


def assert_close(got, want):
    for x, y in zip(got, want, strict=True):
        scale = np.abs(np.nan_to_num(np.asarray(y), posinf=0, neginf=0)).max(initial=1)
        assert_same(np.asarray(x) / scale, np.asarray(y) / scale)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_all_rewrites_together_and_each_alone(seed):
    program, tape = program_and_tape(seed)
    args, tape = program.arguments, simplify(inline(tape))
    expected = txpr.interpret(tape, *args)
    last = rewritten(tape, NO_THRESHOLDS)[1]
    assert last == prepare(tape, NO_THRESHOLDS)
    assert_close(txpr.interpret(last, *args), expected)
    for rewrite in REWRITES["cpu"]:
        if (alone := run_phase(tape, [rewrite], NO_THRESHOLDS)) is not tape:
            txpr.verify(alone)
            assert_close(txpr.interpret(alone, *args), expected)
    if seed % 11 == 0:
        assert_close(compiled(program.function(), *args, target=NO_THRESHOLDS)(*args), expected)


@pytest.mark.parametrize("seed", range(SEEDS // 5))
def test_nested_regions_and_their_derivatives(seed):
    program, arrays = random_program(seed, length=2, transforms=seed % 3, depth=1 + seed % 2)
    tape = plax.make_tape(program(plax))(*map(plax.from_numpy, arrays))
    last = prepare(tape, NO_THRESHOLDS)
    txpr.verify(last)
    assert_same(txpr.interpret(last, *arrays), txpr.interpret(tape, *arrays), 1e-9)


@pytest.mark.parametrize("seed", range(SEEDS // 5))
def test_use_counts_stay_those_of_the_rewritten_tape(seed, monkeypatch):
    walks = []

    def run(walk, run=_Walk.run):
        walks.append((walk._graph, walk._ops))
        return run(walk)

    monkeypatch.setattr(_Walk, "run", run)
    prepare(program_and_tape(seed)[1], NO_THRESHOLDS)
    assert walks
    for graph, ops in walks:
        tape = txpr.Tape("walked", graph.tape.inputs, ops, map(graph.current, graph.tape.outputs))
        live = txpr.Tape(tape.name, tape.inputs, filter(graph.is_needed, tape.ops), tape.outputs)
        assert len(live.ops) == len(prune(tape).ops)
        values = [*tape.inputs, *(x for op in tape.ops for x in op.results)]
        assert [graph.uses(x) for x in values] == [use_counts(live)[x] for x in values]
