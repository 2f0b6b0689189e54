"""Programs that XLA's partitioner gets wrong, refuses or aborts on, unless they are guarded."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import P, lax
from tests.sharded_programs import RandomProgram, check_on_a_mesh
from tests.support import WAYS, assert_same, generator, sample

MESH = plax.make_mesh((2, 2), ("x", "y"))
BOTH = ("x", "y")
ROWS = P(BOTH)


def scatter_add(*numbers):
    return lambda *args: lax.scatter_add(*args, lax.ScatterDimensionNumbers(*numbers), mode="drop")


def conv(*args, **options):
    """With its gradients, which are convolutions of other forms."""

    def both(x, w):
        y, pullback = plax.vjp(lambda x, w: lax.conv_general_dilated(x, w, *args, **options), x, w)
        return y, pullback(pnp.cos(y))

    return both


def spread(x, spec=ROWS):
    return lax.with_sharding_constraint(x, plax.NamedSharding(MESH, spec))


def pairs(x, indices):
    return lax.gather(x, indices, lax.GatherDimensionNumbers((), (0, 1), (0, 1)), (1, 1))


# A function, and each of its arguments with the way in which it is sharded.
CASES = {
    "an update that is moved in range": (
        lambda x, i: lax.dynamic_update_slice(x, 2 * x[:1], (i, 0)),
        [("f32[4,8]", P("y", "x")), (np.int32(4), P())],
    ),
    "two running reductions of one array": (
        lambda x: (pnp.cumsum(x, 0), pnp.cumprod(x, 0)),
        [("f32[4,12]", P("x", "y"))],
    ),
    "two pads of one array": (
        lambda x, c: [pnp.pad(x, ((1, 0), (0, 0)), constant_values=y)[:-1] for y in (0, 2, c)],
        [("f32[8,2]", P(BOTH)), ("f32[]", P())],
    ),
    "a prefix beside the whole": (
        lambda x: (pnp.cumsum(x[:-1]), pnp.cumsum(x), pnp.cumsum(pnp.split(x, [7])[0])),
        [("f32[8]", P(BOTH))],
    ),
    "padded keys": (
        lambda x: plax.random.key_data(
            lax.pad(plax.random.wrap_key_data(x), plax.random.key(7), [(2, -1, 1)])
        ),
        [("u32[4,2]", P("x"))],
    ),
    "a scatter of windows": (
        scatter_add((0, 2), (), (1, 0)),
        [("f32[4,5]", P("y")), ("i32[6,2] 0 3", P("y", "x")), ("f32[2,6,3]", P("y", "x"))],
    ),
    "a scatter with batch axes": (
        scatter_add((), (1,), (1,), (0,), (0,)),
        [("f32[4,4]", P(None, BOTH)), ("i32[4,8,8,1] 0 4", P("y", "x")), ("f32[4,8,8]", P())],
    ),
    "a gather whose index vectors are sharded": (
        pairs,
        [("f32[4,4]", P("y")), ("i32[2] 0 4", P("x"))],
    ),
    "a convolution along a sharded axis": (
        conv((1,), [(1, 1)]),
        [("f32[3,1,8]", P(None, None, "x")), ("f32[1,1,3]", P())],
    ),
    "a dilated convolution that crops": (
        conv((2,), [(-1, 3)], (3,)),
        [("f32[3,2,8]", P(None, None, BOTH)), ("f32[2,2,1]", P())],
    ),
    "fewer groups than devices": (
        conv((2,), "SAME", feature_group_count=2),
        [("f32[2,4,5]", P(None, BOTH)), ("f32[2,2,3]", P())],
    ),
    "groups of several features": (
        conv((1,), "VALID", feature_group_count=8),
        [("f32[1,32,2]", P(None, ("y", "x"))), ("f32[32,4,1]", P("x"))],
    ),
    "a Fourier transform along a sharded axis": (
        lambda x: plax.reshard(pnp.fft.fft(x, axis=0), plax.NamedSharding(MESH, P("y"))),
        [("f32[6,6,8]", P(None, "x"))],
    ),
    "reductions of bits": (
        lambda x: (lax.reduce_and(x, [0]), lax.reduce_or(x, [0]), lax.reduce_xor(x > 0, [0])),
        [("i8[4,2]", P("x"))],
    ),
    "interior padding": (
        lambda x: [
            spread(lax.pad(x, 0.0, [edges])) for edges in [(0, -1, 2), (6, 1, 1), (-1, 4, 1)]
        ],
        [("f32[5]", P())],
    ),
    "dilated windows": (
        lambda x: spread(lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), [(3, 1)], (3,), (2,))),
        [("f32[4]", P())],
    ),
    "the gradient of an associative scan": (
        lambda x: spread(plax.grad(lambda x: lax.associative_scan(pnp.add, x) @ x)(x)),
        [("f32[32]", P(BOTH))],
    ),
    "a slice of the padding alone": (
        lambda x: (pnp.pad(x, (0, 3))[5:6], lax.pad(x, 1.0, [(-5, 3, 0)])),
        [("f32[4]", P(BOTH))],
    ),
    "strided slices of few elements": (
        lambda x: [2 * x[2:3:3], 2 * x[1::2], 2 * x[::3]],
        [("f32[4]", P(BOTH))],
    ),
    "indices that are sharded unevenly": (
        lambda x, i, u: [x.at[i].add(u[:3] + 1), x.at[i[:1]].add(u[:1] + 1)],
        [("f32[4,2]", P()), (np.int32([1, 2, 3]), P()), ("f32[4,2]", P("x"))],
    ),
    "a product over three axes": (
        lambda x, w: pnp.tensordot(x, w, 3),
        [("f32[4,4,4]", P("x", "y")), ("f32[4,4,4,3]", P("x", None, "y"))],
    ),
    "one index after a constraint": (
        lambda x, i: [spread(x).at[i].add(2), spread(-x).at[i[0]].set(2), spread(2 * x)[i]],
        [("f32[8]", P()), (np.int32([4]), P())],
    ),
    "one index for each device": (
        lambda x, i: plax.vmap(lambda row, i: row.at[i].add(2))(spread(x, P("x", "y")), i),
        [("f32[2,8]", P()), (np.int32([1, 6]), P("x"))],
    ),
    "Fourier transforms between transpositions": (
        lambda x: pnp.fft.irfft2(pnp.fft.rfft2(x, axes=(1, 2)), axes=(1, 2)),
        [("f32[4,4,4,2]", P(BOTH))],
    ),
    "a Fourier transform that is gathered later": (
        lambda x: spread(spread(pnp.fft.fft(x).real + x, P(None, "x")), P()),
        [("f32[4,8]", P())],
    ),
    "a shard_map of empty arrays": (
        plax.shard_map(pnp.matmul, mesh=MESH, in_specs=(P("x"), P()), out_specs=P("x")),
        [("f32[2,0]", P("x")), ("f32[0,3]", P())],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_mesh_changes_no_value(name):
    function, arguments = CASES[name]
    rng = generator(name)
    arrays = [pnp.asarray(sample(spec, rng)) for spec, _ in arguments]
    placed = plax.device_put(arrays, [plax.NamedSharding(MESH, spec) for _, spec in arguments])
    assert_same(plax.jit(function)(*placed), WAYS["interpreted"](function)(*arrays))


@pytest.mark.parametrize("dtype", [pnp.bfloat16, np.float32, np.float64])
def test_extrema_across_devices_keep_nan(dtype):
    def extrema(x, rows):
        start = pnp.full_like(x, -2)
        return x.max(0), x.min(0), start.at[rows].max(x), start.at[rows].min(x)

    x = pnp.array([[1, -1, np.inf], [2, -3, 0], [np.nan, -0.5, -np.inf], [-4, -2, 1]], dtype)
    rows = pnp.array([0, 1, 0, 0])
    placed = plax.device_put((x, rows), plax.NamedSharding(MESH, ROWS))
    assert_same(plax.jit(extrema)(*placed), extrema(x, rows), tolerance=0)


@pytest.mark.parametrize("seed", range(32))
def test_a_random_program_gives_what_it_does_on_one_device(seed):
    """`tests.sharded_sweep` runs more."""
    check_on_a_mesh(RandomProgram(seed))


def test_the_guards_leave_a_batch_sharded():
    def loss(w, x, labels):
        y = lax.conv_general_dilated(x, w, (2,), "SAME")
        y = pnp.cumsum(y, 2)
        return pnp.take_along_axis(y, labels, 2).sum()

    rows = plax.NamedSharding(MESH, P(BOTH))
    batch = plax.device_put((pnp.ones((8, 2, 6)), pnp.zeros((8, 3, 2), "int32")), rows)
    found = plax.jit(plax.grad(loss)).lower(pnp.ones((3, 2, 3)), *batch).compile().collectives()
    assert [(x.kind, x.bytes) for x in found] == [("all_reduce", 3 * 2 * 3 * 4)]
