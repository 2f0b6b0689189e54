"""Arrays on a mesh, and programs that the compiler partitions."""

import itertools

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.runtime import buffers
from plax import NamedSharding, P, errors, grad, jit, lax, vmap
from plax.sharding import Mesh
from tests.support import assert_same, checked_tape, generator, python, sample

GRID = plax.make_mesh((2, 2), ("x", "y"))
BACKWARDS = Mesh(np.array(plax.devices()[::-1]), "x")
A, W = sample("f32[8,4]", generator("a")), sample("f32[4,4]", generator("w"))
SPECS = [P(), P("x"), P(None, "y"), P("y", "x"), P(("y", "x")), P(None, ("x", "y"))]


def on(*spec, mesh=GRID):
    return NamedSharding(mesh, P(*spec))


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_each_device_holds_what_jax_gives_it(spec):
    x = plax.device_put(A, on(*spec))
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y"))
    theirs = jax.device_put(A, jax.NamedSharding(mesh, jax.P(*spec))).addressable_shards
    assert x.sharding == (2 * x).sharding == on(*spec)
    for a, b in zip(x.addressable_shards, theirs, strict=True):
        assert (a.device.id, a.index, a.replica_id) == (b.device.id, b.index, b.replica_id)
        assert a.data.device is a.device
        assert_same(a.data, b.data)


def test_an_array_moves_between_any_two_places():
    placements = [*(on(*spec) for spec in SPECS[::2]), on("x", mesh=BACKWARDS), plax.devices()[2]]
    for source, target in itertools.product(placements, repeat=2):
        moved = plax.device_put(plax.device_put(A, source), target)
        assert moved.device == target
        assert_same(moved + 1, A + 1)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float64", "complex64", "float8_e4m3fn"])
def test_any_dtype_can_be_sharded(dtype):
    x = pnp.asarray(A).astype(getattr(pnp, dtype))
    for spec in (P(), P("y", "x")):
        assert (
            np.asarray(plax.device_put(x, on(*spec))[::-1]).tobytes()
            == np.asarray(x[::-1]).tobytes()
        )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x.T + 1,
        lambda x: x.reshape(2, 16),
        lambda x: x.reshape(-1, 1)[3:9],
        lambda x: (x.sum(), x.argmax(0), pnp.sort(x, 0), pnp.cumsum(x, 0)),
        lambda x: x.at[np.int32([1, 6])].add(x[:2]),
        lambda x: x[x > 0],
        lambda x: pnp.linalg.solve(x.T @ x, x.T),
        lambda x: pnp.fft.fft(x, axis=0),
        lambda x: lax.scan(lambda c, row: (c + row, c), x[0], x),
        lambda x: (pnp.zeros_like(x) + x, pnp.ones_like(x, shape=3), x.copy(), x[:0]),
    ],
)
def test_eager_operations_work_on_a_mesh(function):
    for sharding in (on("x", "y"), on("x", mesh=BACKWARDS)):
        assert_same(function(plax.device_put(A, sharding)), function(pnp.asarray(A)), 1e-4)


def loss(w, x):
    return pnp.tanh(x @ w).sum()


@pytest.mark.parametrize("spec", SPECS[:4], ids=str)
@pytest.mark.parametrize("transform", [grad, lambda f: jit(grad(f)), lambda f: grad(jit(f))])
def test_a_gradient_is_sharded_as_its_parameter(spec, transform):
    gradient = transform(loss)(plax.device_put(W, on(*spec)), plax.device_put(A, on("y")))
    assert gradient.sharding == on(*spec)
    assert_same(gradient, grad(loss)(W, A))


@pytest.mark.parametrize(
    "function",
    [
        grad(lambda xs: pnp.sin(sum(xs)).sum()),
        grad(lambda xs: xs[0].sum()),
        lambda xs: [pnp.zeros_like(x) for x in xs],
        lambda xs: [pnp.full_like(x, 3, "int8") for x in xs],
    ],
    ids=["one gradient for all", "zero gradients", "zeros_like", "full_like"],
)
def test_equal_values_each_take_the_sharding_of_their_own_model(function):
    xs = [plax.device_put(A, on(*spec)) for spec in SPECS[:4]]
    results = jit(function)(xs)
    assert [y.sharding for y in results] == [x.sharding for x in xs]
    assert_same(results, function([pnp.asarray(A)] * 4))


