import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from plax import errors, extend, grad, jit, vmap
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator

X = np.float32([1, 2, 4])

# A linear primitive with two results, a parameter and every rule.
spread = extend.Primitive("spread")
spread.def_type(lambda x, *, by: (x, plax.ShapeDtypeStruct((), x.dtype)))
spread.def_numpy(lambda x, *, by: (x * by, x.sum()))
spread.def_jvp(lambda xs, dxs, by: (spread(*xs, by=by), spread(*dxs, by=by)))
spread.def_transpose(lambda cotangents, x, by: (cotangents[0] * by + cotangents[1],))
spread.def_batching(lambda xs, batched, by: (xs[0] * by, xs[0].sum(-1)))


@spread.def_stablehlo
def _(x, *, by):
    vector, scalar = extend.tensor_type(x), extend.tensor_type(x.update(shape=()))
    return f"""module {{
      func.func @main(%x: {vector}) -> ({vector}, {scalar}) {{
        %by = stablehlo.constant dense<{by}> : {vector}
        %scaled = stablehlo.multiply %x, %by : {vector}
        %sum = func.call @sum(%x) : ({vector}) -> {scalar}
        return %scaled, %sum : {vector}, {scalar}
      }}
      func.func private @sum(%x: {vector}) -> {scalar} {{
        %zero = stablehlo.constant dense<0.0> : {scalar}
        %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
          : ({vector}, {scalar}) -> {scalar}
        return %sum : {scalar}
      }}
    }}"""


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_primitive_works_under_every_transform(way):
    def loss(x):
        (scaled, total), (other, _) = spread(x, by=0.5), spread(x * x, by=-1.5)
        return (scaled * total + other).sum()

    assert_same(way(vmap(grad(loss)))(np.stack([X, 2 * X])), np.stack([7 - 3 * X, 14 - 6 * X]))
    assert_same(way(grad(loss))(X), 7 - 3 * X)


def test_its_derivatives_hold_to_second_order():
    point = [plax.from_numpy(np.float64(X))]
    check_derivatives(lambda x: list(spread(pnp.sin(x), by=2.0)), point, generator("spread"))


def test_parameters_that_only_compare_equal_are_kept_apart():
    positive, negative = jit(lambda x: (spread(x, by=0.0)[0], spread(x, by=-0.0)[0]))(X)
    assert not np.signbit(positive).any() and np.signbit(negative).all()


def with_rules(*names):
    twice = extend.Primitive("twice")
    rules = {
        "type": lambda x: x,
        "numpy": lambda x: 2 * x,
        "jvp": lambda xs, dxs: (twice(*xs), twice(*dxs)),
        "lowering": lambda x: x + x,
    }
    for name in names:
        getattr(twice, f"def_{name}")(rules[name])
    return twice


@pytest.mark.parametrize(
    ("names", "use", "message"),
    [
        ("", lambda f: f(X), "no type rule.*\n.*def_type"),
        ("type", lambda f: f(X), "no NumPy rule"),
        ("type lowering", lambda f: txpr.interpret(plax.make_tape(f)(X), X), "no NumPy rule"),
        ("type numpy", lambda f: jit(f)(X), "no lowering rule"),
        ("type numpy", lambda f: grad(f)(1.0), "no JVP rule"),
        ("type numpy jvp", lambda f: grad(f)(1.0), "no transpose rule"),
        ("type numpy", lambda f: vmap(f)(X), "no batching rule"),
    ],
)
def test_a_missing_rule_is_named(names, use, message):
    with pytest.raises(errors.MissingRuleError, match=message):
        use(with_rules(*names.split()))


def test_a_parameter_that_the_type_rule_lacks_is_refused_in_a_call_and_in_a_file():
    with pytest.raises(errors.ArgumentError, match="unexpected keyword argument 'shape'"):
        spread(X, by=2.0, shape=(3,))
    text = str(plax.make_tape(lambda x: spread(x, by=2.0))(X))
    with pytest.raises(txpr.ParseError, match="unexpected keyword argument 'shape'"):
        txpr.parse(text.replace("by=", "shape=[3] by="))


def test_either_way_of_computing_serves_for_any_size():
    for rule in ("numpy", "lowering"):
        assert with_rules("type", rule)(pnp.ones(2**19))[-1] == with_rules("type", rule)(1.0) == 2


@pytest.mark.parametrize(
    ("setter", "rule", "use", "message"),
    [
        ("def_numpy", lambda x: x[:1], lambda f: f, r"NumPy rule must give \(f32\[3\]\)"),
        ("def_lowering", lambda x: x.sum(), jit, r"must give \(f32\[3\]\), got \(f32\[\]\)"),
        ("def_stablehlo", lambda x: "func.func @main(", jit, "StableHLO is not valid"),
        (
            "def_stablehlo",
            lambda x: "func.func @main() { return }",
            jit,
            r"type \(tensor<3xf32>\) ->",
        ),
        ("def_batching", lambda xs, batched: xs[0][0], vmap, "batching rule must give"),
    ],
)
def test_a_wrong_rule_is_named(setter, rule, use, message):
    twice = with_rules("type", "numpy")
    getattr(twice, setter)(rule)
    with pytest.raises(errors.ArgumentError, match=message):
        use(twice)(X)


def test_attributes_of_a_kernel_keep_their_types():
    call = plax.ffi.ffi_call("kernel", plax.ShapeDtypeStruct((), "int32"))
    attributes = {"a": np.float32(0.5), "b": 2, "c": 'x"é', "d": np.int32([1, 2]), "e": {"f": True}}
    text = jit(lambda x: call(x, **attributes)).lower(X).as_text()
    assert r'"a" = 0.5 : f32, "b" = 2 : i64, "c" = "x\22\C3\A9"' in text
    with pytest.raises(errors.Error, match="kernel"):
        call(X, **attributes)


def test_a_batching_rule_may_leave_a_result_unbatched():
    any_lane = plax.extend.Primitive("any_lane")
    any_lane.def_type(lambda x: plax.ShapeDtypeStruct((), bool))
    any_lane.def_numpy(lambda x: x.any())
    any_lane.def_batching(lambda xs, batched: plax.extend.Unbatched(any_lane(*xs)))
    result = vmap(lambda x: any_lane(x > 1), out_axes=None)(plax.numpy.arange(3))
    assert (result.shape, bool(result)) == ((), True)
