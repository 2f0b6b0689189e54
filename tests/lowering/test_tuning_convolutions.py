"""The rewrites of convolutions and of the order of axes, on seeded random geometries."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.tuning import operations, spec, tuned

LAYOUTS = {1: ("NWC", "WIO", "NWC"), 2: ("NHWC", "HWIO", "NHWC"), 3: ("NDHWC", "DHWIO", "NDHWC")}


def with_gradients(function):
    def run(x, w):
        y, pull = plax.vjp(function, x, w)
        return y, pull(pnp.cos(y))

    return run


def random_layer(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 2, 3]))
    groups, inputs, outputs = [(1, 6, 9), (1, 1, 12), (12, 1, 1), (6, 1, 2), (3, 4, 5), (1, 20, 2)][
        seed % 6
    ]
    space = rng.integers(*{1: (200, 400), 2: (14, 24), 3: (7, 10)}[rank], rank)
    window = rng.integers(1, 4 + (rank < 3), rank)

    def steps(chance):
        return (
            tuple(int(x) for x in rng.integers(1, 4, rank))
            if rng.random() < chance
            else (1,) * rank
        )

    strides, x_dilation, w_dilation = steps(0.5), steps(0.3), steps(0.3)
    padding = rng.integers(-1, 5, (rank, 2)).tolist()

    def layer(x, w):
        return lax.conv_general_dilated(
            x, w, strides, padding, x_dilation, w_dilation, LAYOUTS[rank], groups
        )

    return (
        layer,
        spec("f64", rng.integers(9, 25), *space, groups * inputs),
        spec("f64", *window, inputs, groups * outputs),
    )


@pytest.mark.parametrize("start", range(1, 5))
def test_random_layers_and_their_gradients(start):
    changed = set()
    for seed in range(start, 36, 6):
        layer, *specs = random_layer(seed)
        changed |= tuned(with_gradients(layer), *specs, compiles=seed < 6, tolerance=1e-9)[0]
    assert "thin_conv" in changed


def conv(x, w, stride=1, groups=1):
    return lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, LAYOUTS[2], groups)


@pytest.mark.parametrize(("groups", "left"), [(32, 1), (1, 3)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 2e-4), ("bf16", 2e-2)])
def test_which_convolutions_are_left(groups, left, dtype, tolerance):
    shapes = (8, 16, 16, 32), (3, 3, 32 // groups, 32)
    _, tape = tuned(
        with_gradients(lambda x, w: conv(x, w, 1, groups)),
        *(spec(dtype, *shape, limits="0 0.1") for shape in shapes),
        compiles=dtype == "f32",
        tolerance=tolerance,
    )
    assert len(operations(tape, "conv")) == left


def pool(x, window, stride):
    return lax.reduce_window(
        x, -np.inf, lax.max, (1, 1, window, window), (1, 1, stride, stride), "SAME"
    )


def group_norm(x):
    groups = x.reshape(len(x), 2, -1, *x.shape[2:])
    return (groups / (1 + groups.std((2, 3, 4), keepdims=True))).reshape(x.shape)


BETWEEN = [
    plax.nn.relu,
    lambda x: x - x.mean((0, 2, 3), keepdims=True),
    lambda x: x * pnp.arange(x.shape[1])[:, None, None],
    lambda x: x * plax.nn.sigmoid(x.max((2, 3)))[..., None, None],
    lambda x: pool(x, 2, 2),
    lambda x: pool(x, 3, 2),
    lambda x: pnp.repeat(x, 2, 2),
    lambda x: pnp.concatenate(pnp.split(x, [1], 1)[::-1], 1)[:, ::-1],
    lambda x: pnp.pad(x, ((0, 0), (0, 0), (1, 0), (0, 2)))[:, :, 1:],
    lambda x: x.swapaxes(2, 3),
    group_norm,
]
# These have to see the array in its own order.
OPAQUE = [
    lambda x: x.reshape(len(x), -1)[:, ::-1].reshape(x.shape),
    lambda x: x.cumsum(1),
]


def network(steps):
    def run(x, w):
        x = lax.conv(x, w, (1, 1), "SAME")
        for step in steps:
            x = step(x)
        return lax.conv(x, w, (1, 1), "SAME")

    return with_gradients(run)


@pytest.mark.parametrize("seed", range(20))
def test_random_networks_with_channels_first(seed):
    steps = np.random.default_rng(seed).choice(BETWEEN + OPAQUE, 4)
    changed, _ = tuned(
        network(steps),
        "f64[3,4,6,5] -1 1",
        "f64[4,4,3,3] -0.3 0.3",
        compiles=seed < 2,
        tolerance=1e-9,
    )
    assert "axis_order" in changed


@pytest.mark.parametrize("step", BETWEEN[:9])
def test_no_image_is_transposed_between_convolutions(step):
    def first_channels(tape):
        return [op for op in operations(tape, "transpose") if op.results[0].shape[:2] == (3, 4)]

    _, tape = tuned(
        network([step]), "f64[3,4,6,6]", "f64[4,4,3,3] -0.3 0.3", compiles=False, tolerance=1e-9
    )
    assert all(op.results[0] in tape.outputs for op in first_channels(tape))


def test_ties_end_as_written_when_the_axes_of_a_window_are_exchanged():
    def pooled(x, w):
        y = lax.conv(x, w, (1, 1), "SAME").swapaxes(2, 3)
        return pool(y - lax.stop_gradient(y) + (lax.stop_gradient(y) > 0), 3, 2)

    tuned(with_gradients(pooled), "f64[3,4,6,6]", "f64[4,4,3,3]", compiles=False, tolerance=1e-9)


def test_all_pairs_of_points_have_their_coordinates_first():
    def energy(x):
        return pnp.sqrt(((x[:, None] - x) ** 2).sum(-1) + 1).sum()

    changed, tape = tuned(plax.grad(energy), "f64[90,3]", tolerance=1e-9)
    assert {"axis_order", "short_axes"} <= changed
    assert (90, 90, 3) not in {x.shape for op in tape.ops for x in op.results}
