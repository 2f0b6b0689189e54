"""The native convolution against the operations that it replaces."""

import numpy as np
import pytest

import plax
import txpr
from lowering.kernels.plan import plan_for
from plax import lax
from tests.kernels import EVERYWHERE, kernels, needs_kernels
from tests.tuning import compiled, operations, rewritten
from txpr.types import DTYPES

pytestmark = needs_kernels

LAYOUTS = {1: ("NWC", "WIO", "NWC"), 2: ("NHWC", "HWIO", "NHWC"), 3: ("NDHWC", "DHWIO", "NDHWC")}
# Groups, and the inputs and outputs of each.
CHANNELS = [(1, 6, 9), (1, 1, 12), (12, 1, 1), (6, 1, 2), (3, 4, 5), (1, 20, 2), (1, 3, 70)]
CHANNELS += [(77, 1, 1), (1, 33, 1), (1, 1, 1), (2, 17, 40)]


def passes(layer):
    """The result of `layer` and both its gradients, for a cotangent `y`."""

    def run(x, w, y):
        result, pull = plax.vjp(layer, x, w)
        return result, *pull(y)

    return run


def arrays_for(layer, x, w, seed=0, dtype="f32"):
    rng = np.random.default_rng(seed)
    x, w = (rng.uniform(-1, 1, shape).astype(DTYPES[dtype]) for shape in (x, w))
    y = plax.eval_shape(layer, x, w)
    return x, w, rng.uniform(-1, 1, y.shape).astype(y.dtype)


def check(function, *arrays, rtol=0):
    """Compare with the interpreter, to the rounding of the largest sum. Returns the tuned tape."""
    tape = plax.make_tape(function)(*arrays)
    tuned = rewritten(tape, EVERYWHERE)[1]
    native = kernels(tuned, "convolution")
    assert len(native) == len(operations(tuned, "conv")) > 0
    assert all(plan_for("convolution", x.body) for x in native)
    results = plax.tree.leaves(compiled(function, *arrays, target=EVERYWHERE)(*arrays))
    with np.errstate(all="ignore"):
        expected = txpr.interpret(tape, *arrays)
        sizes = txpr.interpret(tape, *map(np.abs, arrays))
    for got, want, size in zip(results, expected, sizes, strict=True):
        assert got.dtype == want.dtype
        got, want, size = (np.asarray(x, "f4") for x in (got, want, size))
        np.testing.assert_allclose(got, want, rtol, 4e-7 * size[np.isfinite(size)].max(initial=0))
    return tuned


def random_layer(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 2, 3]))
    groups, inputs, outputs = CHANNELS[seed % len(CHANNELS)]
    space = rng.integers(*{1: (12, 700), 2: (12, 24), 3: (9, 11)}[rank], rank)
    window = rng.integers(1, 4 + (rank < 3), rank)
    strides, x_dilation, w_dilation = (
        rng.integers(1, 4 if rng.random() < chance else 2, rank).tolist()
        for chance in (0.5, 0.3, 0.3)
    )
    padding = rng.integers(-1, 5, (rank, 2)).tolist()
    layout = LAYOUTS[rank] if rng.random() < 0.7 else None

    def layer(x, w):
        return lax.conv_general_dilated(
            x, w, strides, padding, x_dilation, w_dilation, layout, groups
        )

    batch = rng.integers(1, 7)
    if layout is None:
        return layer, (batch, groups * inputs, *space), (groups * outputs, inputs, *window)
    return layer, (batch, *space, groups * inputs), (*window, inputs, groups * outputs)


@pytest.mark.parametrize(
    "seed", [*range(11), *(pytest.param(x, marks=pytest.mark.slow) for x in range(11, 120))]
)
def test_random_layers_and_their_gradients(seed):
    layer, x, w = random_layer(seed)
    check(passes(layer), *arrays_for(layer, x, w, seed))


def conv(stride=1, groups=1, padding="SAME", **options):
    return lambda x, w: lax.conv_general_dilated(
        x, w, (stride, stride), padding, None, None, LAYOUTS[2], groups, **options
    )


def channels_first(x, w):
    return lax.conv(x, w, (1, 1), "SAME")