def test_eval_shape_gives_shardings():
    automatic, x = Mesh(GRID.devices, GRID.axis_names), plax.device_put(A, on("x"))
    stated = jit(lambda x: (x + 1, x * 2), out_shardings=(on("y", mesh=automatic), None))
    for shapes in (stated.eval_shape(A), plax.eval_shape(stated, A)):
        assert [y.sharding for y in shapes] == [on("y"), None]
    assert plax.eval_shape(pnp.transpose, x).update(dtype="int8").sharding == on(None, "x")
    with plax.set_mesh(GRID):
        shapes = plax.eval_shape(lambda: (2 * pnp.ones(4, out_sharding=P("y")), pnp.ones(3)))
    assert [y.sharding for y in shapes] == [on("y"), on()]
    assert plax.eval_shape(pnp.sin, A).sharding is None


def test_eval_shape_gives_results_on_several_meshes():
    wanted = [on("x"), on("z", mesh=Mesh(GRID.devices.ravel(), ("z",)))]
    shapes = plax.eval_shape(lambda x: [lax.with_sharding_constraint(x, s) for s in wanted], A)
    assert [y.sharding for y in shapes] == wanted


def test_the_shardings_of_a_state_can_be_given_back_to_jit():
    with plax.set_mesh(GRID):
        state = {"w": plax.device_put(A, P("x")), "step": pnp.int32(0)}
        shardings = plax.tree.map(lambda x: x.sharding, state)
        assert shardings == {"w": on("x"), "step": on()}
        assert_same(jit(lambda x: x, out_shardings=shardings)(state), state)


def test_spmd_axis_name_cuts_the_mapped_axis():
    mapped = vmap(lambda x: lax.with_sharding_constraint(2 * x, on("y")), spmd_axis_name="x")
    assert jit(mapped)(A).sharding == mapped(A).sharding == on("x", "y")
    assert_same(grad(lambda x: mapped(x).sum())(A), np.full_like(A, 2))


def test_a_sum_may_be_declared_unreduced():
    with plax.set_mesh(GRID):
        x, w = plax.device_put((A, W), (P(None, "x"), P("x", reduced={"y"})))
        assert_same(plax.reshard(pnp.dot(x, w, out_sharding=P(unreduced={"x"})), P()), A @ W)


def unreduced(x):
    return plax.reshard(x, P(None, "y", unreduced={"x"}))


def summed(x, **options):
    return plax.shard_map(lambda x: lax.psum(x, "x"), out_specs=P(None, "y"), **options)(x)


def as_terms(x):
    specs = {"in_specs": P(None, "y"), "out_specs": P(None, "y", unreduced={"x"})}
    return plax.shard_map(lambda x: x * (3 * lax.axis_index("x") - 1), **specs)(x)


def in_a_loop(x):
    start = unreduced(pnp.zeros_like(x))
    return summed(lax.scan(lambda total, _: (total + unreduced(x / 2), ()), start, length=2)[0])


# Each is the identity.
UNREDUCED = {
    "inferred": lambda x: summed(unreduced(x)),
    "stated": lambda x: summed(x, in_specs=P(None, "y", unreduced={"x"})),
    "unchecked": lambda x: summed(unreduced(x), check_vma=False),
    "after arithmetic": lambda x: summed(unreduced(3 * x) - 2 * unreduced(x)),
    "an argument": lambda x: jit(summed)(unreduced(x)),
    "a result": lambda x: summed(jit(unreduced)(x)),
    "from a shard_map": lambda x: summed(as_terms(x)),
    "under a named vmap": lambda x: vmap(lambda x: summed(unreduced(x)), axis_name="v")(x[None])[0],
    "from a loop": in_a_loop,
    "reduced again": lambda x: summed(plax.reshard(unreduced(x), P(None, "y"))) / 2,
}


@pytest.mark.parametrize("name", UNREDUCED)
def test_an_unreduced_array_is_counted_once(name):
    function = UNREDUCED[name]
    with plax.set_mesh(GRID):
        assert_same([function(pnp.asarray(A)), jit(function)(A)], [A, A])
        assert_same(grad(lambda x: (function(x) * A).sum())(A), A)


