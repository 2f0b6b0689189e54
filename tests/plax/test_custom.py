import functools

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from plax import custom_jvp, grad, jit, jvp, lax, vmap
from plax.custom_derivatives import SymbolicZero
from tests.support import assert_same, checked_tape
from txpr.passes.reverse import value_and_gradient


@custom_jvp
def steep(x):
    """The identity, whose every derivative is ten times the one before."""
    return x


steep.defjvp(lambda x, dx: (steep(x[0]), 10 * steep(x[0]) * dx[0]))

AROUND = {
    "nothing": lambda f: f,
    "jit": lambda f: jit(lambda x: f(x)),
    "vmap": lambda f: lambda x: vmap(f)(pnp.stack([x, x])).mean(),
    "jit of vmap": lambda f: jit(lambda x: vmap(f)(pnp.stack([x, x])).mean()),
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (c + f(x) / 2, None), 0.0, length=2)[0],
}
around = pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)


@around
@pytest.mark.parametrize("is_traced_first", [False, True])
def test_the_rule_holds_at_every_order(around, is_traced_first):
    f = around(steep)
    if is_traced_first:
        f = jit(f)
    assert f(2.0) == 2
    assert jvp(f, (2.0,), (1.0,))[1] == grad(f)(2.0) == 20
    assert grad(grad(grad(f)))(2.0) == 2000
    checked_tape(grad(f), 2.0)


def test_the_rule_is_traced_when_first_needed_and_then_kept():
    traces = []
    f = custom_jvp(pnp.sin)
    f.defjvp(lambda x, dx: traces.append(1) or (f(*x), dx[0]))
    jitted = jit(f)
    jitted(1.0)
    assert not traces
    assert grad(jitted)(1.0) == grad(lambda x: 1 * jitted(x))(1.0) == 1
    assert len(traces) == 1


def test_a_rule_refers_back_to_itself_in_text():
    tape = checked_tape(steep, 2.0)
    assert str(tape).count("rule steep_jvp") == 1
    second = value_and_gradient(tape, (True,))
    second = value_and_gradient(
        txpr.Tape("slope", second.inputs, second.ops, second.outputs[1:]), (True,)
    )
    assert txpr.interpret(second, 2.0) == (20, 200)


def test_an_endless_family_of_rules_prints():
    @functools.partial(custom_jvp, nondiff_argnums=[0])
    def nth(n, x):
        return x + n

    nth.defjvp(lambda n, x, dx: (nth(n, *x), nth(n + 1, *x) * dx[0]))
    assert grad(grad(jit(lambda x: nth(0, x))))(0.0) == 2
    assert "unavailable" in str(checked_tape(lambda x: nth(0, x), 0.0))


@around
def test_a_rule_may_close_over_a_traced_value_that_its_function_ignores(around):
    def scaled_slope(x, scale):
        f = custom_jvp(lambda x: x)
        f.defjvp(lambda x, dx: (f(*x), scale * f(*x) * dx[0]))
        return around(f)(x)

    jitted = jit(scaled_slope)
    jitted(2.0, 3.0)
    assert grad(jitted)(2.0, 3.0) == 6
    assert grad(grad(jitted))(2.0, 3.0) == 18
    assert vmap(grad(jitted), (None, 0))(2.0, np.float32([1, 5])).tolist() == [2, 10]


def test_a_closed_over_value_gets_the_functions_own_derivative():
    def outer(a):
        f = custom_jvp(lambda x: a * x)
        f.defjvp(lambda x, dx: (f(*x), 100 * dx[0]))
        return f(a)

    assert grad(outer)(3.0) == grad(jit(outer))(3.0) == 103


def test_rules_in_a_python_loop_see_their_own_variables():
    def chain(x):
        for slope in (2, 3):
            f = custom_jvp(lambda x: x)
            f.defjvp(lambda x, dx: (x[0], slope * dx[0]))  # noqa: B023
            x = f(x)
        return x

    assert grad(chain)(1.0) == 6


def test_python_control_flow_in_a_rule():
    f = custom_jvp(lambda x: x if x > 0 else 0 * x)
    f.defjvp(lambda x, dx: (f(*x), (x[0] ** 2 if x[0] > 0 else -x[0]) * dx[0]))
    assert [grad(f)(3.0), grad(f)(-3.0), grad(grad(f))(3.0)] == [9, 3, 6]


def test_pytrees_integers_defaults_and_nondiff_arrays():
    @functools.partial(custom_jvp, nondiff_argnums=[0])
    def f(limit, pair, n=2):
        return {"y": pair[0] * pair[1] * n, "n": n}

    @f.defjvp
    def rule(limit, primals, tangents):
        assert tangents[1].dtype == plax.float0
        return f(limit, *primals), {"y": limit * tangents[0][0], "n": tangents[1]}

    for way in (lambda g: g, jit):
        assert_same(
            grad(way(lambda a, b: f(a, pair=(a, b))["y"]), (0, 1))(5.0, 1.0),
            (np.float32(5), np.float32(0)),
        )


