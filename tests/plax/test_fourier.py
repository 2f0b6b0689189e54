"""Fourier and cosine transforms, convolution of signals and interpolation, against SciPy."""

import itertools
import types

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.signal

import plax
import plax.numpy as xp
import plax.scipy
from plax.errors import ArgumentError, DTypeError, ShapeError
from tests.derivatives import check_derivatives, smooth_part
from tests.support import assert_same, generator, sample

OURS = types.SimpleNamespace(np=xp, sp=plax.scipy)
THEIRS = types.SimpleNamespace(np=np, sp=scipy)
MODES = "full", "same", "valid"
SIZES = (None, "ortho"), (3, None), (8, "forward")

# An expression in `np`, `sp` and the arrays `x` and `y`, and the types of those.
ROWS = [
    *(
        (f"[np.fft.{name}(x, n, 0, norm) for n, norm in SIZES]", f"{dtype}[5,2]")
        for dtype, names in (("c128", "fft ifft irfft hfft"), ("f64", "fft rfft ihfft"))
        for name in names.split()
    ),
    *(
        (f"np.fft.{name}{call}", f"{'f64' if name == 'rfft' else 'c128'}[2,3,2,4,3]")
        for name in ("fft", "ifft", "rfft", "irfft")
        for call in ("n(x)", "n(x, (5, -1), (3, 1), 'ortho')", "2(x)")
    ),
    ("np.fft.fft(x), np.fft.irfft(x)", "c128[0,4]"),
    ("np.fft.fftshift(x), np.fft.ifftshift(x), np.fft.fftshift(x, -1)", "f64[3,4]"),
    *(
        (f"[sp.fft.{name}(x, {type}, n, 0, norm) for n, norm in SIZES]", "f64[5,2]")
        for name in ("dct", "idct")
        for type in (1, 2, 3, 4)
    ),
    ("sp.fft.dctn(x, norm='ortho'), sp.fft.idctn(x, s=(4, 1), axes=(2, 0))", "c128[2,3,3]"),
    *(
        (f"[np.{name}(a, b, m) for m in MODES for a, b in ((x, y), (y, x))]", "c128[6]", other)
        for name in ("convolve", "correlate")
        for other in ("c128[4]", "f64[3]")
    ),
    *(
        (
            f"[sp.signal.{name}(a, b, m) for m in MODES for a, b in ((x, y), (y.real, x.real))]",
            "c128[5,4]",
            "c128[2,3]",
        )
        for name in "convolve correlate convolve2d correlate2d fftconvolve".split()
    ),
    ("sp.signal.correlate(x, y, 'same', 'fft')", "f64[2,5,2]", "f64[3,2,2]"),
    ("[sp.signal.fftconvolve(x, y, m, axes=1) for m in MODES]", "f64[3,7]", "f64[1,4]"),
    (
        "[f(x, y, m, b, 2.5) for m in MODES for b in ('fill', 'wrap', 'symm')"
        " for f in (sp.signal.convolve2d, sp.signal.correlate2d)]",
        "f64[4,4]",
        "f64[2,3]",
    ),
    ("sp.signal.detrend(x, 0, bp=[1, 4]), sp.signal.detrend(x, type='constant')", "f64[9,2]"),
    *(
        (f"sp.signal.stft(x, 3.0, nperseg=7, axis=0, boundary={boundary!r})", "f64[20,2]")
        for boundary in (None, "zeros", "constant", "even", "odd")
    ),
    ("sp.signal.stft(x, 1, y, 4, 1, 6, 'linear', False, padded=False)", "c128[15]", "f64[4] 1 2"),
    ("sp.signal.istft(x, 2.0)", "c128[5,4]"),
    ("sp.signal.istft(x, 1, 'hamming', 5, 2, 6, False, False, 0, 2)[1]", "c128[3,2,6]"),
    ("[sp.signal.welch(x, 2.0, nperseg=n, average='median') for n in (7, 8)]", "f64[2,30]"),
    (
        "sp.signal.csd(x, y, nperseg=6, nfft=9, scaling='spectrum', axis=0)",
        "f64[19,2]",
        "f64[19,1]",
    ),
    *(
        (
            f"[sp.ndimage.map_coordinates(x, y, order=k, mode={mode!r}, cval=3) for k in (0, 1)]",
            "f64[3,4]",
            "f64[2,20] -7 9",
        )
        for mode in ("grid-constant", "nearest", "grid-wrap", "mirror", "reflect")
    ),
]


def as_function(expression, library):
    names = {**vars(library), "MODES": MODES, "SIZES": SIZES}
    return lambda *arrays: eval(expression, names | dict(zip("xy", arrays, strict=False)))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: " ".join(row))
