"""Pooling, reductions by a function, and convolution: what the table of primitives leaves out."""

import inspect
import itertools
import operator

import jax
import numpy as np
import pytest

import plax
import plax.numpy as xp
from lowering.pipeline import lower
from plax import lax
from plax.errors import ArgumentError, DTypeError, ShapeError
from tests.support import WAYS, assert_same, generator, sample

ways = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def names_on_tape(function, *args):
    return [op.name for op in plax.make_tape(function)(*args).ops]


@pytest.mark.parametrize(
    ("start", "function"),
    [(0.0, xp.add), (0, operator.add), (-np.inf, xp.maximum), (1.0, lambda a, b: b * a)],
)
def test_a_function_that_is_a_primitive_is_recognised(start, function):
    x = xp.ones(4, "int32")
    assert names_on_tape(lambda x: lax.reduce_window(x, start, function, [2]), x) == [
        "reduce_window"
    ]
    assert len(names_on_tape(lambda x: lax.reduce(x, start, function, [0]), x)) == 1


@ways
@pytest.mark.parametrize("add", [lax.add, lambda a, b: a - -b])
def test_the_initial_value_counts_once(way, add):
    def sums(x):
        padded = lax.reduce_window(x, 100, add, [3], [1], [(3, 1)], [2])
        return padded, lax.reduce(x, 100, add, [0]), lax.reduce(x[:0], 100, add, [0])

    expected = np.int32([100, 101, 101, 103, 102]), np.int32(103), np.int32(100)
    assert_same(way(sums)(np.int32([1, 2])), expected)


@ways
def test_a_function_sees_elements_in_order_and_may_capture(way):
    def digits(x, base):
        def append(a, b):
            number = a["number"] * base ** b["length"] + b["number"]
            return {"number": number, "length": a["length"] + b["length"]}

        parts, start = {"number": x, "length": xp.ones_like(x)}, {"number": 9, "length": 1}
        windows = lax.reduce_window(parts, start, append, (2, 2))
        return lax.reduce(parts, start, append, (0, 1))["number"], windows["number"]

    got = way(digits)(np.int32([[1, 2, 3], [4, 5, 6]]), np.int32(10))
    assert_same(got, (np.int32(9123456), np.int32([[91245, 92356]])))


def test_a_long_window_takes_few_operations():
    rolling = plax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, [4095]).sum())
    assert len(names_on_tape(rolling, xp.ones(10_000))) < 500


@ways
@pytest.mark.parametrize(("start", "function"), [(-np.inf, lax.max), (np.inf, lax.min)])
def test_nan_survives_a_large_pool(way, start, function):
    x = np.ones((128, 128), "float32")
    x[5, 9] = np.nan
    for size in (2, 128):
        pooled = way(lambda x, w=(size, size): lax.reduce_window(x, start, function, w, w))(x)
        assert np.argwhere(np.isnan(pooled)).tolist() == [[5 // size, 9 // size]]


@ways
def test_base_dilation_leaves_holes_in_a_large_pool(way):
    x = sample("f32[96,160]", generator("holes"))
    expected = np.zeros((48, 319), "float32")
    expected[:, ::2] = x[::2] + x[1::2]
    pool = way(lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 1), (2, 1), "VALID", (1, 2)))
    assert_same(pool(x), expected)


@pytest.mark.parametrize(
    ("start", "name", "window"), [(-np.inf, "max", (2, 3)), (np.inf, "min", (3, 4))]
)
def test_the_first_of_tied_elements_gets_the_derivative_in_both_modes(start, name, window):
    def pool(lax):
        return lambda x: lax.reduce_window(x, start, getattr(lax, name), window, (2, 3), "SAME")

    x = sample("i32[5,6] 0 3", generator("ties")).astype("float32")
    expected = jax.jit(jax.jacrev(pool(jax.lax)))(x)
    tangents = plax.vmap(lambda dx: plax.jvp(pool(lax), [x], [dx])[1], out_axes=-1)
    assert_same(tangents(xp.eye(30).reshape(30, 5, 6)).reshape(expected.shape), expected)
    (rows,) = plax.vmap(plax.vjp(pool(lax), x)[1])(xp.eye(6).reshape(6, 3, 2))
    assert_same(rows.reshape(expected.shape), expected)


@pytest.mark.parametrize("strides", [(1,), (2,)])
def test_a_masked_window_sum_stays_out_of_the_gradient(strides):
    def loss(x):
        sums = lax.reduce_window(xp.sqrt(x), 0.0, lax.add, (2,), strides)
        return xp.where(xp.isnan(sums), 0, sums).sum()

    assert_same(plax.grad(loss)(np.float32([1, 4, -1, -1])), np.float32([0.5, 0.25, 0, 0]))


@pytest.mark.parametrize(("start", "function"), [(0, lax.add), (-np.inf, lax.max)])
def test_accelerators_get_xlas_own_pooling(start, function):
    def pool(x):
        return lax.reduce_window(x, start, function, (2, 3), (2, 1), "SAME", None, (1, 2))

    x = sample("bf16[5,6]", generator("accelerator"))
    text = lower(plax.make_tape(pool)(x), "cuda").text
    assert "stablehlo.reduce_window" in text
    device = jax.devices()[0]
    program = device.client.compile_and_load(text, [device])
    assert_same(program.execute([jax.device_put(x)]), pool(x))


