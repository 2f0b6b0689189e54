"""Loops."""

import numpy as np

from tests.txpr.cases.table import case


def recurrence(**options):
    def function(lax, weight, start, xs):
        def step(carry, x):
            state, count = carry
            state = lax.tanh(state * lax.sin(weight) + x)
            return (state, count + 1), (state * x, count)

        return lax.scan(step, (start, np.int32(0)), xs, **options)

    return function


for options in (
    {},
    {"reverse": True},
    {"unroll": 2},
    {"unroll": 2, "reverse": True},
    {"unroll": True},
):
    case("scan", recurrence(**options), "f32[2]", "f32[2]", "f32[5,2]")
case("scan", recurrence(), "f32[2]", "f32[2]", "f32[0,2]")
case(
    "scan",  # a perturbation or a batch takes three steps to reach the last carry
    lambda lax, *start: lax.scan(
        lambda c, _: ((c[0] * c[0], c[0], c[1] + c[2]), c[2]), start, length=3
    ),
    *["f32[] -1 1"] * 3,
)
case(
    "scan",
    lambda lax, w, xs: lax.scan(
        lambda c, row: lax.scan(lambda d, x: (lax.sin(d * w + x), d * c), c, row), w, xs
    ),
    *("f32[]", "f32[3,2]"),
)
case("scan", lambda lax, w, xs: lax.scan(lambda c, x: (x, (w, c)), w * 0, xs), "f32[]", "f32[3]")
