"""Operations with random parameters. Each maps a float32 array of any shape to another."""

import math

import numpy as np

import plax
import plax.numpy as pnp
from plax import lax
from plax._core.dispatch import apply_all
from txpr.builder import bind, build
from txpr.primitives.windows import Windows
from txpr.types import ArrayType


class Draw:
    """A program's random choices. Run again with the same seed and its arguments, it repeats."""

    def __init__(self, seed, given=None):
        self._rng = np.random.default_rng(seed)
        self._given = None if given is None else iter(given)
        self.arguments, self.step_names = [], []

    def between(self, low, high):
        return int(self._rng.integers(low, high + 1))

    def chance(self, probability=0.5):
        return self._rng.random() < probability

    def choice(self, options):
        return options[self.between(0, len(options) - 1)]

    def axis(self, x):
        return self.between(0, x.ndim - 1)

    def order(self, count):
        return tuple(map(int, self._rng.permutation(count)))

    def subset(self, items):
        return tuple(x for x in items if self.chance())

    def floats(self, shape):
        return self.array(self._rng.integers(-4, 5, shape).astype(np.float32), 0)

    def indices(self, shape, low, high):
        return self.array(self._rng.integers(low, np.add(high, 1), shape).astype(np.int32))

    def array(self, values, chance_of_constant=0.3):
        """`values` as an argument of the program, or as a constant in it."""
        if self.chance(chance_of_constant):
            return pnp.asarray(values)
        values = np.asarray(values)
        if values.ndim and values.size and self.chance(0.3):
            # A part of a larger one: XLA shards it unevenly, with stray elements at the end.
            margins = [(0, -size % 4 * self.chance(0.7)) for size in values.shape]
            whole = self._argument(np.pad(values, margins, constant_values=3))
            return whole[tuple(map(slice, values.shape))]
        return self._argument(values)

    def _argument(self, values):
        self.arguments.append(values)
        return pnp.asarray(values) if self._given is None else next(self._given)


def _along(x, axis, index):
    return (*[slice(None)] * axis, index)


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _rounded(x):
    """Integers again, with the derivative of `x`."""
    fixed = lax.stop_gradient(x)
    return (pnp.floor(fixed + 0.4321) + (x - fixed)).astype(np.float32)


def elementwise(draw, x):
    other = draw.floats([size if draw.chance(0.7) else 1 for size in x.shape])
    return draw.choice([pnp.add, pnp.multiply, pnp.maximum])(x, other)


def where(draw, x):
    places = lax.broadcasted_iota(np.int32, x.shape, draw.axis(x))
    return pnp.where(places % 3 == 1, x, places - x)


def pad(draw, x):
    padding = []
    for size in x.shape:
        interior = draw.choice([0, 0, 1, 2])
        spread = size + (size - 1) * interior
        low = draw.between(-min(spread - 1, 3), 5)
        high = draw.between(max(1 - spread - low, -3), 5)
        if draw.chance():  # to a size that can be sharded
            high += -(low + spread + high) % 4
        padding.append((low, high, interior) if draw.chance(1.5 / x.ndim) else (0, 0, 0))
    filler = draw.floats(()) if draw.chance(0.2) else np.float32(draw.choice([0, 0, 3]))
    return lax.pad(x, filler, padding)


def pad_by_mode(draw, x):
    widths = [(0, 0)] * x.ndim
    widths[draw.axis(x)] = draw.between(0, 4), draw.between(0, 4)
    return pnp.pad(x, widths, draw.choice(["edge", "reflect", "wrap", "symmetric"]))


def strided_slice(draw, x):
    def span(size):
        start = draw.between(0, size - 1) if draw.chance() else 0
        stop = draw.between(start + 1, size) if draw.chance() else size
        return slice(start, stop, draw.choice([1, 1, 2, 3]))

    return x[tuple(span(size) if draw.chance(1.5 / x.ndim) else slice(None) for size in x.shape)]


def concatenate(draw, x):
    axis = draw.axis(x)
    first, second = pnp.split(x, [draw.between(0, x.shape[axis])], axis)
    parts = [x, first, -second, draw.floats(_resized(x.shape, axis, draw.between(1, 4)))]
    return pnp.concatenate([draw.choice(parts) for _ in range(draw.between(2, 3))], axis)


