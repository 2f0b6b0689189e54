import collections
import functools

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import custom_vjp, errors, grad, jit, lax, vmap
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator

X = np.float32([0.5, -1, 2])
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@custom_vjp
def wave(x, y):
    return pnp.sin(x) * y, pnp.argmax(x)


wave.defvjp(
    lambda x, y: (wave(x, y), (x, y)),
    lambda saved, g: (g[0] * pnp.cos(saved[0]) * saved[1], pnp.sum(g[0] * pnp.sin(saved[0]))),
)


@functools.partial(custom_vjp, nondiff_argnums=0)
def clipped(limit, x):
    return x


clipped.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (pnp.clip(g, -limit, limit),))


@pytest.mark.parametrize(
    "inside",
    [
        lambda f: f,
        jit,
        plax.checkpoint,
        lambda f: lambda x, y: vmap(f, (0, None))(pnp.stack([x, 2 * x]), y),
        lambda f: lambda x, y: lax.scan(lambda c, _: (f(c, y), None), x, length=2)[0],
        lambda f: lambda x, y: lax.cond(y > 0, f, lambda x, y: x, x, y),
    ],
)
def test_a_linear_rule_gives_both_modes_to_second_order(inside):
    point = [plax.from_numpy(np.float64(X)), plax.from_numpy(np.float64(1.5))]
    function = inside(lambda x, y: wave(x, y)[0])
    check_derivatives(lambda *x: [function(*x)], point, generator("wave"))


@each_way
def test_a_rule_that_is_not_linear_has_reverse_mode_only(way):
    assert way(vmap(grad(lambda x: 3 * x * clipped(1.0, x))))(X).tolist() == [2.5, -4, 7]
    with pytest.raises(errors.DerivativeError, match=r"backward rule.*not linear"):
        way(lambda x: plax.jvp(lambda x: clipped(1.0, x), (x,), (x,)))(X)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g: g + 1,
        pnp.ones_like,
        lambda g: jit(lambda p: lax.cond(p, lambda: g + 1, lambda: g))(True),
        pnp.sign,
        lambda g: g * g,
        lambda g: pnp.where(g > 0, g, 0),
    ],
)
def test_forward_mode_never_guesses(rule):
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (rule(g),))
    with pytest.raises(errors.DerivativeError, match="not linear"):
        plax.jvp(f, (1.0,), (1.0,))


@each_way
def test_rules_may_close_over_traced_values_and_leave_zeros_out(way):
    def loss(x, scale):
        f = custom_vjp(lambda tree, n: tree["a"] * scale)
        f.defvjp(
            lambda *args: (f(*args), "any object"),
            lambda _, g: ({"a": g * scale**2, "b": None}, None),
        )
        return f({"a": x, "b": [x, x]}, 3)

    assert_same(way(vmap(grad(loss, (0, 1))))(X, X + 1), ((X + 1) ** 2, X))


def test_outside_jit_both_rules_may_use_numpy():
    f = custom_vjp(lambda x: pnp.asarray(np.sinh(np.asarray(x))))
    f.defvjp(lambda x: (f(x), x), lambda x, g: (np.cosh(np.asarray(x)) * np.asarray(g),))
    assert_same(grad(lambda x: 2 * f(x).sum())(X), 2 * np.cosh(X))


@each_way
def test_a_backward_rule_prints_once(way, capsys):
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (plax.debug.print("{}", g), (g,))[1])
    way(grad(lambda x: lax.scan(lambda c, _: (2 * f(c), None), x, length=2)[0]))(X[0])
    assert capsys.readouterr().out.split() == ["2.0", "4.0"]


def test_an_elementwise_rule_in_an_untaken_branch_adds_no_nan():
    root = custom_vjp(pnp.sqrt)
    root.defvjp(lambda x: (root(x),) * 2, lambda y, g: (g / (2 * y),))
    assert grad(lambda x: pnp.where(x > 0, root(x), x))(-1.0) == 1


