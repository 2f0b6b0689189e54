"""The native kernel for `dot_general`, against the interpreter."""

import re

import ml_dtypes
import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.kernels.library import has_kernels
from lowering.kernels.plan import plan_for
from lowering.kernels.product import Method
from lowering.target import Target
from plax import lax
from tests.tuning import compiled, operations, rewritten

pytestmark = pytest.mark.skipif(not has_kernels(), reason="the native kernels are not built")

EVERYWHERE = Target("cpu", has_kernels=True, has_thresholds=False)
WHERE_FASTER = Target("cpu", has_kernels=True)
DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}


def integers(rng, shape, dtype="f32"):
    """Small enough that every sum is exact in float32, whatever the order of its terms."""
    return rng.integers(-3, 4, shape).astype(DTYPES[dtype])


def checked(function, *arrays, target=EVERYWHERE):
    """The tuned tape of `function`, whose compiled results have been found to be exact."""
    args = [plax.from_numpy(x) for x in arrays]
    tape = plax.make_tape(function)(*args)
    _, last = rewritten(tape, target)
    results = plax.tree.leaves(compiled(function, *args, target=target)(*args))
    with np.errstate(all="ignore"):
        expected = txpr.interpret(tape, *arrays)
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == wanted.dtype
        np.testing.assert_array_equal(np.asarray(result, np.float32), wanted.astype(np.float32))
    return last


def plans(tape):
    """The plans of the products in `tape`, all of which must be run by the kernel."""
    bodies = [op.body for op in operations(tape, "kernel") if op.params["name"] == "product"]
    assert len(operations(tape, "dot_general")) == len(bodies) > 0
    found = [plan_for("product", body) for body in bodies]
    assert None not in found
    return found


def product(subscripts, wider=None):
    """An `einsum` of two operands as one `dot_general`, and a transposition of its result."""
    left, right, result = subscripts.replace("->", ",").split(",")
    batch = [x for x in left if x in right and x in result]
    summed = [x for x in left if x in right and x not in result]
    made = [*batch, *(x for x in left + right if x not in batch + summed)]
    axes = [[[of.index(x) for x in group] for of in (left, right)] for group in (summed, batch)]

    def function(x, y):
        y = lax.dot_general(x, y, axes, preferred_element_type=wider)
        return y.transpose([made.index(x) for x in result])

    return function


def operands(rng, subscripts, sizes, dtype):
    sides = subscripts.split("->")[0].split(",")
    return [integers(rng, [sizes[x] for x in side], dtype) for side in sides]


def side_by_side(functions):
    """Functions of two arrays as one, which is compiled in less time."""
    return lambda *xs: [function(*xs[2 * i : 2 * i + 2]) for i, function in enumerate(functions)]


BLOCKS, SCALED, INNER, SMALL = Method


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("subscripts", "m", "k", "n", "method", "is_in_parts"),
    [
        ("mk,kn->mn", 203, 1100, 531, BLOCKS, False),
        ("mk,nk->mn", 1301, 70, 1100, BLOCKS, False),
        ("km,kn->mn", 1150, 530, 601, BLOCKS, False),
        ("km,nk->nm", 97, 600, 1203, BLOCKS, False),
        ("km,kn->mn", 128, 4099, 128, BLOCKS, True),
        ("km,kn->mn", 16, 9000, 10, BLOCKS, True),
        ("mk,kn->mn", 2000, 256, 10, BLOCKS, False),
        ("mk,nk->mn", 32, 1024, 256, BLOCKS, True),
        ("mk,kn->mn", 1, 577, 1531, SCALED, True),
        ("mk,kn->mn", 31, 300, 1200, BLOCKS, False),
        ("mk,kn->mn", 7, 257, 7101, SCALED, False),
        ("mk,kn->nm", 3, 9001, 50, SCALED, True),
        ("mk,kn->mn", 2, 101, 100, SCALED, False),
        ("k,kn->n", 1, 1003, 37, SCALED, False),
        ("km,kn->mn", 11000, 37, 2, SCALED, False),
        ("mk,nk->mn", 1, 577, 1531, INNER, False),
        ("mk,nk->mn", 7, 2100, 301, INNER, False),
        ("mk,kn->mn", 5, 20001, 2, INNER, True),
    ],
)
def test_products_of_several_blocks(subscripts, m, k, n, method, is_in_parts, dtype):
    arrays = operands(np.random.default_rng(0), subscripts, {"m": m, "k": k, "n": n}, dtype)
    (plan,) = plans(checked(product(subscripts), *arrays, target=WHERE_FASTER))
    assert (plan.words[0], plan.workspace_bytes > 0) == (method, is_in_parts)


