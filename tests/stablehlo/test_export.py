"""Artifacts that plax writes, and programs on a mesh in both directions."""

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from lowering.importer import import_tape
from plax.errors import ArgumentError, PlatformError, StableHLOError
from plax.stablehlo import export, load
from tests.stablehlo.programs import module, names_in, on_xla, text_of
from tests.support import ROOT, assert_same, checked_tape, generator, python, sample

X = sample("f32[4,4]", generator("export"))
TABLE = np.linspace(0, 1, 400, dtype="f4").reshape(4, 100)
SAMPLE = ROOT / "tests/samples/stablehlo-1.15.0.mlirbc"


def network(x):
    h, _ = plax.lax.scan(lambda h, row: (pnp.tanh(h + row @ TABLE), None), TABLE[0], x)
    return plax.scipy.special.erf(h).max() + pnp.sort(x)[0, 1]


FUNCTIONS = {
    "gradient": plax.vmap(lambda x: plax.value_and_grad(network)(x * X)),
    "linear algebra": lambda x: (pnp.linalg.solve(x, pnp.linalg.cholesky(x @ x.T)), pnp.linalg.qr(x[:, 1:])),
    "windows": plax.grad(lambda x: (plax.lax.reduce_window(x, 0.0, plax.lax.add, (2, 2), (2, 1), "SAME") ** 2).sum()),
    "the rest": lambda x: {"a": pnp.argmax(x, 0), "b": plax.lax.top_k(-x, 2), "c": plax.random.normal(plax.random.key(1), (2,))},
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_artifact_runs_on_xla_and_reads_back(name):
    function = FUNCTIONS[name]
    artifact, expected = export(function, plax.ShapeDtypeStruct((4, 4), "f4")), function(X)
    assert artifact.startswith(b"ML\xefR\rStableHLO_v1.15.0")
    assert b"lapack" not in artifact
    assert_same(on_xla(artifact, X), expected)
    assert_same(txpr.interpret(import_tape(artifact), X), expected)


def test_the_stored_sample_still_reads_and_has_a_gradient():
    """It is `export(network, X)`."""
    imported = load(SAMPLE)
    got = plax.make_tape(plax.value_and_grad(lambda x: imported(x)[0]))(X)
    assert_same(txpr.interpret(got, X), plax.value_and_grad(network)(X))


def test_a_platform_gets_its_own_kernels():
    artifact = export(pnp.linalg.eigvals, X, platform="cpu")
    assert b"lapack_sgeev_ffi" in artifact
    assert_same(load(artifact)(X), pnp.linalg.eigvals(X))
    with pytest.raises(PlatformError, match='platform="cpu"'):
        export(pnp.linalg.eigvals, X)


def test_checks_are_left_out_only_on_request():
    halved = plax.grad(
        lambda x: plax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, x, max_steps=4)
    )
    with pytest.raises(StableHLOError, match=r"max_steps\. Pass drop_checks"):
        export(halved, 5.0)
    assert txpr.interpret(import_tape(export(halved, 5.0, drop_checks=True)), 5.0) == (1 / 8,)


def test_a_key_crosses_as_its_words():
    key = plax.random.key(2**31 - 5)
    artifact, words = export(plax.random.split, key), plax.random.key_data(plax.random.split(key))
    assert_same(on_xla(artifact, np.asarray(plax.random.key_data(key))), words)
    assert_same(load(artifact)(key), words)


def test_versions_and_static_arguments():
    artifact = export(plax.jit(lambda n, x: x**n, static_argnums=0), 3, 1.0, version="1.0.0")
    assert b"StableHLO_v1.0.0" in artifact
    assert load(artifact)(2.0) == (8,)


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda x: plax.pure_callback(np.sin, x, x), {}, StableHLOError, "pure_callback of sin is a host callback"),
        (lambda x: plax.lax.cond(x[0, 0] > 0, lambda: plax.debug.print("{}", x), lambda: None), {}, StableHLOError, "(?s)print is a host.*test_export.py"),
        (lambda x: plax.debug.check(x[0, 0] > 0, "no"), {"platform": "cpu"}, StableHLOError, "check is a host"),
        (pnp.sin, {"version": "99.0.0"}, StableHLOError, "writes the StableHLO versions 0.9.0 to"),
        (pnp.sin, {"version": 1.2}, ArgumentError, "a version is a string"),
        (pnp.sin, {"version": "1.15." + "9" * 20}, ArgumentError, "a version is a string"),
        (pnp.sin, {"version": "1.15.\u0660"}, ArgumentError, "a version is a string"),
        (pnp.sin, {"platform": "abacus"}, ArgumentError, "no platform 'abacus'"),
        (lambda x: x.astype("float8_e3m4"), {"version": "1.0.0"}, StableHLOError, "cannot be written as StableHLO 1.0.0"),
    ],
)  # fmt: skip
def test_what_cannot_be_exported_is_named(function, options, error, message, capfd):
    with pytest.raises(error, match=message):
        export(function, X, **options)
    assert capfd.readouterr().err == ""


