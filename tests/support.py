"""Ways to run a function, and to compare the results."""

import functools
import os
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import numpy as np

import plax
import txpr
from txpr.text.types import parse_type
from txpr.types import KINDS

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

# A few units in the last place, as transcendentals and the order of a sum differ between libraries.
TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 2e-5, "float64": 1e-12}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def sample(spec, rng):
    """An array for a spec such as "f32[2,3]" or "f32[2,3] 0.5 2", which gives a range."""
    if not isinstance(spec, str):
        return np.asarray(spec)
    text, *limits = spec.split()
    type = parse_type(text)
    low, high = (
        map(float, limits) if limits else {"u": (0, 9), "i": (-9, 9)}.get(type.kind, (-2, 2))
    )
    values = rng.uniform(low, high, type.shape)
    if type.kind == "b":
        return np.asarray(values > 0)
    if type.kind == "c":
        values = values + 1j * rng.uniform(low, high, type.shape)
    return np.asarray(values if type.is_inexact else np.floor(values)).astype(type.dtype)


def is_inexact(array):
    return KINDS.get(array.dtype, "") in ("f", "c")


def assert_same(got, want, tolerance=None):
    """The same structure, types and values: exactly for integers, and closely for floats."""
    got, want = plax.tree.leaves(got), plax.tree.leaves(want)
    assert len(got) == len(want)
    for a, b in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if is_inexact(a):
            slack = TOLERANCES[a.dtype.name] if tolerance is None else tolerance
            wide = np.complex128 if KINDS[a.dtype] == "c" else np.float64
            np.testing.assert_allclose(a.astype(wide), b.astype(wide), rtol=slack, atol=slack)
        else:
            np.testing.assert_array_equal(a, b)


def checked_tape(function, *args):
    """The tape of `function`, which must verify and read back from its text."""
    tape = plax.make_tape(function)(*args)
    txpr.verify(tape)
    text = str(tape)
    parsed = txpr.parse(text)
    assert parsed == tape
    assert hash(parsed) == hash(tape)
    assert str(parsed) == text
    return parsed


def interpreted(function):
    def run(*args):
        arrays = [np.asarray(x, x.dtype) for x in map(plax.numpy.asarray, plax.tree.leaves(args))]
        structures = []

        @functools.wraps(function)
        def observed(*args):
            results = function(*args)
            structures.append(plax.tree.structure(results))
            return results

        results = txpr.interpret(checked_tape(observed, *args), *arrays)
        leaves = [plax.from_numpy(x) if KINDS[x.dtype] == "k" else x for x in results]
        return structures[0].unflatten(leaves)

    return run


WAYS = {"eager": lambda function: function, "interpreted": interpreted, "compiled": plax.jit}


def python(code, *args, **environment):
    """Run code in a process of its own."""
    command = [sys.executable, "-c", textwrap.dedent(code), *args]
    merged = {name: x for name, x in {**os.environ, **environment}.items() if x is not None}
    return subprocess.run(
        command, env=merged, capture_output=True, text=True, timeout=240, cwd=ROOT
    )


def with_jvp_rule(function):
    """`function` as a `custom_jvp`, whose rule gives its ordinary derivative."""
    custom = plax.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: plax.jvp(function, primals, tangents))
    return custom
