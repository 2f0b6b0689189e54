"""The options that forbid something, and the mistakes that `lax` refuses as JAX does."""

import copy
import functools
import pickle

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import P, lax
from plax.errors import ArgumentError, DTypeError, ForbiddenError, ShardingTypeError

HOST = np.ones(4, np.float32)
DOUBLE = plax.jit(lambda x: 2 * x)


def on_mesh():
    return plax.device_put(
        HOST, plax.NamedSharding(plax.sharding.Mesh(plax.devices()[:2], "x"), P("x"))
    )


@functools.cache
def compiled_add():
    return plax.jit(pnp.add).lower(HOST, on_mesh()).compile()


# Each takes an array that is on the first device, and one that is on a mesh.
TRANSFERS = {
    "jit of NumPy": ("host_to_device", False, lambda x, _: DOUBLE(HOST)),
    "compiled, of NumPy": ("host_to_device", False, lambda _, y: compiled_add()(HOST, y)),
    "compiled, onto a mesh": ("device_to_device", False, lambda x, y: compiled_add()(x, y)),
    "operator": ("host_to_device", False, lambda x, _: x + HOST),
    "put": ("host_to_device", True, lambda x, _: plax.device_put(HOST)),
    "move": ("device_to_device", True, lambda x, _: plax.device_put(x, plax.devices()[1])),
    "onto a mesh": ("device_to_device", False, lambda x, y: plax.jit(pnp.add)(x, y)),
}


@pytest.mark.cpu
@pytest.mark.parametrize(("direction", "is_explicit", "move"), TRANSFERS.values(), ids=TRANSFERS)
def test_a_transfer_is_logged_or_refused(direction, is_explicit, move, caplog):
    arrays = DOUBLE(HOST), on_mesh()
    for _ in range(20):  # after which a call takes the fast paths
        move(*arrays)
    guard, scope = getattr(plax, f"transfer_guard_{direction}"), "_explicit" * is_explicit
    with guard(f"disallow{scope}"):
        with pytest.raises(ForbiddenError, match=direction.replace("_", " ")):
            move(*arrays)
        with plax.transfer_guard("allow"):
            move(*arrays)
    with plax.transfer_guard(f"log{scope}"):
        for _ in range(3):
            caplog.clear()
            move(*arrays)
            assert "test_refusals.py" in caplog.text
    if is_explicit:
        with plax.transfer_guard("disallow"):
            move(*arrays)


@pytest.mark.cpu
def test_what_moves_nothing_passes_the_guard():
    x = DOUBLE(HOST)
    with plax.transfer_guard("disallow_explicit"):
        assert float(plax.jit(lambda x: x * HOST)(DOUBLE(x) + pnp.arange(4) * 0.5).sum()) == 19


def test_a_narrow_sum_may_be_forbidden():
    x = pnp.ones((1, 3), "bfloat16")
    with plax.allow_f16_reductions(False):
        assert lax.reduce_sum(x, [0]).shape == (3,)
        with pytest.raises(ArgumentError, match="not allowed"):
            lax.reduce_sum(x, [1])


def test_a_legacy_key_may_be_typed():
    with plax.enable_custom_prng():
        assert plax.random.PRNGKey(1) == plax.random.key(1)


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (DTypeError, lambda: lax.lt(1j, 2j)),
        (DTypeError, lambda: lax.add(0, 0.0)),
        (DTypeError, lambda: lax.dynamic_slice(np.eye(3), (np.int32(1), np.int16(1)), (1, 1))),
        (DTypeError, lambda: lax.fori_loop(np.int16(0), pnp.int32(2), lambda i, x: x, 0)),
        (ArgumentError, lambda: pnp.var(pnp.ones(2) * 1j, dtype="float32")),
        (ShardingTypeError, lambda: P("x", unreduced={"y"}) + P(None)[:]),
        (NotImplementedError, lambda: lax.platform_dependent(1.0, tpu=abs)),
        (ArgumentError, lambda: pnp.split(HOST, 1.5)),
    ],
)
def test_mistakes(error, mistake):
    with pytest.raises(error):
        mistake()


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy does not ask")
def test_an_array_in_the_place_of_a_dtype_is_warned_of():
    x = pnp.ones(2, "float16")
    with pytest.warns(DeprecationWarning, match="Pass its .dtype"):
        assert pnp.zeros(2, x).dtype == x.dtype
    assert pnp.finfo(x).bits == 16 and pnp.result_type(x) == x.dtype and pnp.can_cast(x, "float32")


def test_a_compiled_function_moves_its_arguments_to_the_device_that_jit_was_given():
    device = plax.devices()[3]
    doubled = plax.jit(lambda x: 2 * x, device=device).lower(HOST).compile()(on_mesh())
    assert doubled.devices() == {device} and doubled.tolist() == [2] * 4


def test_a_spec_is_copied_and_pickled_without_changing_another():
    spec = P(None, "x", unreduced={"y"})
    assert spec is P((), ["x"], unreduced={"y"})
    assert pickle.loads(pickle.dumps(spec)) == copy.deepcopy(spec) == spec
    assert len(P()) == 0


def test_indices_of_several_dtypes_still_serve_in_numpy():
    x, row, column = pnp.arange(12).reshape(3, 4), pnp.int8(1), pnp.uint32(2)
    at = plax.jit(lambda i, j: x.at[plax.ds(i, 1), plax.ds(j, 2)].add(x[plax.ds(i, 1), j]))
    assert at(row, column)[1].tolist() == [4, 5, 12, 13]
    assert plax.jit(lambda i, j: x[i, j])(row, column) == 6
