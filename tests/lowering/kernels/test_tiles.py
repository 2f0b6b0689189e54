"""Fusion over tiles: random programs against the interpreter, and what becomes one kernel.

Set PLAX_TEST_SEEDS to try more programs than the usual 60.
"""

import math
import os

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.kernels.plan import Plan, plan_for
from lowering.kernels.tiles.graph import TileGraph
from lowering.pipeline import prepare
from plax import lax, nn
from plax._interop.imported import function_of
from tests.kernels import (
    EVERYWHERE,
    WHERE_FASTER,
    assert_close,
    checked,
    kernels,
    left_to_xla,
    needs_kernels,
    with_gradient,
)
from tests.support import generator
from tests.tuning import compiled

pytestmark = needs_kernels

SEEDS = int(os.environ.get("PLAX_TEST_SEEDS", "60"))
SHAPES = [
    (),
    (1,),
    (0, 5),
    (7,),
    (3, 1, 5),
    (4, 0, 3),
    (2, 3, 4, 6),
    (37, 10),
    (5, 9, 33),
    (130, 128),
    (3, 70, 200),
    (6, 9001),
    (2, 140_003),
    (9000, 3),
    (2, 1100, 48),
    (300, 9, 17),
]


def normal(*shape, dtype=np.float32):
    return generator(str(shape)).normal(size=shape).astype(dtype)


class Program:
    """Random steps on small whole numbers, so that the order of a sum changes nothing."""

    def __init__(self, seed):
        self.seed, rng = seed, np.random.default_rng(seed)
        self.shape = SHAPES[seed % len(SHAPES)]
        self.arrays = [rng.integers(-3, 4, self.shape).astype(np.float32) for _ in range(3)]
        if seed % 4 == 3 and self.arrays[0].size:
            places = rng.integers(self.arrays[0].size, size=3)
            self.arrays[0].flat[places] = np.nan, np.inf, -np.inf

    def __call__(self, *arrays):
        rng, values, results = np.random.default_rng(self.seed), list(arrays), []

        def pick(options):
            return options[rng.integers(len(options))]

        def axes():
            return tuple(i for i in range(len(self.shape)) if rng.random() < 0.45)

        def reduced(x):
            forms = [
                lambda at: pnp.sign(x).sum(at, keepdims=True),
                lambda at: x.max(at, keepdims=True, initial=-9),
                lambda at: x.min(at, keepdims=True, initial=9),
                lambda at: (x > 2).any(at, keepdims=True).astype(x.dtype),
                lambda at: (x > -3).all(at, keepdims=True).astype(x.dtype),
                lambda at: (x > 0).sum(at, keepdims=True).astype(x.dtype),
            ]
            return pick(forms)(pick([axes(), (-1,) if x.ndim else ()]))

        def thin(x):
            at = axes()
            return x[tuple(slice(-1, None) if i in at else slice(None) for i in range(x.ndim))]

        def halves_exchanged(x, y):
            half = x.size // 2
            return pnp.concatenate([-x.ravel()[half:], y.ravel()[:half] + 1]).reshape(x.shape)

        def shifted(x, y):
            wide = pnp.stack([x, y, x + 1])
            return lax.dynamic_index_in_dim(wide, (y > 0).sum() % 5 - 1, keepdims=False)

        steps = [
            lambda x, y: x + y,
            lambda x, y: 2 - x,
            lambda x, y: pnp.clip(x * y, -5, 5),
            lambda x, y: pnp.where(x < y, y, -x),
            lambda x, y: pnp.where(y >= 1, 0, x),
            lambda x, y: pnp.floor(4 / (1 + y * y)) - x,
            lambda x, y: x - pnp.clip(reduced(y), -4, 4),
            lambda x, y: x * pnp.sign(reduced(x) - thin(y)),
            lambda x, y: x + thin(y),
            lambda x, y: x - pnp.sign(reduced(reduced(y) - 1)),
            lambda x, y: (x.T + 1).reshape(x.shape) - y,
            lambda x, y: pnp.flip(x, axes()) + y,
            lambda x, y: (x.astype("bfloat16") * 3).astype(x.dtype),
            lambda x, y: x + (pnp.arange(x.size).reshape(x.shape) & 3),
            lambda x, y: pnp.sort(x, axis=None).reshape(x.shape) - y,
            halves_exchanged,
            shifted,
        ]
        for _ in range(rng.integers(3, 14)):
            values.append(pick(steps)(pick(values[-2:]), pick(values)))
            if rng.random() < 0.3:
                results.append(
                    pick([reduced, lambda x: reduced(-reduced(x)), lambda x: x > 0, lambda x: x])(
                        values[-1]
                    )
                )
        return values[-1], *results


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program(seed):
    program = Program(seed)
    tuned = checked(program, *program.arrays, target=WHERE_FASTER if seed % 7 == 6 else EVERYWHERE)
    assert kernels(tuned) or seed % 7 == 6 or not math.prod(program.shape)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def cell(gates, memory):
    i, f, g, o = pnp.split(gates, 4, -1)
    return nn.sigmoid(o) * pnp.tanh(nn.sigmoid(f) * memory + nn.sigmoid(i) * pnp.tanh(g))


