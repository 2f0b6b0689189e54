"""Each rewrite is checked against the untuned tape, and must decline where it would not help."""

import re

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.pipeline import prepare
from lowering.target import Target
from lowering.tuning.table import REWRITES
from plax import lax
from tests import tuning
from tests.support import ROOT, assert_same, python


def tuned(function, *specs):
    """Leaving out the rewrites that only store values or write out short sums."""
    changed, tape = tuning.tuned(function, *specs)
    return changed - {"stores", "in_place", "short_axes", "axis_order"}, tape


def layer_gradient(w, x):
    return plax.grad(lambda w: pnp.sin(x @ w).mean())(w)


@pytest.mark.parametrize(
    ("w", "x", "applies"),
    [
        ("f32[128,384]", "f32[300,128] -0.1 0.1", True),
        ("f32[640,192]", "f32[4,128,640] -0.1 0.1", True),
        ("f32[512,512]", "f32[64,512] -0.1 0.1", False),
        ("f32[32,32]", "f32[4096,32] -0.1 0.1", False),
        ("f32[0,300]", "f32[300,0]", False),
    ],
)
def test_weight_gradient(w, x, applies):
    changed, tape = tuned(layer_gradient, w, x)
    assert changed == ({"weight_gradient"} if applies else set())
    products = [op.params["contracting"][0] for op in tape.ops if op.name == "dot_general"]
    assert not applies or products[-1] == (1,)


@pytest.mark.parametrize(
    ("formula", "x", "y"),
    [
        ("bhqk,bqhd->bhkd", "f32[2,3,128,128]", "f32[2,128,3,32]"),
        ("bki,bkj->bij", "f32[3,64,64]", "f32[3,64,128]"),
        ("ki,jk->ij", "f32[300,64]", "f32[48,300]"),
        ("kil,ljk->ji", "f32[20,90,15]", "f32[15,128,20]"),
        ("kli,lkj->ji", "f32[20,15,90]", "f32[15,20,128]"),
    ],
)
def test_weight_gradient_with_any_axes(formula, x, y):
    changed, _ = tuned(lambda x, y: pnp.einsum(formula, x, y), x + " -0.2 0.2", y)
    assert (changed == {"weight_gradient"}) == (formula != "kil,ljk->ji")


def test_weight_gradient_inside_a_loop():
    def function(w, xs):
        return lax.scan(lambda w, x: (w - layer_gradient(w, x), None), w, xs)[0]

    assert tuned(function, "f32[128,128]", "f32[2,256,128] -0.1 0.1")[0] == {"weight_gradient"}


@pytest.mark.parametrize(
    ("x", "labels", "axis", "applies"),
    [
        ("f32[6,5]", "i32[6,1] -8 8", 1, True),
        ("f32[5,3,4]", "u8[5,1,4] 0 5", 1, True),
        ("f32[300,2]", "i8[1,2] -128 128", 0, True),
        ("f32[7]", "i64[1] 0 7", 0, True),
        ("f32[6,5]", "i32[6,2] 0 5", 1, False),
    ],
)
def test_one_per_row_in_a_gradient(x, labels, axis, applies):
    def loss(x, labels):
        return pnp.sin(pnp.take_along_axis(x, labels, axis, fill_value=0)).sum()

    changed, tape = tuned(plax.grad(loss), x, labels)
    assert changed == ({"one_per_row"} if applies else set())
    assert any(op.name == "scatter" for op in tape.ops) != applies


@pytest.mark.parametrize(
    ("x", "labels", "axis"),
    [
        ("f32[6,5]", "i32[6,1] -8 8", 1),
        ("f32[5,3,4]", "i32[5,1,4] 0 5", 1),
        ("f32[300,256]", "i32[300,1] 0 256", 1),
    ],
)
def test_the_gradient_of_cross_entropy_sums_no_row_of_labels(x, labels, axis):
    def loss(x, labels):
        return pnp.take_along_axis(plax.nn.log_softmax(x, axis), labels, axis, fill_value=0).sum()

    changed, tape = tuned(plax.grad(loss), x, labels)
    assert changed == {"sum_of_rows", "one_per_row"}
    assert sum(op.name == "reduce_sum" for op in tape.ops) == 1


ROWS, COLUMNS = pnp.arange(4), np.arange(4)


