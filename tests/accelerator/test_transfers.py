"""Copies between devices, and to and from other libraries, none of which may pass the host."""

import ctypes
import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plax
import plax.numpy as xp
from plax import NamedSharding, P
from plax.sharding import Mesh
from tests.support import python

X = np.arange(96, dtype="f4").reshape(4, 12, 2)
IS_STAND_IN = "stands in" in plax.devices()[0].device_kind
on_nvidia = pytest.mark.skipif(plax.devices()[0].backend != "cuda", reason="needs NVIDIA's GPUs")


def on_mesh(grid, *spec):
    return lambda devices: NamedSharding(Mesh(np.array(devices)[grid], ("a", "b")), P(*spec))


# The number of devices that each needs, and a function of the devices.
PLACEMENTS = {
    "first": (1, lambda devices: devices[0]),
    "last": (1, lambda devices: devices[-1]),
    "alone": (1, on_mesh(np.array([[0]]), "a")),
    "rows": (2, on_mesh(np.array([[1], [0]]), "a")),
    "thirds": (3, on_mesh(np.array([[0, 1, 2]]), None, "b")),
    "tiles": (4, on_mesh(np.array([[3, 1], [0, 2]]), "b", "a")),
    "copies": (4, on_mesh(np.array([[0, 1], [2, 3]]))),
}


def placement(name):
    count, make = PLACEMENTS[name]
    if plax.device_count() < count:
        pytest.skip(f"needs {count} devices")
    return make(plax.devices())


@pytest.mark.parametrize("source", PLACEMENTS)
def test_an_array_moves_between_any_placements(source, events):
    x = plax.device_put(X, placement(source))
    for count, make in PLACEMENTS.values():
        if count <= plax.device_count():
            events.clear()
            shards = plax.device_put(x, target := make(plax.devices())).addressable_shards
            assert not events["fetch"]
            for shard in shards:
                assert shard.data.device is shard.device
                assert_array_equal(shard.data, X[shard.index], str(target))


@pytest.mark.parametrize("name", ["last", "rows"])
def test_any_dtype_and_shape_moves(name):
    arrays = xp.asarray(X, xp.bfloat16), xp.asarray(X) > 9, plax.from_numpy(X * 1j), xp.ones((2, 0))
    for x in (*arrays, plax.random.split(plax.random.key(0), 4)):
        moved = plax.device_put(plax.device_put(x), placement(name))
        assert moved.type == x.type and bool((moved == x).all())


def test_an_argument_without_a_placement_joins_a_mesh(events):
    total = plax.jit(xp.add)(plax.device_put(X, placement("rows")), plax.device_put(X))
    assert not events["fetch"]
    assert_array_equal(total, 2 * X)


@pytest.mark.parametrize("name", ["first", "rows"])
def test_copies_and_shards_outlive_a_donation(name, events):
    x = plax.device_put(X, placement(name))
    copy, parts = x.copy(), [shard.data for shard in x.addressable_shards]
    whole = plax.make_array_from_single_device_arrays(X.shape, x.sharding, parts)
    doubled = plax.jit(xp.add, donate_argnums=0)(x, x)
    assert not events["fetch"]
    assert_array_equal(xp.stack([copy, whole, doubled]), [X, X, 2 * X])


@pytest.mark.parametrize("name", ["first", "rows"])
def test_a_large_array_of_one_number_is_made_on_the_devices(name, events):
    x = plax.device_put(xp.full((2**12, 2**12), 3, "f4"), placement(name))
    assert events["launch"] == len(x.devices())
    assert (float(x.min()), float(x.max())) == (3, 3)


def test_the_cpu_is_reached_and_left():
    on_cpu = plax.device_put(plax.device_put(X), plax.devices("cpu")[0])
    assert on_cpu.device.platform == "cpu"
    assert_array_equal(plax.device_put(on_cpu + 1, plax.devices()[0]), X + 1)


class Foreign:
    """Another library's array on a GPU, which has the elements of one of plax's, or of NumPy's."""

    __cuda_array_interface__ = None

    def __init__(self, array, kind=2):
        self.array, self.kind, self.has_left_the_device = array, kind, False

    def __dlpack_device__(self):
        return self.kind, plax.devices()[0].handle.local_hardware_id

    def __dlpack__(self, stream=None, **options):
        self.has_left_the_device |= "dl_device" in options
        return self.array.__dlpack__(stream=stream, **options)

    def __array__(self, *args, **kwargs):
        raise TypeError("this array is on a GPU")


