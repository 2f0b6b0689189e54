"""JAX's `Primitive`, its rules and its kinds of tracer, as libraries use them."""

import gc
import weakref
from types import SimpleNamespace

import numpy
import pytest

import plax
import plax.numpy as np
import txpr
from plax import lax
from plax._as_jax.finder import NAMES
from plax._as_jax.placeholders import NotServedError
from plax.core import ShapedArray
from plax.errors import ArgumentError, JaxRuntimeError, MissingRuleError

core, ad, batching, mlir, pe = (
    SimpleNamespace(**NAMES[f"jax.{name}"])
    for name in (
        "extend.core",
        "interpreters.ad",
        "interpreters.batching",
        "interpreters.mlir",
        "interpreters.partial_eval",
    )
)
X = numpy.array([[1, 2, 3], [4, 5, 6]], "float32")


class Factor:
    def __init__(self, value):
        self.value = value


def defined(name, impl, abstract_eval=lambda x, **_: x):
    primitive = core.Primitive(name)
    primitive.def_impl(impl)
    primitive.def_abstract_eval(abstract_eval)
    mlir.register_lowering(primitive, mlir.lower_fun(impl, multiple_results=False))
    return primitive


scale_p = defined("scale", lambda x, *, by: x * by.value)
ad.deflinear2(scale_p, lambda cotangent, x, *, by: [scale_p.bind(cotangent, by=by)])
batching.defvectorized(scale_p)

any_lane_p = defined("any_lane", np.any, lambda x: ShapedArray((), bool))
batching.primitive_batchers[any_lane_p] = lambda xs, axes: (any_lane_p.bind(*xs), None)


def tripled(x):
    return scale_p.bind(x, by=Factor(3))


@pytest.mark.parametrize("around", [lambda f: f, plax.jit])
def test_every_transform_goes_by_the_rules(around):
    assert around(tripled)(2.0) == 6
    assert around(plax.grad(lambda x: tripled(x) ** 2))(2.0) == 36
    assert around(plax.grad(plax.grad(lambda x: tripled(x) ** 2)))(2.0) == 18
    numpy.testing.assert_array_equal(around(plax.vmap(tripled, 1))(X), 3 * X.T)


def test_a_rule_is_told_of_zeros_and_of_linear_operands():
    told = []
    product_p = defined("product", lambda x, y: x * y, lambda x, y: x)

    def jvp(primals, tangents):
        told.append([type(x) is ad.Zero for x in tangents])
        return product_p.bind(*primals), product_p.bind(primals[0], tangents[1])

    def transpose(cotangent, x, y):
        told.append([ad.is_undefined_primal(x), ad.is_undefined_primal(y)])
        return None, x * cotangent

    ad.primitive_jvps[product_p], ad.primitive_transposes[product_p] = jvp, transpose
    assert plax.grad(plax.jit(product_p.bind), 1)(5.0, 2.0) == 5
    assert told == [[True, False], [False, True]]


@pytest.mark.parametrize("inside", [lambda f: f, plax.jit])
def test_a_transpose_rule_may_give_something_for_a_zero(inside):
    marked_p, blocked_p = defined("marked", lambda x: x), defined("blocked", lambda x: x)
    ad.deflinear(marked_p, lambda cotangent: [7.0 if type(cotangent) is ad.Zero else cotangent])
    ad.deflinear(blocked_p, lambda cotangent: [None])
    assert plax.grad(lambda x: blocked_p.bind(inside(marked_p.bind)(x)))(1.0) == 7


def test_linear_transpose_goes_by_the_rule_and_not_by_the_lowering():
    guarded_p = defined("guarded", lambda x: np.where(np.isfinite(x), 2 * x, np.nan))
    ad.deflinear(guarded_p, lambda cotangent: [2 * cotangent])
    assert plax.linear_transpose(plax.jit(guarded_p.bind), 1.0)(3.0) == (6,)


def test_an_unbatched_result_keeps_a_loop_in_step():
    def halve(x):
        return lax.while_loop(
            lambda state: any_lane_p.bind(state[1] > 1), lambda s: (s[0] + 1, s[1] / 2), (0, x)
        )

    steps, halved = plax.vmap(halve, out_axes=(None, 0))(np.array([2.0, 8.0]))
    assert (steps, halved.tolist()) == (3, [0.25, 1])