def reshape(draw, x):
    shape, left = [], x.size
    for _ in range(draw.between(0, 2)):
        shape.append(draw.choice([n for n in range(1, left + 1) if left % n == 0]))
        left //= shape[-1]
    return x.reshape(*shape, left)


def transpose(draw, x):
    return x.transpose(draw.order(x.ndim))


def flip(draw, x):
    return pnp.flip(x, draw.subset(range(x.ndim)) or 0)


def roll(draw, x):
    shift = draw.indices((), -9, 9) if draw.chance(0.3) else draw.between(-9, 9)
    return pnp.roll(x, shift, draw.axis(x) if draw.chance(0.8) else None)


def repeat(draw, x):
    if draw.chance():
        return pnp.repeat(x, draw.between(2, 4), draw.axis(x))
    return pnp.tile(x, _resized([1] * x.ndim, draw.axis(x), draw.between(2, 4)))


def reduce(draw, x):
    axes, keepdims = draw.subset(range(x.ndim)) or 0, draw.chance()
    if draw.chance(0.2):
        bits = draw.choice([pnp.any, pnp.all, pnp.bitwise_xor.reduce])(x > 0, draw.axis(x))
        return bits.astype(x.dtype)
    return draw.choice([pnp.sum, pnp.max, pnp.min])(x, axes, keepdims=keepdims)


def reduce_by_function(draw, x):
    """A sum, or a union of bits, in a form that is no named reduction."""
    if draw.chance():
        return lax.reduce(
            x, np.float32(draw.choice([0, 2])), lambda a, b: b + a + 0, [draw.axis(x)]
        )
    bits = lax.reduce(x.astype(np.int32), np.int32(0), lambda a, b: ~(~a & ~b), [draw.axis(x)])
    return bits.astype(x.dtype)


def argmax(draw, x):
    return draw.choice([pnp.argmax, pnp.argmin])(x, draw.axis(x)).astype(x.dtype)


def take(draw, x):
    axis = draw.axis(x)
    shape = [draw.choice([1, 2, 3, 4, 8]) for _ in range(draw.between(0, 2))]
    indices = draw.indices(shape, -2, x.shape[axis] + 1)
    return x.at[_along(x, axis, indices)].get(mode=draw.choice(["clip", "fill"]), fill_value=7)


def take_along_axis(draw, x):
    axis = draw.axis(x)
    shape = _resized(x.shape, axis, draw.choice([1, 2, 4, 5]))
    return pnp.take_along_axis(x, draw.indices(shape, 0, x.shape[axis] - 1), axis)


def _update(draw, x, index):
    method = draw.choice(["add", "add", "max", "min", "set"])
    target = x.at[index]
    if method == "set" or draw.chance(0.3):  # one value, as any of several writes may win
        return getattr(target, method)(draw.choice([2.0, draw.floats(())]))
    return getattr(target, method)(draw.floats(x[index].shape))


def update_at_indices(draw, x):
    shape = [draw.choice([1, 1, 2, 3, 4, 8]) for _ in range(draw.between(0, 2))]
    axes = draw.subset(range(x.ndim)) or (draw.axis(x),)
    index = [
        draw.indices(shape, -1, size) if axis in axes else slice(None)
        for axis, size in enumerate(x.shape)
    ]
    return _update(draw, x, tuple(index))


def update_slice(draw, x):
    axis = draw.axis(x)
    start = draw.between(0, x.shape[axis] - 1)
    span = slice(start, draw.between(start + 1, x.shape[axis]), draw.choice([1, 1, 2]))
    index = _along(x, axis, draw.choice([span, span, start]))
    if draw.chance():
        return x.at[index].set(draw.choice([pnp.flip(x, axis)[index], draw.floats(x[index].shape)]))
    return _update(draw, x, index)


def _windows(draw, x):
    """Any dimension numbers of a gather or a scatter, with indices and the shape of the windows."""
    roles = [draw.choice(["window", "window", "collapsed", "collapsed", "batch"]) for _ in x.shape]
    batch, collapsed, spanned = (
        tuple(i for i, role in enumerate(roles) if role == wanted)
        for wanted in ("batch", "collapsed", "window")
    )
    sizes = [
        1 if role != "window" else size if draw.chance() else draw.between(1, size)
        for role, size in zip(roles, x.shape, strict=True)
    ]
    indexed = tuple(i for i in draw.order(x.ndim) if i not in batch and draw.chance(0.7))
    lengths = [x.shape[i] for i in batch]
    lengths += [draw.choice([1, 2, 3, 4]) for _ in range(draw.between(0, 2))]
    order = draw.order(len(lengths))
    shape = [lengths[i] for i in order]
    last = [x.shape[i] - sizes[i] + 1 for i in indexed]
    indices = draw.indices((*shape, len(indexed)), -1, np.array(last, int))
    window_dims = tuple(sorted(draw.order(len(shape) + len(spanned))[: len(spanned)]))
    for dim, axis in zip(window_dims, spanned, strict=True):
        shape.insert(dim, sizes[axis])
    index_batch = tuple(map(order.index, range(len(batch))))
    return (window_dims, collapsed, indexed, batch, index_batch), indices, sizes, shape