def test_custom_gradient_and_closure_convert():
    f = plax.custom_gradient(lambda x, y: (x * y, lambda g: (g * x, g * y)))
    assert_same(grad(f, (0, 1))(2.0, 3.0), (np.float32(2), np.float32(3)))

    def outer(a):
        converted, values = plax.closure_convert(lambda x: a * x, 1.0)
        return converted(3.0, *(2 * value for value in values))

    assert grad(outer)(5.0) == 6


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda g: g, r"tuple with a cotangent for each of \(params\).*returns f32\[\]"),
        (lambda g: ({"w": [g, g]},), r"returns f32\[\] for params.w.1, which is f32\[3\]"),
        (
            lambda g: ({"w": (g, X)},),
            r"returns \(f32\[\], .*\) for params.w, which is \[f32\[\], f32\[3\]\]",
        ),
        (lambda g: ({"w": [g, X.astype("i4")]},), r"i32\[3\] for params.w.1, which is f32\[3\]"),
    ],
)
@pytest.mark.parametrize("inside", [lambda f: f, jit])
def test_a_wrong_backward_rule_names_the_leaf_and_both_types(given, message, inside):
    f = custom_vjp(lambda params: params["w"][0])
    f.defvjp(lambda params: (f(params), None), lambda _, g: given(g))
    with pytest.raises(errors.DerivativeError, match=message):
        grad(inside(f))({"w": [1.0, X]})


def test_a_missing_rule_is_named():
    with pytest.raises(errors.DerivativeError, match="defvjp"):
        grad(custom_vjp(pnp.sin))(1.0)


def with_backward(rule):
    f = custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, x), lambda x, g: (rule(x, g),))
    return f


def test_a_rule_that_adds_to_its_cotangent_is_not_masked():
    decayed = with_backward(lambda x, g: g + x / 2)
    assert grad(lambda x: plax.nn.relu(decayed(x)).sum())(X).tolist() == [1.25, -0.5, 2]


@each_way
def test_a_backward_rule_does_not_run_in_lanes_that_skip_it(way, capsys):
    unit = with_backward(lambda x, g: (plax.debug.print("rule"), g / abs(g))[1])

    def one(w, x):
        return lax.cond(x > 0, lambda: 3 * unit(w * x), lambda: x)

    assert way(grad(lambda w: vmap(one, (None, 0))(w, X).sum()))(X[0]) == 2.5
    assert capsys.readouterr().out.split() == ["rule"] * 2


def test_a_rule_may_compute_in_more_bits():
    assert grad(with_backward(lambda x, g: g.astype("f4")))(pnp.bfloat16(1)).dtype == pnp.bfloat16


@pytest.mark.parametrize("way", [lambda f: f, jit])
def test_a_rule_that_passes_on_state_runs_even_if_its_cotangent_is_zero(way):
    @custom_vjp
    def measured(x, peak):
        return x

    @custom_vjp
    def blocked(x):
        return x

    measured.defvjp(lambda x, peak: (x, abs(x).max()), lambda peak, g: (g, peak))
    blocked.defvjp(lambda x: (x, None), lambda _, g: (None,))
    x = pnp.array([1.0, -3.0])
    dx, peak = way(grad(lambda *xs: blocked(2 * measured(*xs)).sum(), (0, 1)))(x, 0.0)
    assert (dx.tolist(), float(peak)) == ([0, 0], 3)
    # A result that nothing reads has no cotangent at all.
    assert way(grad(lambda peak: (measured(x, peak), 5 * peak)[1]))(0.0) == 5


def test_an_array_is_the_cotangent_of_an_object_that_wraps_one():
    box = collections.namedtuple("Box", "value")
    f = custom_vjp(lambda b: b.value)
    f.defvjp(lambda b: (b.value, None), lambda _, g: (3 * g,))
    assert grad(f)(box(1.0)).value == 3


def measuring(symbolic_zeros):
    """An identity whose rule gives the peak of `x` as the cotangent of its second argument."""
    measured = custom_vjp(lambda x, peak: x)

    def forward(x, peak):
        x = x.value if symbolic_zeros else x
        return x, abs(x).max()

    measured.defvjp(forward, lambda peak, g: (g, peak), symbolic_zeros)
    return measured


def blocked(x):
    return with_backward(lambda x, g: None)(x)


