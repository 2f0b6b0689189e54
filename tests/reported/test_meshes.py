"""Known pitfalls: results on a mesh of four devices."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import P, lax
from tests.reported.support import assert_close

pytestmark = pytest.mark.cpu


def line_mesh():
    return plax.sharding.Mesh(np.array(plax.devices()[:4]), ("d",))


def on_mesh(*spec):
    return plax.sharding.NamedSharding(line_mesh(), P(*spec))


def test_sharded_dynamic_slice_clamp():
    """A dynamic slice along a sharded axis clamps its start against the whole array."""
    mesh = line_mesh()
    split, x = plax.sharding.NamedSharding(mesh, P("d")), np.arange(16, dtype=np.int32)
    f = plax.jit(lambda x, i: lax.dynamic_slice(x, (i,), (12,)), out_shardings=split)
    for start in (3, 13):
        assert_close(f(plax.device_put(x, split), np.int32(start)), x[min(start, 4) :][:12])


def test_sharded_crop_and_concatenate():
    """Rotations built from negative padding work with one element per device."""
    mesh = line_mesh()
    split, data = plax.sharding.NamedSharding(mesh, P("d")), np.float32([1, 2, 4, 8])

    def crop(x, lo, hi):
        return lax.pad(x, pnp.float32(0), [(-lo, -hi, 0)])

    def rotate(x, k):
        return pnp.concatenate([crop(x, k, 0), crop(x, 0, 4 - k)])

    f = plax.jit(lambda x: rotate(x, 3) - 10 * rotate(x, 1), out_shardings=split)
    assert_close(f(plax.device_put(data, split)), np.roll(data, -3) - 10 * np.roll(data, -1))


def test_shard_map_psum_grad():
    """The gradient of a psum loss in a replicated weight counts each shard, and each replicated
    term, once.
    """
    mesh = line_mesh()
    x, w = np.arange(8, dtype=np.float32), np.float32(3)

    def local(w, x):
        return lax.psum(pnp.sum(w * x * x), "d") + w * w

    def spread(f):
        return plax.shard_map(f, mesh=mesh, in_specs=(P(), P("d")), out_specs=P())

    dw, dx = plax.jit(plax.grad(spread(local), (0, 1)))(w, x)
    assert_close(dw, 140 + 6)
    assert_close(dx, 6 * x)
    assert_close(plax.jit(spread(plax.grad(local)))(w, x), 140 + 6)


def test_sharded_interior_pad_with_crop():
    """A pad with interior and negative padding has the same values when its result is sharded."""

    def f(x):
        return lax.pad(x, np.float32(0), ((0, -1, 2),))

    x = plax.device_put(np.float32([1, 2, 3, 4, 5]), on_mesh())
    assert_close(plax.jit(f, out_shardings=on_mesh("d"))(x), [1, 0, 0, 2, 0, 0, 3, 0, 0, 4, 0, 0])


def test_sharded_grad_of_associative_scan():
    """The gradient of an associative scan along a sharded axis of 32 compiles, and is a reversed
    running sum.
    """
    x = np.arange(32, dtype="f")
    g = plax.jit(
        plax.grad(lambda x: (lax.associative_scan(pnp.add, x) ** 2).sum()),
        out_shardings=on_mesh("d"),
    )
    assert_close(g(plax.device_put(x, on_mesh("d"))), (2 * x.cumsum())[::-1].cumsum()[::-1])


def test_batch_sharded_fft_round_trip():
    """irfft2(rfft2(x)) over the middle axes of a batch-sharded NHWC array gives x."""
    x = np.random.default_rng(0).standard_normal((8, 8, 8, 4)).astype("f")
    f = plax.jit(lambda x: pnp.fft.irfft2(pnp.fft.rfft2(x, axes=(1, 2)), axes=(1, 2)))
    assert_close(f(plax.device_put(x, on_mesh("d"))), x, atol=1e-4)


def test_one_index_update_after_sharding_constraint():
    """x.at[[4]].add(2) of a replicated x changes element 4 alone, also after a constraint has
    sharded x.
    """
    f = plax.jit(lambda x: lax.with_sharding_constraint(x, on_mesh("d")).at[np.int32([4])].add(2.0))
    x = plax.device_put(np.arange(8, dtype="f") * 10, on_mesh())
    assert_close(f(x), [0, 10, 20, 30, 42, 50, 60, 70])


def test_unreduced_argument_counted_once():
    """An unreduced array that shard_map sums over the axis gives its value, not that times the axis
    size.
    """
    with plax.set_mesh(plax.make_mesh((4,), ("d",), axis_types=(plax.sharding.AxisType.Explicit,))):
        x = plax.reshard(pnp.arange(8.0), P(unreduced={"d"}))
        total = plax.shard_map(lambda x: lax.psum_scatter(x, "d", tiled=True), out_specs=P("d"))
        assert_close(total(x), np.arange(8.0))


def test_size_one_mesh_axis_stays_in_spec():
    """A result has the spec that was asked for, also where a mesh axis has one device."""
    mesh = plax.sharding.Mesh(np.array(plax.devices()[:4]).reshape(1, 4), ("a", "b"))
    out = plax.shard_map(lambda x: x + 1, mesh=mesh, in_specs=P("a", "b"), out_specs=P("a", "b"))(
        pnp.ones((2, 4))
    )
    assert out.sharding.spec == P("a", "b"), out.sharding.spec


def test_custom_jvp_in_shard_map_with_constant():
    """A custom_jvp rule that calls its own function and makes a constant array works inside
    shard_map.
    """
    mesh = line_mesh()
    f = plax.custom_jvp(lambda x: 2 * x)
    f.defjvp(lambda primals, tangents: (f(*primals), pnp.full_like(primals[0], 3) * tangents[0]))
    g = plax.shard_map(f, mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    assert_close(plax.grad(lambda x: g(x).sum())(pnp.arange(4.0)), [3, 3, 3, 3])