LAYERS = {
    "winograd": (conv(), (5, 23, 37, 16), (3, 3, 16, 24)),
    "winograd in pieces": (conv(), (3, 9, 8, 150), (3, 3, 150, 83)),
    "winograd in slabs": (conv(padding="VALID"), (6, 30, 70, 19), (3, 3, 19, 100)),
    "winograd in groups": (conv(1, 2, [(2, -1), (0, 3)]), (2, 12, 11, 40), (3, 3, 20, 34)),
    "winograd channels first": (channels_first, (2, 70, 13, 18), (33, 70, 3, 3)),
    "direct in pieces": (conv(2), (2, 9, 10, 260), (3, 3, 260, 140)),
    "pointwise": (conv(), (3, 7, 7, 1100), (1, 1, 1100, 130)),
    "pointwise and wide": (conv(2), (4, 50, 50, 8), (1, 1, 8, 300)),
    "patches": (conv(16, padding="VALID"), (2, 64, 50, 3), (16, 16, 3, 80)),
    "first": (conv(2), (3, 61, 90, 3), (7, 7, 3, 32)),
    "last": (conv(), (9, 28, 28, 40), (3, 3, 40, 3)),
    "depthwise": (conv(1, 300), (4, 25, 25, 300), (3, 3, 1, 300)),
    "depthwise and wide": (conv(2, 48), (8, 40, 40, 48), (7, 7, 1, 48)),
    "depthwise on small images": (conv(1, 96), (8, 6, 6, 96), (7, 7, 1, 96)),
    "last channels first": (channels_first, (3, 300, 9, 20), (2, 300, 3, 3)),
    "groups of two": (conv(2, 9), (2, 9, 11, 18), (3, 3, 2, 18)),
    "groups of four": (conv(1, 21), (3, 20, 21, 84), (3, 3, 4, 84)),
    "groups of eight": (conv(2, 5), (2, 14, 9, 40), (3, 3, 8, 40)),
    "widely dilated": (
        lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", None, (36, 36), LAYOUTS[2]),
        (1, 40, 40, 120),
        (3, 3, 120, 20),
    ),
    "one pixel": (conv(), (1, 1, 1, 20), (3, 3, 20, 20)),
    "only padding": (conv(3, padding=[(1, 0), (1, 0)]), (2, 1, 1, 5), (1, 1, 5, 5)),
    "transposed": (
        lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"),
        (8, 23, 23, 20),
        (4, 4, 20, 3),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_that_span_several_pieces_and_tasks(name):
    check(passes(LAYERS[name][0]), *arrays_for(*LAYERS[name]))


@pytest.mark.parametrize("name", ["winograd in pieces", "depthwise", "first"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("bf16", 2**-7), ("f16", 2**-10)])
def test_narrow_floats(name, dtype, tolerance):
    check(passes(LAYERS[name][0]), *arrays_for(*LAYERS[name], dtype=dtype), rtol=tolerance)


@pytest.mark.parametrize("name", ["winograd", "winograd in pieces", "last", "groups of four"])
@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_finite_reaches_only_its_own_results(name, operand):
    arrays = arrays_for(*LAYERS[name])
    arrays[operand][0, 2, -1, -1], arrays[operand][-1, 0, 0, 0] = np.inf, np.nan
    check(passes(LAYERS[name][0]), *arrays)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("odd", [np.inf, np.nan])
def test_a_pixel_reaches_only_the_taps_that_read_it(stride, odd):
    layer = conv(stride, padding="VALID")
    arrays = arrays_for(layer, (4, 16, 16, 48), (3, 3, 48, 16))
    arrays[0][0, -1, -1, 0] = odd
    check(passes(layer), *arrays)


def test_an_infinite_pixel_meets_no_zeros_of_a_transposed_convolution():
    arrays = arrays_for(*LAYERS["transposed"])
    arrays[0][0, 5, 5, 0] = np.inf
    check(passes(LAYERS["transposed"][0]), *arrays)


def test_a_masked_tap_hides_its_pixels_exactly():
    layer = LAYERS["winograd"][0]
    x, w, _ = arrays_for(*LAYERS["winograd"])
    w[2] = 0
    run = compiled(layer, x, w, target=EVERYWHERE)
    before = np.array(run(x, w))
    x[:, 9:] *= 1e6
    np.testing.assert_array_equal(run(x, w)[:, :9], before[:, :9])


def test_the_highest_precision_keeps_small_terms_beside_large_ones():
    layer = conv(precision="highest")
    x, w, _ = arrays_for(layer, (4, 16, 16, 16), (3, 3, 16, 16))
    x, w = np.abs(x), np.abs(w)
    x[:, :, ::4] *= 1e8
    w[:, 1] *= 1e-8
    (want,) = txpr.interpret(plax.make_tape(layer)(x, w), x, w)
    np.testing.assert_allclose(compiled(layer, x, w, target=EVERYWHERE)(x, w), want, rtol=1e-5)


@pytest.mark.parametrize("name", ["winograd channels first", "depthwise", "transposed"])
def test_nothing_is_left_for_xla_to_move(name):
    tuned = check(passes(LAYERS[name][0]), *arrays_for(*LAYERS[name]))
    assert {op.name for op in tuned.ops} <= {"kernel", "reshape"}


def test_a_gradient_is_read_as_one_when_its_images_must_be_stored():
    def layer(x, w):
        return conv()(plax.image.resize(x, (2, 8, 12, 5), "nearest"), w)

    tuned = check(passes(layer), *arrays_for(layer, (2, 4, 4, 5), (3, 3, 5, 6)))
    assert not {op.name for op in tuned.ops} & {"transpose", "gather", "scatter"}


def test_operands_that_are_slices_broadcasts_and_literals():
    def function(x, w, i):
        y = conv()(x[1:, ::-2, :, 3:], lax.dynamic_index_in_dim(w, i, keepdims=False))
        spread = plax.numpy.broadcast_to(x[:, :1, :1, 3:], (3, 9, 9, 5))
        return y, conv()(spread, w[0]), plax.grad(lambda w: conv()(x[..., 3:], w).sum())(w[1])

    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(3, 12, 7, 8)), rng.normal(size=(3, 2, 2, 5, 6))
    check(function, x.astype("f4"), w.astype("f4"), np.int32(7))


@pytest.mark.parametrize(
    ("function", "dtype", "batch"),
    [
        (conv(), "f32", 0),
        (conv(), "i32", 2),
        (lambda x, w: -conv()(x, w), "f32", 2),
        (lambda x, w: conv()(-x, w), "f32", 2),
        (lambda x, w: (conv()(x, w), -x), "f32", 2),
    ],
)
def test_other_bodies_have_no_plan(function, dtype, batch):
    x, w = np.ones((batch, 5, 5, 4), DTYPES[dtype]), np.ones((3, 3, 4, 4), DTYPES[dtype])
    assert plan_for("convolution", plax.make_tape(function)(x, w)) is None