@pytest.mark.parametrize(("m", "k", "n"), [(3, 3, 3), (2, 4, 4), (5, 7, 9), (16, 13, 16)])
def test_stacks_of_small_matrices(m, k, n):
    cases = "bmk,bkn->bmn bmk,bnk->bmn bkm,bkn->bnm kbm,nkb->mbn abmk,bakn->abmn".split()
    rng, sizes = np.random.default_rng(0), {"a": 2, "b": 1201, "m": m, "k": k, "n": n}
    arrays = [x for case in cases for x in operands(rng, case, sizes, "f32")]
    tape = checked(side_by_side([*map(product, cases)]), *arrays, target=WHERE_FASTER)
    assert {plan.words[0] for plan in plans(tape)} == {SMALL}


@pytest.mark.parametrize("seed", range(4))
def test_axes_in_any_order(seed):
    rng, functions, arrays = np.random.default_rng(seed), [], []
    for _ in range(12):
        batch = "ab"[: rng.integers(3)]
        rows, summed, columns = (x[: rng.integers(1, 3)] for x in ("mr", "kd", "nc"))
        sizes = {x: rng.choice([1, 2, 3]) for x in "abrdc"}
        sizes |= {x: rng.choice([2, 7, 16, 33, 64, 130]) for x in "mkn"}
        groups = batch + rows + summed, batch + summed + columns, batch + rows + columns
        subscripts = "{},{}->{}".format(*("".join(rng.permutation(list(x))) for x in groups))
        functions.append(product(subscripts, rng.choice([None, "float32"])))
        arrays += operands(rng, subscripts, sizes, rng.choice(list(DTYPES)))
    assert plans(checked(side_by_side(functions), *arrays))


@pytest.mark.parametrize("dtype", DTYPES)
def test_few_rows(dtype):
    """A token's products with weights, and with a cache of keys and values, in several layouts."""
    sizes = dict(zip("bhsdnkmruv", (2, 4, 64, 64, 256, 256, 3, 33, 1, 1), strict=True))
    cases = """
        mk,nk->mn kum,nk->umn mk,bnk->mbn buhd,bshd->bhus hbd,bhsd->bhs bhus,bshd->bhud
        vbshd,hbs->bhvd uk,nk->un k,kn->n sdn,ds->n bhd,sbhd->bhs nk,mk->nm rk,nk->rn bhs,bhsd->bhd
    """.split()
    rng = np.random.default_rng(0)
    arrays = [x for case in cases for x in operands(rng, case, sizes, dtype)]
    tape = checked(side_by_side([*map(product, cases)]), *arrays, target=WHERE_FASTER)
    assert [plan.words[0] for plan in plans(tape)].count(BLOCKS) == 1


VIEWS = {
    "slices": lambda x, w, i: x[3:40, 5:69] @ w[2:66, 1:],
    "steps": lambda x, w, i: x[::3, ::2] @ w[:48, ::2],
    "reversed": lambda x, w, i: x[::-1, ::-1] @ w[::-1],
    "one row, reversed": lambda x, w, i: x[7] @ w[::-1],
    "split": lambda x, w, i: pnp.split(x, 2, 1)[1].T @ pnp.split(x, 2, 1)[0],
    "broadcast": lambda x, w, i: x.reshape(4, 16, 96) @ pnp.broadcast_to(w, (4, 96, 80)),
    "one row, broadcast": lambda x, w, i: x @ pnp.broadcast_to(w[0], (96, 80)),
    "heads merged": lambda x, w, i: x.reshape(4, 64, 24).swapaxes(0, 1).reshape(64, 96) @ w,
    "heads split": lambda x, w, i: (x @ w).reshape(2, 32, 5, 16).transpose(0, 2, 1, 3),
    "dynamic": lambda x, w, i: x[:, :32] @ lax.dynamic_slice_in_dim(w, i, 32),
    "past the end": lambda x, w, i: x[:2, :32] @ lax.dynamic_slice_in_dim(w, 30 * i, 32),
    "before the start": lambda x, w, i: x[:2, :32] @ lax.dynamic_slice_in_dim(w, -30 * i, 32),
    "widened": lambda x, w, i: x.astype("float32") @ w.astype("float32"),
    "rounded": lambda x, w, i: (x.astype("float32") @ w.astype("float32")).astype("bfloat16").T,
    "with itself": lambda x, w, i: x.T @ x,
    "literal": lambda x, w, i: x.T @ pnp.ones((64, 20), x.dtype),
    "constant": lambda x, w, i: x @ np.arange(96 * 3).reshape(3, 96).astype(x.dtype).T,
}


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_are_not_stored(name, dtype):
    rng = np.random.default_rng(0)
    arrays = integers(rng, (64, 96), dtype), integers(rng, (96, 80), dtype), np.array(7, np.int32)
    tape = checked(VIEWS[name], *arrays, target=WHERE_FASTER)
    assert plans(tape)
    assert [op.name for op in tape.ops if op.results[0].ndim] == ["kernel"]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("subscripts", ["mk,kn->mn", "mk,nk->mn", "km,kn->mn"])
