"""Seeded random programs that are large enough for the rewrites, and extreme values for them.

A motif takes a generator, and gives a function of arrays to one array, with its arguments' shapes.
"""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

import plax
import plax.numpy as pnp
from plax import lax


class Indices(NamedTuple):
    """In place of a shape: indices into an axis of `size`, with repeats and some out of range."""

    shape: tuple[int, ...]
    size: int


def _one_of(rng, *options):
    return options[rng.integers(len(options))]


def _some_axes(rng, rank):
    return tuple(map(int, rng.permutation(rank)[: rng.integers(1, rank + 1)]))


def _outer_products(rng):
    batch, rows, columns = _one_of(
        rng,
        ((), (130,), (128,)),
        ((9,), (40,), (48,)),
        ((2, 3), (8, 7), (50,)),
        ((5,), (330,), (320,)),
        ((), (730,), (24, 30)),
    )
    shape, shared = (*batch, *rows, *columns), tuple(range(len(batch)))
    varying = _some_axes(rng, len(shape))[: rng.integers(3)]
    steps = [
        lambda g, other, s: g * s,
        lambda g, other, s: g / s,
        lambda g, other, s: 1e-3 * g,
        lambda g, other, s: g * g,
        lambda g, other, s: g**2,
        lambda g, other, s: g * other,
    ]
    steps, axes = rng.choice(steps, rng.integers(4)), _some_axes(rng, len(shape))

    def function(a, b, c, s):
        g, other = (lax.dot_general(x, b, (((), ()), (shared, shared))) for x in (a, c))
        for step in steps:
            g = step(g, other, s)
        return g.sum(axes)

    scales = tuple(size if axis in varying else 1 for axis, size in enumerate(shape))
    return function, [(*batch, *rows), (*batch, *columns), (*batch, *rows), scales]


def _clipped_gradients(rng):
    def clipped(w, x, y):
        g = plax.grad(lambda w: (pnp.tanh(x @ w) * y).sum())(w)
        return g / pnp.maximum(pnp.sqrt((g * g).sum()), 1)

    def function(x, y, w):
        return plax.vmap(clipped, (None, 0, 0))(w, x, y).mean(0)

    return function, [(12, 40), (12, 36), (40, 36)]


def _moved_outer_products(rng):
    """Outer products that are transposed, flattened or joined on the way to their reduction."""
    moves = [
        lambda g: g,
        lambda g: g[:, None],
        lambda g: g.reshape(len(g), -1),
        lambda g: pnp.concatenate([g.reshape(len(g), -1), g[:, 0].reshape(len(g), -1)], 1),
        lambda g: pnp.split(pnp.concatenate([g, -g], 1), 2, 1)[1],
    ]
    scalings = [
        lambda g, s: g / s,
        lambda g, s: abs(g) * (pnp.broadcast_to(s, g.shape) + 1),
        lambda g, s: pnp.where(s > 0, g * s, g),
        lambda g, s: pnp.where(s > 0, s, g),
        lambda g, s: g**2 + 0,
    ]
    first, second, scaling = rng.choice(moves), rng.choice(moves[1:]), rng.choice(scalings)
    reduction = _one_of(
        rng,
        lambda g, s: pnp.tensordot(s, g, 1),
        lambda g, s: (g.reshape(len(g), -1) * pnp.repeat(s[:, None], g[0].size, 1)).sum(0),
        lambda g, s: plax.vmap(pnp.vdot)(g, g),
        lambda g, s: plax.vmap(pnp.linalg.norm)(g),
        lambda g, s: pnp.linalg.norm(g),
    )
    outer = _one_of(
        rng,
        plax.vmap(pnp.outer),
        lambda a, b: (a[:, :, None] @ b[:, None]).mT,
        lambda a, b: (a[:, :, None] @ b[:, None]).mT[:, None].swapaxes(0, 1)[0],
    )

    def function(a, b, s):
        g = first(outer(a, b))
        return reduction(second(scaling(g, s.reshape(-1, *[1] * (g.ndim - 1)))), s)

    return function, [(12, 40), (12, 36), (12,)]


