"""Checking programs with native kernels against the interpreter."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

import plax
import txpr
from lowering.kernels.library import has_kernels
from lowering.kernels.plan import plan_for
from lowering.pipeline import prepare
from lowering.target import Target
from tests.support import is_inexact
from tests.tuning import compiled, operations

needs_kernels = pytest.mark.skipif(not has_kernels(), reason="the native kernels are absent")

EVERYWHERE = Target("cpu", has_kernels=True, has_thresholds=False)
WHERE_FASTER = Target("cpu", has_kernels=True)


def kernels_everywhere():
    """A context in which programs are compiled for `EVERYWHERE`, on a mesh too."""

    def target_for(platform, is_partitioned):
        return dataclasses.replace(EVERYWHERE, is_partitioned=is_partitioned)

    return mock.patch("lowering.pipeline.target_for", target_for)


def kernels(tape, name="tiles"):
    return [op for op in operations(tape, "kernel") if op.params["name"] == name]


def left_to_xla(tape):
    """The names of the operations outside kernels, but for those that cost nothing."""
    inner = [x for op in tape.ops if op.name != "kernel" for y in op.tapes for x in left_to_xla(y)]
    return {op.name for op in tape.ops if not op.regions and op.name != "reshape"} | set(inner)


def assert_close(got, want, tolerance):
    """The same NaNs and infinities, and the rest within `tolerance` of the largest element."""
    for x, y in zip(map(np.asarray, plax.tree.leaves(got)), want, strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        if not is_inexact(y):
            np.testing.assert_array_equal(x, y)
            continue
        x, y = x.astype(np.float64), y.astype(np.float64)
        scale = np.abs(y[np.isfinite(y)]).max(initial=1)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * scale)


def checked(function, *arrays, target=EVERYWHERE, tolerance=0):
    """The tuned tape of `function`, whose kernels all have plans and give what their bodies do."""
    args = [plax.from_numpy(x) for x in arrays]
    tape = plax.make_tape(function)(*args)
    tuned = prepare(tape, target)
    txpr.verify(tuned)
    assert all(plan_for(op.params["name"], op.body) for op in operations(tuned, "kernel"))
    with np.errstate(all="ignore"):
        expected = txpr.interpret(tape, *arrays)
        assert_close(txpr.interpret(tuned, *arrays), expected, tolerance)
    assert_close(compiled(function, *args, target=target)(*args), expected, tolerance)
    return tuned


def with_gradient(function):
    """`function`, and its gradients for a cotangent that must wait for all of its result."""

    def both(*args):
        result, pullback = plax.vjp(function, *args)
        return result, pullback(plax.numpy.flip(result).clip(-2, 2))

    return both
