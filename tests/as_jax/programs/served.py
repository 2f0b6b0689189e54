"""Checks that run under `plax python`, by the names on the command line."""

import copy
import importlib.util
import pickle
import sys
import threading
import unittest.mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plax


def check_pickles():
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        for x in (jax, jnp, jax.Array, jax.grad, jax.nn.relu, jnp.sum, jnp.add, jnp.float32):
            assert pickle.loads(pickle.dumps(x, protocol)) is x
    for x in (
        jax.core.get_opaque_trace_state,
        jax.experimental.cur_qdd,
    ):  # which plax itself does not have
        assert pickle.loads(pickle.dumps(x)) is x
    tree = {"w": jnp.arange(3, dtype=jnp.bfloat16), "key": jax.random.key(1), "f": jax.jit(jnp.abs)}
    for same in (pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree)):
        assert type(same["w"]) is jax.Array and same["key"] == tree["key"]
        assert_array_equal(same["f"](-same["w"]), tree["w"])


def check_shards():
    """To read a shard, jaxlib makes a `ShapedArray` of whichever `jax.core` it finds."""
    rows = jax.NamedSharding(jax.make_mesh((2,), ("d",)), jax.P("d"))
    for dtype in (np.bool_, np.uint64, np.float64, np.complex128, jnp.bfloat16):
        whole = (np.arange(6).reshape(2, 3) % 4).astype(dtype)
        x = jax.jit(jnp.copy, out_shardings=rows)(plax.from_numpy(whole))
        assert_array_equal(np.asarray(x), whole, strict=True)
        assert_array_equal(x.addressable_shards[1].data, whole[1:], strict=True)
    keys = jax.jit(jax.random.split, out_shardings=rows)(jax.random.key(0))
    assert keys.addressable_shards[1].data[0] == jax.random.split(jax.random.key(0))[1]


def check_dlpack():
    x = jax.jit(jnp.negative)(jnp.arange(3.0))
    assert_array_equal(np.from_dlpack(x), [0, -1, -2])
    assert_array_equal(jax.dlpack.from_dlpack(np.arange(3.0)), [0, 1, 2])
    narrow = jax.jit(lambda y: y.astype(jnp.bfloat16))(x)
    assert_array_equal(jnp.from_dlpack(narrow), narrow, strict=True)
    assert "dltensor" in repr(x.__dlpack__())  # the older form, which jaxlib makes


def check_bridges():
    assert plax.grad(plax.from_jax(jax.nn.softplus))(0.0) == 0.5
    assert jax.grad(plax.to_jax(lambda x: x**3))(2.0) == 12
    with pytest.raises(TypeError, match="from_jax"):
        plax.from_jax(3)


def check_unserved():
    def attribute():
        return jax.numpy.no_such_function

    def module():
        import jax.experimental.no_such_module  # noqa: F401

    def name():
        from jax.lax import no_such_name  # noqa: F401

    for use, kind, path in [
        (attribute, AttributeError, "jax.numpy.no_such_function"),
        (module, ModuleNotFoundError, "jax.experimental.no_such_module"),
        (name, ImportError, "jax.lax.no_such_name"),
    ]:
        with pytest.raises(kind) as raised:
            use()
        cause, way_out, where = str(raised.value).splitlines()
        assert cause == f"plax does not serve {path}."
        assert "`plax python --compiler-only`" in way_out
        assert where == f"  at served.py:{use.__code__.co_firstlineno + 1} in {use.__name__}"
    assert importlib.util.find_spec("jax.experimental.no_such_module") is None
    assert importlib.util.find_spec("plax.experimental.pallas") is None
    assert importlib.util.find_spec("jax.experimental.multihost_utils") is not None


def check_compilations():
    """As `chex.restrict_backends` does, forbid compiling by wrapping JAX's function for it."""
    from jax._src import compiler

    def forbid(backend):
        raise PermissionError(backend.platform)

    compiled, x = jax.jit(jnp.negative), jnp.ones(2)
    compiled(x)
    with unittest.mock.patch.object(compiler, "backend_compile_and_load", forbid):
        assert_array_equal(compiled(x), [-1, -1])
        with pytest.raises(PermissionError, match="cpu"):
            compiled(jnp.ones(5))
    assert compiled(jnp.ones(5)).sum() == -5


def check_key_reuse():
    with jax.debug_key_reuse(False), pytest.raises(NotImplementedError, match="debug_key_reuse"):
        jax.debug_key_reuse(True).__enter__()


def check_threads():
    """While JAX itself is imported for a plugin's sake, other threads still get plax."""
    found, ours = [], (jax, jnp, plax.scipy.special.erf)
    ways = [
        lambda: __import__("jax"),
        lambda: importlib.import_module("jax.numpy"),
        lambda: jax.scipy.special.erf,
    ]
    threads = [threading.Thread(target=lambda way=way: found.append(way())) for way in ways]
    with jax._stepping_aside():
        assert importlib.import_module("jax").Array is not plax.Array
        for thread in threads:
            thread.start()
            thread.join(0.1)
    for thread in threads:
        thread.join()
    assert set(found) == set(ours)


def check_switches():
    assert jax.__file__ == plax.__file__
    path = list(sys.path)
    plax.as_jax()
    assert sys.modules["jax"] is jax and sys.path == path
    with pytest.raises(plax.errors.PlatformError, match="plax is serving jax already"):
        plax.accelerate_jax()


for word in sys.argv[1:]:
    globals()[f"check_{word}"]()
    print(word)
