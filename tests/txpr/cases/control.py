"""Branches, and loops that stop by a condition."""

import numpy as np

from tests.txpr.cases.table import case

MATRIX = (([0], [0]), ([], []))


def branches(lax, weight):
    return [
        lambda x: (lax.sin(x) * x, x),
        lambda x: (lax.tanh(lax.dot_general(x, weight, MATRIX)), lax.exp(x)),
        lambda x: (x * 0 + 1, lax.reduce_sum(weight, [0])),
    ]


for index in ("i32[] -2 5", "u8[] 0 2", "i64[] 1 4"):
    case(
        "cond",
        lambda lax, i, w, x: lax.switch(i, branches(lax, w), x),
        *(index, "f32[2,2]", "f32[2]"),
    )
case(
    "cond",
    lambda lax, x, y: lax.cond(x > y, lambda: lax.sqrt(x - y), lambda: y * y),
    "f32[]",
    "f32[]",
)


def halving(**options):
    def function(lax, limit, weight, x):
        def step(state):
            count, x, size = state
            return count + 1, lax.tanh(lax.dot_general(x, weight, MATRIX)), size / 2

        return lax.while_loop(
            lambda s: s[2] > limit, step, (np.int32(0), x, limit * 0 + 1), **options
        )

    return function


case("while", halving(max_steps=6), "f32[] 0.05 1.2", "f32[2,2]", "f32[2]", like_jax=False)
case("while", halving(), "f32[] 0.05 1.2", "f32[2,2]", "f32[2]", is_smooth=False)
case(
    "while",
    lambda lax, n, x: lax.fori_loop(n * 0 + 1, n, lambda i, y: y * 2 + i, x),
    "i32[] 0 5",
    "i32[2]",
)
case("scan", lambda lax, x: lax.fori_loop(1, 4, lambda i, y: lax.sin(y) * x, x), "f32[2]")
