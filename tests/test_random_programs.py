"""Set PLAX_TEST_SEEDS to try more programs than the usual 60, and half as many nested ones."""

import os

import jax
import pytest

import plax
import txpr
from lowering.pipeline import stages
from lowering.target import Target
from tests.derivatives import check_derivatives
from tests.programs import random_program
from tests.support import WAYS, assert_same, generator

SEEDS = int(os.environ.get("PLAX_TEST_SEEDS", "60"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_eager_interpreted_compiled_and_jax_agree(seed):
    program, arrays = random_program(seed, length=5, transforms=seed % 4)
    with jax.enable_x64(True):
        expected = jax.jit(program(jax))(*arrays)
    for way in WAYS.values():
        assert_same(way(program(plax))(*map(plax.from_numpy, arrays)), expected, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_nested_regions_agree_with_jax_and_with_finite_differences(seed):
    program, arrays = random_program(seed, length=1, transforms=seed % 4, depth=2 + (seed % 4 < 2))
    point = [plax.from_numpy(x) for x in arrays]
    with jax.enable_x64(True):
        expected = jax.jit(program(jax))(*arrays)
    for way in WAYS.values():
        assert_same(way(program(plax))(*point), expected, 1e-9)
    for _, tape in stages(plax.make_tape(program(plax))(*point), Target("cpu")):
        assert txpr.parse(str(tape)) == tape
    if seed % 4 < 3:
        function = plax.jit(lambda *x: [program(plax)(*x)])
        check_derivatives(function, point, generator(str(seed)), 1, WAYS["interpreted"])
