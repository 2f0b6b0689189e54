import tracemalloc

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from plax import lax
from tests.programs import random_program
from tests.support import assert_same
from txpr.passes.inline import inline
from txpr.passes.prune import prune
from txpr.passes.reverse import linearize
from txpr.passes.simplify import simplify
from txpr.passes.split import split

X = np.ones((2, 3), "f4")


def names(tape):
    return [op.name for op in tape.ops]


@pytest.mark.parametrize("seed", range(100, 130))
def test_passes_keep_a_tape_valid_and_its_results(seed):
    program, arrays = random_program(seed, transforms=seed % 3)
    tape = plax.make_tape(program(plax))(*map(plax.from_numpy, arrays))
    expected = txpr.interpret(tape, *arrays)
    for changed in (prune(tape), simplify(tape), inline(tape), simplify(inline(tape))):
        txpr.verify(changed)
        assert_same(txpr.interpret(changed, *arrays), expected)

    parts = split(tape, (False, True))
    txpr.verify(parts.known)
    txpr.verify(parts.unknown)
    saved = [*txpr.interpret(parts.known, arrays[0]), *[arrays[0]] * parts.reread[0]]
    assert_same(txpr.interpret(parts.unknown, *saved, arrays[1]), expected)


def test_simplify_shares_work_and_cancels():
    def function(x):
        return pnp.sin(x.T.T.reshape(6).reshape(2, 3) * 1) + pnp.sin(x) * (pnp.ones(()) + 1)

    assert names(simplify(plax.make_tape(function)(X))) == ["sin", "mul", "add"]


@pytest.mark.parametrize("reduce", ["max", "min", "any", "all"])
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 2), (0, 1, 2)])
def test_simplify_reduces_an_array_and_not_its_copies(reduce, axes):
    x = np.array([[0], [-1], [2]], np.int32 if reduce in ("max", "min") else bool)

    def function(x, numpy=plax.numpy):
        return getattr(numpy, reduce)(numpy.broadcast_to(x, (4, 3, 5)), axes)

    tape = simplify(plax.make_tape(function)(x))
    assert all(y.type.size < 4 * 3 * 5 for op in tape.ops for y in op.results)
    np.testing.assert_array_equal(txpr.interpret(tape, x)[0], function(x, np), strict=True)


def test_prune_reaches_into_loops_and_keeps_effects():
    def function(x):
        plax.debug.print("{}", pnp.cos(x))
        (kept, _), _ = lax.scan(lambda c, r: ((c[0] + r, pnp.exp(c[1])), -r), (x[0], x[0]), x)
        return kept

    tape = prune(plax.make_tape(function)(X))
    assert names(tape)[:2] == ["cos", "print"]
    assert names(tape.ops[-1].regions[0]) == ["add"]


def test_a_loop_saves_what_does_not_change_once():
    def function(w, xs):
        return lax.scan(lambda h, x: (pnp.tanh(pnp.exp(w) @ h * x), None), xs[0], xs)[0]

    tape = plax.make_tape(function)(np.ones((8, 8)), np.ones((100, 8)))
    forward = linearize(tape, (True, True), (True,)).forward
    assert {x.shape for x in forward.outputs} == {(8,), (8, 8), (100, 8)}


def test_the_policy_of_split_decides_what_is_computed_again():
    tape = plax.make_tape(lambda a, b: pnp.sin(pnp.exp(a)) * b)(X, X)
    assert names(split(tape, (False, True)).unknown) == ["mul"]
    assert names(split(tape, (False, True), is_saved=lambda op: False).unknown) == names(tape)


def test_backward_operations_point_at_their_forward_lines():
    def function(x):
        y = pnp.sin(x)
        return pnp.log(y)

    first = function.__code__.co_firstlineno
    tape = plax.make_tape(plax.grad(function))(1.0)
    lines = {op.name: op.source.line - first for op in tape.ops}
    assert lines == {"sin": 1, "cos": 1, "mul": 1, "log": 2, "div": 2}


def test_a_program_without_select_pays_nothing_for_masks():
    tape = plax.make_tape(plax.grad(lambda x: pnp.tanh(x @ x.T)[1:].sum()))(X)
    assert not any(x.dtype == bool for op in tape.ops for x in op.results)


def test_memory_is_linear_in_the_length_of_a_tape():
    def peak(length):
        def chain(x):
            for _ in range(length):
                x = pnp.sin(x)
            return x

        tracemalloc.start()
        try:
            plax.jit(plax.grad(chain)).lower(1.0).as_text()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3_000) < 12 * peak(300)