def test_values_and_derivatives_in_64_bits(row):
    expression, *specs = row
    rng = generator(expression)
    arrays = [sample(spec, rng) for spec in specs]
    ours = as_function(expression, OURS)
    expected = as_function(expression, THEIRS)(*arrays)
    assert_same(ours(*map(plax.from_numpy, arrays)), expected)
    check_derivatives(*smooth_part(ours, arrays), rng, order=1)


def test_compiled_values_in_one_program():
    rows = ROWS[::3]
    functions = [as_function(expression, OURS) for expression, *_ in rows]
    arguments = [[plax.from_numpy(sample(s, generator(s))) for s in specs] for _, *specs in rows]

    def run(arguments):
        return [function(*arrays) for function, arrays in zip(functions, arguments, strict=True)]

    assert_same(plax.jit(run)(arguments), run(arguments))


@pytest.mark.parametrize(
    ("expression", "spec", "dtype"),
    [
        ("np.fft.fft(x)", "i32[4]", "complex64"),
        ("np.fft.rfft(x)", "bf16[4]", "complex64"),
        ("np.fft.irfft(x)", "f32[4]", "float32"),
        ("np.convolve(x, x)", "i32[4]", "float32"),
        ("np.convolve(x, x, preferred_element_type='int32')", "i8[4]", "int32"),
        ("sp.fft.dct(x, norm='ortho')", "f32[4]", "float32"),
        ("sp.signal.fftconvolve(x, x)", "f16[4]", "float16"),
        ("sp.signal.welch(x, nperseg=4)[1]", "f32[9]", "float32"),
        ("sp.signal.stft(x, nperseg=4)[2]", "f32[9]", "complex64"),
    ],
)
def test_narrow_inputs_stay_narrow(expression, spec, dtype):
    assert as_function(expression, OURS)(sample(spec, generator(spec))).dtype == dtype


def test_frequencies():
    for name, n in itertools.product(("fftfreq", "rfftfreq"), (1, 6, 7)):
        ours, expected = getattr(xp.fft, name), getattr(np.fft, name)(n, 0.1)
        assert_same(ours(n, 0.1, dtype="float64"), expected)
        assert_same(plax.jit(ours, static_argnums=0)(n, 0.1), expected.astype("float32"))


def test_a_long_segment_is_cut_to_the_signal():
    with pytest.warns(UserWarning, match="cut to the 20 samples"):
        assert plax.scipy.signal.welch(xp.arange(20.0))[1].shape == (11,)


def test_interpolation_rounds_integers_and_keeps_nan_off_the_grid():
    read = plax.scipy.ndimage.map_coordinates
    assert_same(read(xp.array([0, 5]), [xp.array([0.3, 0.5])], 1), np.int32([2, 3]))
    assert_same(read(xp.array([2**30 + 1]), [[0.2, 1.0]], 0, cval=0.6), np.int32([2**30 + 1, 1]))
    got = read(xp.array([1.0, 2.0]), [xp.array([1.0, 1.5])], 1, cval=np.nan)
    assert_same(got, np.float32([2, np.nan]))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("np.fft.fft(x, 0)", ShapeError, "fft: the length must be positive"),
        ("np.fft.irfft(x[:, :1])", ShapeError, "irfft: the lengths must be positive"),
        ("np.fft.fftn(x, (2,), (0, 1))", ShapeError, "a length for each"),
        ("np.fft.fft(x, norm='unit')", ArgumentError, "norm must be"),
        ("np.fft.rfft(x * 1j)", DTypeError, "must be real"),
        ("np.fft.fft2(x[0])", np.exceptions.AxisError, "fft2: axis -2"),
        ("np.convolve(x, x)", ShapeError, "two vectors"),
        ("np.correlate(x[0], x[0], 'all')", ArgumentError, "mode must be"),
        ("sp.fft.dct(x, 5)", ArgumentError, "type must be"),
        ("sp.signal.convolve(x, x.T, 'valid')", ShapeError, "at least as large"),
        ("sp.signal.detrend(x, bp=9)", ArgumentError, "break points"),
        ("sp.signal.stft(x, nperseg=2, noverlap=2)", ArgumentError, "noverlap < nperseg"),
        ("sp.signal.istft(x, noverlap=0)", ArgumentError, "cannot be recovered"),
        ("sp.ndimage.map_coordinates(x, x, 1)", ShapeError, "for each of its axes"),
        ("sp.ndimage.map_coordinates(x, x[:2], 3)", ArgumentError, "order must be"),
    ],
)
def test_bad_input(expression, error, message):
    with pytest.raises(error, match=message):
        as_function(expression, OURS)(xp.ones((3, 4)))
