"""Checking derivatives against finite differences, in 64 bits."""

import numpy as np

import plax
from tests.support import WAYS, assert_same, is_inexact

STEP = 1e-6


def widened(array):
    array = np.asarray(array)
    return array.astype(np.promote_types(array.dtype.str.replace("V", "f"), "f8"))


def smooth_part(function, arrays):
    """`function` from its inexact arguments to its inexact results, and those arguments."""
    varies = [is_inexact(x) for x in arrays]

    def part(*values):
        given = iter(values)
        args = [
            next(given) if v else plax.from_numpy(x) for x, v in zip(arrays, varies, strict=True)
        ]
        return [y for y in plax.tree.leaves(function(*args)) if is_inexact(y)]

    return part, [plax.from_numpy(widened(x)) for x in arrays if is_inexact(x)]


def random_like(arrays, rng):
    def one(x):
        values = rng.standard_normal(x.shape)
        if x.dtype.kind == "c":
            values = values + 1j * rng.standard_normal(x.shape)
        return plax.from_numpy(np.asarray(values).astype(x.dtype))

    return [one(x) for x in arrays]


def inner(xs, ys):
    return sum(np.sum(np.asarray(x) * np.asarray(y)).real for x, y in zip(xs, ys, strict=True))


def check_derivatives(function, point, rng, order=2, way=WAYS["eager"]):
    """Forward mode against differences and reverse mode against forward, then each one's own."""
    direction = random_like(point, rng)
    results, tangents = way(lambda *x: plax.jvp(function, x, direction))(*point)
    run = way(function)
    ahead, behind = (
        run(*(x + step * d for x, d in zip(point, direction, strict=True)))
        for step in (STEP, -STEP)
    )
    differences = [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]
    assert_same(tangents, differences, 1e-5)

    weights = random_like(results, rng)
    cotangents = way(lambda *x: plax.vjp(function, *x)[1](weights))(*point)
    np.testing.assert_allclose(inner(cotangents, direction), inner(weights, tangents), 1e-9, 1e-11)

    if order > 1:
        for derivative in (
            lambda *x: plax.jvp(function, x, direction)[1],
            lambda *x: list(plax.vjp(function, *x)[1](weights)),
        ):
            check_derivatives(derivative, point, rng, order - 1, way)