def dropout(x):
    return pnp.where(plax.random.bernoulli(plax.random.key(0), 0.9, x.shape), x / 0.9, 0)


# A function, its arguments' shapes, and how many kernels pass over its data, with the gradient.
LAYERS = {
    "layer norm": (lambda x, g, b: standardised(x, -1) * g + b, [(9, 31, 96), (96,), (96,)], 1),
    "rms norm": (
        lambda x, g: x / pnp.sqrt((x * x).mean(-1, keepdims=True)) * g,
        [(300, 77), (77,)],
        1,
    ),
    "softmax": (nn.softmax, [(40, 1003)], 1),
    "log softmax": (nn.log_softmax, [(2000, 10)], 1),
    "gelu": (lambda x, b: nn.gelu(x + b), [(200, 130), (130,)], 1),
    "exact gelu": (lambda x: nn.gelu(x, approximate=False), [(200, 130)], 1),
    "swiglu": (lambda x, y: nn.silu(x) * y, [(200, 130), (200, 130)], 1),
    "recurrent cell": (cell, [(64, 4 * 136), (64, 136)], 1),
    "dropout": (dropout, [(200, 130)], 1),
    "batch norm": (lambda x: standardised(x, (0, 1, 2)), [(8, 9, 9, 24)], 6),
    "batch norm, channels first": (lambda x: standardised(x, (0, 2, 3)), [(8, 24, 9, 9)], 6),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradient_take_few_passes(name):
    function, shapes, passes = LAYERS[name]
    arrays = [generator(f"{name}{i}").normal(size=x).astype("f4") for i, x in enumerate(shapes)]

    def both(cotangent, *args):
        result, pullback = plax.vjp(function, *args)
        return result, pullback(cotangent)

    cotangent = normal(*plax.eval_shape(function, *arrays).shape)
    tuned = checked(both, cotangent, *arrays, target=WHERE_FASTER, tolerance=1e-5)
    large = [op for op in kernels(tuned) if max(x.type.size for x in op.operands) >= cotangent.size]
    assert 0 < len(large) <= passes
    assert not left_to_xla(tuned) - {"split", "store"}


def test_an_activation_stores_nothing_for_its_gradient():
    def loss(x, w):
        return pnp.sum((nn.gelu(x @ w) @ w.T) ** 2)

    tuned = checked(
        plax.grad(loss), normal(256, 64), normal(64, 96), target=WHERE_FASTER, tolerance=1e-5
    )
    assert [x.shape for op in kernels(tuned) for x in op.results].count((256, 96)) == 2


def test_a_long_sum_keeps_its_digits():
    x = np.full((2**11, 2**11), 0.1, np.float32)
    sums = compiled(
        lambda x: (x.sum(), x.reshape(-1, 4).sum(0), x.reshape(32, -1).sum(1)),
        x,
        target=WHERE_FASTER,
    )
    for total in sums(x):
        np.testing.assert_allclose(total, x.size / total.size * float(x[0, 0]), rtol=2e-6)


def test_a_long_chain_is_cut_into_kernels_that_repeat_little():
    def chain(x):
        for _ in range(400):
            x = pnp.tanh(x) * 0.5 + x * 0.25
        return x

    tuned = checked(with_gradient(chain), normal(9000), target=WHERE_FASTER, tolerance=1e-5)
    plain = prepare(plax.make_tape(with_gradient(chain))(normal(9000)), WHERE_FASTER, tuned=False)
    assert sum(len(op.body.ops) for op in kernels(tuned)) < 2 * len(plain.ops)


def test_effects_keep_their_order_between_kernels(capsys):
    def function(x):
        plax.debug.print("{}", (x + 1).sum())
        y = plax.io_callback(lambda: np.float32(2), plax.ShapeDtypeStruct((), "f4"), ordered=True)
        plax.debug.print("{}", (x * y).sum())
        plax.debug.print("{}", (x + 2).sum())
        return x * y

    x = np.ones(9000, np.float32)
    compiled(function, x, target=WHERE_FASTER)(x).block_until_ready()
    plax.effects_barrier()
    assert capsys.readouterr().out.split() == ["18000.0", "18000.0", "27000.0"]


def momentum_step(state, x):
    w, velocity = state
    gradient = plax.grad(lambda w: pnp.tanh(pnp.tanh(x @ w) @ w).sum())(w)
    velocity = 0.9 * velocity + gradient
    return w - 0.1 * (velocity + 0.01 * w), velocity


@pytest.mark.cpu
def test_an_optimiser_writes_over_its_donated_state():
    state, x = (normal(128, 128) / 11, normal(128, 128)), normal(16, 128)
    wanted = txpr.interpret(plax.make_tape(momentum_step)(state, x), *state, x)
    step = plax.jit(momentum_step, donate_argnums=0)
    text = step.lower(state, x).compile().as_text()
    assert "output_to_operand_aliasing" in text and " copy(" not in text
    assert_close(step(plax.device_put(state), x), wanted, 1e-5)

    kept = plax.device_put(state)
    assert_close(plax.jit(momentum_step)(kept, x), wanted, 1e-5)
    assert_close(kept, state, 0)


def test_an_operand_that_is_read_after_a_result_is_stored_is_not_overwritten():
    def function(x, w):
        y = x @ w
        return (y + 1) @ w.T, (y - y.max(-1, keepdims=True)) @ w.T, y.sum(0)

    checked(function, normal(128, 16), normal(16, 128), target=WHERE_FASTER, tolerance=1e-5)


def test_a_kernel_prints_parses_and_transforms_as_its_body():
    x = normal(5, 17)
    tuned = prepare(plax.make_tape(nn.softmax)(x), EVERYWHERE)
    (kernel,) = tuned.ops
    assert txpr.parse(str(tuned)) == tuned and kernel.source is not None
    assert txpr.cost.total_flops(tuned) == txpr.cost.total_flops(kernel.body) > 0
    function = function_of(tuned)
    assert_close(
        plax.grad(lambda x: function(x)[0][0, 0])(x),
        [np.asarray(plax.grad(lambda x: nn.softmax(x)[0, 0])(x))],
        1e-6,
    )
    assert b"plax_tiles" not in plax.stablehlo.export(function, x)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: pnp.sort(x) + 1,
        lambda x: (x + 1).T * 2,
        lambda x: x - x.sum(0),
        lambda x: (x + 1, x[0] + 1),
        lambda x: x,
        lambda x: x.T,
        lambda x: x @ x @ x @ x,
        lambda x: x[:0] + 1,
        lambda x: x.astype("float64") + 1,
    ],
)
def test_a_body_that_the_kernel_cannot_run_has_no_plan(body):
    assert plan_for("tiles", plax.make_tape(body)(normal(4, 4))) is None