def test_defjvps():
    f = custom_jvp(lambda x, y: x * y)
    f.defjvps(lambda dx, result, x, y: dx * result, None)
    assert grad(f, (0, 1))(2.0, 3.0) == (6, 0)


def test_a_broken_rule_matters_only_to_derivatives():
    def outer(x):
        f = custom_jvp(pnp.sin)
        f.defjvp(lambda x, dx: 1 / 0)
        return f(x)

    assert jit(outer)(0.0) == 0
    with pytest.raises(ZeroDivisionError):
        grad(outer)(0.0)


def test_outside_jit_a_function_and_its_rule_may_use_numpy():
    f = custom_jvp(lambda x: np.sin(np.asarray(x)))
    f.defjvp(lambda x, dx: (f(*x), dx[0] * np.cos(float(x[0]))))
    assert grad(f)(0.0) == 1
    with pytest.raises(plax.errors.ConcretizationTypeError, match="cut"):
        grad(grad(f))(0.0)


@pytest.mark.parametrize(
    "make", [lambda x: [2.0], lambda x: [np.float32([2])], lambda x: [x * 0 + 2]]
)
def test_a_rule_finds_itself_whatever_its_nondiff_arguments(make):
    f = custom_jvp(lambda k, x: x, nondiff_argnums=[0])
    f.defjvp(lambda k, x, dx: (f(k, *x), f(k, *x) * pnp.sum(k[0]) * dx[0]))
    jitted = jit(lambda x: f(make(x), x))
    assert str(checked_tape(jitted, 1.0)).count("\nrule ") == 1
    assert grad(grad(jitted))(1.0) == 4


def test_a_late_rule_sees_a_numpy_argument_as_it_was():
    scale = custom_jvp(lambda w, x: x * w, nondiff_argnums=[0])
    scale.defjvp(lambda w, x, dx: (x[0] * w, dx[0] * w))

    @jit
    def f(x):
        w = np.array(2.0)
        y = scale(w, x)
        w[...] = 100
        return y

    assert (f(1.0), grad(f)(1.0)) == (2, 2)


def test_defjvps_needs_a_term_for_each_argument():
    f = custom_jvp(lambda x, y: x * y)
    f.defjvps(lambda dx, result, x, y: dx * y)
    with pytest.raises(plax.errors.DerivativeError, match="2 arguments"):
        grad(f, 1)(1.0, 2.0)


def scaled_pair():
    pair = custom_jvp(lambda x, w: (x * w, 2 * w))
    pair.defjvp(lambda p, t: (pair(*p), (t[0] * p[1] + p[0] * t[1], 3 * t[1])))
    return pair


@pytest.mark.parametrize("around", [lambda f: f, jit], ids=["eager", "jit"])
def test_a_result_that_no_mapped_argument_reaches_stays_unmapped(around):
    mapped = around(vmap(scaled_pair(), (0, None), (0, None)))
    x = pnp.arange(3.0)
    assert_same(mapped(x, 2.0), (2 * x, np.float32(4)))
    assert grad(lambda w: mapped(x, w)[1])(2.0) == 3
    assert grad(grad(lambda w: mapped(x, w)[1] ** 2))(2.0) == 18


def test_a_result_is_mapped_if_only_its_derivative_is():
    pair = custom_jvp(lambda x, w: (x, w))
    pair.defjvp(lambda p, t: (pair(*p), (t[0], p[0] * t[1])))
    x = pnp.arange(3.0)
    assert_same(jvp(lambda w: vmap(pair, (0, None))(x, w)[1], (2.0,), (1.0,))[1], x)


def in_scan(f):
    return lambda *args: lax.scan(lambda _, __: (None, f(*args)), None, length=1)[1][0]


def in_vmap(f):
    return lambda *args: vmap(f)(*(pnp.asarray(x)[None] for x in args))[0]


@pytest.mark.parametrize("argnum", [0, 1])
@pytest.mark.parametrize("outer", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize("inner", [lambda f: f, jit, in_scan, in_vmap])
@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_a_rule_with_symbolic_zeros_is_told_what_is_perturbed(mode, inner, outer, argnum):
    seen = set()

    def rule(primals, tangents):
        flags = tuple(not isinstance(dx, SymbolicZero) for dx in tangents)
        seen.add(flags)
        return primals[0] * primals[1], tangents[argnum] * primals[1 - argnum]

    def forward(*primals):
        seen.add(tuple(x.perturbed for x in primals))
        x, y, _ = (x.value for x in primals)
        return x * y, (x, y)

    f = getattr(plax, f"custom_{mode}")(lambda x, y, n: x * y)
    if mode == "jvp":
        f.defjvp(rule, symbolic_zeros=True)
    else:
        f.defvjp(forward, lambda xy, g: (g * xy[1], g * xy[0], None), symbolic_zeros=True)
    assert outer(grad(inner(f), argnum))(5.0, 7.0, 3) == (7, 5)[argnum]
    assert seen == {(argnum == 0, argnum == 1, False)}


def test_a_primal_with_its_flag_is_one_leaf():
    assert len(plax.tree.leaves(plax.custom_derivatives.CustomVJPPrimal(1.0, True))) == 1
