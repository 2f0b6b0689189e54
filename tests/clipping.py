"""The ways to write the clipped gradients of examples, for plax or for JAX as `px`."""

import numpy as np

BATCH, WIDTH = 16, 40
# About half of the examples have a longer gradient.
LIMIT = 14.0


def arguments(batch=BATCH, width=WIDTH):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    params = [(normal(width, width) / width**0.5, normal(width) / 10) for _ in range(2)]
    return params, normal(batch, width), normal(batch, width) / 4


LAYERS = {
    "x @ w": lambda xp, w, x: x @ w,
    "w @ x": lambda xp, w, x: w @ x,
    "x @ w.T": lambda xp, w, x: x @ w.T,
    "a batch of one": lambda xp, w, x: (x[None] @ w)[0],
    "a column": lambda xp, w, x: (w @ x[:, None])[:, 0],
    "einsum": lambda xp, w, x: xp.einsum("oi,i->o", w, x),
    "heads": lambda xp, w, x: xp.einsum("i,ihd->hd", x, w.reshape(len(w), 4, -1)).ravel(),
    "broadcast": lambda xp, w, x: (x[:, None] * w).sum(0),
    "scaled weights": lambda xp, w, x: x @ (w * 0.5),
}


def _root_of_sum(square):
    return lambda px, xp, leaves: xp.sqrt(sum(square(xp, g) for g in leaves))


def _flat(px, tree):
    return px.flatten_util.ravel_pytree(tree)[0]


# Each gives the norm of one example's gradient, from a list of its leaves.
NORMS = {
    "g * g": _root_of_sum(lambda xp, g: xp.sum(g * g)),
    "square": _root_of_sum(lambda xp, g: xp.square(g).sum()),
    "g ** 2": _root_of_sum(lambda xp, g: (g**2).sum()),
    "g ** 2.0": _root_of_sum(lambda xp, g: xp.power(g, 2.0).sum()),
    "abs": _root_of_sum(lambda xp, g: (abs(g) ** 2).sum()),
    "conj": _root_of_sum(lambda xp, g: (g.conj() * g).real.sum()),
    "mean": _root_of_sum(lambda xp, g: (g**2).mean() * g.size),
    "nansum": _root_of_sum(lambda xp, g: xp.nansum(g * g)),
    "safe at zero": _root_of_sum(lambda xp, g: (xp.where((g * g).sum() > 0, g, 1) ** 2).sum()),
    "axis by axis": _root_of_sum(lambda xp, g: (g**2).sum(-1).sum()),
    "norm": _root_of_sum(lambda xp, g: xp.linalg.norm(g) ** 2),
    "norm of ravel": _root_of_sum(lambda xp, g: xp.linalg.norm(g.ravel(), 2) ** 2),
    "vdot": _root_of_sum(lambda xp, g: xp.vdot(g, g)),
    "ravel": _root_of_sum(lambda xp, g: (g.ravel() ** 2).sum()),
    "ravel of squares": _root_of_sum(lambda xp, g: (g**2).ravel().sum()),
    "ravel of transpose": _root_of_sum(lambda xp, g: (g.T.ravel() ** 2).sum()),
    "ravel @ ravel": _root_of_sum(lambda xp, g: g.ravel() @ g.ravel()),
    "row @ column": _root_of_sum(lambda xp, g: (g.reshape(1, -1) @ g.reshape(-1, 1))[0, 0]),
    "einsum": _root_of_sum(lambda xp, g: xp.einsum("...,...->...", g, g).sum()),
    "tensordot": _root_of_sum(lambda xp, g: xp.tensordot(g, g, g.ndim)),
    "norm of norms": lambda px, xp, leaves: xp.linalg.norm(
        xp.stack([xp.linalg.norm(g) for g in leaves])
    ),
    "ravel_pytree": lambda px, xp, leaves: xp.linalg.norm(_flat(px, leaves)),
    "squares of ravel_pytree": lambda px, xp, leaves: xp.sqrt((_flat(px, leaves) ** 2).sum()),
    "dot of ravel_pytree": lambda px, xp, leaves: xp.dot(*[_flat(px, leaves)] * 2) ** 0.5,
    "hstack": lambda px, xp, leaves: xp.linalg.norm(xp.hstack([g.flatten() for g in leaves])),
    "stack": lambda px, xp, leaves: xp.linalg.norm(xp.stack(leaves[::2])),
    "stop_gradient": lambda px, xp, leaves: xp.linalg.norm(px.lax.stop_gradient(_flat(px, leaves))),
    "one-norm": lambda px, xp, leaves: xp.linalg.norm(_flat(px, leaves), 1) / 30,
}


def _each(scale):
    return lambda px, xp, leaves, norm: [scale(px, xp, g, norm) for g in leaves]


def _clip_flat(px, xp, leaves, norm):
    vector, unravel = px.flatten_util.ravel_pytree(leaves)
    return unravel(vector / xp.maximum(norm / LIMIT, 1))


