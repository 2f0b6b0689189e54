"""`shard_map` and the collectives: on a mesh, in the interpreter, and over a named `vmap` axis."""

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.runtime.compile.executable import compile_text
from plax import P, errors, grad, jit, lax, shard_map, vmap
from tests.derivatives import check_derivatives
from tests.support import WAYS, assert_same, generator, sample

LINE, GRID = plax.make_mesh((4,), ("i",)), plax.make_mesh((2, 2), ("i", "j"))
X = sample("f32[16,4]", generator("shards"))
PAIRS = [[0, 3], [2, 1]]
each_way = pytest.mark.parametrize(
    "way", [WAYS["interpreted"], jit], ids=["interpreted", "compiled"]
)

# Each takes `lax`, a block of shape (4, 4) and the name of an axis, or names, of size four.
COLLECTIVES = {
    "psum": lambda lax, x, i: lax.psum(x, i) * x,
    "pmean": lambda lax, x, i: lax.pmean(x, i) + lax.psum(1, i),
    "pmax": lambda lax, x, i: lax.pmax(x, i) - lax.pmin(x, i) * x,
    "grouped psum": lambda lax, x, i: lax.psum(x, i, axis_index_groups=PAIRS),
    "all_gather": lambda lax, x, i: lax.all_gather(x, i, axis=1),
    "tiled all_gather": lambda lax, x, i: lax.all_gather(x, i, axis=1, tiled=True, axis_index_groups=PAIRS),
    "psum_scatter": lambda lax, x, i: lax.psum_scatter(x, i, scatter_dimension=1),
    "tiled psum_scatter": lambda lax, x, i: lax.psum_scatter(x, i, tiled=True, axis_index_groups=PAIRS),
    "all_to_all": lambda lax, x, i: lax.all_to_all(x, i, 1, 0),
    "tiled all_to_all": lambda lax, x, i: lax.all_to_all(x, i, 0, 1, tiled=True, axis_index_groups=PAIRS),
    "ppermute": lambda lax, x, i: lax.ppermute(x, i, [(0, 1), (1, 3), (3, 0)]),
    "axis_index": lambda lax, x, i: x * lax.axis_index(i) + lax.axis_size(i),
    "in a scan": lambda lax, x, i: lax.scan(lambda c, row: (lax.sin(c) * lax.psum(row, i), c), x[0], x)[1],
    "in a cond": lambda lax, x, i: lax.cond(lax.psum(x.sum(), i) > 0, lambda: lax.pmean(x, i) * x, lambda: lax.all_to_all(x, i, 0, 0)),
}  # fmt: skip


def spread(name, mesh, axes):
    return shard_map(
        lambda x: COLLECTIVES[name](lax, x, axes), mesh=mesh, in_specs=P(axes), out_specs=P(axes)
    )


@pytest.mark.parametrize("name", COLLECTIVES)
def test_collectives_give_jaxs_values_in_every_way(name):
    mesh = jax.sharding.Mesh(np.array(jax.devices()), "i")
    theirs = jax.shard_map(
        lambda x: COLLECTIVES[name](jax.lax, x, "i"),
        mesh=mesh,
        in_specs=jax.P("i"),
        out_specs=jax.P("i"),
        check_vma=False,
    )
    expected = np.asarray(jax.jit(theirs)(X))
    for way in (WAYS["interpreted"], jit):
        assert_same(way(spread(name, LINE, "i"))(X), expected)
        assert_same(way(spread(name, GRID, ("j", "i")))(X), expected)
    blocks = vmap(lambda x: COLLECTIVES[name](lax, x, "i"), axis_name="i")(X.reshape(4, 4, 4))
    assert_same(blocks.reshape(expected.shape), expected)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_derivatives_and_batches_of_collectives(name):
    function, x = spread(name, GRID, ("i", "j")), plax.from_numpy(np.float64(X))

    def slope(f):
        return grad(lambda x: pnp.sin(f(x)).sum())

    named = vmap(lambda x: COLLECTIVES[name](lax, x, "i"), axis_name="i")
    check_derivatives(lambda x: [named(x)], [x.reshape(4, 4, 4)], generator(name), order=1)
    xs = pnp.stack([x, -x / 2])
    expected = vmap(slope(slope(lambda x: named(x.reshape(4, 4, 4)))))(xs)
    for way in (WAYS["interpreted"], jit):
        assert_same(way(vmap(slope(slope(function))))(xs), expected, 1e-10)