@pytest.mark.parametrize(
    ("index", "applies"),
    [
        (lambda i: (pnp.arange(4), i[0]), True),
        (lambda i: (i[0], COLUMNS), True),
        (lambda i: (ROWS - 4, slice(None), i[0]), True),
        (lambda i: (pnp.arange(4)[:, None], pnp.arange(4), i), True),
        (lambda i: (COLUMNS, pnp.arange(4)[:, None], i), True),
        (lambda i: (ROWS, ROWS), True),
        (lambda i: (ROWS[:, None], ROWS), True),
        (lambda i: (ROWS[::-1], i[0]), False),
        (lambda i: (pnp.arange(3), i[0, :3]), False),
        (lambda i: (pnp.arange(4) + i[1], i[0]), False),
        (lambda i: (i[0], slice(None), ROWS), False),
    ],
)
def test_rows_as_batch(index, applies):
    def read_and_write(x, i):
        value, gradient = plax.value_and_grad(lambda x: pnp.sin(x[index(i)]).sum())(x)
        return pnp.stack([value * gradient, x.at[index(i)].set(-x[index(i)])])

    changed, _ = tuned(read_and_write, "f32[4,4,5]", "i32[4,4] -7 7")
    assert ("rows_as_batch" in changed) == applies


@pytest.mark.parametrize("update", ["set", "add", "multiply", "min", "max"])
def test_one_per_row_with_every_update(update):
    def write(base):
        one = lambda i, j, new: getattr(base(new).at[i, j], update)(new)  # noqa: E731
        return plax.vmap(plax.vmap(one), 1)

    specs = "i32[2,5] -5 5", "i32[2,5] -5 5", "f32[2,5]"
    assert tuned(write(lambda new: pnp.full((3, 4), 0.5)), *specs)[0] == {"one_per_row"}
    assert tuned(write(lambda new: pnp.full((3, 4), new)), *specs)[0] == set()


OUTER_USES = {
    "norms": lambda g, s: (g * g).sum((1, 2)),
    "squares": lambda g, s: (g**2).mean(),
    "scaled mean": lambda g, s: (g / s[:, None, None]).mean(0),
    "scaled columns": lambda g, s: (s * g * 2).sum((0, 1)),
    "scaled rows": lambda g, s: (g * s[:, None]).sum(2),
}


def outer_products(a, b):
    return pnp.einsum("ni,nj->nij", a, b)


@pytest.mark.parametrize("use", OUTER_USES.values(), ids=OUTER_USES)
def test_outer_products_are_never_built(use):
    changed, tape = tuned(
        lambda a, b, s: use(outer_products(a, b), s), *["f64[32,32]"] * 2, "f64[32] 1 2"
    )
    canonical = {"square_as_product"} if use is OUTER_USES["squares"] else set()
    assert changed == {"outer_product", *canonical}
    assert max(x.type.size for op in tape.ops for x in op.results) == 32 * 32


@pytest.mark.parametrize(
    "use",
    [
        lambda g, s: s[:, None] / g,
        lambda g, s: g**3,
        lambda g, s: g * (s[:, None] + s),
        lambda g, s: g / g,
    ],
)
def test_other_uses_of_an_outer_product_are_left_alone(use):
    specs = *["f64[32,32] 1 2"] * 2, "f64[32] 1 2"
    assert tuned(lambda a, b, s: use(outer_products(a, b), s), *specs)[0] == set()


def test_clipped_gradients_of_examples():
    def clipped(w, x):
        g = plax.grad(lambda w: pnp.tanh(x @ w).sum())(w)
        return g / pnp.maximum(pnp.sqrt((g * g).sum()), 1)

    def mean_gradient(w, xs):
        return plax.vmap(clipped, (None, 0))(w, xs).mean(0)

    _, tape = tuned(mean_gradient, "f32[40,50] -0.2 0.2", "f32[16,40]")
    assert max(x.type.size for op in tape.ops for x in op.results) == 40 * 50


def test_tuning_is_for_the_cpu_and_can_be_turned_off(option):
    args = np.ones((128, 384), "f4"), np.ones((300, 128), "f4")
    tape = plax.make_tape(layer_gradient)(*args)
    cpu = Target("cpu")
    assert prepare(tape, Target("cuda")) == prepare(tape, cpu, tuned=False) != prepare(tape, cpu)
    jitted = plax.jit(layer_gradient)
    assert ("custom_call" in jitted.lower(*args).as_text()) == (plax.default_backend() == "cpu")
    option("tuning", False)
    assert "custom_call" not in jitted.lower(*args).as_text()