def _counts(rng):
    count, update = _one_of(
        rng,
        (70, lambda zeros, i, x: zeros.at[i].add(x)),
        (3000, lambda zeros, i, x: zeros.at[i].add(x)),
        (250, lambda zeros, i, x: zeros.at[i, i % 3].add(abs(x[:, 0]))),
        (20, lambda zeros, i, x: zeros.at[i[0]].add(x[0])),
        (20, lambda zeros, i, x: lax.dynamic_update_slice(zeros, x, (i[0], i[1]))),
    )

    def function(x, total, i):
        return total + update(pnp.zeros_like(total), i, x)

    return function, [(count, 4), (600, 4), Indices((count,), 600)]


def _recurrence(rng):
    cells = [
        lambda w, u, h, x: pnp.tanh(h @ w + x @ u),
        lambda w, u, h, x: h * pnp.tanh(x @ u.T) - h @ w.T / 8,
        lambda w, u, h, x: pnp.where(x > 0, (w @ h.T).T, x) / 4 + (x * 2) @ (u * w),
        lambda w, u, h, x: pnp.tanh(h @ w) @ w / 4 + x,
    ]
    cell, reverse = rng.choice(cells), bool(rng.integers(2))
    read = _one_of(rng, lambda table, i: table[i], lambda table, i: table[i[0]] * table[:4])

    def function(h, w, u, table, tokens):
        def step(carry, i):
            h, total = carry
            x = read(table, i)
            return (cell(w, u, h, x), total + (h.T @ x + (w - u))), h @ u

        (h, total), ys = lax.scan(step, (h, u), tokens, reverse=reverse)
        return pnp.concatenate([h, total, *ys])

    return function, [(4, 24), (24, 24), (24, 24), (60, 24), Indices((4, 4), 60)]


def _labels(rng):
    shape, axis = _one_of(rng, ((30, 20), 1), ((5, 300, 2), 1), ((260, 256), 1), ((140, 3), 0))
    mode = _one_of(rng, "fill", "clip")

    def function(x, weights, labels):
        def loss(x):
            scores = plax.nn.log_softmax(x, axis)
            if shape == (30, 20):
                return (scores[pnp.arange(30)[:, None], labels] * weights).sum()
            return (pnp.take_along_axis(scores, labels, axis, mode, fill_value=0) * weights).sum()

        return plax.grad(loss)(x)

    picked = (*shape[:axis], 1, *shape[axis + 1 :])
    return function, [shape, picked, Indices(picked, shape[axis])]


def _masked_write(rng):
    write = _one_of(
        rng,
        lambda x, i, y: x.at[i].set(y),
        lambda x, i, y: x.at[i].add(y).at[i // 2].set(y),
        lambda x, i, y: lax.dynamic_update_index_in_dim(x, y, i, 0),
    )
    function = plax.vmap(lambda x, i, y: pnp.where(y[0] > 0, write(x, i, y), x))
    return function, [(6, 100, 4), Indices((6,), 100), (6, 4)]


def _graph(rng):
    message = _one_of(
        rng,
        lambda x, i, weights: x[i],
        lambda x, i, weights: (x[i] - x[i[::-1]]) * weights[:, None],
        lambda x, i, weights: pnp.take(x, i, 0, fill_value=1) * x[0],
    )
    update = _one_of(rng, "add", "add", "set")

    def function(x, weights, senders, receivers):
        return getattr(x.at[receivers], update)(message(x, senders, weights))

    return function, [(50, 500), (1050,), Indices((1050,), 50), Indices((1050,), 50)]


def _convolution(rng):
    groups, inputs, outputs = _one_of(
        rng, (1, 8, 12), (1, 1, 12), (24, 1, 1), (1, 24, 3), (3, 4, 5)
    )
    batch, space, window = 8, rng.integers(14, 19, 2).tolist(), rng.integers(2, 5, 2).tolist()
    strides, x_dilation, w_dilation = (
        rng.integers(1, 4, 2).tolist() if rng.random() < 0.3 else (1, 1) for _ in range(3)
    )
    padding = rng.integers(-1, 4, (2, 2)).tolist()
    after = _one_of(
        rng,
        lambda y: y,
        lambda y: pnp.maximum(y, 0),
        lambda y: y - y.mean((0, 2, 3), keepdims=True)[:, ::-1],
    )

    def function(x, w):
        y = lax.conv_general_dilated(x, w, strides, padding, x_dilation, w_dilation, None, groups)
        return after(y)

    return function, [(batch, groups * inputs, *space), (groups * outputs, inputs, *window)]


def _transposed_convolution(rng):
    window, padding = rng.integers(2, 5, 2).tolist(), _one_of(rng, "SAME", "VALID")
    return lambda x, w: lax.conv_transpose(x, w, (2, 2), padding), [
        (4, 9, 10, 12),
        (*window, 12, 10),
    ]


def _small_images(rng):
    padding, width = rng.integers(0, 3, (2, 2)).tolist(), int(rng.integers(15, 20))
    layout = "NHWC", "HWIO", "NHWC"

    def function(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), padding, dimension_numbers=layout)

    return function, [(12, 12, width, 24), (3, 3, 24, 24)]