@plax.custom_vjp
def product(x, w):
    return x @ w


product.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (g @ saved[1].T, saved[0].T @ g))

LAYERS = {
    "plain": lambda w, x: pnp.tanh(x @ w + w[0]),
    "jit": jit(lambda w, x: pnp.where(x > 0, pnp.sqrt(x), w[0]) * w[1]),
    "scan": lambda w, x: lax.scan(lambda c, row: (pnp.sin(c @ w + row),) * 2, pnp.zeros(4), x)[1],
    "cond": lambda w, x: lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: w),
    "while": lambda w, x: lax.while_loop(lambda c: c[0] < x[0, 0], lambda c: (c[0] + 1, pnp.sin(c[1] @ w)), (-1.0, w), 4)[1],
    "checkpoint": plax.checkpoint(lambda w, x: pnp.sin(x @ w)),
    "custom_jvp": lambda w, x: pnp.logaddexp(x, w),
    "custom_vjp": lambda w, x: product(x, w),
    "solve": lambda w, x: pnp.linalg.solve(w + 9 * pnp.eye(4), x),
}  # fmt: skip


@each_way
@pytest.mark.parametrize("name", LAYERS)
def test_the_gradient_of_a_shared_weight_is_the_same_taken_outside_or_inside(way, name):
    def local(w, x):
        return lax.pmean((LAYERS[name](w, x) ** 2).sum(), "i") + w.sum()

    def on_mesh(f, **options):
        return shard_map(f, mesh=LINE, in_specs=(P(), P("i")), out_specs=P(), **options)

    w = X[:4] / 2
    expected = grad(
        lambda w: sum((LAYERS[name](w, x) ** 2).sum() for x in np.split(X, 4)) / 4 + w.sum()
    )(w)
    gradients = grad(on_mesh(local)), grad(on_mesh(local, check_vma=False)), on_mesh(grad(local))
    assert_same(way(lambda *args: [g(*args) for g in gradients])(w, X), [expected] * 3, 1e-4)


@each_way
def test_a_value_that_is_cast_to_varying_gets_a_gradient_for_each_device(way):
    def local(w, x):
        own, probe = lax.pcast(w, "i", to="varying"), pnp.zeros_like(x)
        assert (plax.typeof(w).vma, plax.typeof(own).vma) == (set(), {"i"})
        return grad(lambda w, probe: ((w + probe) * x).sum(), (0, 1))(own, probe)

    assert_same(
        way(shard_map(local, mesh=LINE, in_specs=(P(), P("i")), out_specs=P("i")))(X[:4], X), (X, X)
    )


@each_way
def test_a_gathered_value_may_be_declared_replicated(way):
    gathered = shard_map(
        lambda x: lax.all_gather(x, "i", tiled=True), mesh=LINE, in_specs=P("i"), out_specs=P()
    )
    assert_same(
        way(plax.value_and_grad(lambda x: (gathered(x) ** 2).sum()))(X), ((X**2).sum(), 2 * X)
    )


@each_way
def test_some_axes_can_be_left_to_the_compiler_or_to_an_inner_shard_map(way):
    inner = shard_map(
        lambda x: lax.psum(x * (1 + lax.axis_index("i")), "j"),
        in_specs=P(None, "j"),
        out_specs=P(),
        axis_names={"j"},
    )
    outer = shard_map(
        lambda x: lax.psum(inner(x), "i") + lax.axis_index("i"),
        mesh=GRID,
        in_specs=P("i"),
        out_specs=P("i"),
        axis_names={"i"},
    )
    halves = X[:, :2] + X[:, 2:]
    total = halves[:8] + 2 * halves[8:]
    assert_same(way(outer)(X), np.concatenate([total, total + 1]))
    assert_same(
        way(grad(lambda x: outer(x).sum()))(X), np.repeat(np.float32([2, 4]), 32).reshape(16, 4)
    )