@pytest.mark.parametrize("symbolic_zeros", [False, True])
@pytest.mark.parametrize(
    "inside",
    [
        lambda f: f,
        jit,
        plax.checkpoint,
        lambda f: lambda x, peak: plax.lax.scan(lambda c, _: (f(c, peak), None), x, length=1)[0],
        lambda f: lambda x, peak: plax.lax.cond(x[0] > 0, f, lambda x, _: x, x, peak),
    ],
)
def test_such_a_rule_runs_inside_a_region_whose_result_has_a_zero_cotangent(inside, symbolic_zeros):
    gradient = grad(lambda *xs: blocked(inside(measuring(symbolic_zeros))(*xs)).sum(), (0, 1))
    for way in (gradient, jit(gradient)):
        dx, peak = way(pnp.array([1.0, -3.0]), 0.0)
        assert (dx.tolist(), float(peak)) == ([0, 0], 3)


@pytest.mark.parametrize("symbolic_zeros", [False, True])
def test_a_rule_that_adds_to_its_cotangent_adds_to_a_zero(symbolic_zeros):
    decayed = custom_vjp(lambda x: x)
    decayed.defvjp(
        lambda x: (x.value,) * 2 if symbolic_zeros else (x, x),
        lambda x, g: (pnp.add(g, x / 2),),  # which does not take a symbolic zero
        symbolic_zeros,
    )
    assert grad(lambda x: blocked(decayed(x)))(3.0) == 1.5


def test_a_rule_is_told_that_its_only_cotangent_is_zero():
    told = custom_vjp(lambda x: x)
    told.defvjp(
        lambda x: (x.value, None),
        lambda _, g: (7.0 if isinstance(g, plax.custom_derivatives.SymbolicZero) else g,),
        symbolic_zeros=True,
    )
    assert grad(lambda x: blocked(jit(told)(x)))(1.0) == 7


@pytest.mark.parametrize("symbolic_zeros", [False, True])
@pytest.mark.parametrize(
    "only_if_positive",
    [
        lambda f, x: lax.cond(x > 0, f, lambda x: x, x),
        lambda f, x: lax.while_loop(lambda x: x > 0, lambda x: f(x) - 5, x, max_steps=2),
    ],
)
def test_a_lane_that_skips_such_a_rule_passes_on_no_state(only_if_positive, symbolic_zeros):
    def total(peak):
        measured = measuring(symbolic_zeros)
        lanes = vmap(lambda x: only_if_positive(lambda x: measured(x, peak), x))
        return lanes(pnp.array([1.0, -3.0, 4.0])).sum()

    assert grad(total)(0.0) == 5


@pytest.mark.parametrize("optimize_remat", [False, True])
def test_optimize_remat_spares_the_residuals_of_the_first_pass(optimize_remat):
    calls = []

    def kernel(name, *functions):
        def run(x):
            calls.append(name)
            return tuple(function(x) for function in functions)

        return lambda x: plax.pure_callback(run, (x,) * len(functions), x)

    sine = plax.custom_vjp(lambda x: kernel("function", np.sin)(x)[0])
    forward = kernel("rule", np.sin, np.cos)
    sine.defvjp(forward, lambda slope, g: (slope * g,), optimize_remat=optimize_remat)
    both = plax.jit(plax.value_and_grad(plax.checkpoint(sine)))(np.float32(1))
    np.testing.assert_allclose(both, (np.sin(1), np.cos(1)), rtol=1e-6)
    assert sorted(calls) == ["function" if optimize_remat else "rule", "rule"]
    np.testing.assert_allclose(plax.grad(sine)(np.float32(1)), np.cos(1), rtol=1e-6)


def test_nondiff_arguments_by_position_and_by_name_add_up():
    function = plax.custom_vjp(lambda f, g, x: f(g(x)), (0,), ("g",))

    def forward(f, g, x):
        return function(f, g, *plax.custom_derivatives.custom_vjp_primal_tree_values([x])), None

    function.defvjp(forward, lambda f, g, _, dy: (7 * dy,), symbolic_zeros=True)
    assert plax.value_and_grad(lambda x: function(abs, pnp.negative, x))(2.0) == (2, 7)
