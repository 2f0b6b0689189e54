"""Products."""

from tests.txpr.cases.table import with_options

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
