"""Known pitfalls: indexing, windows and convolutions."""

import numpy as np

import plax
import plax.numpy as pnp
from plax import lax
from tests.reported.support import assert_close, assert_close_or_nan, normal


def test_scatter_max_clip_grad():
    """A clipped index in scatter-max or scatter-min sends the gradient to the winner at the clipped
    position.
    """
    idx, w = np.int32([1, 11]), np.float32([1, 10, 100, 1000])
    x, u = np.float32([5, 5, 5, 5]), np.float32([2, 8])
    dx, du = plax.grad(lambda x, u: pnp.sum(x.at[idx].max(u, mode="clip") * w), (0, 1))(x, u)
    assert_close(du, [0, 1000])
    assert_close(dx, [1, 10, 100, 0])
    dx, du = plax.grad(lambda x, u: pnp.sum(x.at[idx].min(u, mode="clip") * w), (0, 1))(x, u)
    assert_close(du, [10, 0])
    assert_close(dx, [1, 0, 100, 1000])


def test_scatter_mul_duplicates_grad():
    """Scatter-multiply with repeated indices follows the product rule, also when a factor
    is zero.
    """
    idx = np.int32([0, 2, 0, 2])
    g = plax.grad(lambda x, u: x.at[idx].multiply(u).sum(), (0, 1))
    dx, du = g(pnp.asarray(np.float32([2, 3, 5])), np.float32([7, 0, 11, 13]))
    assert_close(dx, [77, 1, 0])
    assert_close(du, [22, 65, 14, 0])


def test_scatter_set_duplicates_grad():
    """Of several writes to one position, only the one that shows in the output gets gradient."""
    idx, u = np.int32([1, 1, 3, 1]), np.float32([10, 20, 30, 40])
    out, pull = plax.vjp(lambda x, u: x.at[idx].set(u), pnp.zeros(4, pnp.float32), u)
    dx, du = pull(pnp.ones(4, pnp.float32))
    assert_close(dx, [1, 0, 1, 0])
    assert_close(du, np.isin(u, np.asarray(out)))
    assert_close(np.asarray(du).sum(), 2)


def test_gather_out_of_range_grad():
    """When plain indexing clamps an index, both differentiation modes credit the element that was
    read.
    """

    def f(x):
        return x[np.int32([0, 6])]

    x = pnp.asarray(np.float32([1, 2, 3]))
    assert_close(f(x), [1, 3])
    assert_close(plax.jacfwd(f)(x), [[1, 0, 0], [0, 0, 1]])
    assert_close(plax.jacrev(f)(x), [[1, 0, 0], [0, 0, 1]])


def test_narrow_index_mixed():
    """A narrow index dtype neither wraps itself nor narrows the other indices used with it."""
    data = np.arange(400 * 3, dtype=np.int32).reshape(400, 3)
    x, picks = pnp.asarray(data), (np.arange(400) % 3).astype(np.uint8)[:, None]
    assert_close(plax.jit(lambda x, i: x[i])(x, np.uint8(201)), data[201])
    assert_close(pnp.take_along_axis(x, picks, axis=1), np.take_along_axis(data, picks, axis=1))
    assert_close(x[333, pnp.asarray(np.int8(2))], data[333, 2])


def test_nested_dynamic_slice_clamp():
    """Two stacked dynamic slices each clamp their own start, compiled or not."""
    x = np.arange(12, dtype=np.float32)

    def f(x, i, j):
        return lax.dynamic_slice(lax.dynamic_slice(x, (i,), (5,)), (j,), (2,))

    for run in (f, plax.jit(f)):
        for i, j in ((2, 1), (2, 6), (10, 0)):
            assert_close(run(x, np.int32(i), np.int32(j)), x[min(i, 7) + min(j, 3) :][:2])


