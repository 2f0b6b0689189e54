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

TRANSFORMS = {
    "jit": lambda px, f: px.jit(f),
    "grad": lambda px, f: px.grad(lambda x, y: px.numpy.sin(f(x, y)).sum()),
    "jvp": lambda px, f: lambda x, y: px.jvp(f, (x, y), (y, x))[1],
    "vjp": lambda px, f: lambda x, y: px.vjp(f, x, y)[1](x)[1],
    "vmap": lambda px, f: (
        lambda x, y: px.vmap(f, (1, None))(px.numpy.stack([x, y / 2], 1), y).sum(0)
    ),
}


def random_program(seed, length=6, transforms=0):
    """A function of a library that gives a function of two arrays, and those arrays."""
    rng = np.random.default_rng(seed)
    steps = [(STEPS[rng.integers(len(STEPS))], rng.integers(2 + i)) for i in range(length)]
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
