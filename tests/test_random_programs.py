import jax
import pytest

import plax
from tests.programs import random_program
from tests.support import WAYS, assert_same


@pytest.mark.parametrize("seed", range(80))
def test_eager_interpreted_compiled_and_jax_agree(seed):
    program, arrays = random_program(seed, length=5, transforms=seed % 4)
    with jax.enable_x64(True):
        expected = jax.jit(program(jax))(*arrays)
    for way in WAYS.values():
        assert_same(way(program(plax))(*map(plax.from_numpy, arrays)), expected, 1e-9)
