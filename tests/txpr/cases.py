"""The table of primitives. Each row is a function of `lax`, ours or JAX's, and its arguments.

Add rows here and a primitive gets every check in test_primitives.py.
"""

from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    function: Any
    specs: tuple
    # False where JAX's answer differs on purpose, or it has none.
    like_jax: bool = True
    # False where the function jumps or rounds, so that finite differences say nothing.
    is_smooth: bool = True


CASES = []


def case(name, function, *specs, **flags):
    number = sum(row.name.startswith(f"{name}-") for row in CASES)
    CASES.append(Case(f"{name}-{number}", function, specs, **flags))


def calls(name, *specs, **flags):
    case(name, lambda lax, *args: getattr(lax, name)(*args), *specs, **flags)


def with_options(name, options, *specs, **flags):
    case(name, lambda lax, *args: getattr(lax, name)(*args, *options), *specs, **flags)


# Elementwise

for name in "exp expm1 sin cos tanh logistic".split():
    for spec in ("f32[2,3]", "f64[]", "bf16[3]", "c64[3] -1 1"):
        calls(name, spec)
for name in "log log1p sqrt rsqrt".split():
    for spec in ("f32[2,3] 0.2 3", "f16[3] 0.2 3", "c128[3] 0.2 3"):
        calls(name, spec)
for name in "tan erf erfc erf_inv".split():
    calls(name, "f32[4] -0.9 0.9")
for name in "neg abs".split():
    for spec in ("f32[2,3]", "i8[4]", "c64[3]", "f32[0]"):
        calls(name, spec)
for name in "sign floor ceil round".split():
    calls(name, "f32[6] -4 4")
calls("sign", "i32[6]")
case("round", lambda lax, x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN), "f32[6] -4 4")
for name in "add sub mul div".split():
    for dtype in ("f32", "f16", "i32", "u8", "c64"):
        calls(name, f"{dtype}[2,3]", f"{dtype}[2,3] 1 4")
    calls(name, "f64[]", "f64[3] 1 4")
for dtype in ("f32", "i16", "u32"):
    calls("rem", f"{dtype}[6] 0 20", f"{dtype}[6] 1 4")
calls("rem", "i32[6] -20 20", "i32[6] -4 -1")
calls("pow", "f32[5] 0.2 3", "f32[5]")
calls("pow", "c64[3] 0.5 2", "c64[3] -1 1")
calls("pow", "f32[5] 0.5 2", "i32[5] -3 3")
calls("pow", "i32[8] -4 4", "i32[8] 0 9", like_jax=False)
for exponent in (0, 1, 2, 5, -1, -2):
    with_options("integer_pow", [exponent], "f32[4] 0.5 2")
with_options("integer_pow", [3], "i8[4]")
calls("atan2", "f32[5]", "f32[5]")
for name in ("max", "min"):
    for dtype in ("f32", "bf16", "i32", "bool"):
        calls(name, f"{dtype}[2,3]", f"{dtype}[2,3]")
for name in "eq ne lt le gt ge".split():
    for spec in ("f32[6]", "i8[8] 0 3", "u32[8] 0 3", "bool[6]"):
        calls(name, spec, spec)
calls("eq", "c64[2]", "c64[2]")
for name in "bitwise_and bitwise_or bitwise_xor".split():
    for spec in ("bool[6]", "i16[6]"):
        calls(name, spec, spec)
for spec in ("bool[4]", "u8[4]"):
    calls("bitwise_not", spec)
for name in "shift_left shift_right_logical shift_right_arithmetic".split():
    calls(name, "i8[12] -128 128", "i8[12] -2 12")
    calls(name, "u32[12] 0 4e9", "u32[12] 0 40")
calls("select", "bool[2,3]", "f32[2,3]", "f32[2,3]")
calls("select", "bool[]", "i32[3]", "i32[3]")
for spec, dtype in [
    ("f32[4]", "int8"),
    ("i32[4]", "float16"),
    ("bool[4]", "float32"),
    ("f32[4]", "bool"),
]:
    with_options("convert_element_type", [dtype], spec)
with_options("convert_element_type", ["float64"], "f32[4]")
with_options("convert_element_type", ["complex128"], "f32[4]")
with_options("convert_element_type", ["float64"], "c128[4]", like_jax=False)
with_options("convert_element_type", ["bfloat16"], "f64[4]", is_smooth=False)
with_options("bitcast_convert_type", ["uint32"], "f32[4]", is_smooth=False)
calls("real", "c64[3]")
calls("imag", "c128[3]")
calls("complex", "f32[3]", "f32[3]")
calls("stop_gradient", "f32[3]", is_smooth=False)

# Shapes

with_options("broadcast_in_dim", [(2, 3, 4), (1,)], "f32[3]")
with_options("broadcast_in_dim", [(2, 3, 4), (0, 2)], "f32[1,4]")
with_options("broadcast_in_dim", [(2, 3, 4, 5), (3, 0, 1)], "f32[5,2,3]", like_jax=False)
with_options("broadcast_in_dim", [(0, 2), ()], "f32[]")
with_options("reshape", [(3, 2)], "f32[2,3]")
with_options("reshape", [()], "bool[1,1]")
with_options("transpose", [(1, 2, 0)], "f32[2,3,4]")
with_options("rev", [(0, 2)], "f32[2,3,4]")
with_options("slice", [(1, 0), (4, 5), (2, 3)], "f32[5,6]")
with_options("slice", [(2,), (2,)], "f32[3]")
for padding in ([(1, 2, 0), (0, 1, 2)], [(-1, 1, 1), (2, -3, 1)], [(-3, 2, 0), (-2, -2, 2)]):
    with_options("pad", [padding], "f32[3,3]", "f32[]")
with_options("pad", [[(1, 1, 2)]], "f32[0]", "f32[]")
case("concatenate", lambda lax, *x: lax.concatenate(x, 1), "f32[2,1]", "f32[2,0]", "f32[2,3]")
with_options("split", [(1, 0, 3), 1], "f32[2,4]")
case("split", lambda lax, x: lax.split(x, (2, 2), 0)[1], "f32[4]")
case("iota", lambda lax: lax.broadcasted_iota("float32", (2, 3), 1))
case("iota", lambda lax: lax.iota("uint8", 5))

# Reductions

for name in "reduce_sum reduce_prod reduce_max reduce_min".split():
    with_options(name, [(0, 2)], "f32[3,2,3]")
    with_options(name, [(1,)], "i32[2,3]")
    with_options(name, [()], "f32[3]")
    with_options(name, [(0,)], "bf16[4,2]")
    with_options(name, [(0,)], "f32[0,2]", is_smooth=name in ("reduce_sum", "reduce_prod"))
with_options("reduce_prod", [(0,)], np.float32([0, 2, 0, 3, 5]))
for name in ("reduce_and", "reduce_or"):
    with_options(name, [(1,)], "bool[4,2]")
    with_options(name, [(0,)], "i8[3]")
for name in ("argmax", "argmin"):
    with_options(name, [1, "int32"], "f32[3,5]")
    with_options(name, [0, "uint8"], "i32[9,2] 0 3")
    with_options(name, [0, "int32"], "bool[5,3]")
    with_options(name, [1, "int32"], np.float32([[1, np.nan, np.nan], [np.inf] * 3, [-np.inf] * 3]))

# Products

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

# Indexing. Each has starts in range and out of it, and repeated ones.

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

# Loops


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
