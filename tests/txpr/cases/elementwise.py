"""Elementwise."""

import plax.numpy as pnp
from plax._core.dispatch import apply
from tests.txpr.cases.table import calls, case, with_options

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
for name in "asin acos atan sinh cosh asinh atanh".split():
    for spec in ("f32[4] -0.9 0.9", "c128[4]"):
        calls(name, spec)
for spec in ("f32[4] 1.1 9", "c128[4]"):
    calls("acosh", spec)
for name in "exp2 cbrt is_finite".split():
    calls(name, "f32[4] -9 9")
calls("conj", "c64[3]")
calls("clamp", "f32[8] -2 1", "f32[8]", "f32[8] -1 2")
calls("clamp", "i8[] -3 0", "i8[6]", "i8[] 0 3")
calls("nextafter", "f32[4]", "f32[4]")
for name in ("population_count", "clz"):
    calls(name, "i8[12] -128 128")
    calls(name, "u64[4] 0 1e12")
with_options("reduce_precision", [3, 2], "f32[12] -20 20", is_smooth=False)
# JAX has these only in `numpy`.
for name in ("log2", "log10"):
    case(name, lambda lax, x, name=name: getattr(pnp, name)(x), "f32[4] 0.1 99", like_jax=False)
for spec in ("f32[4] -9 9", "c128[4] -1 1"):
    case("sech_squared", lambda lax, x: apply("sech_squared", pnp.asarray(x)), spec, like_jax=False)
case("hypot", lambda lax, x, y: pnp.hypot(x, y), "f32[4]", "f32[4]", like_jax=False)
for dtype in ("f32", "i8"):
    case("mod", lambda lax, x, y: x % -y, f"{dtype}[8] -20 20", f"{dtype}[8] 1 5", like_jax=False)
for spec in ("i8[12] -128 128", "u32[8] 0 4e9", "i64[8] -9e18 9e18"):
    calls("mulhi", spec, spec)
calls("select_n", "i32[6] 0 3", "f32[6]", "f32[6]", "f32[6]")
calls("select_n", "bool[]", "i8[3]", "i8[3]")
for name in "square reciprocal conj".split():
    calls(name, "f32[3] 0.5 2")
calls("exp2", "c64[3]")
calls("sign", "u8[6]")
calls("sign", "c64[4]")
for name in "max min".split():
    calls(name, "c64[4]", "c64[4]")
case("complex_less", lambda lax, x, y: apply("lt", x, y), "c64[4]", "c64[4]", like_jax=False)
with_options("bitcast_convert_type", ["uint8"], "f32[2,3]", is_smooth=False)
with_options("bitcast_convert_type", ["int16"], "i64[] -9e18 9e18")
with_options("bitcast_convert_type", ["uint32"], "i8[3,4]")