@pytest.mark.parametrize("m", [3, 45])
def test_nan_and_infinity_reach_only_their_own_sums(m, subscripts, dtype):
    rng = np.random.default_rng(0)
    arrays = operands(rng, subscripts, {"m": m, "k": 301, "n": 77}, dtype)
    for x in arrays:
        x[0, -1], x[1, 0] = np.inf, -np.inf
    arrays[1][-1, -1] = np.nan
    assert plans(checked(product(subscripts), *arrays))


@pytest.mark.parametrize(("m", "n"), [(2, 64), (40, 40)])
@pytest.mark.parametrize("subscripts", ["mk,nk->mn", "km,kn->mn"])
def test_long_sums_keep_their_digits(subscripts, m, n):
    sizes = {"m": m, "k": 100_000, "n": n}
    x, y = (pnp.full([sizes[x] for x in side], 0.3) for side in subscripts[:5].split(","))
    result = compiled(product(subscripts), x, y, target=EVERYWHERE)(x, y)
    np.testing.assert_allclose(result, 9000, rtol=3e-5)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.ones((0, 4), np.float32), np.ones((4, 3), np.float32)),
        (np.ones((3, 0), np.float32), np.ones((0, 3), np.float32)),
        (np.ones((3, 4), np.int32), np.ones((4, 3), np.int32)),
    ],
)
def test_other_products_are_left_to_xla(x, y):
    assert not operations(checked(pnp.matmul, x, y), "kernel")


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x @ x + 1,
        lambda x: (x + 1) @ x,
        lambda x: (x @ x, x.T),
        lambda x: x @ x @ x,
        lambda x: (x @ x)[1:],
        lambda x: (x @ x).astype("bfloat16").astype("float32"),
        lambda x: x.astype("bfloat16") @ x.astype("bfloat16"),
        lambda x: x @ pnp.ones((4, 4)),
        lambda x: x.T,
    ],
)
def test_other_bodies_have_no_plan(body):
    assert plan_for("product", plax.make_tape(body)(pnp.ones((4, 4)))) is None


@pytest.mark.parametrize(("dtype", "reverse"), [("f32", False), ("f32", True), ("bf16", False)])
def test_a_scan_copies_no_layer(dtype, reverse):
    def layers(x, ups, biases, downs):
        def layer(x, weights):
            up, bias, down = weights
            return pnp.sign(pnp.sign(x @ up + bias) @ down.T), x

        return lax.scan(layer, x, (ups, biases, downs), reverse=reverse)

    rng = np.random.default_rng(0)
    arrays = [integers(rng, x, dtype) for x in [(2, 128), (3, 128, 512), (3, 512), (3, 128, 512)]]
    assert len(plans(checked(layers, *arrays, target=WHERE_FASTER))) == 2
    memory = compiled(layers, *arrays, target=WHERE_FASTER).memory_analysis()
    assert memory.temp_size_in_bytes < arrays[1][0].nbytes // 2


@pytest.mark.parametrize(("dtype", "unroll"), [("f32", 1), ("bf16", 2)])
def test_a_scan_writes_gradients_into_their_stack(dtype, unroll):
    def loss(weights, x):
        def layer(x, w):
            return x @ w.T, None

        return lax.scan(layer, x, weights, unroll=unroll)[0].sum()

    rng = np.random.default_rng(0)
    permutations = np.stack([rng.permutation(np.eye(128)) for _ in range(5)])
    arrays = permutations.astype(DTYPES[dtype]), integers(rng, (16, 128), dtype)
    checked(plax.grad(loss), *arrays, target=WHERE_FASTER)
    text = compiled(plax.grad(loss), *arrays, target=WHERE_FASTER).as_text()
    assert not re.search(r"\[5,128,128\]\S* (dynamic-update-slice|copy)\(", text)


@pytest.mark.parametrize(("width", "is_copied"), [(128, True), (512, False)])
def test_only_small_weights_are_transposed_before_a_loop(width, is_copied):
    def recur(h, w):
        times = product("mk,nk->mn")
        return lax.scan(lambda h, _: (pnp.sign(times(h, w)), None), h, length=4)[0]

    rng = np.random.default_rng(0)
    arrays = integers(rng, (8, width)), integers(rng, (width, width))
    tape = checked(recur, *arrays, target=WHERE_FASTER)
    assert plans(tape)
    (loop,) = operations(tape, "scan")
    assert (tape.inputs[1] not in loop.operands) == is_copied