@pytest.mark.parametrize(("reverse", "unroll"), [(False, 1), (True, 1), (False, 2), (True, 3)])
def test_kernels_read_and_write_the_stacks_of_a_scan_in_place(reverse, unroll):
    def inner(carry, x):
        return carry - x, x * 2

    def step(carry, rows):
        x, w = rows
        y = (carry + x @ w).clip(-3, 3)
        total, doubled = lax.scan(inner, y, pnp.stack([x, y]))
        return y, (y, y.reshape(-1), (y > 0).T, pnp.sort(y), total + x, doubled, y.sum(0), x)

    def function(carry, xs, ws):
        return lax.scan(step, carry, (xs, ws), reverse=reverse, unroll=unroll)

    rng = generator("stacks")
    arrays = [rng.integers(-1, 2, x).astype("f4") for x in [(130, 64), (5, 130, 64), (5, 64, 64)]]
    checked(function, *arrays, target=WHERE_FASTER)
    checked(with_gradient(lambda *args: function(*args)[1][4]), *arrays, target=WHERE_FASTER)


def test_a_scan_of_kernels_copies_no_row():
    def function(carry, xs):
        return lax.scan(lambda carry, x: (carry + x, pnp.tanh(carry * x)), carry, xs)

    text = compiled(
        function, *(arrays := [normal(130, 64), normal(5, 130, 64)]), target=WHERE_FASTER
    ).as_text()
    assert "plax_unwritten" in text and "-slice" not in text
    checked(function, *arrays, target=WHERE_FASTER, tolerance=1e-6)


@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_a_cross_entropy_and_its_gradient_are_one_pass(mode):
    def losses(logits, labels):
        return pnp.take_along_axis(nn.log_softmax(logits), labels[..., None], -1, mode=mode)

    def both(logits, labels):
        return losses(logits, labels), plax.grad(lambda x: losses(x, labels).mean())(logits)

    logits = normal(4, 30, 101)
    logits[0, :3, 5] = np.nan, -np.inf, -np.inf
    labels = generator("labels").integers(-101, 101, (4, 30)).astype("i4")
    labels[0, :4], labels[1, 0] = (6, 5, 6, 500), -500
    tuned = checked(both, logits, labels, target=WHERE_FASTER, tolerance=1e-6)
    assert not left_to_xla(tuned)
    assert [x.shape for op in kernels(tuned) for x in op.results].count(logits.shape) == 1


