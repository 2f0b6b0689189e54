"""Arrays that wait in the host's memory, and are sent to their devices for each use."""

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax._core.array import has_buffer
from plax.errors import DeletedArrayError, ShardingError
from plax.experimental.layout import Format
from plax.memory import Space
from plax.sharding import SingleDeviceSharding

A = np.arange(12, dtype="float32").reshape(4, 3)
PLACES = {
    "device": SingleDeviceSharding(plax.devices()[1]),
    "explicit": plax.NamedSharding(plax.make_mesh((2,), ("x",)), plax.P("x")),
    "automatic": plax.NamedSharding(plax.sharding.Mesh(plax.devices()[:2], "x"), plax.P("x")),
}


@pytest.fixture(params=PLACES)
def device(request):
    return PLACES[request.param]


@pytest.fixture
def host(device):
    return device.with_memory_kind("pinned_host")


def assert_offloaded(x, sharding, expected=A):
    assert x.sharding == sharding
    np.testing.assert_array_equal(x, expected)
    assert not has_buffer(x)


def from_shards(device, host):
    shards = plax.device_put(A, host).addressable_shards
    assert {x.data.sharding.memory_kind for x in shards} == {"pinned_host"}
    return plax.make_array_from_single_device_arrays(A.shape, host, [x.data for x in shards])


def beside_a_reference(device, host):
    def step(count, x):
        count[...] += 1
        return plax.device_put(x, Space.Host)

    return plax.jit(step)(plax.new_ref(0), plax.device_put(A, device))


WAYS = {
    "from NumPy": lambda device, host: plax.device_put(A, host),
    "from the devices": lambda device, host: plax.device_put(plax.device_put(A, device), host),
    "a space": lambda device, host: plax.device_put(plax.device_put(A, device), Space.Host),
    "a format": lambda device, host: plax.device_put(A, Format(None, host)),
    "no placement": lambda device, host: plax.device_put(plax.device_put(A, host)),
    "a keyword": lambda device, host: pnp.asarray(A, device=host),
    "a copy": lambda device, host: plax.device_put(A, host).copy(),
    "a callback": lambda device, host: plax.make_array_from_callback(A.shape, host, A.__getitem__),
    "local data": lambda device, host: plax.make_array_from_process_local_data(host, A),
    "shards": from_shards,
    "out_shardings": lambda device, host: plax.jit(lambda x: x + 1, out_shardings=host)(A - 1),
    "inside jit": lambda device, host: plax.jit(plax.jit(lambda x: plax.device_put(x, host)))(
        plax.device_put(A, device)
    ),
    "beside a reference": beside_a_reference,
}


@pytest.mark.parametrize("way", WAYS)
def test_an_offloaded_array_holds_no_memory_of_a_device(way, device, host):
    x = WAYS[way](device, host)
    assert_offloaded(x, host)
    for y in x * 2, plax.jit(lambda x: x * 2)(x):
        assert y.sharding == device
        np.testing.assert_array_equal(y, A * 2)
    for where in device, Space.Device:
        assert plax.device_put(x, where).sharding == device
    assert_offloaded(x, host)


def test_an_optimiser_keeps_its_state_on_the_host(device, host):
    @plax.jit(donate_argnums=(0, 1), out_shardings=(device, host))
    def step(w, velocity):
        velocity = plax.device_put(velocity, device) + plax.grad(lambda w: w.sum())(w)
        return w - velocity, velocity

    w, velocity = plax.device_put((A, A * 0), (device, host))
    compiled = step.lower(w, velocity).compile()
    assert compiled.output_shardings == (device, host)
    for run in [step] * 20 + [compiled] * 20:  # past the call at which each is specialized
        before = velocity
        w, velocity = run(w, velocity)
    assert_offloaded(velocity, host, A * 0 + 40)
    np.testing.assert_array_equal(w, A - 820)
    with pytest.raises(DeletedArrayError):
        plax.device_put(before, host)


def test_it_outlives_the_donation_of_what_it_was_made_from(device, host):
    x = plax.jit(lambda x: x + 1)(plax.device_put(A - 1, device))
    kept = plax.device_put(x, host)
    plax.jit(lambda x: x * 7, donate_argnums=0)(x).block_until_ready()
    assert_offloaded(kept, host)


def test_a_reference_and_a_derivative_leave_it_as_it_is(host):
    x = plax.device_put(A, host)
    ref = plax.new_ref(x)
    ref[...] += 1
    plax.jit(lambda ref: ref.set(ref[...] * 2))(ref)
    np.testing.assert_array_equal(ref[...], (A + 1) * 2)
    slope = plax.grad(lambda x: (plax.device_put(x, Space.Device) ** 2).sum())(x)
    np.testing.assert_array_equal(slope, A * 2)
    assert_offloaded(x, host)


def test_a_checkpoint_is_loaded_into_the_memory_of_its_model(tmp_path, host):
    x = plax.device_put(A, host)
    plax.save(tmp_path / "x.safetensors", {"x": x})
    for like in x, plax.ShapeDtypeStruct.like(x):
        assert_offloaded(plax.load(tmp_path / "x.safetensors", like={"x": like})["x"], host)


@pytest.mark.parametrize("place", ["device", "explicit"])
def test_eval_shape_gives_the_kind_of_memory(place):
    host = PLACES[place].with_memory_kind("unpinned_host")
    described = plax.ShapeDtypeStruct(A.shape, A.dtype, sharding=host)
    both = plax.jit(lambda x: (x + 1, x + 2), out_shardings=(None, host))
    assert [x.sharding for x in both.eval_shape(described)] == [PLACES[place], host]


def test_the_kinds_are_those_of_jax_and_tell_shardings_apart(device, host):
    ours, theirs = (
        {x.kind for x in lib.devices()[0].addressable_memories()} for lib in (plax, jax)
    )
    assert ours == theirs
    assert host != device and not host.is_equivalent_to(device, 2)
    assert host.with_memory_kind("device") == device
    assert "pinned_host" in repr(host)


def test_mistakes():
    host = PLACES["explicit"].with_memory_kind("pinned_host")
    with pytest.raises(ShardingError, match="has no memory_kind"):
        pnp.zeros(4, out_sharding=host)
    with pytest.raises(ShardingError, match="device_put: x"):
        plax.device_put(np.ones(3), host)