def test_padding_and_shapes_are_jaxs():
    layout = "NWC", "WIO", "NWC"
    for size, stride, padding in itertools.product((1, 2, 5), (1, 3), ("SAME", "VALID", [(1, 0)])):

        def shapes(lax, shapes=((2, 7, 3), (size, 3, 4)), options=((stride,), padding)):
            pads = isinstance(options[1], str) and lax.padtype_to_pads([7], shapes[1][:1], *options)
            return [
                pads and [tuple(map(int, pair)) for pair in pads],
                tuple(lax.conv_general_shape_tuple(*shapes, *options, layout)),
                tuple(lax.conv_transpose_shape_tuple(*shapes, *options, layout)),
                lax.reduce_window_shape_tuple([7], shapes[1][:1], options[0], [(1, 2)], [2], [2]),
                lax.conv_dimension_numbers(*shapes, layout),
            ]

        assert shapes(lax) == shapes(jax.lax)


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(2, 1)]])
def test_conv_transpose_is_the_gradient_of_conv(padding):
    rng = generator("transpose")
    x, w = sample("f32[2,6,3]", rng), sample("f32[3,3,4]", rng)
    options = {"dimension_numbers": ("NWC", "WIO", "NWC"), "rhs_dilation": (1,)}
    y, pull = plax.vjp(lambda x: lax.conv_general_dilated(x, w, (3,), padding, **options), x)
    options |= {"transpose_kernel": True, "use_consistent_padding": True}
    assert_same(lax.conv_transpose(y, w, (3,), padding, **options), pull(y))


def test_conv2d_takes_numbers_and_pairs():
    rng = generator("conv2d")
    x, w = sample("f32[2,3,6,5]", rng), sample("f32[4,3,3,2]", rng)
    for given, strides, padding in [
        ((), (1, 1), "VALID"),
        ((2, 1), (2, 2), [(1, 1), (1, 1)]),
        (((1, 2), (2, 0)), (1, 2), [(2, 2), (0, 0)]),
        ((1, [(0, 1), (2, 3)]), (1, 1), [(0, 1), (2, 3)]),
        ((2, "same"), (2, 2), "SAME"),
    ]:
        assert_same(lax.conv2d(x, w, *given), lax.conv_general_dilated(x, w, strides, padding))


def test_an_eager_convolution_in_several_blocks():
    rng = generator("blocks")
    x, w = sample("f64[3000]", rng), sample("f64[1000]", rng)
    assert_same(xp.convolve(plax.from_numpy(x), w), np.convolve(x, w))


def test_patches_keep_an_infinity_in_its_place():
    patches = lax.conv_general_dilated_patches(np.float32([[[1, np.inf, 3]]]), [2], [1], "VALID")
    assert_same(patches, np.float32([[[1, np.inf], [np.inf, 3]]]))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("reduce_window(x, 0, add, (2, 2))", ShapeError, "window_dimensions must be 3 positive"),
        ("reduce_window(x, 0, add, (1, 1, 2), (1, 1, 0))", ShapeError, "window_strides must be"),
        ("reduce_window(x, 0, add, (1, 1, 2), None, 'FULL')", ArgumentError, "no padding 'FULL'"),
        ("reduce_window(x, 0, add, (1, 1, 2), None, [1, 1, 1])", ArgumentError, "3 pairs"),
        ("reduce_window(x, 0, add, (1, 1, 2), None, [(-2, -1)] * 3)", ShapeError, "crops more"),
        ("reduce_window(x, x, add, (1, 1, 2))", ShapeError, "must be a scalar"),
        ("reduce(x, 0, lt, [0])", DTypeError, r"must give \(f32\[\]\)"),
        ("reduce((x, x), 0, add, [0])", ArgumentError, "same structure"),
        ("reduce((x, x[0]), (0, 0), add, [0])", ShapeError, "one shape"),
        ("reduce(x, 0, add, [3])", ShapeError, "distinct axes"),
        ("conv(x, x[0], (1,), 'SAME')", ShapeError, "one rank"),
        ("conv(x, x[:, :3], (1,), 'SAME')", ShapeError, "has 4 features, but the kernel"),
        ("conv(x, x > 0, (1,), 'SAME')", DTypeError, "one dtype"),
        ("conv_general_dilated(x, x, (1,), 'SAME', (2,))", ArgumentError, "use conv_transpose"),
        ("conv_general_dilated(x, x[:, :1], (1,), 'SAME', *[None] * 3, 4)", ShapeError, "groups"),
        ("conv_dimension_numbers(x.shape, x.shape, ('NCW', 'OIH', 'NCW'))", ArgumentError, "same"),
        ("conv2d(x, x)", ShapeError, "height, width"),
        ("fft(x, 'RFFT', (4,))", ShapeError, r"ends in \(4,\)"),
        ("fft(x, 'DCT', (5,))", ArgumentError, "not a kind"),
    ],
)
def test_bad_input(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, {**dict(inspect.getmembers(lax)), "x": xp.ones((2, 4, 5))})
