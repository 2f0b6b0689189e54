"""Tangents of integers pass through the transforms that slice their arguments."""

import numpy as np
import pytest

import plax
from plax import P, lax


def over_devices(function):
    mesh = plax.make_mesh((2,), ("i",))
    return plax.shard_map(plax.vmap(function), mesh=mesh, in_specs=P("i"), out_specs=P("i"))


def in_python(function):
    def mapped(xs):
        with plax.disable_jit():
            return lax.map(function, xs)

    return mapped


MAPS = {
    "vmap": plax.vmap,
    "pmap": plax.pmap,
    "shard_map": over_devices,
    "scan": lambda f: lambda xs: lax.map(f, xs),
    "scan in Python": in_python,
    "cond": lambda f: plax.vmap(lambda x: lax.cond(x[0][0] > 0, f, f, x)),
}


@pytest.mark.parametrize("mapping", MAPS.values(), ids=MAPS)
def test_a_gradient_with_integers_goes_out_and_in(mapping):
    def doubled(gradient):
        assert (gradient[1].shape, gradient[1].dtype) == ((3,), plax.float0)
        return 2 * gradient[0], gradient[1]

    counts = np.arange(12, dtype="int32").reshape(4, 3)
    gradient = plax.grad(lambda pair: (pair[0] * pair[1]).sum(), allow_int=True)
    slopes, empty = mapping(doubled)(mapping(gradient)((np.ones((4, 3), "float32"), counts)))
    np.testing.assert_array_equal(slopes, 2 * counts)
    assert (empty.shape, empty.dtype) == ((4, 3), plax.float0)