def _clip_by_slices(px, xp, leaves, norm):
    """Joined in two stages, as JAX joins many arrays."""
    halves = [_flat(px, leaves[:2]), _flat(px, leaves[2:])]
    vector = xp.concatenate(halves) / xp.maximum(norm / LIMIT, 1)
    stops = np.cumsum([g.size for g in leaves]).tolist()
    return [
        vector[stop - g.size : stop].reshape(g.shape) for g, stop in zip(leaves, stops, strict=True)
    ]


# Each scales the leaves of one example's gradient.
CLIPS = {
    "divide": _each(lambda px, xp, g, norm: g / xp.maximum(norm / LIMIT, 1)),
    "multiply": _each(lambda px, xp, g, norm: xp.minimum(1, LIMIT / (norm + 1e-6)) * g),
    "both": _each(lambda px, xp, g, norm: g * LIMIT / xp.maximum(norm, LIMIT)),
    "negated": _each(lambda px, xp, g, norm: -0.1 * -g / xp.maximum(norm, LIMIT)),
    "where": _each(lambda px, xp, g, norm: xp.where(norm > LIMIT, g / norm * LIMIT, g)),
    "nan_to_num": _each(lambda px, xp, g, norm: xp.nan_to_num(g / xp.maximum(norm / LIMIT, 1))),
    "finite": _each(
        lambda px, xp, g, norm: xp.where(xp.isfinite(g.ravel()), g.ravel(), 0) / (norm + 1)
    ),
    "dropped": _each(lambda px, xp, g, norm: xp.where(norm > LIMIT, 0, g)),
    "cond": lambda px, xp, leaves, norm: px.lax.cond(
        norm > LIMIT, lambda: [g * (LIMIT / norm) for g in leaves], lambda: leaves
    ),
    "flat": _clip_flat,
    "slices": _clip_by_slices,
    "left flat": lambda px, xp, leaves, norm: [_flat(px, leaves) / xp.maximum(norm / LIMIT, 1)],
}


def _rows(g):
    return g.reshape(len(g), -1)


# Each sums a leaf over the batch, with a scale for each example.
REDUCTIONS = {
    "tensordot": lambda xp, g, s: xp.tensordot(s, g, 1),
    "tensordot of axes": lambda xp, g, s: xp.tensordot(g, s, (0, 0)),
    "einsum": lambda xp, g, s: xp.einsum("b,b...->...", s, g),
    "einsum and mean": lambda xp, g, s: xp.einsum("b...,b->b...", g, s).mean(0),
    "average": lambda xp, g, s: xp.average(g, 0, s),
    "expand_dims": lambda xp, g, s: (g * xp.expand_dims(s, tuple(range(1, g.ndim)))).sum(0),
    "keepdims": lambda xp, g, s: (g / (1 / s).reshape(-1, *[1] * (g.ndim - 1))).sum(
        0, keepdims=True
    ),
    "rows": lambda xp, g, s: (_rows(g) * s[:, None]).mean(0).reshape(g.shape[1:]),
    "repeat": lambda xp, g, s: (_rows(g) * xp.repeat(s[:, None], g[0].size, 1)).sum(0),
    "masked mean": lambda xp, g, s: xp.mean(g, 0, where=(s < 1).reshape(-1, *[1] * (g.ndim - 1))),
    "scales @ rows": lambda xp, g, s: s @ _rows(g),
    "row @ rows": lambda xp, g, s: s[None] @ _rows(g),
    "columns @ scales": lambda xp, g, s: _rows(g).T @ s,
    "transposed": lambda xp, g, s: (g.T * s).T.sum(0),
    "batch last": lambda xp, g, s: xp.moveaxis(g, 0, -1) @ s,
    "two batch axes": lambda xp, g, s: (g.reshape(4, -1, *g.shape[1:]).T * s.reshape(4, -1).T).sum(
        (-2, -1)
    ),
}


def loss(px, layer="x @ w"):
    def of_example(params, x, y, weight=1.0):
        for w, b in params:
            x = px.numpy.tanh(LAYERS[layer](px.numpy, w, x) + b)
        return weight * ((x - y) ** 2).sum() / 2

    return of_example


def clipped(px, layer="x @ w", norm="g * g", clip="divide", reduction=None, weights=None):
    """A function of `arguments` to the mean or the sum of their clipped gradients."""
    xp = px.numpy

    def of_example(params, x, y, *weight):
        leaves = px.tree.leaves(px.grad(loss(px, layer))(params, x, y, *weight))
        size = NORMS[norm](px, xp, leaves)
        return (leaves if reduction else CLIPS[clip](px, xp, leaves, size)), size

    def function(params, xs, ys):
        rows = (xs, ys) if weights is None else (xs, ys, weights)
        leaves, sizes = px.vmap(lambda *row: of_example(params, *row))(*rows)
        if reduction is None:
            return [g.mean(0) for g in leaves]
        return [REDUCTIONS[reduction](xp, g, xp.minimum(1, LIMIT / sizes)) for g in leaves]

    return function
