"""Creation, shapes, indexing, reductions and products: JAX's values and dtypes, in every mode."""

# Each line of the table is a tuple of its own.

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from tests.derivatives import check_derivatives
from tests.support import assert_same, generator, is_inexact, sample

SPECS = {
    "x": "f32[3,4]",
    "y": "f32[4] 0.5 2",
    "z": "f32[2,3,4]",
    "s": "f32[] 1 2",
    "h": "f16[3,4]",
    "c": "c64[3,4]",
    "e": "f32[0,3]",
    "i": "i32[3,4]",
    "j": np.int8([2, 0, 2, 1]),
    "n": np.int32(-2),
    "u": "u8[4] 0 200",
    "b": "bool[3,4]",
}
ARRAYS = {name: sample(spec, generator(name)) for name, spec in SPECS.items()}


def rows(text):
    """Each paragraph is a case, and its lines make one tuple."""
    cases = [case.partition("\n") for case in text.strip().split("\n\n")]
    return [pytest.param(f"[{', '.join(x.splitlines())}]", id=name[2:]) for name, _, x in cases]


CASES = rows("""
# creation
np.empty((2, 0), int), np.empty_like(h, shape=3), np.identity(2), np.tri(3, 2, -1), np.eye(3, k=n)
np.copy(x), np.astype(x, int), np.asarray(y, order="K"), np.array(s, ndmin=2), np.full(2, s)
np.arange(7, -3, -4), np.arange(100, -100, -150, np.int8), np.arange(3, 1), np.arange(2, 5, 1, float)
np.linspace(y, s, 3, axis=-1, retstep=True), np.linspace(0, 1, 1), np.linspace(s, 3, 0)
np.linspace(0, 1, 4, False, True), np.logspace(0, y, 3, base=2, axis=1), np.logspace(0, 2, 3)
np.geomspace(y, 8, 4), np.geomspace(-1, -y, 3, False), np.geomspace(1, 100, 3)

# grids
np.meshgrid(y, j, y[:2]), np.meshgrid(y, j, indexing="ij", sparse=True), np.meshgrid(y)
np.indices((2, 3)), np.indices((2, 3), float, True), np.indices(()), x[np.ix_(j, j[:2])]
np.fromfunction(lambda p, q: p * y + q, (2, 3)), np.mgrid[:3], np.mgrid[1:3, 0:1:3j], np.ogrid[:2, :3]
np.r_[y, 1, 0:3], np.c_[y, j], np.r_["0,2", y, y], np.r_["1,2,0", y, y], np.r_["c", y], x[np.s_[::2]]

# shapes
z.reshape(4, 6, order="F"), z.ravel("F"), z.flatten(), np.permute_dims(z, (2, 0, 1)), e.reshape(-1, 2)
np.matrix_transpose(z), np.rollaxis(z, 2), np.rollaxis(z, 0, 3), np.rollaxis(z, 0, -1)
np.broadcast_arrays(x, j, s), np.atleast_1d(s, y), np.atleast_2d(y), np.atleast_3d(s, y, x, z)
[np.rot90(z, k, (2, 1)) for k in range(-1, 3)], np.fliplr(z), np.flipud(y)

# joining
np.vstack([y, x]), np.hstack([s, y]), np.hstack([x, i], dtype="f2"), np.dstack([y, j]), np.vstack(z)
np.column_stack([y, x.T]), np.concat([x, x], axis=-1), np.concatenate(z, 1), np.stack(z, -1)
np.append(x, s), np.append(x, i, 0), np.block([[x, x], [y, j]]), np.block([s, 2, y]), np.block([[z], [z]])
np.split(np.arange(6), 6 / 2), np.array_split(y, 2.0)
np.array_split(y, 3), np.array_split(x, [1], 1), np.hsplit(y, 2), np.vsplit(x, 3), np.dsplit(z, [1, 3])
np.unstack(z, axis=1), np.unstack(e), np.concatenate([e, x.T], dtype=complex)

# repeating
np.tile(y, (2, 2)), np.tile(z, 2), np.tile(s, 3), np.tile(x, (0, 1)), np.resize(x, (2, 9)), np.resize(e, 2)
np.repeat(x, 2), x.repeat(2, 0), np.repeat(x, numpy.array([2, 0, 1]), 0), np.repeat(e, 2, 1), np.repeat(s, 0)
[np.repeat(x, j, 1, total_repeat_length=k) for k in (0, 3, 5, 8)], np.repeat(y, -n, total_repeat_length=8)
np.roll(x, 5), np.roll(z, (1, -5), (1, 2)), np.roll(x, n, (0, 1)), np.roll(y, j[:2], 0), np.roll(e, 1, 0)

# diagonals
[np.diag(v, k) for v in (x, y, e) for k in (-4, -1, 0, 2)], np.diagflat(x[:2, :1], 1), np.diag(j > 0)
z.diagonal(1, 2, 0), np.diagonal(x[:, :1]), z.trace(-1, 1, 2), np.trace(b), np.trace(x, n), np.trace(i, dtype=float)
np.tril_indices(3, -1), np.triu_indices(2, 1, 4), np.tril_indices_from(x), np.triu_indices_from(x, 1)
np.diag_indices(2, 3), np.diag_indices_from(x[:, :3]), np.mask_indices(3, np.triu, 1, size=4)

# places
np.put_along_axis(x, j[None, :2], s, 1, inplace=False), np.put_along_axis(x, j[:2], y[:2], None, inplace=False)
np.put(x, j[1:] * 7 - 2, y[:2], inplace=False), [np.put(y, n * 3, s, m, inplace=False) for m in ("clip", "wrap")]
np.fill_diagonal(x, y[:2], inplace=False), np.fill_diagonal(z[:, :2, :2], s, inplace=False)
np.choose(i, [x, y, s], mode="wrap"), i.choose(z, mode="clip"), np.unravel_index(i * 2, (3, 4))
np.ravel_multi_index((i, j), (3, 4), "clip"), np.ravel_multi_index((i, j), (3, 4), "wrap", "F")
np.take_along_axis(x, i, 1, fill_value=7, wrap_negative_indices=False), x.take(j, 1, None, "clip")

# updates
x.at[j].subtract(y), x.at[1:].subtract(i[1:]), x.at[j].mul(2), x.at[j].divide(y), i.at[0].divide(2)
y.at[j].power(s), i.at[j].power(2), y.at[::-2].power(y[:2]), u.at[j].subtract(250), b.at[j].max(b[0])
y.at[n].set(s, wrap_negative_indices=False), y.at[-1].add(s, wrap_negative_indices=False)
y.at[i].get(mode="fill", fill_value=0, wrap_negative_indices=False), x.at[j, 1].apply(np.sin), i.at[::2].apply(abs)

# reductions
np.amax(x, 0), np.amin(i), np.ptp(z, (0, 1)), x.ptp(keepdims=True), np.count_nonzero(i, 1), np.count_nonzero(c)
np.sum(u, promote_integers=False), np.prod(b, promote_integers=False), x.var(1, correction=0.5), x.var(0, ddof=3) > 0
np.std(x, 1, mean=x[:, :1]), c.std(0), h.std(), i.var(dtype="f2"), np.var(x, where=b, ddof=1), u.mean()
c.max(), (c.imag * 1j + (i > 0)).min(1, keepdims=True)
np.average(i), np.average(x, 1, y, True), np.average(z, (2, 1), x.T**2, keepdims=True), np.average(h, 0, returned=True)
np.array_equal(x, x), np.array_equal(x, y), np.array_equal(x * np.nan, x * np.nan, True), np.array_equiv(y, y[None])

# products
np.vdot(c, c), np.vdot(i, x.T), np.inner(z, x), np.inner(s, y), np.vecdot(c, z), np.vecdot(x, c[:, :1], axis=0)
np.matvec(x, z), np.matvec(z, y), np.vecmat(c, x.T), np.vecmat(y, z.mT), np.kron(x, j), np.kron(s, y), np.kron(e, x)
np.cross(x.T, y[:3]), np.cross(x, z[0], axis=0), np.cross(x[:, :2], y[:2]), np.cross(x[:, :2], y[:3], axisc=0)
np.einsum(x, [0, 1], y, [1]), np.einsum(z, [..., 5, 1], x, [5, 1], [1, ...]), np.einsum(x, [1, 0]), np.einsum("αβ,β", x, y)
[np.einsum("ij,j,kj->ki", x, y, x, optimize=o) for o in (False, True, "greedy", [(1, 2), (0, 1)])]
np.einsum(",i", s, y), np.einsum("ij,ij", b, b), np.einsum("ij,kj", e, e), np.einsum("ii,i->i", x[:, :3], y[:3])

# vectorize
np.vectorize(lambda p, q: (p * q, p))(x[:, :1], y), np.vectorize(np.dot, signature="(m,n),(n)->(m)")(z[:, None], x)
np.vectorize(lambda k, p, m=1: p**k * m, excluded={0, "m"})(2, x, m=3), np.vectorize(np.sin)(s), np.vectorize(np.add)(e, y[:1])
np.vectorize(lambda p: (p.sum(), p[:2]), signature="(n)->(),(k)")(z[:1]), np.vectorize(lambda p, q: p)(x, None)
np.apply_along_axis(np.outer, 1, z, y), np.apply_along_axis(np.sum, 0, z), np.apply_over_axes(np.sum, z, [0, -1])

# lax
lax.slice_in_dim(z, -3, None, 2, -1), lax.index_in_dim(z, -1, 1, False), lax.dynamic_slice_in_dim(z, n, 2, 1)
lax.dynamic_index_in_dim(z, j[0], -1, False), lax.dynamic_slice(y, [n], [2], allow_negative_indices=False)
lax.dynamic_update_slice_in_dim(x, y[None], n, 0), lax.dynamic_update_index_in_dim(x, y[:3], 9, 1)
lax.squeeze(z[:1], [0]), lax.expand_dims(x, [-1, 0]), lax.collapse(z, 1), lax.collapse(z, 0, 2), lax.broadcast(y, [2])
lax.broadcast_to_rank(y, 3), lax.full((2,), s), lax.full_like(h, 2), lax.tile(x, (2, 1)), lax.reshape(z, (4, 6), (2, 0, 1))
lax.dot(x, y), lax.dot(y, x.T), lax.batch_matmul(z, z.mT), lax.index_take(z, [j, j + 3], (0, 2)), lax.reduce_xor(i, [1])
lax.optimization_barrier((x, {"a": b})), lax.stack([x, x], 1), lax.unstack(x, 1), lax.broadcast_like(y, x)
lax.scatter_sub(x, j[:, None], x.T @ x, lax.ScatterDimensionNumbers((1,), (0,), (0,)))

# views
i.view("u1"), i.view("f4").view("i2"), u.view("u2"), u.view("i4"), c.view("f4"), b.view("i1"), (u % 2).view(bool)
i.byteswap(), u.byteswap(), divmod(7, y), list(reversed(y))
""")


def on(px, expression):
    return lambda arrays: eval(expression, {"np": px.numpy, "lax": px.lax, "numpy": np, **arrays})


@pytest.mark.parametrize("expression", CASES)
def test_like_jax(expression):
    function, expected = on(plax, expression), jax.jit(on(jax, expression))(ARRAYS)
    assert_same(function(plax.tree.map(pnp.asarray, ARRAYS)), expected)
    assert_same(plax.jit(function)(ARRAYS), expected)
    mapped = plax.vmap(function)({name: np.stack([x, x]) for name, x in ARRAYS.items()})
    assert_same([x[1] for x in plax.tree.leaves(mapped)], expected)


@pytest.mark.parametrize("expression", CASES)
def test_derivatives_in_64_bits(expression):
    varied = "xyzsc"
    fixed = plax.tree.map(pnp.asarray, ARRAYS)

    def function(*values):
        results = on(plax, expression)(fixed | dict(zip(varied, values, strict=True)))
        leaves = map(pnp.asarray, plax.tree.leaves(results))
        return [x for x in leaves if is_inexact(x) and pnp.finfo(x).bits == 64]

    point = [fixed[name].astype("c16" if name == "c" else "f8") for name in varied]
    check_derivatives(function, point, generator(expression), order=1)
