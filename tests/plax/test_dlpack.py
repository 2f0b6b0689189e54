"""Exchanging arrays with NumPy and JAX."""

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.support import assert_same, python
from txpr.types import DTYPES, GENERATORS, SUB_BYTE

NUMPYS = ["bool", "int8", "uint64", "float16", "float64", "complex64"]


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", NUMPYS)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_to_numpy_and_back(dtype, shape):
    data = np.arange(np.prod(shape)).reshape(shape).astype(dtype).T
    data.flags.writeable = False
    x = pnp.from_dlpack(data)
    assert_same((x, np.from_dlpack(x), np.from_dlpack(plax.device_put(x))), [data] * 3)


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int32"])
def test_to_jax_and_back(dtype):
    x = pnp.asarray([[1.5, -2], [0, 4]]).astype(dtype)
    theirs = jax.numpy.from_dlpack(x)
    back = plax.dlpack.from_dlpack(theirs)
    assert (theirs.dtype, back.dtype) == (x.dtype, x.dtype)
    assert theirs.tolist() == back.tolist() == x.tolist()


@pytest.mark.cpu
def test_neither_side_can_change_the_other():
    data = np.ones(64, "f4")
    x = plax.device_put(pnp.from_dlpack(data))
    data[:] = 2
    exported = np.from_dlpack(x)
    np.from_dlpack(x, copy=True)[:] = 3
    assert not np.shares_memory(exported, np.asarray(x)) and (x == 1).all()
    plax.jit(pnp.negative, donate_argnums=0)(x).block_until_ready()
    assert set(exported) == {1}


@pytest.mark.cpu
def test_devices():
    other = plax.devices("cpu")[1]
    x = pnp.from_dlpack(np.ones(2), device=other)
    assert (x.device, pnp.from_dlpack(x).device, x.__dlpack_device__()) == (other, other, (1, 0))


class Foreign:
    """An array of plax as one of another library."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@pytest.mark.cpu
@pytest.mark.parametrize(
    "dtype", [x for x in DTYPES.values() if x not in {*GENERATORS, *SUB_BYTE}], ids=str
)
def test_a_capsule_with_a_version_holds_any_dtype(dtype):
    x = plax.from_numpy(np.arange(1, 7).reshape(2, 3).astype(dtype)).T
    assert "dltensor_versioned" in repr(x.__dlpack__(max_version=(1, 1)))
    assert "dltensor_versioned" not in repr(x.__dlpack__())
    back = pnp.from_dlpack(Foreign(x))
    assert (back.dtype, back.tolist()) == (x.dtype, x.tolist())


def on_mesh():
    return plax.device_put(pnp.ones(4), plax.NamedSharding(plax.make_mesh((4,), ("i",)), plax.P()))


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pnp.ones(2).__dlpack__(dl_device=(7, 0)), BufferError, "no device"),
        (lambda: pnp.ones(2).__dlpack__(dl_device=(10, 0)), BufferError, "no device"),
        (lambda: np.from_dlpack(pnp.ones(2), copy=False), BufferError, "plax copies"),
        (lambda: pnp.from_dlpack(np.ones(2), copy=False), BufferError, "plax copies"),
        (lambda: np.from_dlpack(plax.random.key(0)), BufferError, "random keys"),
        (lambda: np.from_dlpack(on_mesh()), BufferError, "one device"),
        (lambda: np.from_dlpack(pnp.ones(2, "int4")), BufferError, "does not pack"),
        (lambda: pnp.from_dlpack([1]), AttributeError, "list has no __dlpack__"),
    ],
)
def test_errors_have_the_standards_classes(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.cpu
def test_an_exchange_does_not_import_jax():
    code = """
        import sys, numpy, plax.numpy as np
        class Foreign:
            __dlpack__ = staticmethod(np.ones(2, "bfloat16").__dlpack__)
            __dlpack_device__ = staticmethod(lambda: (1, 0))
        print(np.from_dlpack(Foreign()), numpy.from_dlpack(np.arange(2)), "jax" in sys.modules)
    """
    assert python(code, PLAX_PLATFORM="cpu").stdout == "[1 1] [0 1] False\n"
