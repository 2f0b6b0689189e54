"""A jaxpr as a view of a tape: its consts, its equations, and evaluating one that was changed."""

from types import SimpleNamespace

import numpy
import pytest

import plax
import plax.numpy as np
from plax import lax
from plax._as_jax.finder import NAMES
from plax.ad_checkpoint import checkpoint_name
from plax.errors import ArgumentError

core = SimpleNamespace(**NAMES["jax.extend.core"])
primitives = SimpleNamespace(**NAMES["jax.extend.core.primitives"])
make_jaxpr = NAMES["jax"]["make_jaxpr"]

X = numpy.array([[0.3, 0.9, 0.5], [0.7, 0.1, 0.4]], "float32")


def rebuilt(value, swap=None):
    """A copy made of plain objects at every depth, with primitives replaced by `swap`."""
    if isinstance(value, core.ClosedJaxpr):
        return core.ClosedJaxpr(rebuilt(value.jaxpr, swap), value.consts)
    if type(value) is tuple:
        return tuple(rebuilt(x, swap) for x in value)
    if not isinstance(value, core.Jaxpr):
        return value
    eqns = [
        eqn.replace(
            primitive=(swap or {}).get(eqn.primitive),
            params={name: rebuilt(x, swap) for name, x in eqn.params.items()},
        )
        for eqn in value.eqns
    ]
    return core.Jaxpr(value.constvars, value.invars, value.outvars, eqns)


def names(jaxpr):
    own = {eqn.primitive.name for eqn in jaxpr.eqns}
    return own.union(*map(names, core.subjaxprs(jaxpr)))


@plax.custom_vjp
def steeper(x):
    return np.sin(x)


steeper.defvjp(lambda x: (np.sin(x), None), lambda _, g: (3 * g,))
ROWS = numpy.array([1, 5])
# By the primitives that each must show.
PROGRAMS = {
    "mul add exp integer_pow": lambda x: np.exp(2 * x) + x**3,
    "select_n gt broadcast_in_dim": lambda x: np.where(x > 0.45, x, 2.0),
    "round clamp convert_element_type": lambda x: np.round(lax.clamp(0.2, x, 0.8) * 5).astype(int),
    "conj real complex": lambda x: np.conj(lax.complex(x, x * x)).real,
    "lgamma regularized_incomplete_beta": lambda x: lax.lgamma(x) + lax.betainc(2.0, 3.0, x),
    "reshape transpose rev slice pad": lambda x: np.pad(x.T.reshape(-1)[::-1][1:4], 1),
    "concatenate split": lambda x: np.concatenate(lax.split(x, (1, 2), 1)[::-1], 1),
    "iota": lambda x: x * lax.iota(x.dtype, 3),
    "reduce_sum reduce_max argmax cumsum": lambda x: x.sum(0) + x.max() + x.argmax(0) + x.cumsum(1),
    "sort top_k": lambda x: np.sort(x)[:, :2] + lax.top_k(x, 2, largest=False)[0],
    "reduce_window_max": lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2), (1, 2), "SAME"),
    "gather scatter-add": lambda x: x.at[ROWS].add(x[ROWS] * 2),
    "dynamic_slice dynamic_update_slice": lambda x: lax.dynamic_update_slice(
        x, lax.dynamic_slice(x, (0, x.argmax()), (1, 2)), (1, x.argmin())
    ),
    "dot_general cholesky": lambda x: np.linalg.cholesky(x @ x.T),
    "conv_general_dilated": lambda x: lax.conv_general_dilated(
        x[None], np.concatenate([x, x * x])[:, None, :2], (1,), "SAME", feature_group_count=2
    ),
    "jit remat2 name": plax.jit(plax.checkpoint(lambda x: checkpoint_name(x, "a"))),
    "custom_jvp_call": steeper,
    "scan": lambda x: lax.scan(lambda c, row: (c * row + x[0], c), x[1], x, reverse=True)[1],
    "while": lambda x: lax.while_loop(lambda c: c.sum() < 9, lambda c: c + x, x, max_steps=5),
    "cond": lambda x: lax.cond(x[0, 0] > 0.5, np.cos, lambda y: y * x, x),
    "linear_solve": lambda x: lax.custom_linear_solve(
        lambda v: x * v, x * x, lambda _, b: b / x, symmetric=True
    ),
}


