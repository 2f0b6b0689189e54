import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, grad, jit, lax, vmap
from tests.support import WAYS, assert_same

X = np.float32([-4, 0, 16])
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@each_way
def test_an_untaken_branch_leaks_no_nan_even_through_a_product(way):
    def one(w, x):
        return lax.cond(x[0] > 0, lambda: (pnp.sqrt(x) @ w).sum(), lambda: x.sum())

    xs, w = np.float32([[-1, -1], [4, 9], [0, 0]]), np.ones((2, 2), "f4")
    total = grad(lambda w, xs: vmap(one, (None, 0))(w, xs).sum(), (0, 1))
    expected = np.float32([[2, 2], [3, 3]]), np.float32([[1, 1], [1 / 2, 1 / 3], [1, 1]])
    assert_same(way(total)(w, xs), expected)
    assert_same(way(total)(w, -abs(xs))[0], 0 * w)


@each_way
def test_a_value_that_only_the_untaken_branch_reads_adds_no_nan(way):
    def f(x):
        root = pnp.sqrt(x)
        return lax.cond(x > 0, lambda: root, lambda: 3 * x)

    assert way(grad(f))(np.float32(-4)) == 3


@each_way
def test_only_the_taken_branch_has_effects(way, capsys):
    def f(x):
        lax.cond(x > 0, lambda: plax.debug.print("up {}", x), lambda: plax.debug.print("down"))

    way(vmap(f))(X)
    assert capsys.readouterr().out.split("\n") == ["down", "down", "up 16.0", ""]


@each_way
def test_an_untaken_branch_cannot_loop_for_ever(way):
    def doubled(x):
        return lax.while_loop(lambda y: y < 20, lambda y: 2 * y, x)

    assert way(vmap(lambda x: lax.cond(x > 0, doubled, pnp.abs, x)))(X).tolist() == [4, 0, 32]


@each_way
def test_lanes_of_a_loop_stop_on_their_own(way, capsys):
    def count_down(n):
        return lax.while_loop(lambda i: i > 0, lambda i: (plax.debug.print("{}", i), i - 1)[1], n)

    way(vmap(count_down))(np.int32([2, 0, 1]))
    assert capsys.readouterr().out.split() == ["2", "1", "1"]


def shrink(x, max_steps=None):
    """A further step would take the root of a negative number."""
    return lax.while_loop(
        lambda y: y[0] > 0, lambda y: pnp.sqrt(y) @ pnp.eye(1) - 1.5, x, max_steps
    )


@each_way
def test_a_bounded_loop_has_gradients_whichever_of_vmap_and_grad_is_first(way):
    xs, expected = np.float32([[-1], [1], [6.25]]), np.float32([[1], [0.5], [0.1]])
    assert_same(way(vmap(grad(lambda x: shrink(x, 4)[0])))(xs), expected)
    assert_same(way(grad(lambda xs: vmap(lambda x: shrink(x, 2))(xs).sum()))(xs), expected)


@pytest.mark.parametrize("transform", [lambda f: f, jit, grad, lambda f: jit(grad(f))])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_running_past_max_steps_is_an_error(transform, is_mapped):
    def f(x):
        return (vmap(lambda y: shrink(y, 1))(x[:, None]) if is_mapped else shrink(x[1:], 1)).sum()

    with pytest.raises(errors.CheckError, match=r"max_steps=1(.|\n)*test_control_flow.py"):
        transform(f)(np.float32([1, 6.25]))
    transform(f)(np.float32([1, 1]))


def test_an_unbounded_loop_has_forward_mode_and_names_max_steps_for_reverse():
    x = np.float32([6.25])
    assert_same(plax.jacfwd(shrink)(x), np.float32([[0.1]]))
    assert_same(plax.linearize(shrink, x)[1](x), np.float32([0.625]))
    with pytest.raises(errors.DerivativeError, match="max_steps"):
        grad(lambda x: shrink(x)[0])(x)
    assert grad(lambda x: (shrink(lax.stop_gradient(x)) * x)[0])(x) == -0.5


def test_python_numbers_take_the_dtype_of_the_other_branch_or_of_a_step():
    half = pnp.ones((), "float16")
    assert jit(lambda p: lax.cond(p, lambda: 0, lambda: half))(True).dtype == np.float16
    assert lax.cond(True, lambda: 0, lambda: 2.0).dtype == np.float32
    assert lax.while_loop(lambda x: x < 3, lambda x: x + half, 0).dtype == np.float16
    assert lax.fori_loop(0, 3, lambda i, x: x + half * i, 0).dtype == np.float16


@each_way
@pytest.mark.parametrize("index", [np.uint32(2**32 - 1), np.int8(7), np.int32(2)])
def test_switch_clamps_its_index(way, index):
    assert way(lambda i: lax.switch(i, [lambda: 0, lambda: 1, lambda: 2]))(index) == 2


@pytest.mark.parametrize("size", [0, 1, 2, 5, 8])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_keeps_the_order_of_its_operands(size, reverse):
    def run(px):
        def compose(f, g):
            return f[0] * g[0], f[1] * g[0] + g[1]

        return px.jit(lambda *x: px.lax.associative_scan(compose, x, reverse, axis=1))

    args = np.random.default_rng(0).standard_normal((2, 3, size), np.float32)
    assert_same(run(plax)(*args), run(jax)(*args))


@each_way
@pytest.mark.parametrize("batch_size", [None, 0, 2, 5, 9])
def test_map(way, batch_size):
    xs = {"a": np.arange(10, dtype="f4").reshape(5, 2), "b": np.arange(5, dtype="i4")}
    result = way(lambda xs: lax.map(lambda x: x["a"].sum() * x["b"], xs, batch_size=batch_size))(xs)
    assert result.tolist() == [0, 5, 18, 39, 68]