def gather(draw, x):
    numbers, indices, sizes, _ = _windows(draw, x)
    mode = draw.choice(["clip", "fill"])
    return lax.gather(
        x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode=mode, fill_value=7
    )


def scatter(draw, x):
    numbers, indices, _, shape = _windows(draw, x)
    function = draw.choice([lax.scatter_add, lax.scatter_add, lax.scatter_max, lax.scatter_min])
    numbers, mode = lax.ScatterDimensionNumbers(*numbers), draw.choice(["clip", "drop"])
    return function(x, indices, draw.floats(shape), numbers, mode=mode)


def _block(draw, x):
    sizes = [size if draw.chance() else draw.between(1, size) for size in x.shape]
    return sizes, [draw.indices((), 0, size) if draw.chance(0.7) else 0 for size in x.shape]


def dynamic_slice(draw, x):
    sizes, starts = _block(draw, x)
    return lax.dynamic_slice(x, starts, sizes)


def dynamic_update_slice(draw, x):
    sizes, starts = _block(draw, x)
    update = draw.floats(sizes) if draw.chance(0.7) else pnp.full(sizes, 2, x.dtype)
    return lax.dynamic_update_slice(x, update, starts)


def sort(draw, x):
    axis = draw.axis(x)
    if draw.chance(0.3):
        return lax.sort([x, draw.floats(x.shape)], axis, num_keys=draw.between(1, 2))[1]
    return draw.choice([pnp.sort, pnp.argsort])(x, axis).astype(x.dtype)


def top_k(draw, x):
    values, places = lax.top_k(x, draw.between(1, x.shape[-1]))
    return values + places


def searchsorted(draw, x):
    table = draw.array(np.arange(-4, 4, dtype=np.int32))
    method = draw.choice(["scan", "sort", "compare_all"])
    return x + pnp.searchsorted(table, x.astype(np.int32), method=method)


def cumulative(draw, x):
    function = draw.choice([lax.cumsum, lax.cumsum, lax.cummax, lax.cummin])
    return function(x, draw.axis(x), reverse=draw.chance())


def associative_scan(draw, x):
    return lax.associative_scan(pnp.add, x, reverse=draw.chance(), axis=draw.axis(x))


def _window(draw, size):
    """Along one axis: the size, stride, padding and both dilations of a window that fits."""
    window, stride = draw.between(1, 4), draw.choice([1, 1, 2, 3])
    base, apart = draw.choice([1, 1, 1, 2, 3]), draw.choice([1, 1, 2, 3])
    low, high = (draw.choice([0, 0, 1, 1, 2, 3, 5, -1, -2, -5]) for _ in range(2))
    missing = (window - 1) * apart - (size - 1) * base - low - high
    return window, stride, (low, high + max(missing, 0)), base, apart


def _pooling(draw, x):
    moving, still = draw.order(x.ndim)[: draw.between(1, 2)], (1, 1, (0, 0), 1, 1)
    axes = [_window(draw, size) if i in moving else still for i, size in enumerate(x.shape)]
    return zip(*axes, strict=True)


def reduce_window(draw, x):
    start, combine = draw.choice(
        [(0, lax.add), (-np.inf, lax.max), (np.inf, lax.min), (0, lambda a, b: b + a + 0)]
    )
    pooled = lax.reduce_window(x, np.float32(start), combine, *_pooling(draw, x))
    return pnp.where(pnp.isfinite(pooled), pooled, 0)