def _pairs(rng):
    distance = _one_of(
        rng,
        lambda d: (d * d).sum(-1),
        lambda d: abs(d).sum(-1),
        lambda d: pnp.linalg.norm(d, axis=-1),
    )
    count = int(rng.integers(2, 9))
    return lambda x, y: distance(x[:, None] - y), [(96, count), (90, count)]


def _stencil(rng):
    shifts = rng.integers(-5, 6, 3).tolist()

    def function(x, weights):
        return sum(w * pnp.roll(x, shift, -1) for w, shift in zip(weights, shifts, strict=True))

    return function, [(64, 70), (3,)]


def _coordinates(rng):
    """The gradient of slices that cover an array, or that leave a gap or overlap."""
    cuts = _one_of(rng, *[[(0, 1), (1, 2), (2, 4)]] * 3, [(0, 1), (2, 4)], [(0, 3), (2, 4)])

    def function(points, scales):
        def energy(points):
            parts = [(points[:, start:stop] * scales).sum(1) for start, stop in cuts]
            return (parts[0] * parts[1] - parts[-1] * points[:, 0]).sum()

        return plax.grad(energy)(points)

    return function, [(1100, 4), (1100, 1)]


def _copies(rng):
    shape = _one_of(rng, (20, 1, 30), (1, 10, 1), (30,), ())
    reduce, axes = _one_of(rng, pnp.max, pnp.min), _some_axes(rng, 3)
    return lambda x: reduce(pnp.broadcast_to(x, (20, 10, 30)), axes), [shape]


def _masks(rng):
    reduce = _one_of(rng, pnp.any, pnp.all)

    def function(x, row):
        is_kept = reduce(x > row, 0)
        return pnp.where(is_kept, row, pnp.where(x > 0, row, x).sum(0))

    return function, [(1030, 64), (64,)]


def _product(rng):
    formula, *shapes = _one_of(
        rng,
        ("mk,nk->mn", (3, 512), (512, 512)),
        ("k,kn->n", (256,), (256, 160)),
        ("bs,sbd->bd", (8, 64), (64, 8, 64)),
        ("ki,kj->ij", (300, 140), (300, 130)),
        ("ki,kj->ji", (2000, 12), (2000, 40)),
        ("ik,kj->ij", (90, 3), (3, 50)),
        ("kbi,jbk->bij", (2, 5, 30), (40, 5, 2)),
    )
    return lambda x, w: pnp.einsum(formula, abs(x), w), shapes


def _transposed_product(rng):
    rows = int(rng.integers(130, 150))
    return lambda x, w: (abs(x) @ w).T, [(rows, 40), (40, 130)]


def _decoding(rng):
    count = _one_of(rng, 1, 4, 40)
    return lambda table, w, i: table[i] @ w.T, [(512, 512), (512, 512), Indices((count,), 512)]


def _norm(rng):
    shape = _one_of(rng, (50, 3), (20, 40), (70, 300))
    axis = _one_of(rng, None, 0, 1)
    made = _one_of(rng, lambda x, y: x, lambda x, y: x * y - y, lambda x, y: x - x.mean())
    return lambda x, y: pnp.linalg.norm(made(x, y), axis=axis), [shape, shape]


def _update(rng):
    def function(x, w):
        step = x.T @ (x @ w)
        for _ in range(6):
            step = step * 0.5 + abs(step - 1)
        return w - step * step.T

    return function, [(8, 192), (192, 192)]