def test_without_jit_branches_and_loops_are_python():
    seen = []

    @jit
    def f(x):
        x = lax.fori_loop(0, 2, lambda i, y: (seen.append(int(i)), y + 1)[1], x)
        x = lax.while_loop(lambda y: y < 5, lambda y: y * 2 if y > 0 else y + 1, x)
        x = lax.cond(x > 0, lambda: float(x), lambda: 1 / 0)
        return lax.scan(lambda c, y: (c + y, float(c)), x, pnp.arange(2.0), reverse=True)

    with plax.disable_jit():
        assert_same(f(1.0), (np.float32(7), np.float32([7, 6])))
    assert seen == [0, 1]


STATE = {"h": (np.zeros(2, "f4"), np.zeros(3, "f4"))}
WIDER = {"h": (STATE["h"][0], np.zeros(4, "f4"))}
LISTED = {"h": list(STATE["h"])}
BAD = [
    (lambda: lax.while_loop(lambda s: True, lambda s: WIDER, STATE), r"carry.h.1 is f32\[3\] and becomes f32\[4\]"),
    (lambda: lax.fori_loop(0, 2, lambda i, s: WIDER, STATE), r"fori_loop.*carry.h.1 is f32\[3\].*f32\[4\]"),
    (lambda: lax.fori_loop(0, 2, lambda i, s: LISTED, STATE), r"carry.h is \(f32\[2\], f32\[3\]\) and becomes \[f32"),
    (lambda: lax.scan(lambda s, _: (LISTED, None), STATE, length=2), r"structure, but carry.h is \("),
    (lambda: lax.cond(True, lambda: STATE, lambda: WIDER), r"result.h.1 is f32\[4\] from false_fun and f32\[3\] from true_fun"),
    (lambda: lax.cond(True, lambda: STATE, lambda: LISTED), r"result.h is \[f32\[2\], f32\[3\]\] from false_fun"),
    (lambda: lax.switch(0, [lambda: pnp.int32(1), lambda: 1, lambda: 1.5]), r"i32\[\] from branch 0 and f32\[\] from branch 2"),
    (lambda: lax.cond(X > 0, abs, abs, X), r"scalar, got bool\[3\]"),
    (lambda: lax.switch(1.0, [abs], X), "integer scalar"),
    (lambda: lax.switch(0, []), "at least one branch"),
    (lambda: lax.while_loop(lambda x: x, abs, 1), r"must give a bool\[\], got i32\[\]"),
    (lambda: lax.while_loop(lambda x: x > 0, abs, X), r"got bool\[3\]"),
    (lambda: lax.while_loop(lambda x: x > 0, abs, 1, -1), "cannot be negative"),
    (lambda: lax.fori_loop(0, 2j, abs, 1), "real scalars"),
    (lambda: lax.associative_scan(lambda a, b: a.sum(), X), "types that it is given"),
    (lambda: vmap(abs, chunk_size=0), "positive"),
]  # fmt: skip


@pytest.mark.parametrize(("action", "message"), BAD)
def test_bad_input_names_the_leaf_and_both_types(action, message):
    with pytest.raises(errors.Error, match=message) as caught:
        action()
    assert "test_control_flow.py" in str(caught.value)


def summed(parts):
    return parts.astype("float32").sum()


def in_while(w, xs):
    step = lambda c: (c[0] + 1, c[1], c[2] + summed(c[1] * xs[c[0]]))  # noqa: E731
    return lax.while_loop(lambda c: c[0] < len(xs), step, (0, w, 0.0), max_steps=len(xs))[2]


SHARING_A_WEIGHT = {
    "closed over": lambda w, xs: summed(lax.scan(lambda c, x: (c, w * x), 0, xs)[1]),
    "carried": lambda w, xs: summed(lax.scan(lambda w, x: (w, w * x), w, xs)[1]),
    "masked": lambda w, xs: summed(lax.map(lambda x: pnp.where(x > 0, w * x, 0), xs)),
    "in chunks": lambda w, xs: summed(plax.vmap(lambda x: w * x, chunk_size=1)(xs)),
    "in a while loop": in_while,
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("loss", SHARING_A_WEIGHT.values(), ids=SHARING_A_WEIGHT)
def test_the_gradient_of_a_narrow_weight_is_the_sum_over_all_steps(loss, dtype):
    gradient = plax.jit(plax.grad(loss))(pnp.ones((), dtype), pnp.ones(4096, dtype))
    assert (gradient.dtype.name, float(gradient)) == (dtype, 4096)


def test_the_gradient_of_a_narrow_weight_is_the_sum_over_an_unrolled_loop():
    def loss(w):
        return sum(summed(w * 1) for _ in range(512))

    assert float(plax.grad(loss)(pnp.ones((), "bfloat16"))) == 512


def test_a_bool_does_not_pass_for_a_float_carry():
    with pytest.raises(TypeError, match=r"carry is f32\[\] and becomes bool\[\]"):
        lax.while_loop(lambda x: x < 1, lambda x: True, np.float32(0))


def test_what_a_loop_passes_on_unchanged_is_a_new_array():
    w = pnp.ones(2)
    result = lax.fori_loop(0, 3, lambda i, w: w, w)
    result[0] = 5
    assert w.tolist() == [1, 1]


@pytest.mark.parametrize("stop, total", [(3.0, 3), (2.5, 3), (-1.0, 0)])
def test_fori_loop_counts_in_floats_too(stop, total):
    def add_up(stop):
        return lax.fori_loop(0.0, stop, lambda i, x: x + i, 0.0)

    assert add_up(stop) == plax.jit(add_up)(stop) == total
