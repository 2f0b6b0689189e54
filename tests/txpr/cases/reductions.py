"""Reductions."""

import numpy as np

from plax.numpy.linalg import vector_norm
from tests.txpr.cases.table import case, with_options

for name in "reduce_sum reduce_prod reduce_max reduce_min".split():
    with_options(name, [(0, 2)], "f32[3,2,3]")
    with_options(name, [(1,)], "i32[2,3]")
    with_options(name, [()], "f32[3]")
    with_options(name, [(0,)], "bf16[4,2]")
    with_options(name, [(0,)], "f32[0,2]", is_smooth=name in ("reduce_sum", "reduce_prod"))
with_options("reduce_prod", [(0,)], np.float32([0, 2, 0, 3, 5]))
for name in ("reduce_and", "reduce_or", "reduce_xor"):
    with_options(name, [(1,)], "bool[4,2]")
    with_options(name, [(0,)], "i8[3]")
for name in ("argmax", "argmin"):
    with_options(name, [1, "int32"], "f32[3,5]")
    with_options(name, [0, "uint8"], "i32[9,2] 0 3")
    with_options(name, [0, "int32"], "bool[5,3]")
    with_options(name, [1, "int32"], np.float32([[1, np.nan, np.nan], [np.inf] * 3, [-np.inf] * 3]))


def norms(axes, spec):
    case("reduce_norm", lambda lax, x: vector_norm(x, axis=axes), spec, like_jax=False)


norms(1, "f32[2,3]")
norms((2, 0), "f64[5,2,4]")
norms(0, "c64[3]")
norms(0, "f32[0,2]")
