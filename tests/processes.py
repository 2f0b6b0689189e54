"""What each of two processes of two devices runs for tests/plax/test_distributed.py."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plax
import plax.numpy as xp
from lowering.kernels.library import has_kernels
from lowering.runtime.processes import share
from plax import NamedSharding, P, lax
from plax.errors import ArgumentError, CheckError, ProcessError, ShardingError
from plax.experimental import mesh_utils
from plax.experimental import multihost_utils as multihost
from plax.sharding import Mesh

ME = plax.process_index()
WHOLE = np.arange(32, dtype=np.float32).reshape(8, 4)
LINE = plax.make_mesh((4,), ("d",))
# Process 1 comes first, and neither has neighbouring parts.
SHUFFLED = Mesh(LINE.devices[[2, 0, 3, 1]], "d")
GRID = plax.make_mesh((2, 2), ("a", "b"))
ROWS = NamedSharding(SHUFFLED, P("d"))
SHARDINGS = [
    ROWS,
    NamedSharding(LINE, P()),
    NamedSharding(GRID, P("a", "b")),
    NamedSharding(GRID, P(("b", "a"))),
    NamedSharding(GRID, P(None, "a")),
]


def assert_holds(x, whole):
    assert x.shape == whole.shape
    assert [shard.device.process_index for shard in x.addressable_shards] == [ME, ME]
    for shard in x.addressable_shards:
        assert_array_equal(shard.data, whole[shard.index])


def check_devices():
    assert plax.distributed.is_initialized()
    assert (plax.process_count(), plax.process_indices()) == (2, [0, 1])
    assert [device.process_index for device in plax.devices()] == [0, 0, 1, 1]
    assert plax.local_devices() == plax.devices()[2 * ME : 2 * ME + 2]


def check_kernels():
    x = plax.device_put(np.tile(WHOLE, (64, 16)), ROWS)
    gram = plax.jit(lambda x: x.T @ x)
    assert ("@plax_product" in gram.lower(x).as_text()) == has_kernels()
    assert_holds(gram(x), 64 * np.tile(WHOLE.T @ WHOLE, (16, 16)))


def check_device_put():
    for here, there in zip(SHARDINGS, np.roll(SHARDINGS, 1), strict=True):
        x = plax.device_put(WHOLE, here)
        assert_holds(x, WHOLE)
        assert_holds(plax.device_put(x, there), WHOLE)
    with pytest.raises(ShardingError, match="other processes hold parts"):
        np.asarray(x)
    with pytest.raises(ShardingError, match="this process has no device"):
        plax.device_put(WHOLE, plax.local_devices(1 - ME)[0])


def check_arrays_from_parts():
    for sharding in SHARDINGS:
        is_own = np.zeros(WHOLE.shape, bool)
        for index in sharding.addressable_devices_indices_map(WHOLE.shape).values():
            is_own[index] = True
        own, sharded_as = WHOLE[is_own.any(1)][:, is_own.any(0)], (sharding.mesh, sharding.spec)
        x = plax.make_array_from_callback(WHOLE.shape, sharding, WHOLE.__getitem__)
        assert_holds(x, WHOLE)
        assert_holds(plax.make_array_from_process_local_data(sharding, own), WHOLE)
        assert_holds(multihost.host_local_array_to_global_array(own, *sharded_as), WHOLE)
        assert_array_equal(multihost.global_array_to_host_local_array(x, *sharded_as), own)


def check_transforms():
    x = plax.device_put(WHOLE, ROWS)
    assert_holds(x + WHOLE, 2 * WHOLE)
    assert float(x.sum()) == WHOLE.sum()
    gradient = plax.jit(plax.grad(lambda x: (x.T @ x).sum()), donate_argnums=0)(x)
    assert x.is_deleted()
    assert gradient.sharding == ROWS
    assert_holds(gradient, np.repeat(2 * WHOLE.sum(1, keepdims=True), 4, 1))


def check_collectives():
    def body(x):
        shifted = lax.ppermute(x, "d", [(i, (i + 1) % 4) for i in range(4)])
        return (
            lax.psum(x, "d"),
            shifted + lax.axis_index("d"),
            lax.all_to_all(x, "d", 1, 0, tiled=True),
        )

    specs = {"in_specs": P("d"), "out_specs": (P(), P("d"), P(None, "d"))}
    total, shifted, columns = plax.jit(plax.shard_map(body, mesh=SHUFFLED, **specs))(WHOLE)
    assert_array_equal(total, WHOLE.reshape(4, 2, 4).sum(0))
    assert_holds(shifted, np.roll(WHOLE, 2, 0) + WHOLE // 8)
    assert_holds(columns, WHOLE)


def check_work_of_one_process():
    first, second = plax.local_devices()
    within = plax.device_put(WHOLE, NamedSharding(GRID, P("b")))
    assert plax.jit(xp.sum)(WHOLE).device is first
    if ME == 1:
        total = plax.jit(xp.sum)(plax.device_put(WHOLE, second))
        assert (total.device, float(total)) == (second, WHOLE.sum())
        assert float(within.sum()) == WHOLE.sum()  # by a collective that needs no other process
        own = NamedSharding(Mesh([first, second], "x"), P("x"))
        assert_array_equal(plax.device_put(WHOLE, own).sum(0), WHOLE.sum(0))


def check_exchanges():
    for turn in range(3):
        assert share("same", f"é{turn}" * ME) == ["", f"é{turn}"]
    assert_array_equal(multihost.process_allgather(ME), [0, 1])
    assert_array_equal(multihost.process_allgather(WHOLE + ME, True), np.r_[WHOLE, WHOLE + 1])
    assert_array_equal(multihost.process_allgather(plax.device_put(WHOLE, ROWS), True), WHOLE)
    assert multihost.broadcast_one_to_all(ME + 5) == 5
    zero, key = multihost.broadcast_one_to_all([[1.0, -0.0][ME], plax.random.key(ME)], ME == 1)
    assert np.signbit(zero)
    assert key == plax.random.key(1)
    multihost.assert_equal({"a": np.nan})


def check_disagreements():
    with pytest.raises(ProcessError, match="process 0 at 'step 0', process 1 at 'step 1'"):
        multihost.sync_global_devices(f"step {ME}")
    with pytest.raises(ArgumentError, match=r"process 0 gives f32\[1\], but process 1 f32\[2\]"):
        multihost.process_allgather(np.ones(ME + 1))
    with pytest.raises(ArgumentError, match=r"does in \[0, 1\]"):
        multihost.broadcast_one_to_all(0, is_source=True)
    with pytest.raises(CheckError, match=r"the processes differ\. Seeds"):
        multihost.assert_equal(ME, "Seeds")


def check_pmap():
    step = plax.pmap(
        lambda x, w: (x + w * lax.psum(x, "i"), lax.axis_index("i"), lax.pmax(x, "i")),
        "i",
        in_axes=(0, None),
        out_axes=(0, 0, None),
        donate_argnums=0,
    )
    own, whole = WHOLE[2 * ME : 2 * ME + 2], WHOLE[:4]
    for _ in range(2):
        given, (own, index, greatest) = own, step(own, 2.0)
        assert_array_equal(greatest, whole.max(0))
        whole = whole + 2 * whole.sum(0)
        assert_array_equal(own, whole[2 * ME : 2 * ME + 2])
    assert index.tolist() == [2 * ME, 2 * ME + 1] and given.is_deleted()
    assert plax.pmap(lambda x: lax.psum(x, "i"), "i")(np.array([ME + 1])).tolist() == [3]
    with pytest.raises(ShardingError, match="cannot be transformed"):
        plax.jit(step)(own, 2.0)


def check_hybrid_mesh():
    grid = mesh_utils.create_hybrid_device_mesh((2, 1), (1, 2), process_is_granule=True)
    assert [[device.process_index for device in row] for row in grid] == [[0, 1], [0, 1]]
    shards = plax.device_put(WHOLE, NamedSharding(LINE, P("d"))).global_shards
    assert [x.data is not None for x in shards] == [ME == 0] * 2 + [ME == 1] * 2


def check_shutdown():
    x = plax.device_put(WHOLE, ROWS)
    total = x.sum()
    with pytest.raises(ProcessError, match="has joined a group already"):
        plax.distributed.initialize()
    plax.distributed.shutdown()
    plax.distributed.shutdown()
    assert not plax.distributed.is_initialized()
    assert float(total) == WHOLE.sum()
    with pytest.raises(ProcessError, match="shutdown has been called"):
        x.sum()


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        print(name)