@pytest.mark.parametrize("op", [lax.add, lax.mul, lax.max, "min"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int32"])
def test_any_reduction_and_dtype(op, dtype):
    x = pnp.asarray(
        np.float32([[1, 2, 3, 4], [2, 2, 1, 0], [3, 1, 1, np.nan], [1, 1, 2, 5]])
    ).astype(dtype)
    whole = {lax.add: pnp.sum, lax.mul: pnp.prod, lax.max: pnp.max, "min": pnp.min}[op](x, 0)

    def both(block):
        return lax.all_reduce(block[0], op, "i"), lax.reduce_scatter(block[0], op, "i", tiled=True)

    assert_same(
        shard_map(both, mesh=LINE, in_specs=P("i"), out_specs=(P(), P("i")))(x), (whole, whole)
    )


def test_keys_constants_closures_and_static_arguments_reach_the_body():
    table, keys = np.arange(1000, dtype="f4"), plax.random.split(plax.random.key(0), 4)

    def local(key, mode):
        return (
            plax.random.uniform(lax.ppermute(key, "i", [(i, i) for i in range(4)])[0], (1,))
            + jit(lambda: pnp.sum(table * len(mode)))()
        )

    expected = vmap(plax.random.uniform)(keys) + 2 * table.sum()
    for run in (lambda f: f, jit):
        assert_same(
            run(
                lambda keys: shard_map(local, mesh=LINE, in_specs=(P("i"), None), out_specs=P("i"))(
                    keys, "on"
                )
            )(keys),
            expected,
        )


def test_the_mesh_and_the_in_specs_may_be_left_out():
    @shard_map(out_specs=P(None, "j"))
    def columns(x):
        assert x.shape == (8, 2)
        return lax.psum(x, "i")

    with plax.set_mesh(GRID):
        x = plax.device_put(X.T, P("j", "i"))
        assert_same(jit(lambda x: columns(x.T * 2))(x), 2 * (X[:8] + X[8:]))


def test_a_mesh_of_one_device():
    one = plax.make_mesh((1,), "i")
    f = shard_map(
        lambda x: lax.all_gather(lax.psum(x, "i") + lax.axis_index("i"), "i"),
        mesh=one,
        in_specs=P("i"),
        out_specs=P("i"),
    )
    assert_same(f(X), X[None])


def test_each_device_prints_and_checks(capsys):
    def local(x):
        plax.debug.print("{}", lax.axis_index("i"))
        return plax.pure_callback(np.negative, x, x)

    assert_same(shard_map(local, mesh=LINE, in_specs=P("i"), out_specs=P("i"))(X), -X)
    assert sorted(capsys.readouterr().out.split()) == list("0123")


def test_collectives_of_a_vmap_reach_into_every_region():
    @plax.custom_vjp
    def shared(x):
        return x

    shared.defvjp(lambda x: (x, None), lambda _, g: (lax.pmean(g, "batch"),))
    normalised = jit(lambda x: x - lax.pmean(x, "batch"))
    assert_same(vmap(normalised, axis_name="batch")(X), X - X.mean(0))
    assert_same(vmap(lambda x: lax.psum(x, 0), out_axes=None, axis_name=0)(X), X.sum(0))
    slopes = grad(lambda x: (jit(vmap(shared, axis_name="batch"))(x) * X).sum())(X)
    assert_same(slopes, np.broadcast_to(X.mean(0), X.shape))
    inner = vmap(grad(lambda w, x: lax.psum(w * x, "batch")), (None, 0), axis_name="batch")
    assert inner(1.0, X[0]).tolist() == (4 * X[0]).tolist()


def on_line(function, in_specs=P("i"), out_specs=P("i"), x=X):  # noqa: B008
    return lambda: shard_map(function, mesh=LINE, in_specs=in_specs, out_specs=out_specs)(x)


BAD = [
    (on_line(abs, in_specs=P("k")), r"in_specs for x: the axis 'k' is not in the mesh \(i=4\)"),
    (on_line(abs, x=X[:6]), r"dimension 0 of f32\[6,4\].*not divisible by 4"),
    (on_line(lambda x: {"loss": x.sum()}, out_specs=P()), r"result.loss of lambda is replicated along \['i'\]"),
    (on_line(lambda x: lax.axis_index("i"), out_specs=P()), "replicated"),
    (on_line(lambda x: lax.psum(x, "i", axis_index_groups=PAIRS), out_specs=P()), "replicated"),
    (on_line(lambda x: lax.fori_loop(0, 2, lambda _, c: (c[1], x), (X[:4],) * 2)[0], out_specs=P()), "replicated"),
    (on_line(pnp.sum), r"out_specs for result.*1 entries, but f32\[\] has 0"),
    (on_line(lambda x: (x, x), out_specs=(P(),)), "out_specs.*does not match"),
    (on_line(lambda x: lax.psum(x, "k")), r"unbound axis name 'k'.\nThe axes here are \(i=4\)"),
    (on_line(lambda x: lax.all_gather(x, "i", axis_index_groups=[[0], [1, 2, 3]])), "groups of one size"),
    (on_line(lambda x: lax.psum(x, "i", axis_index_groups=[[0], [1, 2]])), "each index from 0 to 3 once"),
    (on_line(lambda x: lax.ppermute(x, "i", [(0, 1), (2, 1)])), "different indices"),
    (on_line(lambda x: lax.psum_scatter(x[:3], "i", tiled=True)), "divisible by 4"),
    (lambda: lax.pmean(X, "i"), "unbound axis name 'i'"),
    (lambda: shard_map(abs, in_specs=P(), out_specs=P())(X), "needs a mesh"),
    (lambda: on_line(abs, x=plax.device_put(X, plax.devices()[0]))(), "different meshes"),
]  # fmt: skip


@pytest.mark.parametrize(("action", "message"), BAD)
def test_bad_input_is_refused_before_anything_compiles(action, message):
    before = compile_text.cache_info().misses
    with pytest.raises(errors.ShardingError, match=message) as caught:
        action()
    assert "test_shard_map.py" in str(caught.value)
    assert compile_text.cache_info().misses == before


def test_a_policy_that_refuses_all_gather_keeps_no_gathered_weights():
    mesh, rows = plax.make_mesh((4,), ("i",)), plax.P("i")

    def largest_kept(policy):
        layer = plax.checkpoint(
            lambda w, x: pnp.sin(x @ lax.all_gather(w, "i", tiled=True)), policy=policy
        )
        mapped = plax.experimental.shard_map.shard_map(layer, mesh, rows, rows, check_rep=False)
        pullback = plax.vjp(mapped, pnp.ones((8, 16)), pnp.ones((4, 8)))[1]
        return max(x.size for x in plax.tree.leaves(pullback))

    assert largest_kept(lambda *_, **params: True) == 4 * 8 * 16
    assert largest_kept(lambda primitive, *_, **params: str(primitive) != "all_gather") == 8 * 16


@pytest.mark.parametrize("way", [lambda f: f, jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("like", [0, 1], ids=["primal", "tangent"])
def test_a_custom_rule_may_make_an_array_like_its_arguments(way, like):
    double = plax.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda xs, dxs: (double(*xs), pnp.full_like((xs, dxs)[like][0], 3) * dxs[0]))
    mapped = way(shard_map(double, mesh=LINE, in_specs=P("i"), out_specs=P("i")))
    assert_same(grad(lambda x: mapped(x).sum())(X), np.full_like(X, 3))


@pytest.mark.parametrize(
    ("op", "reduce"), [("sum", np.sum), ("max", np.max), ("min", np.min), ("prod", np.prod), ("mean", np.mean)]
)  # fmt: skip
def test_a_reduction_takes_groups_of_several_sizes(op, reduce):
    def f(x):
        groups = {"axis_name": "i", "axis_index_groups": [[2], [3, 0, 1]]}
        return lax.pmean(x, **groups) if op == "mean" else lax.all_reduce(x, op, **groups)

    def expected(x):
        many = reduce(x[np.array([3, 0, 1])], axis=0)
        return pnp.stack([many, many, x[2], many])

    x, mapped = pnp.array(X[:4]), shard_map(f, mesh=LINE, in_specs=P("i"), out_specs=P("i"))
    for way in (jit(mapped), vmap(f, axis_name="i")):
        np.testing.assert_allclose(way(x), expected(x), rtol=1e-5)
    slopes = [jit(grad(lambda x, g=g: (g(x) * X[4:8]).sum()))(x) for g in (mapped, expected)]
    np.testing.assert_allclose(*slopes, rtol=1e-5)


def test_outside_jit_python_can_branch_on_what_is_the_same_on_all_devices(capsys):
    @shard_map(mesh=GRID, in_specs=(P(("i", "j")), P()), out_specs=P(("i", "j")))
    def halved_below(x, limit):
        plax.debug.print("once")
        while lax.pmax(x.max(), ("i", "j")) > limit:
            x = x / 2
        return x

    x = pnp.arange(4.0)
    assert_same(halved_below(x, 1.0), x / 4)
    assert capsys.readouterr().out.count("once") == 4
    for limit, slope in ((2.0, 0.5), (3.0, 1.0)):
        assert_same(grad(lambda x, y=limit: halved_below(x, y).sum())(x), pnp.full(4, slope))
    varying = shard_map(lambda x: x if x > 0 else -x, mesh=LINE, in_specs=P("i"), out_specs=P("i"))
    for action in (lambda: jit(halved_below)(x, 1.0), lambda: varying(x)):
        with pytest.raises(errors.TracerBoolConversionError):
            action()


def test_outside_jit_print_shows_the_block_of_each_device():
    shown = []

    @shard_map(mesh=GRID, in_specs=P("i", "j"), out_specs=P("i", "j"))
    def local(x):
        shown.extend([str(10 * x), str(lax.psum(x, "i").sum())])
        return x

    x = pnp.arange(4).reshape(2, 2)
    assert_same(local(x), x)
    jit(local)(x)
    each, by_column, *traced = shown
    assert each.splitlines()[:4] == ["at i=0, j=0:", "[[0]]", "at i=0, j=1:", "[[10]]"]
    assert each.splitlines()[4:] == ["at i=1, j=0:", "[[20]]", "at i=1, j=1:", "[[30]]"]
    assert by_column == "at j=0:\n2\nat j=1:\n4"
    assert all("traced" in text for text in traced)


def test_a_shard_map_over_some_axes_calls_back_once_for_each_block():
    seen = []

    def noted(x):
        seen.append(x.tolist())
        return 2 * x

    @shard_map(mesh=GRID, axis_names={"i"}, in_specs=P("i"), out_specs=P("i"))
    def f(x):
        like = plax.ShapeDtypeStruct(x.shape, x.dtype)
        plax.debug.callback(lambda x: seen.append(x.tolist()), x + 100)
        return plax.pure_callback(np.negative, like, plax.experimental.io_callback(noted, like, x))

    x = np.arange(4, dtype="f4").reshape(2, 2)
    assert_same(jit(f)(plax.device_put(x, plax.NamedSharding(GRID, P("i", "j")))), -2 * x)
    assert sorted(seen) == [[[0, 1]], [[2, 3]], [[100, 101]], [[102, 103]]]
    assert seen.index([[100, 101]]) < seen.index([[0, 1]])


@pytest.mark.parametrize(
    "name", ["psum", "tiled all_to_all", "ppermute", "axis_index", "in a scan"]
)
def test_the_arguments_may_be_on_a_finer_mesh(name):
    f, x = spread(name, LINE, "i"), plax.device_put(X, plax.NamedSharding(GRID, P("j", "i")))
    both = jit(lambda x: (f(x), grad(lambda x: (f(x) ** 2).sum())(x)))
    found = both(x)
    for y, expected in zip(found, both(X), strict=True):
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-5)
    assert [y.sharding for y in found] == [plax.NamedSharding(LINE, P("i")), x.sharding]
