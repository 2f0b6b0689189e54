"""Running a tape padded, with the worst values in the padding."""

import contextlib
from unittest import mock

import numpy as np

import plax
import txpr
from plax.cli.transforms import function_of
from txpr.passes.pad.capacities import InputAxes
from txpr.passes.pad.guesses import Guesses
from txpr.passes.pad.series import TapeSeries
from txpr.types import KINDS, bounds


def with_garbage(array, shape, rng):
    """`array` at the start of one of this `shape`, which is otherwise NaN, or wild integers."""
    kind = KINDS[array.dtype]
    if kind in "fc":
        whole = np.full(shape, np.nan, array.dtype)
    elif kind == "k":
        whole = np.zeros(shape, array.dtype)
    else:
        whole = rng.choice(np.array([0, 1, *bounds(array.dtype)], array.dtype), shape)
    whole = np.asarray(whole)
    whole[tuple(map(slice, array.shape))] = array
    return whole


def guessing_at_random(rng):
    """A context in which the pass takes any size or number to vary, or not, by chance."""
    return mock.patch.object(Guesses, "guess", lambda *_: rng.random() < 0.5)


def compiled(tape, *arrays):
    return plax.tree.leaves(plax.jit(function_of(tape))(*map(plax.from_numpy, arrays)))


def run_padded(tape, arrays, varying, rng, run=txpr.interpret, is_wild=False):
    """The outputs of `tape`, by way of its padded form."""
    series = TapeSeries(lambda sizes, _: tuple(size + int(rng.integers(4)) for size in sizes))
    with guessing_at_random(rng) if is_wild else contextlib.nullcontext():
        padded, extras, _handles = series.pad(tape, InputAxes(varying))
    txpr.verify(padded)
    pairs = zip([*arrays, *(x.to_numpy() for x in extras)], padded.inputs, strict=True)
    results = run(padded, *(with_garbage(np.asarray(x), own.shape, rng) for x, own in pairs))
    pairs = zip(results, tape.outputs, strict=True)
    return [np.asarray(x)[tuple(map(slice, own.shape))] for x, own in pairs]


def some_axes(arrays, rng):
    """For each array some axes, of which there is at least one if any array has one."""
    every = [(i, axis) for i, x in enumerate(arrays) for axis, n in enumerate(np.shape(x)) if n]
    chosen = [x for x in every if rng.random() < 0.5] or every[-1:]
    return [tuple(axis for k, axis in chosen if k == i) for i in range(len(arrays))]
