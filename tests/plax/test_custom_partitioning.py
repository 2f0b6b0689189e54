"""Functions that are split over a mesh by a rule of their own."""

import numpy as np
import pytest

import plax
from plax import P, grad, jit, lax
from plax.experimental.custom_partitioning import custom_partitioning
from plax.sharding import AxisType
from tests.support import assert_same

X, W = np.arange(16, dtype="f4").reshape(4, 4), np.arange(8, dtype="f4").reshape(4, 2)


def scaled_product(seen, **rule):
    """A product whose rule notes in `seen` the specs that it is offered."""

    def partition(scale, mesh, args, result):
        seen.append([x.sharding.spec for x in (*args, result)])
        contracted = (*args[1].sharding.spec, None)[0] or ()
        blocks = lambda x, w: lax.psum(scale * x @ w, contracted)  # noqa: E731
        return mesh, blocks, result.sharding, tuple(x.sharding for x in args)

    f = custom_partitioning(lambda x, w, scale=2: scale * x @ w, static_argnums=(2,))
    f.def_partition(partition, **rule)
    return f


def on(axis_type, x, *spec):
    mesh = plax.make_mesh((2, 2), ("a", "b"), [axis_type] * 2)
    return plax.device_put(x, plax.NamedSharding(mesh, P(*spec)))


RULES = [
    ({"sharding_rule": "m k, k n -> m n"}, [P("a", "b"), P("b"), P("a")]),
    ({"sharding_rule": "... k, k * -> ... *", "need_replication_factors": ("k",)}, [P("a"), P(), P("a")]),
    ({"sharding_rule": "(i j) k, k n -> (i j) n", "i": 2}, [P(None, "b"), P("b"), P()]),
]  # fmt: skip


@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
@pytest.mark.parametrize(("rule", "specs"), RULES)
def test_the_rule_says_how_a_call_is_split(axis_type, rule, specs):
    f = scaled_product(seen := [], **rule)
    step = jit(lambda x, w: f(x + 1, w, scale=3))
    assert_same(step(X, W), 3 * (X + 1) @ W)
    assert seen == []
    result = step(on(axis_type, X, "a", "b"), W)
    assert_same(result, 3 * (X + 1) @ W)
    assert seen == [specs] and result.sharding.spec == specs[-1]


def test_a_callback_may_suggest_the_sharding_of_the_result():
    f = scaled_product([], infer_sharding_from_operands=lambda _, mesh, args, y: args[0].sharding)
    x = on(AxisType.Auto, X, "a")
    assert f(x, W).sharding == x.sharding
    assert_same(grad(lambda w: f(x, w).sum())(W), 2 * X.T @ np.ones((4, 2), "f4"))


@pytest.mark.parametrize(
    ("rule", "message"),
    [({}, r"make up \[\(\(2, 2\)"), ({"sharding_rule": "m, k n -> m n"}, "a factor for each")],
)
def test_a_rule_that_does_not_fit_is_refused(rule, message):
    with pytest.raises(plax.errors.ShardingError, match=message):
        scaled_product([], **rule)(on(AxisType.Auto, X, "a"), W)
