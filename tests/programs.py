"""Seeded random programs, which run on plax and on JAX."""

import numpy as np

SHAPE = (3, 4)


def _scan(px, a, b):
    def step(carry, row):
        carry = px.numpy.sin(carry + row) * b[0]
        return carry, carry * row

    last, rows = px.lax.scan(step, b[1], a, reverse=True)
    return rows + last


def _custom(px, a, b):
    @px.custom_jvp
    def wave(x):
        return px.numpy.sin(x)

    wave.defjvp(lambda x, dx: (wave(x[0]), px.numpy.cos(x[0]) * dx[0]))
    return wave(a) * b


def _custom_reverse(px, a, b):
    @px.custom_vjp
    def product(x, y):
        return px.numpy.tanh(x) * y

    product.defvjp(
        lambda x, y: (product(x, y), (px.numpy.tanh(x), y)),
        lambda saved, g: (g * saved[1] * (1 - saved[0] ** 2), g * saved[0]),
    )
    # JAX has no forward mode for it.
    return product(a, b) if px.__name__ == "plax" else px.numpy.tanh(a) * b


def _while(px, inner, a, b):
    """One to three steps, by the values of `a`. For JAX's reverse mode, a scan that stops."""

    def goes_on(state):
        return state[0] < 1 + (a[0, :2] > 0).sum()

    def step(state):
        return state[0] + 1, px.numpy.sin(inner(state[1], b))

    if px.__name__ == "plax":
        return px.lax.while_loop(goes_on, step, (0, a), max_steps=3)[1]
    return px.lax.fori_loop(
        0, 3, lambda _, s: px.lax.cond(goes_on(s), step, lambda s: s, s), (0, a)
    )[1]


def _chunked(px, inner, a, b):
    options = {"chunk_size": 2} if px.__name__ == "plax" else {}
    return px.vmap(lambda scale: inner(a * scale, b), **options)(b[:, 0]).mean(0)


# Each maps two arrays of SHAPE to one, smoothly almost everywhere and without growing fast.
STEPS = [
    lambda px, a, b: a + b,
    lambda px, a, b: a * px.numpy.tanh(b),
    lambda px, a, b: a / (2 + px.numpy.cos(b)),
    lambda px, a, b: px.numpy.log1p(a**2) - 0.5,
    lambda px, a, b: px.numpy.maximum(a, b - 0.3),
    lambda px, a, b: px.numpy.where(a > 0.1, px.numpy.sin(b), a),
    lambda px, a, b: px.numpy.tanh(a @ b.T @ a),
    lambda px, a, b: px.numpy.einsum("ij,ik->jk", a, px.numpy.sin(b))[1:] / 2,
    lambda px, a, b: a - b.mean(0),
    lambda px, a, b: a * px.numpy.cos(b.max(1, keepdims=True)),
    lambda px, a, b: px.nn.softmax(a, axis=0) + px.nn.gelu(b),
    lambda px, a, b: a.T.reshape(SHAPE)[::-1],
    lambda px, a, b: px.numpy.concatenate([a[:, ::2], px.numpy.split(b, 2, 1)[1]], 1),
    lambda px, a, b: a[np.int32([2, 0, 2])] + b[:, 1:2],
    lambda px, a, b: a.at[np.int32([1, 1])].add(b[:2]),
    lambda px, a, b: a.at[1:, ::3].set(b[0, :2]),
    lambda px, a, b: a + px.numpy.take_along_axis(b, np.int32([[3], [0], [1]]), 1),
    lambda px, a, b: px.lax.dynamic_update_slice(a, b[:2, :2], (np.int32(1), np.int32(5))),
    lambda px, a, b: px.jit(lambda x: px.numpy.sin(x) * b)(a),
    lambda px, a, b: px.vmap(lambda row: px.numpy.tanh(row @ b.T) @ b / 2)(a),
    lambda px, a, b: px.grad(lambda x: px.numpy.sin(x * b).sum())(a),
    _scan,
    _custom,
]

# Each runs an `inner` step in a region.
REGIONS = [
    lambda px, inner, a, b: px.lax.cond(a[0, 0] > 0, inner, lambda x, y: x * b, a, b),
    lambda px, inner, a, b: px.lax.switch(
        (b[1] > 0).sum() - 1, [lambda: a, lambda: inner(b, a), lambda: px.numpy.cos(b)]
    ),
    lambda px, inner, a, b: px.lax.fori_loop(0, 2, lambda i, x: px.numpy.sin(inner(x, b) + i), a),
    lambda px, inner, a, b: px.lax.map(lambda x: inner(x, b), px.numpy.stack([a, -a])).mean(0),
    lambda px, inner, a, b: px.checkpoint(lambda x: inner(x, b))(a),
    lambda px, inner, a, b: px.checkpoint(inner, policy=px.checkpoint_policies.dots_saveable)(a, b),
    lambda px, inner, a, b: px.jit(inner)(a, b),
    lambda px, inner, a, b: px.vmap(inner, (0, None))(px.numpy.stack([a, -a]), b).mean(0),
    lambda px, inner, a, b: px.lax.associative_scan(px.numpy.add, inner(a, b)) / 3,
    lambda px, inner, a, b: _custom_reverse(px, inner(a, b), b),
    _while,
    _chunked,
]

TRANSFORMS = {
    "jit": lambda px, f: px.jit(f),
    "grad": lambda px, f: px.grad(lambda x, y: px.numpy.sin(f(x, y)).sum()),
    "jvp": lambda px, f: lambda x, y: px.jvp(f, (x, y), (y, x))[1],
    "vjp": lambda px, f: lambda x, y: px.vjp(f, x, y)[1](x)[1],
    "vmap": lambda px, f: (
        lambda x, y: px.vmap(f, (1, None))(px.numpy.stack([x, y / 2], 1), y).sum(0)
    ),
}


def _random_step(rng, depth):
    if depth == 0:
        return STEPS[rng.integers(len(STEPS))]
    region, inner = REGIONS[rng.integers(len(REGIONS))], _random_step(rng, depth - 1)
    return lambda px, a, b: region(px, lambda x, y: inner(px, x, y), a, b)


def random_program(seed, length=6, transforms=0, depth=0):
    """A function of a library that gives a function of two arrays, and those arrays."""
    rng = np.random.default_rng(seed)
    steps = [(_random_step(rng, depth), rng.integers(2 + i)) for i in range(length)]
    stack = rng.choice(list(TRANSFORMS), transforms)

    def for_library(px):
        def function(*values):
            for step, other in steps:
                values = (*values, step(px, values[-1], values[other]))
            return values[-1] + values[0] * values[1]

        for name in stack:
            function = TRANSFORMS[name](px, function)
        return function

    return for_library, rng.uniform(-1, 1, (2, *SHAPE))
