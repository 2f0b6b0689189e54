"""Shardings as part of types: explicit axes, varying manual axes, and unreduced arrays."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from plax import P, grad, jit, lax, reshard, shard_map, typeof, vmap
from plax.errors import AmbiguousShardingError, ShardingTypeError, UnsupportedShardingError
from plax.sharding import AxisType, auto_axes, explicit_axes
from tests.support import assert_same, checked_tape, generator

pytestmark = pytest.mark.skipif(plax.device_count() != 4, reason="needs four devices")

RNG = generator("types")
# Small integers, so that the order of a sum changes nothing.
VALUES = {name: RNG.integers(-3, 4, (8, 8)).astype("f4") for name in "xywur"}
VALUES["i"] = RNG.integers(0, 8, (8, 2)).astype("i4")
SPECS = {
    "x": P("a"),
    "y": P("a", "b"),
    "w": P(None, "b"),
    "u": P(unreduced={"a"}),
    "r": P(reduced={"a"}),
    "i": P("a"),
}
NAMES = {"np": pnp, "lax": lax, "nn": plax.nn, "plax": plax, "P": P}
NAMES |= {x.__name__: x for x in (grad, jit, reshard, vmap, auto_axes, shard_map)}


@pytest.fixture(autouse=True)
def mesh():
    with plax.set_mesh(mesh := plax.make_mesh((2, 2), ("a", "b"))):
        yield mesh


def function(text):
    return eval(f"lambda {', '.join(VALUES)}: {text}", NAMES)


def arguments():
    return [plax.device_put(x, SPECS[name]) for name, x in VALUES.items()]


def without_a_mesh(text):
    """The value of `text` on one device, where nothing is resharded."""
    same = {"reshard": lambda x, _: x, "P": lambda *_, **__: None}
    same["auto_axes"] = lambda f, out_sharding: f
    with plax.set_mesh(None):
        return eval(text, NAMES | same | {name: pnp.array(x) for name, x in VALUES.items()})


TYPES = {
    "np.abs(x) + w": "8@a,8@b]",
    "y.T": "8@b,8@a]",
    "x @ w": "8@a,8@b]",
    "x @ x": "8@a,8]",
    "np.dot(y, w.T, out_sharding=P('b'))": "8@b,8]",
    "y.sum(0)": "8@b]",
    "y.reshape(2, 4, 8)": "2@a,4,8@b]",
    "x.ravel()": "64@a]",
    "y.reshape(1, 8, 1, 8)[:, :4]": "1,4@a,1,8@b]",
    "x[0]": "8]",
    "np.concatenate([y, y])": "16@a,8@b]",
    "w[i]": "8@a,2,8@b]",
    "x.at[i].get(out_sharding=P(None, 'b'))": "8,2@b,8]",
    "np.take_along_axis(x, i, 1)": "8@a,2]",
    "y.at[0].set(1)": "8@a,8@b]",
    "np.sort(x)": "8@a,8]",
    "np.searchsorted(np.arange(3), y) + y": "8@a,8@b]",
    "np.interp(w, np.arange(3.0), np.arange(3.0))": "8,8@b]",
    "np.broadcast_arrays(x, w)[0]": "8@a,8@b]",
    "np.zeros_like(y)": "8@a,8@b]",
    "reshard(y, P('b'))": "8@b,8]",
    "vmap(lambda row: reshard(row, P('b')))(x)": "8@a,8@b]",
    "vmap(lambda row: np.ones(4), out_axes=1)(x)": "4,8@a]",
    "lax.scan(lambda c, row: (c + row, c), np.zeros(8), w)[1]": "8,8@b]",
    "lax.cond(x.sum() > 0, lambda: y, lambda: x)": "8@a,8@b]",
    "auto_axes(lambda a: np.cumsum(a.T @ a, 0), out_sharding=P('b'))(y)": "8@b,8]",
    "grad(lambda w: (x @ w).sum())(w)": "8,8@b]",
    "grad(lambda w: w[i].sum())(w)": "8,8@b]",
    "grad(lambda y: 0.0)(y)": "8@a,8@b]",
    "grad(lambda y: np.where(x > 0, reshard(y, P()) ** 2, 0).sum())(y)": "8@a,8@b]",
    "vmap(grad(lambda w, row: (row @ w).sum()), (None, 0))(w, x)": "8@a,8,8@b]",
    # Unreduced and reduced arrays.
    "2 * u - u.T": "8,8]{U:a}",
    "u @ w": "8,8@b]{U:a}",
    "np.where(w > 0, u, 0)[:4].sum(0)": "8@b]{U:a}",
    "reshard(u, P('a'))": "8@a,8]",
    "reshard(y, P(unreduced={'a', 'b'}))": "8,8]{U:(a,b)}",
    "np.dot(x.T, y, out_sharding=P(None, 'b', unreduced={'a'}))": "8,8@b]{U:a}",
    "lax.scan(lambda c, row: (c + row, c), u[0], u)[1]": "8,8]{U:a}",
    "r * r": "8,8]{R:a}",
    "grad(lambda r: ((x @ r) ** 2).sum())(r)": "8,8]{U:a}",
    "grad(lambda r: (x + r[0]).sum() + jit(lambda r: 2 * r)(r).sum())(r)": "8,8]{U:a}",
    "grad(lambda r: r[i].sum())(r)": "8,8]{U:a}",
    "grad(lambda u: (reshard(u, P()) * x).sum())(u)": "8,8]{R:a}",
}


@pytest.mark.parametrize("text", TYPES)
def test_a_type_says_how_a_result_is_sharded(text):
    f, seen = function(text), []

    def observed(*arrays):
        seen.append(typeof(result := f(*arrays)))
        return result

    tape, expected = checked_tape(observed, *arguments()), without_a_mesh(text)
    assert str(seen[0]) == f"float32[{TYPES[text]}"
    assert_same(txpr.interpret(tape, *VALUES.values())[0], expected)
    for result in (jit(f)(*arguments()), f(*arguments())):
        assert result.sharding == seen[0].sharding
        assert_same(result, expected)


REFUSED = {
    "y @ w.T": (AmbiguousShardingError, "contracted"),
    "x + reshard(x, P('b'))": (AmbiguousShardingError, "over 'a' and over 'b'"),
    "x @ x.T": (AmbiguousShardingError, "two of its dimensions"),
    "w.ravel()": (AmbiguousShardingError, "blocks along 'b'"),
    "x[i]": (AmbiguousShardingError, "along dimension 0"),
    "x[1:]": (AmbiguousShardingError, "of size 7"),
    "np.sort(y)": (AmbiguousShardingError, "along dimension 1"),
    "np.sin(u)": (UnsupportedShardingError, "needs the sum"),
    "u + 1": (UnsupportedShardingError, "needs the sum"),
    "u * u": (UnsupportedShardingError, "needs the sum"),
    "lax.map(np.sin, x)": (ShardingTypeError, "first dimension of xs"),
    "lax.fori_loop(0, 2, lambda _, c: c.T, y)": (ShardingTypeError, "must keep its type"),
    "lax.cond(True, lambda: y, lambda: y.T)": (ShardingTypeError, "same types"),
    "vmap(np.add)(x, y.T)": (ShardingTypeError, "one sharding"),
    "vmap(lambda row: row @ x)(x)": (ShardingTypeError, "not mapped"),
    "plax.smap(lambda a: lax.pcast(a, 'a', to='reduced'), out_axes=0, axis_name='a')(x)": (
        ShardingTypeError,
        "must be the same",
    ),
    "shard_map(lambda w: w, out_specs=P(None, 'b', unreduced={'a'}))(w)": (
        ShardingTypeError,
        "same on all devices",
    ),
}


@pytest.mark.parametrize("text", REFUSED)
def test_what_the_types_do_not_settle_is_refused(text):
    error, words = REFUSED[text]
    for way in (jit, lambda f: f):
        with pytest.raises(error, match=words) as caught:
            way(function(text))(*arguments())
        assert "out_sharding=" in str(caught.value) or error is not AmbiguousShardingError


def test_a_refusal_names_the_users_line():
    def gram(x):
        return x.T @ x

    line = gram.__code__.co_firstlineno + 1
    with pytest.raises(AmbiguousShardingError, match=f"types.py:{line} in gram"):
        jit(grad(lambda x: gram(x).sum()))(arguments()[0])


@pytest.mark.parametrize("text", ["y @ w.T", "x @ x.T", "np.sort(y)[1:]", "np.abs(u) * u"])
def test_without_set_mesh_nothing_is_refused(text):
    arrays, expected = arguments(), without_a_mesh(text)
    with plax.set_mesh(None):
        assert_same(jit(function(text))(*arrays), expected)


def test_microbatches_share_one_sum_over_devices():
    def step(w, batches):
        gathered = reshard(w, P(reduced={"a"}))

        def add(total, x):
            return total + grad(lambda w: ((x @ w) ** 2).sum())(gathered), None

        zeros = pnp.zeros(w.shape, out_sharding=P(unreduced={"a"}))
        return reshard(lax.scan(add, zeros, batches)[0], P())

    w, batches = VALUES["w"], np.stack([VALUES["x"], VALUES["y"], VALUES["u"]])
    arrays = plax.device_put(w, P()), plax.device_put(batches, P(None, "a"))
    compiled = jit(step).lower(*arrays).compile()
    assert [(x.kind, x.times) for x in compiled.collectives()] == [("all_reduce", 1)]
    assert_same(compiled(*arrays), sum(2 * x.T @ x @ w for x in batches))


def test_each_device_holds_its_own_term(tmp_path):
    x, whole = arguments()[0], VALUES["x"]
    terms = jit(lambda x: pnp.dot(x.T, x, out_sharding=P(unreduced={"a"})))(x)
    halves = [half.T @ half for half in np.split(whole, 2)]
    assert_same([shard.data for shard in terms.addressable_shards[::2]], halves)
    assert_same(terms.copy(), whole.T @ whole)
    plax.save(tmp_path / "terms", terms)
    loaded = plax.load(tmp_path / "terms", like=terms)
    assert loaded.sharding == terms.sharding != x.sharding.update(spec=P())
    assert_same(reshard(loaded, P("b")), whole.T @ whole)


@pytest.mark.parametrize("way", [jit, lambda f: f])
def test_a_shard_map_passes_terms_on(way):
    x, *_, r, _ = arguments()

    @shard_map(out_specs=P(unreduced={"a"}))
    def terms(x, r):
        assert (x.mat.varying, r.mat.reduced, typeof(x @ r).mat.varying) == ({"a"},) * 3
        return (x @ r).sum(0)

    @shard_map(out_specs=P())
    def total(u):
        assert str(typeof(2 * u)) == "float32[8]{U:a}"
        return lax.psum(2 * u, "a")

    def loss(x, r):
        return (total(terms(x, r)) ** 2).sum()

    expected = grad(lambda x, r: ((2 * (x @ r).sum(0)) ** 2).sum(), (0, 1))(
        VALUES["x"], VALUES["r"]
    )
    slopes = way(grad(loss, (0, 1)))(x, r)
    assert [y.sharding.spec for y in slopes] == [P("a"), P(unreduced={"a"})]
    assert_same(slopes, expected)
    tape = checked_tape(grad(loss, (0, 1)), x, r)
    assert_same(txpr.interpret(tape, VALUES["x"], VALUES["r"]), expected)


def test_smap_takes_one_axis_and_leaves_the_other_in_types():
    @plax.smap(out_axes=None, axis_name="a")
    def column_sums(block):
        assert str(typeof(block)) == "float32[4,8@b]{V:a}"
        return lax.psum(block.sum(0), "a")

    result = jit(column_sums)(arguments()[1])
    assert result.sharding.spec == P("b")
    assert_same(result, VALUES["y"].sum(0))


def test_axes_change_their_type_for_a_function(mesh):
    seen = []

    @explicit_axes(axes="b", in_sharding=P(None, "b"))
    def inner(y):
        seen.append(str(typeof(y)))
        return y * 2

    @auto_axes(out_sharding=P("b"))
    def outer(y):
        assert plax.sharding.get_abstract_mesh().axis_types == (AxisType.Auto,) * 2
        seen.append(str(typeof(y)))
        seen.append(str(typeof(doubled := inner(y))))
        return doubled.T @ y

    for way in (jit, lambda f: f):
        seen.clear()
        result = way(outer)(arguments()[1])
        assert seen == ["float32[8,8]", "float32[8,8@b]", "float32[8,8]"]
        assert (result.sharding.spec, result.sharding.mesh) == (P("b"), mesh)
        assert_same(result, 2 * VALUES["y"].T @ VALUES["y"])


def test_types_name_only_the_explicit_axes_of_a_mixed_mesh(mesh):
    with plax.set_mesh(mesh.update_axis_types({"b": AxisType.Auto})):
        y = plax.device_put(VALUES["y"], P("a", "b"))
        doubled = jit(lambda y: 2 * y)(y)
        further = jit(lambda y: lax.with_sharding_constraint(y, P("b")))(y)
        uneven = jit(lambda y: lax.with_sharding_constraint(y[:, :7], P(None, "b")).sum())(y)
    assert (str(typeof(doubled)), doubled.sharding.spec) == ("float32[8@a,8]", P("a", "b"))
    assert further.sharding.spec == P(("a", "b"))
    assert_same(uneven, VALUES["y"][:, :7].sum())


def test_typeof_compiles_nothing(monkeypatch):
    def f(x, y, w, *_):
        return reshard(x, typeof(x @ w).sharding)

    arrays, compiled = arguments(), []
    monkeypatch.setattr("plax._core.program.before_compiling", [compiled.append])
    assert plax.eval_shape(f, *arrays).sharding.spec == P("a", "b")
    assert not compiled


def test_a_program_is_checked_for_a_mesh_that_is_not_there():
    def f(x):
        return pnp.dot(x.T, x, out_sharding=P("b"))

    large = plax.sharding.AbstractMesh((16, 8), ("a", "b"), (AxisType.Explicit,) * 2)
    with plax.set_mesh(large):
        x = plax.ShapeDtypeStruct((64, 32), "f4", sharding=P("a"))
        assert plax.eval_shape(f, x).sharding.shard_shape((32, 32)) == (4, 32)
        lowered = jit(f).lower(x)
        assert '<["a"=16, "b"=8]>' in lowered.as_text()
        with pytest.raises(plax.errors.ShardingError, match="more devices than there are"):
            lowered.compile()


@pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto])
def test_a_program_may_use_a_coarser_mesh_of_its_devices(axis_type):
    grid = plax.make_mesh((2, 2), ("a", "b"), [axis_type] * 2)
    line = plax.make_mesh((4,), ("all",), [axis_type])
    rows, blocks = plax.NamedSharding(line, P("all")), plax.NamedSharding(grid, P("a", "b"))

    def f(y):
        with plax.sharding.use_abstract_mesh(line):
            return reshard(y, P("all")) * y.shape[0]

    x, y = plax.device_put(VALUES["x"], rows), plax.device_put(VALUES["y"], blocks)
    with plax.set_mesh(grid):
        result, slope = jit(f)(y), jit(grad(lambda y: (f(y) ** 2).sum()))(y)
    assert result.sharding.is_equivalent_to(rows, 2)
    assert (result.sharding == rows or axis_type is AxisType.Auto) and slope.sharding == blocks
    assert_same([result, slope], [8 * VALUES["y"], 128 * VALUES["y"]])
    with plax.set_mesh(None):
        doubled = shard_map(lambda x: 2 * x, mesh=grid, in_specs=P("b"), out_specs=P("b"))(x)
        assert_same([x + y, doubled], [VALUES["x"] + VALUES["y"], 2 * VALUES["x"]])


def test_an_assignment_may_shard_an_array(capsys):
    def f(x, y, w, u, *_):
        z = pnp.zeros((8, 8))
        z[:] += y
        z[0] = w[0]
        plax.debug.print("{}", u[0, 0])
        return z, str(typeof(z)) == "float32[8@a,8@b]"

    for way in (jit, lambda f: f):
        result, is_typed = way(f)(*arguments())
        assert is_typed and result.sharding.spec == P("a", "b")
        assert_same(result, np.concatenate([VALUES["w"][:1], VALUES["y"][1:]]))
        assert float(capsys.readouterr().out) == VALUES["u"][0, 0]


def test_printing_a_value_that_a_collective_gives_shows_it_on_each_device(capsys):
    shard_map(lambda: print(lax.axis_index("a") + 1), in_specs=(), out_specs=None)()
    assert capsys.readouterr().out == "at a=0:\n1\nat a=1:\n2\n"


def test_the_options_for_types():
    x, _, w, *_ = arguments()
    mixed = shard_map(pnp.matmul, out_specs=P("a", "b"))
    with plax.auto_pcast(False), pytest.raises(ShardingTypeError, match="auto_pcast"):
        mixed(x, w)
    with plax.set_mesh(plax.make_mesh((4, 1), ("a", "b"))):
        y, product = plax.device_put(VALUES["y"], P("a", "b")), jit(lambda y: y @ y)
        with pytest.raises(AmbiguousShardingError):
            product(y)
        with plax.remove_size_one_mesh_axis_from_type():
            assert product(y).sharding.spec == P("a")


def test_a_copy_outlives_the_donation_of_its_original():
    x = arguments()[0]
    copy = plax.device_put(x, x.sharding, may_alias=False)
    jit(lambda x: x + 1, donate_argnums=0)(x)
    assert_same(copy, VALUES["x"])


def test_an_exported_function_takes_and_gives_the_sums_of_unreduced_arrays():
    x, _, _, u, r, _ = arguments()
    f = jit(lambda u, r, x: (u + u, x @ r))
    exported = plax.export.export(f)(u, r, x)
    expected = [2 * VALUES["u"], VALUES["x"] @ VALUES["r"]]
    for own in (exported, plax.export.deserialize(exported.serialize(vjp_order=1))):
        assert_same(list(own.call(u, r, x)), expected)
        slope = grad(lambda r, own=own: own.call(u, r, x)[1].sum())(r)
        assert_same(slope, VALUES["x"].T @ np.ones((8, 8), "f4"))


def test_a_result_is_on_the_mesh_that_is_stated_for_it_and_a_compiled_call_takes_a_coarser_one():
    line = plax.NamedSharding(plax.make_mesh((4,), ("all",), [AxisType.Auto]), P(None, "all"))
    grid = plax.NamedSharding(plax.make_mesh((2, 2), ("p", "q"), [AxisType.Auto] * 2), P("q", "p"))
    y = arguments()[1]
    with plax.set_mesh(None):
        result = jit(lambda y: lax.with_sharding_constraint(y + 1, line))(y)
        back = jit(abs, out_shardings=grid).lower(result).compile()(result)
    assert (result.sharding, back.sharding) == (line, grid)
    assert_same(back, abs(VALUES["y"] + 1))


def test_a_type_keeps_an_axis_of_size_one_of_another_mesh(mesh):
    column = mesh.update(axis_sizes=(4, 1), axis_names=("p", "q"))
    rows = plax.NamedSharding(column, P(("p", "q")))
    assert jit(lambda y: reshard(y, rows) * 2)(arguments()[1]).sharding == rows


def test_what_cannot_lie_on_the_current_mesh_is_refused():
    x, one = arguments()[0], plax.sharding.SingleDeviceSharding(plax.devices()[0])
    with plax.set_mesh(plax.make_mesh((4,), ("a",))):
        with pytest.raises(ShardingTypeError, match="of size 2, but in the current mesh"):
            jit(abs)(x)
        with pytest.raises(plax.errors.ShardingError, match="is one device"):
            vmap(lambda row: lax.with_sharding_constraint(row, one), spmd_axis_name="a")(
                VALUES["x"]
            )


def test_one_global_shape_serves_a_whole_pytree(mesh):
    rows, data = plax.NamedSharding(mesh, P("a")), {name: VALUES[name] for name in "xy"}
    found = plax.make_array_from_process_local_data(rows, data, (8, 8))
    assert_same([found["x"], found["y"]], [data["x"], data["y"]])


def test_a_reshard_over_an_axis_of_size_zero_is_refused():
    line = "%0: f32[2] = reshard x dims=([a]) mesh=([a,0]) explicit=[]"
    with pytest.raises(txpr.errors.Error, match="positive sizes"):
        txpr.parse(f"txpr 2\ntape f(x: f32[2]) -> (f32[2]) {{\n{line}\nreturn %0\n}}\n")
