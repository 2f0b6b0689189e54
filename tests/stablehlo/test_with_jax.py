"""`from_jax` and `to_jax`, against the same function run by its own library."""

import dataclasses

import jax
import numpy as np
import pytest

import plax
from plax.errors import ArgumentError, DTypeError, ShardingError
from tests.support import assert_same, checked_tape, generator, sample

X = sample("f32[2,3]", generator("bridge"))
BRIDGES = {"from_jax": (jax, plax, plax.from_jax), "to_jax": (plax, jax, plax.to_jax)}
bridges = pytest.mark.parametrize(("inner", "outer", "convert"), BRIDGES.values(), ids=BRIDGES)


def model(px):
    def apply(params, x, *, key, train, axis=1):
        h, _ = px.lax.scan(lambda h, row: (px.numpy.tanh(h * params["w"] + row), None), x[0], x)
        if train:
            h = h * px.random.bernoulli(key, 0.7, h.shape)
        return {
            "loss": (h * params["scale"]).sum(),
            "best": x.argmax(axis),
            "key": px.random.split(key)[0],
            "name": "m",
        }

    return apply


@bridges
def test_pytrees_keys_and_static_values_cross_under_transforms(inner, outer, convert):
    def step(apply):
        def loss(params, x):
            out = apply(params, x, key=outer.random.key(3), train=True)
            assert out["name"] == "m"
            return out["loss"], (out["best"], outer.random.key_data(out["key"]))

        each = outer.vmap(outer.grad(loss, has_aux=True), in_axes=(None, 1))
        return outer.jit(each)({"w": X[0], "scale": 2.0}, np.stack([X, X * X], 1))

    assert_same(step(convert(model(inner))), step(model(outer)))


@bridges
def test_derivatives_of_higher_order_and_no_transform(inner, outer, convert):
    function = convert(lambda x, n: inner.numpy.sin(x) ** n)
    assert isinstance(function(X, 2), outer.Array)
    assert_same(function(X, 3), np.sin(X) ** 3)
    second = outer.jit(outer.jacfwd(outer.grad(lambda x: function(x, 2))))(0.5)
    assert_same(second, np.float32(2 * np.cos(1)))


def with_rules(px):
    @px.custom_jvp
    def steep(x):
        return px.numpy.round(x)

    steep.defjvp(lambda xs, ts: (steep(*xs), ts[0] * xs[0]))

    @px.custom_vjp
    def clipped(x, n):
        return x * n, n

    clipped.defvjp(
        lambda x, n: (clipped(x, n), n), lambda n, g: (px.numpy.clip(g[0], -1, 1) * n, None)
    )

    def function(x):
        held = px.jit(lambda y: y * px.lax.stop_gradient(y))(x)
        return (steep(x) + 5 * clipped(x, np.int32(3))[0] + held + px.nn.relu(x - x)).sum()

    return function


@bridges
def test_custom_rules_and_stop_gradient_are_kept(inner, outer, convert):
    assert_same(outer.jit(outer.grad(convert(with_rules(inner))))(X), 2 * X + 3)


def test_an_imported_rule_prints_and_parses():
    checked_tape(plax.from_jax(jax.nn.relu), X)


@bridges
def test_a_signature_is_traced_once(inner, outer, convert):
    seen = []
    function = convert(lambda x, flag: seen.append(flag) or x)
    for flag in (1, True, 1):
        function(X, flag)
    assert list(map(repr, seen)) == ["1", "True"]
    with pytest.raises(ArgumentError, match="neither an array nor hashable"):
        function(X, {1})


def test_a_class_that_only_jax_knows_crosses():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        x: object

    function = plax.from_jax(lambda state: State(state.x**2))
    assert plax.grad(lambda x: function(State(x)).x)(3.0) == 6


def test_64_bits():
    assert plax.from_jax(lambda x: x / 3)(plax.from_numpy(np.array(1.0))).item() == 1 / 3
    inside = plax.to_jax(lambda x: plax.numpy.sin(x.astype("f8")).astype("f4"))
    assert_same(jax.grad(inside)(1.0), np.cos(np.float32(1)))
    with pytest.raises(DTypeError, match="returns 64 bits"):
        plax.to_jax(lambda x: x.astype("f8"))(1.0)


@pytest.mark.cpu
def test_meshes():
    rows = plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P("i"))
    (y := plax.from_jax(jax.nn.relu)(plax.device_put(X, rows))).block_until_ready()
    assert y.sharding == rows
    with pytest.raises(ShardingError, match="uses a mesh"):
        plax.to_jax(lambda x: plax.lax.with_sharding_constraint(x, rows))(X)


@pytest.mark.cpu
def test_a_rule_inside_jaxs_shard_map_is_refused_only_by_a_derivative():
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    blocks = jax.shard_map(jax.nn.relu, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
    function = plax.from_jax(blocks)
    assert_same(function(X), np.maximum(X, 0))
    with pytest.raises(plax.errors.DerivativeError, match="inside JAX's shard_map"):
        plax.grad(lambda x: function(x).sum())(X)


def test_closing_over_the_other_librarys_tracer_is_an_error_that_says_so():
    with pytest.raises(jax.errors.TracerArrayConversionError):
        jax.grad(lambda w: plax.to_jax(lambda x: x * w)(1.0))(2.0)
