"""Reductions."""

import numpy as np

from tests.txpr.cases.table import with_options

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