def test_a_jitted_function_tells_unreduced_arrays_from_others():
    with plax.set_mesh(GRID):
        terms, copies, function = unreduced(A), plax.reshard(A, P(None, "y")), jit(summed)
        assert_same([function(x) for x in (terms, copies, terms)], [A, 2 * A, A])
        assert_same(jit(lambda: summed(2 * terms))(), 2 * A)
        assert repr((terms + terms).sharding.spec) == "P(None, 'y', unreduced={'x'})"


@pytest.mark.parametrize("shape", [(1, 4), (4, 1), (1, 1)])
def test_a_mesh_axis_of_size_one_stays_in_the_spec(shape):
    mesh, spec = plax.make_mesh(shape, ("x", "y")), P("x", "y")
    x = plax.device_put(A, NamedSharding(mesh, spec))
    results = [
        plax.shard_map(abs, mesh=mesh, in_specs=spec, out_specs=spec)(A),
        jit(abs, out_shardings=x.sharding)(A),
        grad(lambda x: (x * x).sum())(x),
        jit(lambda x: x - grad(lambda x: (x * x).sum())(x))(x),
        x + 1,
    ]
    assert [y.sharding.spec for y in results] == [spec] * len(results)
    assert jit(abs, out_shardings=on(mesh=mesh))(x).sharding.spec == P()


@pytest.mark.parametrize("placement", [on("x"), plax.devices()[0], plax.devices()[1]], ids=str)
def test_a_large_constant_is_sent_once(placement, monkeypatch):
    table, sent, put = np.ones((1024, 1024), np.float32), [], buffers.put
    monkeypatch.setattr(
        buffers, "put", lambda x, placement: sent.append(x.shape) or put(x, placement)
    )
    function, x = jit(lambda x: x.sum() * table), plax.device_put(A, placement)
    function(x)
    assert table.shape in sent
    sent.clear()
    for _ in range(9):
        function(x)
    assert not sent


def test_a_mesh_tells_its_axes_as_jaxs_does():
    def told(px):
        seen = []

        def body(x):
            inner = px.sharding.get_abstract_mesh()
            seen.extend([inner.manual_axes, inner.auto_axes, inner.explicit_axes])
            seen.append(isinstance(inner, px.sharding.AbstractMesh))
            seen.extend(str(px.typeof(y)) for y in (x, px.lax.psum(x, "x")))
            return x

        mesh = px.sharding.Mesh(np.reshape(px.devices(), (2, 2)), ("x", "y"))
        spec = px.P("x")
        px.jit(px.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, axis_names={"x"}))(A)
        return seen, mesh.device_ids.tolist(), mesh.shape_tuple, mesh.is_multi_process

    assert told(plax) == told(jax)


def test_jit_lays_out_arguments_and_results():
    f = jit(
        lambda mode, p: (p["a"] * 2, p["a"], 1),
        static_argnums=0,
        in_shardings=({"a": on("x")},),
        out_shardings=(on(None, "y"), None, on()),
    )
    for x in (A, plax.device_put(A, on("y"))):
        assert [y.sharding for y in f("mode", {"a": x})] == [on(None, "y"), on("x"), on()]
    compiled = f.lower("mode", {"a": plax.ShapeDtypeStruct(A.shape, A.dtype)}).compile()
    assert compiled.input_shardings == (({"a": on("x")},), {})
    assert compiled.output_shardings[0] == on(None, "y")
    assert_same(compiled({"a": plax.device_put(A, on("y"))})[0], 2 * A)


def test_donation_reuses_each_devices_memory():
    step = jit(lambda w, x: w - grad(loss)(w, x), donate_argnums=0)
    w = plax.device_put(W, on("x", "y"))
    shards = w.addressable_shards
    assert step.lower(w, A).compile().memory_analysis().alias_size_in_bytes == W.nbytes // 4
    assert step(w, A).sharding == on("x", "y") and w.is_deleted()
    assert_same(shards[0].data, W[:2, :2])


def test_a_constraint_holds_under_every_transform():
    def f(x):
        return lax.with_sharding_constraint(pnp.sin(x), on("y"))

    checked_tape(vmap(grad(lambda x: f(x).sum())), A)
    assert jit(f)(A).sharding == f(A).sharding == on("y")
    assert jit(lambda x: plax.vjp(f, x)[1](x)[0])(A).sharding == on()  # as the type of `x` says
    assert jit(vmap(f))(A).sharding == on(None, "y")
    assert jit(lambda x: plax.device_put(x, on("x")))(A).sharding == on("x")


