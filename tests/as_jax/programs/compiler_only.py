"""Checks that run under `plax python --compiler-only`, by the names on the command line."""

import contextlib
import io
import logging
import multiprocessing
import os
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_allclose, assert_array_equal

import plax
from lowering.kernels.library import has_kernels
from lowering.runtime.compile import executable

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@contextlib.contextmanager
def compiles(*expected):
    """Assert that the log of the block has each of these texts."""
    handler = logging.StreamHandler(stream := io.StringIO())
    logging.getLogger("plax").addHandler(handler)
    with plax.log_compiles():
        yield
    logging.getLogger("plax").removeHandler(handler)
    assert all(text in stream.getvalue() for text in expected), stream.getvalue()


def taken(name="f"):
    return compiles(f"Compiled jit_{name} through plax.")


def left(reason):
    return compiles("Compiling jit_f as JAX wrote it: ", reason)


def check_rewrites():
    def hlo():
        def f(x, kernel):
            return jax.grad(lambda k: (jax.lax.conv(x, k, (1, 1), "SAME") ** 2).sum())(kernel)

        compiled = jax.jit(f).lower(x, kernel).compile()
        return compiled.as_text(), compiled(x, kernel)

    assert jax.Array is not plax.Array
    rng = np.random.default_rng(0)
    x, kernel = rng.random((16, 8, 16, 16), np.float32), rng.random((16, 8, 3, 3), np.float32)
    with taken():
        tuned, got = hlo()
    plax.config.update("tuning", False)
    plain, want = hlo()
    plax.config.update("tuning", True)
    assert tuned != plain
    assert_allclose(got, want, rtol=1e-4)


def check_donation():
    def f(unused, kept, given):
        return kept * 2, given + kept

    kept, given = jnp.array(X), jnp.array(X) + 1
    address = given.unsafe_buffer_pointer()
    with taken():
        results = jax.jit(f, donate_argnums=2)(0.0, kept, given)
    assert given.is_deleted() and not kept.is_deleted()
    assert address in [x.unsafe_buffer_pointer() for x in results]
    assert_array_equal(results, [2 * X, 2 * X + 1])


def check_kernels():
    def f(state, x):
        w, moment = state
        moment = 0.9 * moment + jax.grad(lambda w: jnp.tanh(jnp.tanh(x @ w) @ w).sum())(w)
        return w - moment, moment

    x, w = jnp.zeros((64, 128)), jnp.ones((128, 128))
    with taken():
        step = jax.jit(f, donate_argnums=0).lower((w, w), x).compile()
    assert ("plax_tiles" in step.as_text()) == has_kernels()
    assert not has_kernels() or "f32[128,128]{1,0} copy(" not in step.as_text()
    assert_allclose(step((w + 1, w), x), np.broadcast_to([[[1.1]], [[0.9]]], (2, 128, 128)), 1e-6)


def check_callbacks():
    seen = []

    def fail(x):
        raise ValueError("it was called")

    def f(x, is_wrong):
        def note(i, y):
            jax.debug.callback(lambda i: seen.append(int(i)), i)
            return y

        io_callback(lambda: seen.append("unused") or np.int32(0), jnp.int32(0))
        x = jax.lax.fori_loop(0, 3, note, jax.pure_callback(np.square, x, x))
        return jax.lax.cond(is_wrong, lambda: jax.pure_callback(fail, x, x), lambda: x)

    with taken():
        assert_array_equal(jax.jit(f)(X, False), X * X)
    jax.effects_barrier()
    assert sorted(seen, key=str) == [0, 1, 2, "unused"]
    logging.getLogger("jax").setLevel(logging.CRITICAL)
    with pytest.raises(Exception, match="it was called"):
        jax.jit(f)(X, True).block_until_ready()
    jax._src.dispatch.runtime_tokens.clear()  # or JAX would raise it again at the next barrier


def check_ordered_effects():
    seen = []

    def f(x):
        for i in range(3):
            io_callback(lambda y: seen.append(float(y)), None, x + i, ordered=True)

    with left("it has ordered effects"):
        jax.jit(f)(0.0)
    jax.jit(f)(3.0)
    jax.effects_barrier()
    assert seen == [0, 1, 2, 3, 4, 5]


