"""Small functions of JAX's interface that belong to no larger subject."""

import gzip
import sys
import types

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.kernels.library import has_kernels
from plax._core import conversions
from plax.experimental.mesh_utils import create_hybrid_device_mesh
from plax.test_util import check_jvp, check_vjp
from tests.support import assert_same

X = np.float32([0.5, 2])


@pytest.mark.parametrize("argnums", [1, (0, 1)])
def test_the_two_passes_are_traced_once(argnums):
    def both(functions):
        forward, backward = functions
        result, residuals, aux = forward(X, 2 * X)
        return result, aux, backward(residuals, X)

    ours, theirs = (
        lib.fwd_and_bwd(lambda x, w, lib=lib: (lib.numpy.sin(x * w), x), argnums, has_aux=True)
        for lib in (plax, jax)
    )
    both(ours)
    with plax.no_tracing():
        assert_same(both(ours), both(theirs))


def test_a_tape_may_name_axes():
    tape = plax.make_tape(lambda x: plax.lax.pmean(x, "i"), axis_env=[("i", 4)])(X)
    assert "all_reduce x axes=([i,4])" in str(tape)


def jvp_of_sine(value, slope):
    return lambda x, dx: (value(*x), slope(*x) * dx[0])


def vjp_of_sine(value, slope):
    return lambda x: (value(x), lambda cotangent: (np.asarray(slope(x) * cotangent),))


@pytest.mark.parametrize(("check", "rule"), [(check_jvp, jvp_of_sine), (check_vjp, vjp_of_sine)])
def test_checking_a_derivative_that_is_written_by_hand(check, rule):
    check(pnp.sin, rule(pnp.sin, pnp.cos), (X,))
    with pytest.raises(AssertionError, match="of sine differs from finite differences"):
        check(pnp.sin, rule(pnp.sin, pnp.sin), (X,), err_msg="sine")
    with pytest.raises(AssertionError, match="result differs"):
        check(pnp.sin, rule(pnp.cos, pnp.cos), (X,))


def test_copying_to_the_host_passes_over_other_leaves_and_refuses_a_deleted_array():
    tree = {"x": plax.device_put(X), "name": "x"}
    assert plax.copy_to_host_async(tree) is tree
    tree["x"].delete()
    with pytest.raises(plax.errors.DeletedArrayError):
        plax.copy_to_host_async(tree)


def test_the_environment(monkeypatch, capsys):
    monkeypatch.setenv("PLAX_EXAMPLE", "1")
    plax.print_environment_info()
    lines = capsys.readouterr().out.splitlines()
    assert {f"plax: {plax.__version__}", f"numpy: {np.__version__}", "PLAX_EXAMPLE=1"} <= {*lines}


def test_live_arrays_are_those_with_elements():
    kept, deleted = plax.jit(lambda x: (x + 1, x + 2))(X)
    deleted.delete()
    alive = set(map(id, plax.live_arrays()))
    assert id(kept) in alive and id(deleted) not in alive


@pytest.mark.parametrize(("inner", "outer"), [((2, 1), (1, 2)), ((1, 2), (2, 1)), ((1, 2), (1, 2))])
def test_a_hybrid_mesh_has_a_block_for_each_group(inner, outer):
    devices = [types.SimpleNamespace(id=i, slice_index=1 - i % 2) for i in range(4)]
    blocks = np.array([[1, 3], [0, 2]]).reshape(*outer, *inner)
    grid = create_hybrid_device_mesh(inner, outer, devices)
    assert_same(np.vectorize(lambda x: x.id)(grid), np.block([list(row) for row in blocks]))
    with pytest.raises(plax.errors.ShardingError, match=r"groups of \[2, 1\] devices"):
        create_hybrid_device_mesh(inner, outer, devices[1:])


@pytest.mark.skipif(
    sys.version_info < (3, 12) and not has_kernels(), reason="a Python class cannot be a buffer"
)
def test_an_array_is_a_read_only_buffer():
    x = plax.jit(lambda x: x + 1)(X)
    view = memoryview(x)
    plax.jit(lambda x: x * 7, donate_argnums=0)(x).block_until_ready()
    assert view.readonly and view.tolist() == (X + 1).tolist()
    with pytest.raises(BufferError, match="bf16"):
        memoryview(pnp.ones(2, "bfloat16"))
    assert np.asarray(pnp.ones(2, "bfloat16")).dtype == pnp.bfloat16
    with pytest.raises(plax.errors.TracerArrayConversionError):
        plax.jit(np.asarray)(X)


@pytest.mark.parametrize("level", [0, 1])
def test_a_profile_takes_options_and_can_be_read(level, tmp_path):
    settings = plax.profiler.ProfileOptions()
    settings.python_tracer_level = level
    with plax.profiler.trace(tmp_path, profiler_options=settings):
        jvp_of_sine(abs, abs)
    profile = plax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    names = [x.name for plane in profile.planes for line in plane.lines for x in line.events]
    assert any("jvp_of_sine" in name for name in names) == bool(level)


def test_the_profile_of_memory_names_the_function_that_holds_it(tmp_path):
    def allocate_a_lot():
        return plax.jit(lambda x: x + pnp.arange(1000.0))(1.0)

    kept = allocate_a_lot()
    plax.profiler.save_device_memory_profile(tmp_path / "memory.prof")
    assert b"allocate_a_lot" in gzip.decompress((tmp_path / "memory.prof").read_bytes())
    assert kept[0] == 1


def test_there_is_one_profile_server_at_a_time(monkeypatch):
    ports = []
    monkeypatch.setattr(plax.profiler.native, "start_server", ports.append)
    for port in (9000, 9001):
        plax.profiler.start_server(port)
        with pytest.raises(plax.errors.PlatformError, match="is listening"):
            plax.profiler.start_server(9002)
        plax.profiler.stop_server()
    assert ports == [9000, 9001]


@pytest.mark.parametrize(("spec", "copies"), [(plax.P(), 4), (plax.P("i"), 2)])
def test_the_size_on_devices_counts_each_copy(spec, copies):
    x = plax.device_put(X, plax.NamedSharding(plax.make_mesh((2, 2), ("i", "j")), spec))
    assert x.on_device_size_in_bytes() == copies * X.nbytes


@pytest.mark.parametrize("use", [lambda x: x.addressable_shards, plax.copy_to_host_async])
def test_the_memory_of_a_traced_array_is_not_there(use):
    with pytest.raises(plax.errors.ConcretizationTypeError, match="has none while jit"):
        plax.jit(use)(X)


def test_a_description_has_a_sharding_only_if_its_array_was_put_somewhere():
    placed, like = plax.device_put(X, plax.devices()[1]), plax.ShapeDtypeStruct.like
    assert (like(pnp.asarray(X)).sharding, like(placed).sharding) == (None, placed.sharding)
    with pytest.raises(plax.errors.ShapeError, match=r"Write \(4,\)"):
        plax.ShapeDtypeStruct(4, "float32")


def test_wrappers_of_arrays_may_be_nested_in_lists():
    wrapper = type("Wrapper", (), {"__jax_array__": lambda self: pnp.asarray(X)})()
    assert_same(pnp.array([[wrapper], [2 * X]]), np.array([[X], [2 * X]]))


def test_ctrl_c_is_not_lost_while_numpy_waits_for_an_array(monkeypatch):
    x = pnp.asarray(X)

    def interrupted_once(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(conversions, "value_of", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        np.asarray(x)
    assert_same(np.asarray(x), X)