def conv(draw, x):
    x = x.reshape(-1, *x.shape[-3:]) if x.ndim > 3 else x.reshape(*[1] * (3 - x.ndim), *x.shape)
    x = x.transpose(draw.order(x.ndim))
    batch, *space, features = x.shape
    window, *geometry = zip(*(_window(draw, size) for size in space), strict=True)
    groups = draw.choice([1, 1, *(n for n in (2, 4, features) if features % n == 0)])
    batch_groups = 2 if groups == 1 and batch % 2 == 0 and draw.chance(0.15) else 1
    outputs = groups * batch_groups * draw.choice([1, 2, 3, 4, 8] if groups < 8 else [1, 2])
    kernel = draw.floats((*window, features // groups, outputs))
    names = "HW"[: len(space)]
    numbers = f"N{names}C", f"{names}IO", f"N{names}C"
    return lax.conv_general_dilated(x, kernel, *geometry, numbers, groups, batch_groups)


def grouped_conv(draw, x):
    """With enough groups, and few enough positions, for the features to be what is sharded."""
    groups, inputs, outputs = (
        draw.choice([1, 4, 8, 8, 12]),
        *(draw.choice([1, 1, 2, 4]) for _ in "io"),
    )
    x = pnp.resize(x, (draw.choice([1, 2, 4]), draw.choice([1, 3, 5]), groups * inputs))
    x += draw.floats(x.shape)
    kernel = draw.floats((draw.choice([1, 1, 3]), inputs, groups * outputs))
    numbers = "NHC", "HIO", "NHC"
    return lax.conv_general_dilated(x, kernel, (1,), "SAME", None, None, numbers, groups)


def by_region(draw, x):
    """The operations with a region of any form, which only imported programs have."""

    def applied(name, function, *operands, **params):
        region = build(name, [ArrayType((), x.dtype)] * 2, lambda a, b: [function(a, b)])
        return apply_all(name, operands, (region,), params)[0]

    def add(a, b):
        return -(-a - b)

    start, kind = pnp.float32(draw.choice([0, 2])), draw.between(0, 3)
    if kind == 0:  # from the identity, as a compiler may use the start any number of times
        return applied("reduce_by", add, x, pnp.float32(0), axes=(draw.axis(x),))
    if kind == 1:
        return applied("sort_by", lambda a, b: a * a < b * b, x, axis=draw.axis(x))
    if kind == 2:
        numbers, indices, _, shape = _windows(draw, x)
        axes = Windows(*numbers)._asdict()
        return applied("scatter_by", add, x, indices, draw.floats(shape), **axes)
    window, strides, edges, base, dilation = _pooling(draw, x)
    padding = tuple((*pair, apart - 1) for pair, apart in zip(edges, base, strict=True))
    geometry = {"window": window, "strides": strides, "dilation": dilation, "padding": padding}
    return applied("reduce_window_by", lambda a, b: -bind("min", -a, -b), x, start, **geometry)


def fft(draw, x):
    axes = draw.order(x.ndim)[: draw.between(1, 3)]
    lengths = [x.shape[axis] for axis in axes]
    if draw.chance():
        return _rounded(pnp.fft.irfftn(2 * pnp.fft.rfftn(x, axes=axes), lengths, axes))
    spectrum = pnp.fft.fftn(x.astype(np.float64), axes=axes)
    return _rounded(spectrum.real + spectrum.imag)


def dot(draw, x):
    order = draw.order(x.ndim)
    count = draw.between(0, x.ndim)
    contracted, batch = order[:count], draw.subset(order[count:])
    shape = [x.shape[axis] for axis in (*contracted, *batch)]
    other = draw.floats([*shape, draw.choice([1, 3, 4, 8])])
    numbers = (contracted, range(count)), (batch, range(count, len(shape)))
    return lax.dot_general(x, other, numbers)


def triangle(draw, x):
    function = draw.choice([pnp.tril, pnp.triu, pnp.diagonal, pnp.trace])
    return function(pnp.atleast_2d(x), 0) if draw.chance() else function(pnp.atleast_2d(x), -1)


def linalg(draw, x):
    rows = pnp.atleast_2d(x).astype(np.float64)[..., :6, :]
    size = rows.shape[-2]
    a = rows @ rows.mT + np.diag(math.pi * np.arange(1, size + 1))
    functions = [
        lambda: 50 * pnp.linalg.solve(a, rows),
        lambda: pnp.linalg.cholesky(a),
        lambda: pnp.linalg.eigvalsh(a),
        lambda: abs(pnp.linalg.qr(a)[1]),
        lambda: pnp.linalg.svd(a, compute_uv=False),
        lambda: pnp.linalg.slogdet(a)[1],
    ]
    return _rounded(draw.choice(functions)())


def random_bits(draw, x):
    key = plax.random.key(draw.indices((), 0, 99))
    if draw.chance(0.3):
        return plax.random.permutation(key, x, draw.axis(x))
    return x + plax.random.bits(key, x.shape, draw.choice([np.uint8, np.uint32])) % 4


def _shape_keeping(draw):
    """A function for a loop or a branch, which has made its choices by the time it is traced."""
    shift, last = draw.between(1, 3), draw.choice([0, -1])
    return draw.choice(
        [
            lambda x: pnp.roll(x, shift, last),
            lambda x: pnp.flip(x, last) - 1,
            lambda x: x - x.max(last, keepdims=True),
            lambda x: x.at[shift % len(x)].add(x[0]),
            lambda x: x.at[np.int32([shift])].add(1),
            lambda x: x.at[1:].set(x[:-1]),
            lambda x: lax.cummax(x, last % x.ndim),
        ]
    )


def scan(draw, x):
    inner, rows = _shape_keeping(draw), pnp.moveaxis(pnp.atleast_2d(x), draw.axis(x), 0)[:8]

    def step(carry, row):
        return inner(carry) + row, carry - row

    last, stacked = lax.scan(step, rows[0], rows, reverse=draw.chance(), unroll=draw.between(1, 2))
    return stacked + last


def cond(draw, x):
    branches = [_shape_keeping(draw) for _ in range(2)]
    return lax.cond(x.sum() > 0 if draw.chance() else draw.indices((), 0, 1) > 0, *branches, x)


def while_loop(draw, x):
    inner, count = _shape_keeping(draw), draw.indices((), 0, 3)
    return lax.while_loop(
        lambda s: s[0] < count, lambda s: (s[0] + 1, inner(s[1])), (0, x), max_steps=3
    )[1]


def checkpoint(draw, x):
    inner = _shape_keeping(draw)
    return plax.checkpoint(lambda x: abs(inner(x)))(x)


def in_another_dtype(draw, x):
    """A step that only moves elements, on a dtype for which XLA may have other code."""
    dtype = draw.choice(
        [bool, np.int8, np.uint16, np.int64, pnp.bfloat16, np.float16, np.complex64]
    )
    step = draw.choice([pad_by_mode, strided_slice, reshape, flip, roll, repeat, dynamic_slice])
    # No derivative goes through it, as a sum of narrow cotangents would depend on the order.
    narrow = lax.stop_gradient(x % 7).astype(np.int32).astype(dtype)
    return pnp.real(step(draw, narrow)).astype(x.dtype)


def with_nonfinite(draw, x):
    """A step on an array with a few NaNs or infinities, which are small integers again after it."""
    step = draw.choice([reduce, argmax, cumulative, sort, top_k, scatter, gather, pad, concatenate])
    odd = pnp.where(x % 7 == 3, draw.choice([np.nan, np.nan, np.inf, -np.inf]), x)
    return pnp.nan_to_num(step(draw, lax.stop_gradient(odd)), nan=5, posinf=6, neginf=-6)


def mapped(draw, x):
    """Slices and updates at a place of each row's own, which `vmap` makes gathers and scatters."""
    rows = pnp.moveaxis(pnp.atleast_2d(x), draw.axis(x), 0)
    length = draw.between(1, rows.shape[1])

    def moved(row, source, target):
        part = lax.dynamic_slice_in_dim(row, source, length)
        return lax.dynamic_update_slice_in_dim(row, 2 * part, target, 0)

    return plax.vmap(moved)(rows, *(draw.indices([len(rows)], 0, rows.shape[1]) for _ in range(2)))


# Those that have the most parameters for a compiler to get wrong.
INTRICATE = [pad, conv, grouped_conv, reduce_window, gather, scatter]
STEPS = [
    *INTRICATE,
    *[pad, strided_slice, strided_slice, concatenate, concatenate, reshape, reshape, transpose],
    *[pad_by_mode, flip, roll, repeat, elementwise, where, triangle, dot, fft, linalg],
    *[reduce, reduce_by_function, argmax, cumulative, associative_scan, sort, top_k, searchsorted],
    *[take, take_along_axis, update_at_indices, update_at_indices, update_slice, mapped],
    *[in_another_dtype, with_nonfinite, by_region],
    *[dynamic_slice, dynamic_update_slice, random_bits, scan, cond, while_loop, checkpoint],
]
