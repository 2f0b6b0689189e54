"""Updates that read the array that they are written to."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.support import assert_same

X = np.arange(1, 37, dtype="f4").reshape(6, 6)
ONE_WINDOW = lax.ScatterDimensionNumbers((0, 1), (), (0,))

UPDATES = {
    "shifted": lambda x, i: x.at[1:].set(x[:-1]),
    "added": lambda x, i: x.at[1:].add(2 * x[:-1]),
    "reversed": lambda x, i: x.at[1:].set(x[1:][::-1]),
    "moved": lambda x, i: lax.dynamic_update_slice_in_dim(x, x[:4], i, 0),
    "through a view": lambda x, i: x.ravel().at[1:7].set(x[0]),
    "scattered": lambda x, i: lax.scatter(x, pnp.array([i]), x[:-1], ONE_WINDOW),
    "in a loop": lambda x, i: lax.fori_loop(0, 2, lambda _, y: pnp.sort(y).at[1:].set(y[:-1]), x),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_reads_the_old_elements(name):
    def function(x, i):
        return UPDATES[name](pnp.sort(x, 0), i)

    assert_same(plax.jit(function)(X, 1), function(X, 1))


def test_an_update_of_the_elements_that_it_reads_stays_in_place():
    def add_at(x, i):
        part = lax.dynamic_slice(x, (i,), (2,), allow_negative_indices=False)
        return lax.dynamic_update_slice(x, part + 1, (i,), allow_negative_indices=False)

    assert "call" not in plax.jit(add_at).lower(X[0], 1).as_text()


def test_a_barrier_may_stand_in_a_small_loop():
    def doubled(x):
        return lax.fori_loop(0, 2, lambda _, y: lax.optimization_barrier(2 * y), x)

    assert_same(plax.jit(doubled)(X), 4 * X)