def check_layouts():
    def f(x):
        return x + 1

    by_columns = Format(Layout((1, 0)), jnp.array(X).sharding)
    with taken():
        y = jax.jit(f, out_shardings=by_columns)(X)
    assert y.format.layout.major_to_minor == (1, 0)
    with taken():
        z = jax.jit(f, in_shardings=by_columns)(y)
    assert z.format.layout.major_to_minor == (0, 1)
    assert_array_equal([y, z], [X + 1, X + 2])


def check_options():
    def f(x):
        return jnp.sin(x) * x + 1

    def hlo(**options):
        return jax.jit(f, compiler_options=options).lower(X).compile().as_text()

    with taken(), tempfile.TemporaryDirectory() as folder:
        hlo(xla_dump_to=folder, xla_disable_hlo_passes="algsimp")
        (listing,) = (x for x in os.listdir(folder) if x.endswith(".debug_options"))
        with open(os.path.join(folder, listing)) as file:
            flags = file.read()
    assert all(x in flags for x in ("algsimp", "cse_barrier_expander", "disable_loop_unrolling"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
        hlo(no_such_option=True)


def check_meshes():
    def f(x):
        return jax.lax.psum(x, "d")

    for count, expectation in ((1, taken()), (2, left("it runs on 2 devices"))):
        mesh = jax.make_mesh((count,), ("d",), devices=jax.devices()[-count:])
        x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("d")))
        with expectation:
            y = jax.jit(jax.shard_map(f, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P()))(x)
        assert y.sharding.mesh == mesh and y.sharding.is_fully_replicated
        assert_array_equal(y, X.reshape(count, -1, 3).sum(0))
    with taken("negative"):
        assert jnp.negative(jax.device_put(X, jax.devices()[2])).device == jax.devices()[2]


def check_memories():
    def f(x):
        return x + 1

    on_host = jnp.array(X).sharding.with_memory_kind("pinned_host")
    with left("pinned_host"), contextlib.suppress(jax.errors.JaxRuntimeError):
        jax.jit(f, out_shardings=on_host).lower(X).compile()


def check_unknown_dtypes():
    def f(x):
        return x.astype(jnp.float6_e2m3fn).astype(jnp.int32)

    with left("plax has no dtype"), contextlib.suppress(jax.errors.JaxRuntimeError):
        assert_array_equal(jax.jit(f)(X), X)


def check_constants():
    table = np.random.default_rng(0).random((64, 64), np.float32)

    def f(key, i):
        return jnp.asarray(table)[i], jax.random.bits(key), jnp.zeros((0, 2)), i

    with taken():
        row, bits, empty, same = jax.jit(f)(jax.random.key(0), 5)
    assert_array_equal(row, table[5])
    assert (int(bits), empty.shape, same) == (int(plax.random.bits(plax.random.key(0))), (0, 2), 5)


def check_pallas():
    from jax.experimental import pallas

    def kernel(x, out):
        out[...] = x[...] * 2 + pallas.program_id(0)

    def f(x):
        row = pallas.BlockSpec((1, 3), lambda i: (i, 0))
        specs = {"grid": (2,), "in_specs": [row], "out_specs": row}
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return pallas.pallas_call(kernel, like, interpret=True, **specs)(x)

    with taken():
        assert_array_equal(jax.jit(f)(X), 2 * X + [[0], [1]])


def check_sparse():
    from jax.experimental import sparse

    def f(matrix, v):
        return jax.value_and_grad(lambda v: ((matrix @ v) ** 2).sum())(v)

    dense, v = X * (X % 2), np.array([1, 2, 3], np.float32)
    for kind in (sparse.BCOO, sparse.BCSR):
        with taken():
            value, slope = jax.jit(f)(kind.fromdense(dense), v)
        assert_allclose(value, ((dense @ v) ** 2).sum())
        assert_allclose(slope, 2 * dense.T @ dense @ v)


def check_bridges():
    assert plax.grad(plax.from_jax(jax.nn.softplus))(0.0) == 0.5
    assert jax.jit(jax.grad(plax.to_jax(lambda x: x**3)))(2.0) == 12


def check_disk_cache():
    def run(factor):
        def f(x):
            return jax.pure_callback(lambda y: np.asarray(y) * factor, x, x) + 17

        with taken():
            assert_array_equal(jax.jit(f)(X), X * factor + 17)

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLAX_CACHE_DIR", folder)
        run(2)
        assert len(os.listdir(folder)) == 1
        patch.delattr(executable, "_compiled")
        run(3)


def check_children():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(check_donation)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[f"check_{name}"]()
        print(name)
