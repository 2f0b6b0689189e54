"""`jax.core.Tracer`, by which a library learns whether it is being traced."""

import jax

import plax
from plax._as_jax import finder  # noqa: F401
from plax._as_jax.registry import NAMES


def test_an_array_made_under_jit_is_a_tracer_as_in_jax():
    def answers(lib, tracer):
        seen, outside = [], lib.numpy.ones(())

        def look(x):
            seen.append([isinstance(y, tracer) for y in (x, lib.numpy.ones(()), outside, 1.0)])
            return x

        for transform in lib.jit, lib.grad, lambda f: f, lambda f: lib.jit(lib.grad(f)):
            transform(look)(lib.numpy.zeros(()))
        return seen

    assert answers(plax, NAMES["jax.core"]["Tracer"]) == answers(jax, jax.core.Tracer)