@pytest.mark.parametrize("shape", [(300, 517), (3, 40, 2000)])
def test_a_transposed_operand_is_read_by_tall_tiles(shape):
    def function(x, y):
        z = x + y.swapaxes(-1, -2)
        return z * (y > 0).swapaxes(-1, -2), z.sum(-2), z.sum()

    def with_rows(x, y):
        return (z := x + y.swapaxes(-1, -2)) - z.max(-1, keepdims=True)

    rng = generator("transposed")
    x, y = (rng.integers(-3, 4, shape).astype("f4") for _ in range(2))
    for each in (function, with_rows):
        assert kernels(checked(each, x, y.swapaxes(-1, -2).copy(), target=WHERE_FASTER))


@pytest.mark.parametrize("shape", [(700, 12, 12), (90, 17, 33), (41, 9, 100), (2, 16, 128)])
def test_a_tile_takes_several_small_matrices(shape):
    def function(x, by_row, by_column, shared, is_kept):
        y = pnp.where(is_kept, x * by_column + by_row, shared) + x[:, :1, :1]
        by_band = y.sum(1), (y - y.max(2, keepdims=True)).min(1), (y > 8).any(1)
        return y, by_band, y.sum(), y.astype("bfloat16").max(1)

    rng, (count, rows, columns) = generator("bands"), shape
    shapes = shape, (count, rows, 1), (count, 1, columns), (rows, columns)
    arrays = [rng.integers(-3, 4, x).astype("f4") for x in shapes]
    tuned = checked(function, *arrays, rng.random((count, 1, columns)) < 0.7)
    graphs = [TileGraph(Plan(op.body)) for op in kernels(tuned)]
    assert ((1, count * rows, columns), rows) in [(x.shape, x.band_rows) for x in graphs]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "axis", "is_in_kernel"),
    [
        ((1001, 2), 1, True),
        ((203, 10), 1, True),
        ((35, 16), 1, True),
        ((50, 37), 1, True),
        ((3, 9001), 1, True),
        ((70, 17, 17), 1, True),
        ((40, 9, 5), 1, True),
        ((3, 5, 1000), 1, True),
        ((3, 100, 100), 1, False),
        ((100, 30), 0, False),
        ((500,), 0, False),
    ],
)
def test_the_first_extremum_or_nan_is_found(shape, axis, is_in_kernel, dtype):
    rng = generator(str(shape))
    x = rng.choice([-2, -0.0, 0, 1, np.inf, -np.inf], shape, p=[0.3, 0.3, 0.2, 0.1, 0.05, 0.05])
    x[rng.random(shape) < 0.5 / shape[axis]] = np.nan
    x[-1] = -np.inf
    tuned = checked(lambda x: (x.argmax(axis), (x * 2).argmin(axis)), x.astype(dtype))
    assert left_to_xla(tuned).isdisjoint({"argmax", "argmin"}) == is_in_kernel


@pytest.mark.parametrize("width", [2, 3, 4, 5])
def test_the_coordinates_of_points_and_their_gradient(width):
    def function(points):
        return pnp.stack([points[:, i] * points[:, i - 1] for i in range(width)], 1)

    points = generator("points").integers(-3, 4, (3001, width)).astype("f4")
    tuned = checked(with_gradient(function), points, target=WHERE_FASTER)
    assert "pad" not in left_to_xla(tuned)


def test_a_product_transposes_its_result_once_for_many_readers():
    def function(x, w):
        y = (x @ w).transpose(2, 0, 1)
        for _ in range(4):
            x = (y * x.sum()).max(0) % 3
        return x

    rng = generator("readers")
    arrays = [rng.integers(-1, 2, x).astype("f4") for x in [(20, 30, 8), (8, 16)]]
    tuned = checked(function, *arrays, target=WHERE_FASTER)
    assert [op.results[0].shape for op in kernels(tuned, "product")] == [(16, 20, 30)]


@pytest.mark.parametrize(("function", "has_kernels"), [(pnp.logaddexp, True), (pnp.maximum, False)])
def test_a_small_loop_gets_kernels_only_for_many_exponentials(function, has_kernels):
    def forward(scores):
        def step(total, x):
            return function(total, pnp.roll(total, 1, 1)) + x, None

        return lax.scan(step, scores[0], scores)[0]

    tuned = checked(forward, normal(3, 32, 61), target=WHERE_FASTER, tolerance=1e-6)
    assert bool(kernels(tuned)) == has_kernels
