"""The dtypes of under a byte, and E8M0, against the same work in a wider dtype."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from plax import lax
from plax.errors import DTypeError, IntegerOverflowError, ShardingError
from plax.sharding import AxisType, NamedSharding, PartitionSpec
from tests.support import WAYS
from txpr.types import DTYPES, KINDS, SUB_BYTE, bit_width

INTEGERS = [dtype for dtype in SUB_BYTE if KINDS[dtype] != "f"]
FLOATS = [DTYPES["f4e2m1fn"], DTYPES["f8e8m0fnu"]]


def every_value(dtype):
    return np.arange(2 ** bit_width(dtype), dtype="uint8").view(dtype)


def assert_all_ways_give(expected, function, *args):
    for name, way in WAYS.items():
        for (key, want), got in zip(
            sorted(expected.items()), plax.tree.leaves(way(function)(*args)), strict=True
        ):
            assert got.dtype == want.dtype, key
            got, want = np.asarray(got).astype("float64"), np.asarray(want).astype("float64")
            np.testing.assert_array_equal(got, want, f"{key}, {name}")


def structure(x, y):
    rows = x.reshape(-1, 4)
    return {
        "moved": pnp.concatenate([rows.T.ravel()[::-1], pnp.pad(x[1::3], 1, constant_values=1)]),
        "indexed": x.at[np.array([0, 3])].set(y[:2])[np.array([3, 1, 0])],
        "sliced": lax.dynamic_update_slice(x, y[:3], (x.argmax(),)),
        "chosen": pnp.where(x < y, x, y),
        "extrema": pnp.stack([rows.max(1), rows.min(1), pnp.maximum(x, y)[::4]]),
        "positions": pnp.concatenate([rows.argmax(1), rows.argmin(1), pnp.argsort(y)]),
        "sorted": pnp.concatenate([pnp.sort(y), lax.top_k(x, 3)[0], lax.cummax(y)]),
        "looped": lax.scan(lambda last, row: (row, last), rows[0], rows)[1],
        "floats": x.astype("float32"),
    }


def arithmetic(x, y):
    names = "add sub mul div rem pow bitwise_and bitwise_xor shift_left eq ge".split()
    return {
        **{name: getattr(lax, name)(x, y) for name in names},
        "unary": pnp.stack([-x, ~x, abs(x), lax.sign(x), x**3]),
        "floored": x // pnp.where(y == 0, 1, y) + x % y,
        "sums": pnp.stack([lax.reduce_sum(x[:7], [0]), lax.cumsum(x)[5], lax.dot(x[:9], y[:9])]),
        "product": lax.dot(x, x, preferred_element_type="int32"),
        "scattered": x.at[np.array([1, 1])].add(y[:2]),
        "total": x.sum(),
        "mean": x.mean(),
    }


def narrowed(results, wide, dtype):
    return {
        key: np.asarray(x).astype(dtype) if x.dtype == wide else x for key, x in results.items()
    }


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_what_bytes_give(dtype):
    def work(x, y):
        return structure(x, y) | arithmetic(x, y)

    x, y = np.array(list(itertools.product(every_value(dtype), repeat=2)), dtype).T
    wide = np.dtype(f"{KINDS[dtype]}1")
    expected = narrowed(work(*(pnp.asarray(v.astype(wide)) for v in (x, y))), wide, dtype)
    assert_all_ways_give(expected, work, pnp.asarray(x), pnp.asarray(y))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_what_bfloat16_gives(dtype):
    def work(x, y):
        return structure(x, y) | {"arithmetic": pnp.stack([x * y, x + y]), "sum": x[:4].sum()}

    x = every_value(dtype)[-16:] if dtype in SUB_BYTE else every_value(dtype)[124:132]
    y, wide = np.random.default_rng(0).permutation(x), DTYPES["bf16"]
    expected = narrowed(work(*(pnp.asarray(v.astype(wide)) for v in (x, y))), wide, dtype)
    assert_all_ways_give(expected, work, pnp.asarray(x), pnp.asarray(y))


def test_bits_count_only_within_the_width():
    def work(x):
        ones, packed = pnp.ones_like(x), x.view("uint8")
        return {
            "counts": pnp.stack([lax.population_count(x), lax.clz(x)]),
            "shifts": pnp.stack([lax.shift_right_logical(x, ones), x >> 1, x >> 5]),
            "unsigned": lax.shift_right_arithmetic(x.view("uint4"), ones.view("uint4")),
            "packed": packed,
            "high": lax.mulhi(x, x),
            "unpacked": packed.view("int2"),
        }

    expected = {
        "counts": np.array([[4, 1, 2, 0], [0, 0, 2, 4]], "int4"),
        "shifts": np.array([[7, 4, 1, 0], [-1, -4, 1, 0], [-1, -1, 0, 0]], "int4"),
        "unsigned": np.array([15, 12, 1, 0], "uint4"),
        "high": np.array([0, 4, 0, 0], "int4"),
        "packed": np.uint8([0x8F, 0x03]),
        "unpacked": np.array([-1, -1, 0, -2, -1, 0, 0, 0], "int2"),
    }
    assert_all_ways_give(expected, work, pnp.array([-1, -8, 3, 0], pnp.int4))


def test_conversions_saturate_and_promotion_is_refused():
    x = pnp.array([-9.5, 0.75, 200, np.nan])
    expected = {"int4": np.array([-8, 0, 7, 0], "int4"), "uint2": np.array([0, 0, 3, 0], "uint2")}
    assert_all_ways_give(expected, lambda x: {name: x.astype(name) for name in expected}, x)
    with pytest.raises(DTypeError, match="astype"):
        pnp.int4(1) * pnp.float32(2)
    with pytest.raises(IntegerOverflowError):
        pnp.int4(1) + 8
    assert pnp.int4(-1) < pnp.uint2(3) < 100 and pnp.isclose(pnp.int4(7), pnp.int4(7))
    assert plax.dtypes.itemsize_bits(ml_dtypes.float6_e2m3fn) == 6


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_they_cross_every_boundary_whole(dtype, tmp_path):
    x = every_value(dtype)[:15] if bit_width(dtype) > 2 else every_value(dtype)[:3]
    plax.save(tmp_path / "x", pnp.asarray(x))
    reverse = plax.jit(lambda x: x[::-1])
    for _ in range(300):  # after which a call writes NumPy's arguments straight into buffers
        reverse(x)
    copies = (
        reverse(x[::-1].copy()),
        plax.load(tmp_path / "x"),
        pickle.loads(pickle.dumps(reverse(reverse(x)))),
        plax.jit(lambda i: pnp.asarray(x)[i])(np.arange(len(x))),
        plax.jit(lambda x: plax.pure_callback(lambda x: x, x, x))(x),
        plax.stablehlo.load(plax.stablehlo.export(lambda: pnp.asarray(x)))()[0],
        txpr.interpret(txpr.parse(str(plax.make_tape(lambda: pnp.asarray(x))())))[0],
    )
    assert [np.asarray(copy).tobytes() for copy in copies] == [x.tobytes()] * len(copies)


@pytest.mark.parametrize("dtype", ["int2", "uint2"])
def test_two_bits_move_between_devices_whole_or_not_at_all(dtype, tmp_path):
    mesh, rows = plax.make_mesh((4,), ("x",), (AxisType.Auto,)), PartitionSpec("x")
    host = np.random.default_rng(0).choice(every_value(np.dtype(dtype)), (4, 1004))
    x, everywhere = (
        plax.device_put(host, NamedSharding(mesh, rows)),
        NamedSharding(mesh, PartitionSpec()),
    )

    @plax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
    def moved(x):
        return (
            lax.ppermute(x, "x", [(i, 3 - i) for i in range(4)]),
            lax.all_gather(x, "x", tiled=True),
            lax.all_to_all(x, "x", 1, 0, tiled=True),
        )

    exchanged = host.reshape(4, 4, -1).swapaxes(0, 1)
    expected = host[::-1], np.tile(host, (4, 1)), exchanged, host
    plax.save(tmp_path / "x", x)
    results = *plax.jit(moved)(x), plax.load(tmp_path / "x")
    assert [np.asarray(y).tobytes() for y in results] == [y.tobytes() for y in expected]
    for sharding in (everywhere, NamedSharding(mesh, PartitionSpec(None, "x")), x.sharding):
        with pytest.raises(ShardingError, match="int2 or uint2"):
            plax.jit(lambda x: x[::-1], out_shardings=sharding)(x)


def test_numpys_format_loses_the_dtype_and_load_says_so(tmp_path):
    pnp.save(tmp_path / "x.npy", pnp.ones(3, "int4"))
    with pytest.raises(DTypeError, match=r"plax\.save"):
        pnp.load(tmp_path / "x.npy")


def test_a_stored_tape_may_name_a_value_as_a_dtype():
    tape = txpr.parse("tape f(i2: i4[]) -> (i4[]) {\n u4: i4[] = add i2, i4[](1)\n return u4\n}")
    assert txpr.interpret(tape, 2) == (3,)
