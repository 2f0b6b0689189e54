"""Every check, for every row of the table in cases/."""

import contextlib
import functools
import inspect
import itertools

import jax
import numpy as np
import pytest

import plax
from lowering.emit.emitter import LOWERING_RULES
from tests.derivatives import check_derivatives, random_like, smooth_part
from tests.support import WAYS, assert_same, checked_tape, generator, is_inexact, sample
from tests.txpr.cases import CASES
from txpr.cost import cost
from txpr.primitive import PRIMITIVES


def rows(keep=lambda case: True):
    return pytest.mark.parametrize("case", [c for c in CASES if keep(c)], ids=lambda c: c.name)


def families(keep=lambda case: True):
    """The rows of one name together."""
    by_name = {}
    for case in filter(keep, CASES):
        by_name.setdefault(case.name.rpartition("-")[0], []).append(case)
    return pytest.mark.parametrize("cases", by_name.values(), ids=by_name)


def ours(case):
    return functools.partial(case.function, plax.lax)


def arguments(case, rng=None):
    rng = rng or generator(case.name)
    return [sample(spec, rng) for spec in case.specs]


def is_smooth(case):
    arrays = arguments(case)
    results = plax.eval_shape(ours(case), *map(plax.from_numpy, arrays))
    varies = any(map(is_inexact, arrays)) and any(map(is_inexact, plax.tree.leaves(results)))
    return case.is_smooth and varies


def quickest_way(function, *args):
    """Eager, but for loops, each of whose derivatives would be compiled."""
    has_loop = any(op.name in ("scan", "while") for op in plax.make_tape(function)(*args).ops)
    return WAYS["interpreted" if has_loop else "eager"]


def compiled_together(px, functions, argument_lists):
    """The results of all the functions from one program, which XLA compiles sooner than many."""
    return px.jit(lambda lists: [f(*args) for f, args in zip(functions, lists, strict=True)])(
        argument_lists
    )


@contextlib.contextmanager
def naming(case):
    try:
        yield
    except Exception as error:
        error.add_note(f"in the row {case.name}")
        raise


@families()
def test_numpy_xla_and_jax_agree(cases):
    points = [list(map(plax.from_numpy, arguments(case))) for case in cases]
    compiled = compiled_together(plax, list(map(ours, cases)), points)
    shared = [case for case in cases if case.like_jax]
    with jax.enable_x64(True):
        functions = [functools.partial(case.function, jax.lax) for case in shared]
        jaxs = iter(compiled_together(jax, functions, list(map(arguments, shared))))
    for case, point, result in zip(cases, points, compiled, strict=True):
        with naming(case):
            eager = ours(case)(*point)
            assert_same(eager, WAYS["interpreted"](ours(case))(*point))
            assert_same(eager, result)
            if case.like_jax:
                assert_same(eager, next(jaxs))


@rows(is_smooth)
def test_derivatives_match_finite_differences_to_second_order(case):
    function, point = smooth_part(ours(case), arguments(case))
    check_derivatives(function, point, generator(case.name), way=quickest_way(function, *point))


def batched_gradient(case):
    """The function, its arguments and its results."""
    function, point = smooth_part(ours(case), arguments(case))
    weights = random_like(plax.eval_shape(function, *point), generator(case.name))
    both = plax.vmap(lambda *x: plax.vjp(function, *x)[1](weights))
    stacked = [plax.numpy.stack([x, x * 0.99]) for x in point]
    with naming(case):
        checked_tape(both, *stacked)
        return both, stacked, quickest_way(function, *point)(both)(*stacked)


@pytest.mark.slow
@families(is_smooth)
def test_batched_gradient_is_the_same_compiled(cases):
    functions, points, expected = zip(*map(batched_gradient, cases), strict=True)
    compiled = compiled_together(plax, functions, points)
    for case, got, wanted in zip(cases, compiled, expected, strict=True):
        with naming(case):
            assert_same(got, wanted, 1e-10)


@rows(lambda case: case.specs)
def test_vmap_matches_a_loop_whichever_operands_are_mapped(case):
    rng = generator(case.name)
    examples = [[plax.from_numpy(x) for x in arguments(case, rng)] for _ in range(3)]
    for axes in itertools.product((-1, None), repeat=len(case.specs)):
        columns = [
            [example[i] if axis else examples[0][i] for example in examples]
            for i, axis in enumerate(axes)
        ]
        looped = [ours(case)(*row) for row in zip(*columns, strict=True)]
        expected = plax.tree.map(lambda *x: np.stack(x), *looped)
        args = [
            plax.numpy.stack(c, -1) if axis else c[0] for c, axis in zip(columns, axes, strict=True)
        ]
        assert_same(WAYS["interpreted"](plax.vmap(ours(case), axes, axis_size=3))(*args), expected)


@pytest.mark.parametrize("name", PRIMITIVES.complete())
def test_every_primitive_has_all_its_rules(name):
    assert not inspect.isabstract(type(PRIMITIVES[name]))
    # Taking the shardings out of types, before anything is emitted, replaces each `reshard`.
    assert (name in LOWERING_RULES.complete()) == (name != "reshard")


def test_every_primitive_is_in_the_table_or_has_tests_of_its_own():
    tapes = [plax.make_tape(ours(c))(*map(plax.from_numpy, arguments(c))) for c in CASES]
    ops = [op for tape in tapes for op in tape.ops]
    assert all(cost(op).flops >= 0 for op in ops)
    elsewhere = """
        barrier call call_as checkpoint custom_jvp from_transpose linear_solve name threefry2x32
        custom_call custom_call_effect debug_callback io_callback print pure_callback watch
        extension from_transpose_rule fused_attention kernel rng_bit_generator
        all_gather all_lanes all_reduce all_to_all axis_index pcast ppermute reduce_scatter
        reshard shard_like shard_map sharding_constraint store transfer
        reduce_by reduce_window_by scatter_by sort_by verbatim verbatim_effect
        window_gather window_scatter window_winners custom_vmap dormant_check forward_rule
        padded_call
    """.split()
    built_in = {name for name, x in PRIMITIVES.items() if type(x).__module__.startswith("txpr")}
    assert built_in - {op.name for op in ops} == set(elsewhere)


def test_cost_counts_products_and_loops():
    def network(w, xs):
        return plax.lax.scan(lambda h, x: (h @ w + x, None), xs[0], xs)[0]

    tape = plax.make_tape(network)(np.ones((4, 4), "f4"), np.ones((10, 3, 4), "f4"))
    assert cost(tape.ops[-1]).flops == 10 * (2 * 3 * 4 * 4 + 3 * 4)
    assert cost(tape.ops[-1]).bytes == 4 * (16 + 12 + 120 + 12)