def test_a_closed_over_array_brings_its_mesh():
    x = plax.device_put(A, on("x"))
    assert jit(lambda: x + 1)().sharding == on("x")


def test_random_bits_do_not_depend_on_the_mesh():
    key = plax.random.key(1)
    for spec in SPECS[1:4]:
        draw = jit(lambda key: plax.random.bits(key, (8, 4)), out_shardings=on(*spec))
        assert_same(draw(key), plax.random.bits(key, (8, 4)))
    keys = plax.device_put(plax.random.split(key, 4), on(("x", "y")))
    assert_same(vmap(plax.random.bits)(keys), vmap(plax.random.bits)(plax.random.split(key, 4)))


@pytest.mark.parametrize("add", [lax.add, lambda a, b: a - -b * 1], ids=["primitive", "composed"])
def test_reduce_gives_out_sharding_to_its_result(add):
    def column_sums(x):  # the operand's three rows could not be sharded so
        return lax.reduce(x, 0.0, add, [0], out_sharding=on("x"))

    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    for f in (column_sums, jit(column_sums)):
        assert f(x).sharding == on("x")
        assert_same(f(x), x.sum(0))


def test_programs_in_the_explicit_style():
    seen = []

    @jit
    def f(x, w):
        seen.extend(map(str, (plax.typeof(x), plax.typeof(x.T + 1))))
        y = pnp.einsum("bi,io->bo", x, w, out_sharding=plax.typeof(x).sharding.spec)
        return plax.sharding.auto_axes(pnp.tanh, out_sharding=P(None, "x"))(y), y

    with plax.set_mesh(GRID):
        assert plax.sharding.get_abstract_mesh() is GRID
        w = plax.random.normal(plax.random.key(0), (4, 4), out_sharding=P("y"))
        assert [y.sharding for y in f(plax.reshard(A, P("x", "y")), w)] == [
            on(None, "x"),
            on("x", "y"),
        ]
        for _ in range(2):
            assert f(pnp.ones((8, 4), out_sharding=P("y")), w)[1].sharding == on("y")
    assert seen == ["float32[8@x,4@y]", "float32[4@y,8@x]", "float32[8@y,4]", "float32[4,8@y]"]
    assert plax.sharding.get_abstract_mesh().empty
    with GRID:
        assert plax.device_put(A, P("x")).sharding == on("x")


def test_effects_of_a_partitioned_program_happen_once(capsys):
    @jit
    def f(x):
        plax.debug.print("{:.2f}", x.sum())
        return lax.while_loop(
            lambda y: y.sum() < 99, lambda y: y + 1, plax.pure_callback(np.abs, x, x), max_steps=9
        )

    assert f(plax.device_put(A, on("x", "y"))).sum() >= 99
    assert capsys.readouterr().out == f"{A.sum():.2f}\n"
    with pytest.raises(errors.CheckError, match="max_steps"):
        f(plax.device_put(A[:2, :2], on("x", "y")))


def test_an_array_from_its_parts():
    asked = []
    x = plax.make_array_from_callback(
        A.shape, on("x"), lambda index: asked.append(index) or A[index]
    )
    parts = [shard.data for shard in x.addressable_shards][::-1]
    made = [
        x,
        plax.make_array_from_single_device_arrays(A.shape, on("x"), parts),
        plax.make_array_from_process_local_data(on("x"), A),
    ]
    assert len(asked) == 2 and {y.sharding for y in made} == {on("x")}
    assert_same(made, [A] * 3)


