"""The random programs that check the rewrites, compiled with all kernels.

Set PLAX_TEST_SEEDS to try more of each kind than the usual 22, or 88 with the slow tests.
"""

import os

import numpy as np
import pytest

import plax
import txpr
from tests.error_bounds import bounded, violations
from tests.kernels import EVERYWHERE, WHERE_FASTER, needs_kernels
from tests.large_programs import large_program
from tests.lowering.test_tuning_without_thresholds import assert_close, program_and_tape
from tests.tuning import compiled

pytestmark = needs_kernels

COUNT = int(os.environ.get("PLAX_TEST_SEEDS", "22"))
SEEDS = [*range(COUNT), *(pytest.param(x, marks=pytest.mark.slow) for x in range(COUNT, 88))]


@pytest.mark.unrecorded
@pytest.mark.parametrize("seed", SEEDS)
def test_extreme_values_differ_from_float64_by_rounding_alone(seed):
    function, draw = large_program(seed)
    args = draw()
    run = compiled(function, *args, target=EVERYWHERE if seed % 3 == 1 else WHERE_FASTER)
    wanted = bounded(plax.make_tape(function)(*args), *args)
    for got, want in zip(map(np.asarray, plax.tree.leaves(run(*args))), wanted, strict=True):
        is_wrong = violations(got, want)
        assert not is_wrong.any(), f"{got[is_wrong]} for {want.value[is_wrong]}"


@pytest.mark.parametrize("seed", SEEDS)
def test_any_steps_and_their_derivatives(seed):
    program, tape = program_and_tape(seed)
    run = compiled(program.function(), *program.arguments, target=EVERYWHERE)
    assert_close(run(*program.arguments), txpr.interpret(tape, *program.arguments))