@on_nvidia
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "bool", xp.bfloat16])
@pytest.mark.parametrize("kind", [2, 13], ids=["device memory", "managed memory"])
def test_dlpack_stays_on_the_device(dtype, kind, events):
    theirs = Foreign(plax.device_put(plax.from_numpy(X.astype(dtype))), kind)
    ours = xp.from_dlpack(theirs)
    assert not (events["fetch"] or theirs.has_left_the_device or ours.committed)
    assert ours.dtype == dtype
    assert_array_equal(ours, X.astype(dtype))
    assert_array_equal(ours + ours, X.astype(dtype) + X.astype(dtype))


@on_nvidia
def test_an_array_of_another_library_is_an_operand(events):
    doubled = xp.asarray(Foreign(plax.device_put(X))) * 2
    assert not events["fetch"]
    assert_array_equal(doubled, 2 * X)
    assert xp.asarray(Foreign(plax.device_put(plax.from_numpy(np.ones(2))))).dtype == "f4"


@pytest.mark.skipif(not IS_STAND_IN, reason="gives the host's memory for the GPU's")
@pytest.mark.parametrize("view", [np.s_[:], np.s_[:, ::2], np.s_[1:2, :, None], "transposed"])
def test_any_layout_is_copied(view):
    memory = X.copy()
    theirs = memory.T if view == "transposed" else memory[view]
    ours, wanted = xp.from_dlpack(Foreign(theirs)), theirs.copy()
    memory[:] = 0
    assert_array_equal(plax.jit(xp.abs)(ours), wanted)


@pytest.mark.skipif(IS_STAND_IN, reason="needs a real GPU")
@on_nvidia
def test_jax_takes_and_gives_arrays(events):
    jax = pytest.importorskip("jax")
    theirs = jax.dlpack.from_dlpack(plax.device_put(X))
    ours = xp.from_dlpack(theirs + 1)
    assert theirs.device.platform == "gpu" and not events["fetch"]
    assert_array_equal(ours, X + 1)


def read(interface):
    """The elements at the address that `__cuda_array_interface__` gives."""
    contents = np.empty(interface["shape"], interface["typestr"])
    arguments = contents.ctypes.data, interface["data"][0], contents.nbytes
    if IS_STAND_IN:
        ctypes.memmove(*arguments)
    else:
        assert ctypes.CDLL("libcuda.so.1").cuMemcpy(*map(ctypes.c_uint64, arguments)) == 0
    return contents


@on_nvidia
def test_the_cuda_array_interface_lends_the_arrays_own_memory():
    x = plax.device_put(X) + 1
    interface = x.__cuda_array_interface__
    assert interface["data"] == (x.unsafe_buffer_pointer(), True)
    x[0] = 0
    gc.collect()
    plax.block_until_ready([plax.device_put(-X) for _ in range(8)])  # into any memory that is free
    assert_array_equal(read(interface), X + 1)
    assert_array_equal(read(x.__cuda_array_interface__), x)


def test_what_has_no_cuda_array_interface():
    def has_it(x):
        return hasattr(x, "__cuda_array_interface__")

    assert not has_it(plax.device_put(X, plax.devices("cpu")[0]))
    assert not has_it(plax.device_put(X, placement("alone")))
    assert not has_it(xp.ones(2, xp.bfloat16)) and not has_it(plax.random.key(0))
    assert not plax.jit(has_it)(X)


@pytest.mark.skipif(not IS_STAND_IN, reason="starts the stand-in again")
def test_transfers_while_plax_serves_jax():
    done = python("""
        import plax
        plax.as_jax()
        import tests.stand_in; tests.stand_in.install()
        import jax
        from tests.accelerator.test_transfers import X, Foreign, placement
        x = jax.device_put(jax.device_put(X, placement("tiles")), placement("last"))
        print((jax.numpy.from_dlpack(Foreign(jax.device_put(X))) == x).all())
    """)
    assert done.stdout == "True\n", done.stderr