def test_one_rewrite_can_be_turned_off():
    code = """
        from lowering.tuning.table import Target, rewrites_for
        print(*(x.name for x in rewrites_for(Target("cpu", has_kernels=True))))
    """
    names = python(code, PLAX_SKIP_REWRITES="stores, halos").stdout.split()
    assert {x.name for x in REWRITES["cpu"]} - set(names) == {"stores", "halos"}
    assert "no rewrite store.\nUse some of" in python(code, PLAX_SKIP_REWRITES="store").stderr


def test_every_rewrite_is_in_the_docs():
    text = (ROOT / "docs/tuning.md").read_text("utf-8").partition("## Rewrites")[2]
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| (\w*) \|", text.partition("\n## ")[0], re.M)
    assert rows == [
        (x.name, x.phase.name.lower(), "yes" if x.on_mesh else "") for x in REWRITES["cpu"]
    ]
    elsewhere = text.partition("## On accelerators")[2].partition("\n## ")[0]
    for rewrite in REWRITES["cuda"]:
        assert rewrite.phase.name == "CANONICAL" or f"| `{rewrite.name}` |" in elsewhere


@pytest.mark.parametrize("use", [lambda g: (g * g).sum(), lambda g: (g / 1e-37).sum(0) * 1e-37])
@pytest.mark.parametrize(
    ("a", "b"), [(1e20, 1e-20), (1e-1, 1e2), (1e19, 0), (0, 1e30), (1e-24, 1e10)]
)
def test_factors_of_very_different_sizes_neither_overflow_nor_vanish(use, a, b, option):
    function = plax.jit(lambda a, b: use(pnp.einsum("i,j->ij", a, b) * 1e-2))
    args = np.full(128, a, "f4"), np.full(128, b, "f4")
    result = function(*args)
    option("tuning", False)
    np.testing.assert_allclose(result, function(*args), rtol=1e-4, equal_nan=False)


def test_a_factored_square_near_the_largest_float():
    function = plax.jit(lambda a, b: (pnp.einsum("i,j->ij", a, b) ** 2).max())
    assert_same(function(np.ones(256), np.full(256, 1e18)) / 1e36, np.float32(1))
    assert_same(function(np.full(256, 1e18), np.ones(256)) / 1e36, np.float32(1))


@pytest.mark.parametrize("tuning", [True, False])
@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("scales", [(1, 2, 3), (1, 1e30, 0), (1e-30, 1, np.nan)])
def test_one_pass_norm_keeps_each_row_in_range(scales, size, tuning, option):
    option("tuning", tuning)
    x = np.float32(scales)[:, None] * np.ones(size, "f4")
    got = plax.jit(plax.vmap(lambda row: pnp.linalg.norm(2 * row - row)))(x)
    np.testing.assert_allclose(got, np.multiply(scales, size**0.5), 1e-6)


@pytest.mark.parametrize(("size", "branches"), [(3, 0), (40, 1)])
def test_one_pass_norm_does_not_store_all_pairs(size, branches):
    changed, tape = tuned(lambda x: pnp.linalg.norm(x[:, None] - x, axis=-1), f"f32[5,{size}]")
    conds = [op for op in tape.ops if op.name == "cond"]
    assert (changed, len(conds)) == ({"one_pass_norm"}, branches)
    assert all(x.ndim < 3 for op in conds for x in op.operands)


@pytest.mark.parametrize("shifts", [(1, -1), (2, 1, 3), (-1, -16), (1, 63, 30, 0)])
@pytest.mark.parametrize("shape", [(64, 64), (3, 30, 64)])
def test_rolls_are_read_from_one_wider_copy(shifts, shape):
    def stencil(x):
        return sum(i * pnp.roll(x, shift, -1) for i, shift in enumerate(shifts, 1))

    def function(x):
        twice = stencil(pnp.roll(x, shifts[0], -1)) + pnp.roll(stencil(x), 1, 0)
        return twice, plax.grad(lambda x: pnp.sin(stencil(x)).sum())(x)

    assert "halos" in tuning.tuned(function, tuning.spec("f64", *shape), tolerance=1e-9)[0]
    assert len(tuning.operations(tuning.tuned(stencil, tuning.spec("i8", *shape))[1], "split")) == (
        30 in shifts
    )