BAD = [
    (lambda: on("z"), r"'z' is not in the mesh \(x=2, y=2\)"),
    (lambda: on("x", "x"), "only one dimension"),
    (lambda: plax.device_put({"w": A[:3]}, on("x")), r"x.w: dimension 0 of f32\[3,4\].*not divisible by 2"),
    (lambda: jit(lambda x: x[:3], out_shardings=on("x"))(A), "out_shardings: result: dimension 0"),
    (lambda: jit(lambda x: x, in_shardings=on())(x=A), "for positional arguments"),
    (lambda: jit(abs, in_shardings=(on(), on()))(A), "in_shardings.*does not match"),
    (lambda: pnp.zeros(3, out_sharding=on("x")), "not divisible"),
    (lambda: plax.device_put(A[0], on("x", "y")), "2 entries"),
    (lambda: plax.device_put(A, on()) + plax.device_put(A, on(mesh=BACKWARDS)), "different meshes"),
    (lambda: plax.device_put(A, on()) + plax.device_put(A, plax.devices()[0]), "different meshes"),
    (lambda: jit(abs, out_shardings=on())(plax.device_put(A, on(mesh=BACKWARDS))), "different meshes"),
    (lambda: jit(abs, in_shardings=on(), out_shardings=on(mesh=BACKWARDS))(A), "different meshes"),
    (lambda: plax.device_put(A, P("x")), "no mesh"),
    (lambda: plax.make_mesh((4, 2), ("x", "y")), "needs 8 devices"),
    (lambda: Mesh(plax.devices(), ("x", "y")), "name of each axis"),
    (lambda: Mesh(plax.devices()[:1] * 2, "x"), "appear only once"),
    (lambda: vmap(lambda x: plax.reshard(x, on()), spmd_axis_name="z")(A), "spmd_axis_name: the axis 'z'"),
    (lambda: NamedSharding(GRID, P("x", unreduced={"x"})), "can be nothing else"),
    (lambda: NamedSharding(GRID, P(), memory_kind="disk"), "memory_kind must be one of"),
    (lambda: plax.make_mesh((-1,), ("x",)), "positive size"),
    (lambda: P(0), "a mesh axis's name"),
    (lambda: plax.make_array_from_callback(A.shape, on("x"), lambda _: A), r"must be f32\[4,4\]"),
]  # fmt: skip


@pytest.mark.parametrize(("action", "message"), BAD)
def test_bad_input(action, message):
    with pytest.raises(errors.ShardingError, match=message) as caught:
        action()
    assert "test_sharding.py" in str(caught.value)


def test_a_long_loop_of_sharded_steps_need_not_wait_for_any():
    """XLA aborts the process if it is given more of them than it can queue."""
    done = python("""
        import plax, plax.numpy as np
        x = plax.device_put(np.ones(8), plax.NamedSharding(plax.make_mesh((4,), "x"), plax.P("x")))
        step, total = plax.jit(lambda total, x: total + x.sum()), 0.0
        for _ in range(2000):
            total = step(total, x)
        print(total)
    """)
    assert done.stdout == "16000.0\n", done.stderr


def test_a_mesh_says_whether_all_its_axes_have_one_type():
    def answers(mesh):
        return mesh.are_all_axes_auto, mesh.are_all_axes_explicit, mesh.are_all_axes_manual

    auto, explicit, manual = plax.sharding.AxisType
    for types, expected in {
        (auto, auto): (True, False, False),
        (explicit, explicit): (False, True, False),
        (manual, manual): (False, False, True),
        (auto, explicit): (False, False, False),
    }.items():
        assert answers(plax.make_mesh((2, 2), ("x", "y"), types)) == expected
    assert answers(plax.sharding.get_abstract_mesh()) == (False, False, False)


def test_out_sharding_like_a_traced_array_needs_no_program_of_its_own(monkeypatch):
    def noise(x):
        sharding = plax.typeof(2 * x).sharding
        assert sharding.mesh.axis_names == ("x",)
        return plax.random.uniform(plax.random.key(0), x.shape, out_sharding=sharding)

    monkeypatch.delattr("plax._sharding.inference.program_for")
    with plax.set_mesh(plax.make_mesh((4,), ("x",))):
        result = plax.jit(noise)(plax.device_put(pnp.ones(8), P("x")))
    assert result.sharding.shard_shape((8,)) == (2,)
    np.testing.assert_array_equal(result, plax.random.uniform(plax.random.key(0), (8,)))


def test_out_sharding_like_an_array_on_no_mesh_places_nothing():
    like = plax.jit(lambda x: x + pnp.ones(3, out_sharding=plax.typeof(x).sharding))
    x = plax.device_put(pnp.ones(3), plax.devices()[1])
    assert like(x).sharding == x.sharding


def test_device_put_deletes_what_is_donated_to_it():
    given = [plax.device_put(A, where) for where in (on(), on(), plax.devices()[1], on())]
    results = plax.device_put(
        given, [on(), plax.devices()[2], on(), None], donate=[True] * 3 + [False]
    )
    assert [x.is_deleted() for x in given] == [True, True, True, False]
    for y in results:
        np.testing.assert_array_equal(y, A)
    with pytest.raises(plax.errors.DeletedArrayError, match="donated to device_put"):
        given[0] + 1
