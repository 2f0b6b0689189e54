"""Indexing. Each has starts in range and out of it, and repeated ones."""

import numpy as np

from tests.txpr.cases.table import case

WINDOWS = [  # operand, indices, dimension numbers, sizes of a window, all windows
    ("[5]", "i32[6,1] -2 7", ((), (0,), (0,)), (1,), "[6]"),
    ("[4,3]", "u8[2,3,1] 0 6", ((2,), (0,), (0,)), (1, 3), "[2,3,3]"),
    ("[4,5]", "i64[6,2] -1 5", ((0, 2), (), (1, 0)), (2, 3), "[2,6,3]"),
    ("[3,4,2]", "i32[2,4,1] -1 4", ((1,), (0,), (0,), (1,), (1,)), (1, 1, 2), "[2,2,4]"),
    ("[2,3,4]", "i32[3,2,1] 0 5", ((), (2,), (2,), (0, 1), (1, 0)), (1, 1, 1), "[3,2]"),
    ("[4]", "i32[1] 0 3", ((0,), (), (0,)), (2,), "[2]"),
    ("[4]", "i32[0,1]", ((), (0,), (0,)), (1,), "[0]"),
]


def gathers(numbers, sizes, mode):
    def function(lax, x, indices):
        dimensions = lax.GatherDimensionNumbers(*numbers)
        return lax.gather(x, indices, dimensions, sizes, mode=mode, fill_value=7)

    return function


def scatters(name, numbers, mode):
    def function(lax, x, indices, updates):
        dimensions = lax.ScatterDimensionNumbers(*numbers)
        return getattr(lax, name)(x, indices, updates, dimensions, mode=mode)

    return function


for operand, indices, numbers, sizes, windows in WINDOWS:
    for mode in ("clip", "fill"):
        case("gather", gathers(numbers, sizes, mode), f"f32{operand}", indices)
    for name in "scatter scatter_add scatter_mul scatter_min scatter_max".split():
        case(name, scatters(name, numbers, "drop"), f"f32{operand}", indices, f"f32{windows}")
    case(
        "scatter_add",
        scatters("scatter_add", numbers, "clip"),
        f"i32{operand}",
        indices,
        f"i32{windows}",
    )
case(
    "scatter_mul",
    scatters("scatter_mul", WINDOWS[0][2], "drop"),
    "f32[3]",
    np.int32([[0], [0], [1], [1], [1], [2], [2], [2]]),
    np.float32([0, 2, 0, 0, 3, 0, 0, 0]),
)
for start in ("i32[] 0 3", "i32[] 5 9", "i8[] -3 0", "u32[] 0 9"):
    case(
        "dynamic_slice",
        lambda lax, x, *i: lax.dynamic_slice(x, i, (2, 3)),
        "f32[4,5]",
        start,
        start,
    )
    case(
        "dynamic_update_slice",
        lambda lax, x, new, *i: lax.dynamic_update_slice(x, new, i),
        *("f32[4,5]", "f32[2,3]", start, start),
    )
case("dynamic_slice", lambda lax, x, i: lax.dynamic_slice(x, i, (1, 2)), "f32[4,5]", "i32[2] 0 4")
