"""Reductions over windows, and by a function."""

import numpy as np

from tests.txpr.cases.table import case

IDENTITIES = {"add": 0.0, "mul": 1.0, "max": -np.inf, "min": np.inf}


def pools(name, start, spec, *options, **flags):
    def pool(lax, x):
        return lax.reduce_window(x, x.dtype.type(start), getattr(lax, name), *options)

    case(f"reduce_window_{name}", pool, spec, **flags)


for name, identity in IDENTITIES.items():
    pools(name, identity, "f32[5,4]", (2, 2), (2, 2))
    pools(name, identity, "f32[4,7]", (2, 3), (1, 2), [(1, 0), (-1, 2)], None, (1, 2))
pools("add", 0.0, "f32[4,2]", (5, 1), (2, 1), "SAME", (2, 1))
pools("add", 0.0, "f32[3,2]", (4, 1))
pools("add", 0.0, "bf16[7]", (3,))
pools("mul", 1.0, np.float32([0, 2, 0, 3, 5, 0, 7]), (4,), (3,))
pools("max", 2, "i32[9]", (6,), (1,), "SAME")
pools("min", 2**64 - 1, "u64[3]", (2,), (1,), "SAME")
pools("bitwise_or", False, "bool[6]", (2,), (1,), "SAME")
pools("bitwise_and", -1, "i8[6]", (2,), (1,), "SAME")


def affine(earlier, later):
    """Composing x -> a * x + b, which is associative but does not commute."""
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def unit(a, b):
    return a.dtype.type(1), b.dtype.type(0)


case(
    "reduce_window_function",
    lambda lax, *pair: lax.reduce_window(pair, unit(*pair), affine, (2, 3), (1, 2), "SAME"),
    "f32[2,5]",
    "f32[2,5]",
)
case("reduce", lambda lax, *pair: lax.reduce(pair, unit(*pair), affine, [1]), *["f32[2,7]"] * 2)
case("reduce", lambda lax, x, start: lax.reduce(x, start, lax.add, [0]), "f32[3,2]", "f32[]")
