"""Products."""

from tests.txpr.cases.table import case, with_options

for numbers, left, right in [
    ((([1], [0]), ([], [])), "[2,3]", "[3,4]"),
    ((([0], [0]), ([], [])), "[3]", "[3]"),
    ((([], []), ([], [])), "[2]", "[3]"),
    ((([2, 0], [0, 3]), ([1], [2])), "[2,3,4,5]", "[4,1,3,2]"),
    ((([0, 1, 2], [1, 2, 0]), ([], [])), "[2,3,4]", "[4,2,3,2]"),
    ((([1], [1]), ([2, 0], [0, 2])), "[2,3,4]", "[4,3,2,5]"),
    ((([1], [0]), ([], [])), "[2,0]", "[0,4]"),
]:
    with_options("dot_general", [numbers], f"f32{left}", f"f32{right}")
MATRIX = (([1], [0]), ([], []))
for dtype in ("i32", "bool", "c64", "bf16"):
    with_options("dot_general", [MATRIX], f"{dtype}[2,3]", f"{dtype}[3,2]")
with_options("dot_general", [MATRIX, "highest", "float64"], "f32[2,3]", "f32[3,2]")
with_options("dot_general", [MATRIX, None, "int32"], "i8[2,3] 90 127", "i8[3,2] 90 127")


def ragged(contracting, batch, axis, group_axes, *specs, **flags):
    def product(lax, *args):
        numbers = lax.RaggedDotDimensionNumbers((contracting, batch), [axis], group_axes)
        return lax.ragged_dot_general(*args, numbers)

    case("ragged_dot", product, *specs, **flags)


ragged(([1], [1]), ([], []), 0, [0], "f32[7,2]", "f32[3,2,4]", "i32[3] 0 4")
ragged(([1], [0]), ([], []), 1, [], "f32[2,7]", "f32[7,4]", "i32[3] 0 4")
ragged(
    ([0], [3]),
    ([2], [0]),
    3,
    [2],
    "f32[3,2,2,5,2]",
    "f32[2,4,3,3]",
    "i32[2,2,3] 0 3",
    like_jax=False,
)
ragged(
    ([3, 1], [0, 2]),
    ([0], [1]),
    1,
    [],
    "f32[2,5,3,2]",
    "f32[2,2,5,4]",
    "i32[3] 0 3",
    like_jax=False,
)
ragged(([2], [1]), ([0], [0]), 0, [], "f32[4,2,3]", "f32[4,3,2]", "i32[2] 2 3")
ragged(([1], [1]), ([], []), 0, [0], "i32[7,2]", "i32[3,2,4]", "u8[3] 0 4", like_jax=False)
ragged(([1], [1]), ([], []), 0, [0], "f32[0,2]", "f32[3,2,4]", "i32[3] 0 4", like_jax=False)
for preset in ("BF16_BF16_F32", "BF16_BF16_F32_X6", "F16_F16_F32", "TF32_TF32_F32_X3"):
    with_options(
        "dot_general", [MATRIX, preset], "f32[2,3]", "f32[3,2]", like_jax=False, is_smooth=False
    )
case("composite", lambda lax, *xs: lax.composite(lax.atan2, "test.angle")(*xs), "f32[3]", "f32[3]")
