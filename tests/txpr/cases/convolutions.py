"""Convolutions and Fourier transforms."""

from tests.txpr.cases.table import case, with_options

LAST = ("NHWC", "HWIO", "NHWC")
for options, *specs in [
    ([(1, 2), "SAME", None, (2, 1), LAST], "f32[2,4,5,2]", "f32[2,3,2,3]"),
    ([(2,), [(-1, 3)], (3,), (2,), ("CWN", "IOW", "WNC")], "f32[2,4,3]", "f32[2,3,2]"),
    ([(3,), "VALID", None, None, None, 2], "f32[2,4,7]", "f32[6,2,2]"),
    ([(1,), "SAME_LOWER", None, None, None, 1, 2], "f32[4,2,3]", "f32[4,2,2]"),
    ([(), ()], "f32[2,3]", "f32[4,3]"),
    ([(1,), "VALID"], "f32[1,1,2]", "f32[2,1,3]"),
    ([(1,), "SAME"], "c64[1,2,4]", "c64[2,2,3]"),
    ([(1,), "SAME"], "bf16[1,2,4]", "bf16[2,2,3]"),
    ([(1,), "SAME", *[None] * 3, 1, 1, "highest", "int32"], *["i8[1,2,3] 90 127"] * 2),
    ([(1,), "SAME", *[None] * 3, 1, 1, None, "float64"], "f32[1,2,4]", "f32[2,2,3]"),
]:
    with_options("conv_general_dilated", options, *specs)
with_options("conv_transpose", [(2,), "SAME", None, None, True], "f32[2,3,2]", "f32[3,1,2]")
with_options("conv_general_dilated_patches", [(2, 3), (1, 2), "SAME"], "f32[1,2,3,4]")
with_options("conv_general_dilated_local", [(1,), "VALID", (2,)], "f32[2,2,4]", "f32[3,4,3]")

for kind, lengths, spec in [
    ("FFT", (3, 4), "c64[2,3,4]"),
    ("IFFT", (5,), "c64[5]"),
    ("RFFT", (3, 4), "f32[3,4]"),
    ("RFFT", (5,), "f32[2,5]"),
    ("IRFFT", (3, 4), "c64[3,3]"),
    ("IRFFT", (5,), "c64[2,3]"),
]:
    case("fft", lambda lax, x, options=(kind, lengths): lax.fft(x, *options), spec)
