"""The padding pass gives the same values whatever it pads, and whatever is in the padding.

Set PLAX_TEST_SEEDS to try more random programs.
"""

import contextlib
import functools
import os

import numpy as np
import pytest

import plax
import txpr
from tests.kernels import has_kernels, kernels_everywhere
from tests.padding import compiled, run_padded, some_axes
from tests.programs import random_program
from tests.sharded_programs import RandomProgram
from tests.support import assert_same, generator, sample
from tests.txpr.cases import CASES
from txpr.axes import CannotPadError
from txpr.primitive import Primitive

SEEDS = int(os.environ.get("PLAX_TEST_SEEDS", "60"))
# Those that have a rule of their own, which refuses some axes.
LIMITED = {"lu", "qr", "pivots_to_permutation", "gather", "scatter", "grouped_dot", "grouped_outer"}


def check(function, arrays, rng, tries, run=txpr.interpret, tolerance=None):
    """Compare some paddings of `function` with the interpreter, and count those that it allows."""
    tape = plax.make_tape(function)(*map(plax.from_numpy, arrays))
    expected, count = txpr.interpret(tape, *arrays), 0
    for attempt in range(tries):
        if not any(varying := some_axes(arrays, rng)):
            break
        try:
            results = run_padded(tape, arrays, varying, rng, run, is_wild=attempt % 2 == 1)
        except CannotPadError as error:
            has_no_rule = type(error.op.primitive).pad_op is Primitive.pad_op
            assert (has_no_rule or error.op.name in LIMITED) and error.__cause__ is None
        else:
            assert_same(results, expected, tolerance)
            count += 1
    return count


def test_every_row_of_the_table_of_primitives():
    padded = 0
    for case in CASES:
        rng = generator(case.name)
        arrays = [sample(spec, rng) for spec in case.specs]
        try:
            padded += check(functools.partial(case.function, plax.lax), arrays, rng, 4) > 0
        except Exception as error:
            error.add_note(f"in the row {case.name}")
            raise
    assert padded > 0.7 * len(CASES)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_random_operations_and_their_gradients(seed):
    program = RandomProgram(seed)
    check(program.function(), program.arguments, np.random.default_rng(seed), 4)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_random_transforms_and_regions(seed):
    program, arrays = random_program(seed, length=3, transforms=seed % 3, depth=seed % 2)
    assert check(program(plax), list(arrays), np.random.default_rng(seed), 2, tolerance=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_random_operations_compiled(seed):
    """Half of them with every rewrite and kernel that can apply, whatever the sizes."""
    program = RandomProgram(10_000 + seed)
    with kernels_everywhere() if has_kernels() and seed % 4 < 2 else contextlib.nullcontext():
        check(program.function(), program.arguments, np.random.default_rng(seed), 1, compiled)