MOTIFS = [
    _outer_products,
    _clipped_gradients,
    _counts,
    _recurrence,
    _labels,
    _graph,
    _masked_write,
    _convolution,
    _small_images,
    _pairs,
    lambda rng: _after(_stencil(rng), _coordinates(rng)),
    lambda rng: _after(_masks(rng), _copies(rng)),
    _product,
    _norm,
    _update,
    _decoding,
    _outer_products,
    _convolution,
    *[_moved_outer_products] * 3,
    _transposed_product,
    _transposed_convolution,
]


def _after(first, second):
    """The second motif, with the result of the first repeated to fill its first argument."""
    (f, f_shapes), (g, (shape, *g_shapes)) = first, second

    def function(*args):
        return g(pnp.resize(f(*args[: len(f_shapes)]), shape), *args[len(f_shapes) :])

    return function, [*f_shapes, *g_shapes]


def _mapped(rng, function, shapes):
    def stacked(shape):
        is_indices = isinstance(shape, Indices)
        return shape._replace(shape=(2, *shape.shape)) if is_indices else (2, *shape)

    axes = (0, *(_one_of(rng, 0, None) for _ in shapes[1:]))
    shapes = [x if axis is None else stacked(x) for x, axis in zip(shapes, axes, strict=True)]
    return plax.vmap(function, axes), shapes


def _with_gradients(function, shapes):
    floats = [i for i, shape in enumerate(shapes) if not isinstance(shape, Indices)]

    def weighted(*args):
        y = function(*args[:-1])
        return (y * pnp.resize(args[-1], y.shape)).sum(), y

    return plax.grad(weighted, floats, has_aux=True), [*shapes, (997,)]


def _floats(rng, shape, dtype, share):
    """Numbers up to 1. In a `share` of the arrays, an element, a row or all are made extreme."""
    x = rng.uniform(_one_of(rng, -1, -1, 0), 1, shape)
    limits = ml_dtypes.finfo(dtype)
    for _ in range(rng.integers(1, 3) if rng.random() < share else 0):
        place = tuple(_one_of(rng, 0, n - 1, rng.integers(n), slice(None)) for n in shape)
        # At 1 / eps, a number is just large enough to absorb the others.
        huge = _one_of(rng, float(limits.max) ** rng.uniform(0.15, 0.99), 1 / float(limits.eps))
        factor = _one_of(rng, *[huge, 1 / huge] * 3, 0, -math.inf, math.inf, math.nan)
        if 0 < factor < math.inf and rng.random() < 0.4:
            place = ...
        with np.errstate(all="ignore"):
            x[place] *= factor
    with np.errstate(all="ignore"):
        return np.where(abs(x) < float(limits.tiny), 0, x).astype(dtype)


def _indices(rng, spec, dtype):
    values = rng.integers(0, _one_of(rng, 1, 3, spec.size), spec.shape)
    limits = np.iinfo(dtype)
    odd = rng.choice([-1, -spec.size - 1, spec.size, limits.min, limits.max], spec.shape)
    values = np.where(rng.random(spec.shape) < 0.1, odd, values)
    return values.clip(limits.min, limits.max).astype(dtype)


def large_program(seed):
    """A function of arrays, and a function that draws new arguments for it at each call."""
    rng = np.random.default_rng(seed)
    lap, motif = divmod(seed, len(MOTIFS))
    program = MOTIFS[motif](rng)
    if rng.random() < 0.2:
        program = _after(rng.choice(MOTIFS)(rng), program)
    if lap % 3 == 2:
        program = _mapped(rng, *program)
    function, shapes = program if lap % 2 else _with_gradients(*program)
    dtype = [np.float32, ml_dtypes.bfloat16, np.float32, np.float32, np.float16][lap % 5]
    index_dtype = _one_of(rng, np.int32, np.int32, np.uint32, np.int16, np.uint8, np.int8)

    def arguments():
        return [
            _indices(rng, x, index_dtype)
            if isinstance(x, Indices)
            else _floats(rng, x, dtype, 1.5 / len(shapes))
            for x in shapes
        ]

    return function, arguments