def test_a_batching_rule_may_ask_for_the_size_of_the_axis():
    count_p = defined("count", lambda x: x)
    batching.axis_primitive_batchers[count_p] = lambda size, *rest: (rest[2][0] * size, 0)
    assert plax.vmap(count_p.bind)(np.ones(2)).tolist() == [2, 2]
    batching.fancy_primitive_batchers[count_p] = lambda axis, xs, axes: (xs[0].T * axis.size, 1)
    numpy.testing.assert_array_equal(plax.vmap(count_p.bind)(X), 2 * X)


def test_only_the_tape_holds_a_parameter():
    by = Factor(3)
    tape = plax.make_tape(lambda x, by=by: scale_p.bind(x, by=by))(X)
    text, alive = str(tape), weakref.ref(by)
    assert "scale(by=<Factor>)" in text
    del by
    gc.collect()
    assert alive() is not None
    del tape
    gc.collect()
    assert alive() is None
    numpy.testing.assert_array_equal(txpr.interpret(txpr.parse(text), X)[0], 3 * X)
    assert "scale" not in plax.jit(tripled).lower(X).as_text()


def test_without_a_lowering_only_compiling_fails():
    cube_p = core.Primitive("cube")
    cube_p.def_impl(lambda x: numpy.asarray(x) ** 3)
    cube_p.def_abstract_eval(lambda x: x)
    ad.defjvp(cube_p, lambda tangent, x: 3 * x * x * tangent)
    assert plax.value_and_grad(cube_p.bind)(2.0) == (8, 12)
    assert plax.value_and_grad(plax.checkpoint(cube_p.bind))(2.0) == (8, 12)
    with pytest.raises(MissingRuleError, match="Lowering rule on cpu for 'cube'"):
        plax.jit(cube_p.bind)(2.0)
    with pytest.raises(MissingRuleError, match="Batching rule for 'cube'"):
        plax.vmap(cube_p.bind)(X)


def test_a_wrong_rule_is_named():
    with pytest.raises(ArgumentError, match="lowering rule of total must give"):
        plax.jit(defined("total", np.sum).bind)(X)


def test_the_rules_of_a_builtin_primitive_stay():
    with pytest.raises(NotServedError, match="primitive sin"):
        ad.primitive_jvps[NAMES["jax.lax"]["sin_p"]] = print


def test_kinds_of_tracer():
    def kinds(x):
        return [
            isinstance(x, k) for k in (ad.JVPTracer, batching.BatchTracer, pe.DynamicJaxprTracer)
        ]

    def differentiated(x):
        assert kinds(np.sin(x)) == [True, False, False]
        assert kinds(lax.stop_gradient(x)) == [False, False, True]
        assert kinds(plax.jit(lambda a, b: (a, b))(x, 1.0)[1]) == [False, False, True]
        return x

    def mapped(x):
        assert kinds(x + 1) == [False, True, False]
        assert kinds(any_lane_p.bind(x)) == [False, False, False]
        return x

    plax.jit(plax.grad(differentiated))(1.0)
    plax.vmap(mapped)(X)
    assert kinds(np.ones(2)) == [False, False, False]


def test_a_callback_gets_arrays_and_fails_with_a_runtime_error():
    def fail(x):
        raise KeyError(type(x).__name__)

    with pytest.raises(JaxRuntimeError, match="KeyError: 'Array'"):
        plax.jit(lambda x: NAMES["jax"]["pure_callback"](fail, x, x))(1.0)
    seen = []
    plax.jit(lambda x: NAMES["jax.debug"]["callback"](ordered=True)(seen.append, x))(1.0)
    plax.effects_barrier()
    assert list(map(type, seen)) == [plax.Array]


def test_a_choice_is_as_weak_as_its_first_branch():
    cond, switch = NAMES["jax.lax"]["cond"], NAMES["jax.lax"]["switch"]
    weak, strong = lambda: np.array(1), lambda: np.array(2, "int32")

    @plax.jit
    def choices(flag):
        return cond(flag, strong, weak), cond(flag, weak, strong), switch(1, [weak, strong])

    assert [(int(x), x.weak_type) for x in choices(True)] == [(2, True), (1, False), (2, True)]