def sharded(px):
    """A loss with a sharding and every collective, written for either library."""
    auto = {"axis_types": (jax.sharding.AxisType.Auto,) * 2} if px is jax else {}
    mesh, lax = px.make_mesh((2, 2), ("i", "j"), **auto), px.lax

    @px.shard_map(mesh=mesh, in_specs=px.P("i", "j"), out_specs=px.P("i"))
    def blocks(x):
        x = lax.ppermute(x, "i", [(0, 1)]) + x * lax.axis_index("j")
        x = lax.all_to_all(x * x, "j", 0, 1, tiled=True)
        x = lax.all_gather(px.numpy.sin(x), ("j", "i"), tiled=True)
        return lax.psum(lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True), "j")

    def loss(x):
        x = lax.with_sharding_constraint(x, px.NamedSharding(mesh, px.P(None, "i")))
        return px.numpy.sum(blocks(x) ** 2 * np.arange(16, dtype="f4").reshape(8, 2))

    return loss, px.device_put(X, px.NamedSharding(mesh, px.P("j")))


@pytest.mark.cpu
@pytest.mark.parametrize("maker", ["jax", "plax"])
def test_a_sharded_program_is_read_with_its_mesh_and_has_a_gradient(maker):
    loss, x = sharded(plax)
    if maker == "jax":
        function, argument = sharded(jax)
        imported = load(jax.export.export(jax.jit(function))(argument).mlir_module_serialized)
    else:
        imported = load(export(loss, x))
    gradient = plax.value_and_grad(lambda x: imported(x)[0])
    tape = checked_tape(gradient, X)
    assert names_in(tape) >= {"shard_map", "sharding_constraint", "all_to_all", "ppermute"}
    assert tape.ops[0].params["dims"] == (("j",), ())
    expected = txpr.interpret(plax.make_tape(plax.value_and_grad(loss))(X), X)
    assert_same(txpr.interpret(tape, X), expected)
    assert_same(plax.jit(gradient)(x), expected)


@pytest.mark.cpu
def test_a_mesh_needs_a_version_that_has_shardy():
    loss, x = sharded(plax)
    for function in (loss, pnp.sin):
        with pytest.raises(StableHLOError, match=r"1\.10\.0: a program on a mesh needs 1\.11\.0"):
            export(function, x, version="1.10.0")
    assert "shard_map" in names_in(import_tape(export(loss, x, version="1.11.0")))


@pytest.mark.cpu
def test_a_sharded_artifact_runs_on_bare_jaxlib(tmp_path):
    loss, x = sharded(plax)
    (tmp_path / "loss.mlirbc").write_bytes(export(lambda: loss(x * 1)))
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["plax", "lowering", "txpr", "jax"]))
        import numpy as np
        from jaxlib import xla_client as xla

        client, options = xla.make_cpu_client(num_devices=4), xla.CompileOptions()
        options.num_partitions = 4
        options.device_assignment = xla.DeviceAssignment.create(np.arange(4)[None])
        build = options.executable_build_options
        build.use_spmd_partitioning = build.use_shardy_partitioner = True
        artifact = open({str(tmp_path / "loss.mlirbc")!r}, "rb").read()
        results = client.compile_and_load(artifact, client.devices(), options).execute_sharded([])
        (shards,) = results.disassemble_into_single_device_arrays()
        print(np.asarray(memoryview(shards[0])))
    """
    done = python(code)
    assert done.returncode == 0, done.stderr
    assert_same(np.float32(done.stdout), txpr.interpret(plax.make_tape(loss)(X), X))


@pytest.mark.cpu
def test_shardings_on_a_larger_mesh_than_there_is_are_left_out():
    mesh = jax.make_mesh((4,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    text = text_of(lambda x: x * 2, jax.device_put(X, jax.NamedSharding(mesh, jax.P("i"))))
    assert load(text)(X)[0].sharding.spec == plax.P("i")
    assert names_in(import_tape(text.replace('"i"=4', '"i"=2, "j"=8'))) == {"mul"}


def test_collectives_in_groups_and_by_other_regions():
    def reduced(number, combiner, groups):
        return f"""%{number} = "$all_reduce"(%x) ({{ ^bb0(%p: f32[], %q: f32[]): %r = ${combiner} %p, %q : f32[] $return %r : f32[] }})
            {{replica_groups = dense<{groups}> : i64[2,2], use_global_device_ids,
             channel_handle = #$channel_handle<handle = {number}, type = 1>}} : (f32[1]) -> f32[1]"""

    sharding = '<@mesh, [{"i"}]>'
    body = f"""
        %0:3 = sdy.manual_computation(%a) in_shardings=[{sharding}] out_shardings=[{sharding}, {sharding}, {sharding}]
          manual_axes={{"i"}} (%x: f32[1]) {{
            {reduced(1, "add", [[0, 3], [1, 2]])}
            {reduced(2, "multiply", [[0, 1], [2, 3]])}
            %id = $partition_id : u32[]
            %3 = $reshape %id : (u32[]) -> u32[1]
            sdy.return %1, %2, %3 : f32[1], f32[1], u32[1]
          }} : (f32[4]) -> (f32[4], f32[4], u32[4])
        return %0#0, %0#1, %0#2 : f32[4], f32[4], u32[4]"""
    tape = import_tape(module(["f32[4]"], body, 'sdy.mesh @mesh = <["i"=4]>'))
    results = txpr.interpret(tape, np.array([1, 2, 4, 8], "f4"))
    assert [x.tolist() for x in results] == [[9, 6, 6, 9], [2, 2, 32, 32], [0, 1, 2, 3]]