@pytest.mark.parametrize("shown", PROGRAMS)
def test_equations_bind_to_the_same_values_and_derivatives(shown):
    function = PROGRAMS[shown]
    closed = make_jaxpr(function)(X)
    assert names(closed.jaxpr) >= set(shown.split())
    assert all(name in str(closed) for name in shown.split())
    walked = core.jaxpr_as_fun(rebuilt(closed))
    numpy.testing.assert_allclose(walked(X)[0], function(np.asarray(X)), rtol=1e-6)
    gradient = plax.grad(lambda x: walked(x)[0].astype(float).sum())(X)
    expected = plax.grad(lambda x: function(x).astype(float).sum())(X)
    numpy.testing.assert_allclose(gradient, expected, rtol=1e-5)


def test_equations_have_the_form_of_jax():
    closed = make_jaxpr(lambda x: np.sum(lax.top_k(x * 2, 1)[0], 0))(X)
    product = closed.eqns[0]
    assert product.primitive is NAMES["jax.lax"]["mul_p"] is primitives.mul_p
    assert isinstance(product.primitive, core.Primitive)
    assert [type(x) for x in product.invars] == [core.Var, core.Literal]
    assert str(closed) == (
        "{ lambda ; a:f32[2,3]. let\n"
        "    b:f32[2,3] = mul a 2.0:f32[]\n"
        "    c:f32[2,1] _:i32[2,1] = top_k[axis=1 k=1] b\n"
        "    d:f32[1] = reduce_sum[axes=(0,)] c\n"
        "  in (d,) }"
    )


def test_a_changed_jaxpr_is_evaluated_as_changed():
    def function(x, wave=np.sin):
        step = plax.jit(lambda c, row: (wave(c + row), None))
        return lax.cond(x[0, 0] > 0, lambda: lax.scan(step, x[0], x)[0], lambda: x[0])

    closed, expected = make_jaxpr(function)(X), function(X, np.cos)
    copy = rebuilt(closed, {primitives.sin_p: primitives.cos_p})
    numpy.testing.assert_allclose(core.jaxpr_as_fun(copy)(X)[0], expected, rtol=1e-6)

    def change_in_place(jaxpr):
        for eqn in jaxpr.eqns:
            if eqn.primitive is primitives.sin_p:
                eqn.primitive = primitives.cos_p
        for inner in core.subjaxprs(jaxpr):
            change_in_place(inner)

    change_in_place(closed.jaxpr)
    numpy.testing.assert_allclose(core.jaxpr_as_fun(closed)(X)[0], expected, rtol=1e-6)


def test_a_jaxpr_serves_for_the_consts_of_another_trace():
    def closure(a, b):
        def function(x):
            inner = lax.cond(x[0] > 0, lambda: np.asarray(a) + a.astype(int), lambda: x)
            return inner * b + np.asarray(b) + numpy.float32(1)

        return make_jaxpr(function)(X[0])

    first = closure(np.zeros(3), np.ones(()))
    assert len(first.consts) == 2

    def with_traced(a, b):
        return core.eval_jaxpr(first.jaxpr, closure(a, b).consts, X[0])[0]

    assert plax.jit(with_traced)(np.arange(3.0), np.float32(2)).tolist() == [3, 7, 11]


def test_static_arguments_shapes_and_axes():
    def function(x, n):
        return {"total": lax.psum(x[:n], "i"), "weak": 1.0}

    closed, shapes = make_jaxpr(function, 1, [("i", 2)], True)(plax.typeof(X[0]), 2)
    assert (shapes["total"].shape, shapes["weak"].weak_type) == ((2,), True)
    assert "psum" in names(closed.jaxpr)
    for jaxpr in (closed, rebuilt(closed)):
        total, _ = plax.vmap(core.jaxpr_as_fun(jaxpr), axis_name="i")(X)
        numpy.testing.assert_allclose(total, [X.sum(0)[:2]] * 2)
        with pytest.raises(ArgumentError, match=r"takes \(?f32\[3\]"):
            core.jaxpr_as_fun(jaxpr)(X)


def test_a_primitive_of_a_library_is_shown_with_its_parameters():
    scale = core.Primitive("scale")
    scale.def_impl(lambda x, by: x * by[0])
    scale.def_abstract_eval(lambda x, by: x)
    closed = make_jaxpr(lambda x: scale.bind(x, by=[3]))(X)
    assert (closed.eqns[0].primitive, closed.eqns[0].params) == (scale, {"by": [3]})
    numpy.testing.assert_allclose(core.jaxpr_as_fun(rebuilt(closed))(X)[0], X * 3)