def test_reduce_window_base_dilation_large():
    """Base dilation leaves its holes on an axis with a unit window, for large inputs as for small
    ones.
    """
    for rows, cols in ((4, 6), (96, 160)):
        x = (1 + np.arange(rows * cols, dtype=np.float32) % 17).reshape(rows, cols)
        want = np.full((rows // 2, 2 * cols - 1), -np.inf)
        want[:, ::2] = np.maximum(x[::2], x[1::2])
        assert_close(
            lax.reduce_window(
                x, -np.inf, lax.max, (2, 1), (2, 1), [(0, 0)] * 2, base_dilation=(1, 2)
            ),
            want,
        )


def test_reduce_window_oversized():
    """A dilated window wider than the input gives no output under VALID and a full-length one under
    SAME.
    """
    x = np.float32([1, 10, 100])

    def pool(x, pad):
        return lax.reduce_window(x, 0.0, lax.add, (3,), (1,), pad, window_dilation=(2,))

    assert_close(pool(x, "SAME"), [101, 10, 101])
    assert_close(pool(x, "VALID"), np.zeros(0))
    assert_close(plax.grad(lambda x: pool(x, "VALID").sum())(x), [0, 0, 0])


def test_max_pool_dilated_grad():
    """The gradient of a dilated max pool lands on each window's maximum."""
    x, w = np.float32([3, 8, 9, 1, 4, 2, 7]), np.float32([1, 10, 100, 1000, 10000])

    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (2,), (1,), "VALID", window_dilation=(2,))

    assert_close(pool(x), [9, 8, 9, 2, 7])
    assert_close(plax.grad(lambda x: pnp.sum(pool(x) * w))(x), [0, 10, 101, 0, 0, 1000, 10000])


def test_conv_grouped_strided_grad():
    """Both gradients of a grouped, dilated convolution are right when the stride leaves input
    unused.
    """
    rng = np.random.default_rng(0)
    x, k, ct = (
        rng.integers(-4, 5, s).astype(np.float32) for s in ((2, 4, 10), (6, 2, 2), (2, 6, 3))
    )
    y, dx, dk = np.zeros_like(ct), np.zeros_like(x), np.zeros_like(k)
    for n, o, p, c, t in np.ndindex(2, 6, 3, 2, 2):
        at = n, o // 3 * 2 + c, 3 * p + 2 * t
        y[n, o, p] += x[at] * k[o, c, t]
        dx[at] += ct[n, o, p] * k[o, c, t]
        dk[o, c, t] += ct[n, o, p] * x[at]

    def conv(x, k):
        return lax.conv_general_dilated(
            x, k, (3,), "VALID", rhs_dilation=(2,), feature_group_count=2
        )

    out, pull = plax.vjp(conv, x, k)
    for got, want in zip((out, *pull(ct)), (y, dx, dk), strict=False):
        assert_close(got, want)


def test_advanced_index_axis_order():
    """Index arrays split by a slice, None or an empty ellipsis order their axes as in NumPy, and
    masks work after an ellipsis.
    """
    data, i = np.arange(120, dtype=np.int32).reshape(2, 3, 4, 5), np.int32([2, 0, -1])
    mask, s = np.array([1, 0, 0, 1, 1], bool), np.s_
    for key in (
        s[:, i, i],
        s[:, i, :, 1],
        s[:, i, None, i],
        s[:, :, i, ..., i],
        s[..., mask],
        s[1, ..., mask],
    ):
        assert_close(pnp.asarray(data)[key], data[key])


def test_conv_crop_low_pad_high():
    """A convolution that crops one side and pads the other reads zeros in the padding."""
    x = np.arange(1, 721, dtype=np.float32).reshape(1, 15, 6, 8)
    k = np.eye(8, dtype=np.float32)[None, None]

    def f(x, k):
        return lax.conv_general_dilated(
            x, k, (1, 1), ((0, 0), (-5, 1)), dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    assert_close(plax.jit(f)(x, k), np.pad(x[:, :, 5:], ((0, 0), (0, 0), (0, 1), (0, 0))))


def test_strictly_causal_conv_grad():
    """A convolution that sees only earlier steps, by padding (3, 0), has the right input
    gradient.
    """
    x, k, w = normal(25, 3, 12, 16), normal(26, 2, 16, 16), normal(27, 3, 14, 16)

    def conv(x):
        return lax.conv_general_dilated(
            x, k, (1,), ((3, 0),), dimension_numbers=("NHC", "HIO", "NHC")
        )

    want = np.zeros((3, 15, 16))
    for i in range(2):
        want[:, i : i + 14] += w.astype(float) @ k[i].T
    assert_close(plax.jit(plax.grad(lambda x: pnp.sum(w * conv(x))))(x), want[:, 3:], atol=1e-3)


def test_scatter_empty_index_vector():
    """Updates whose index vectors are empty all go to the same element."""
    axes = lax.ScatterDimensionNumbers((1,), (), ())
    nowhere, updates = np.zeros((3, 0), np.int32), np.int32([[2], [3], [5]])
    assert_close(
        plax.jit(lambda x, i, u: lax.scatter_add(x, i, u, axes))(np.int32([10]), nowhere, updates),
        [20],
    )
    assert_close(
        plax.jit(lambda x, i, u: lax.scatter_mul(x, i, u, axes))(np.int32([10]), nowhere, updates),
        [300],
    )


def test_counts_added_to_a_large_total():
    """total + counts, under jit as eagerly, adds the finished counts: 100,000 ones are not lost in
    2^24.
    """
    f = plax.jit(lambda total, i: total + pnp.zeros(1024).at[i].add(1.0))
    assert_close(f(np.full(1024, 2**24, "f"), np.zeros(100_000, "i4"))[0], 2**24 + 100_000)


def test_scatter_multiply_third_derivative_at_zero():
    """x^3 written with .at[].multiply has third derivative 6 at zero, or is refused; it
    is not 0.
    """

    def cube(x):
        return pnp.ones(1).at[pnp.zeros(3, int)].multiply(pnp.stack([x, x, x]))[0]

    try:
        got = plax.grad(plax.grad(plax.grad(cube)))(0.0)
    except NotImplementedError:
        return
    assert_close_or_nan(got, 6)


def test_index_arrays_of_two_ranks_under_strict_ranks():
    """Index arrays broadcast whatever numpy_rank_promotion says."""
    data, i = np.arange(9).reshape(3, 3), np.int32([2, 0])
    with plax.numpy_rank_promotion("raise"):
        assert_close(pnp.asarray(data)[i[:, None], i], data[i[:, None], i])
