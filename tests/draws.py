"""Random draws, as functions of a module and a key, and what JAX gives for them.

JAX takes a minute to compile them, so its values are kept. `python -m tests.draws` renews them.
"""

import json

import jax
import numpy as np

from tests.support import ROOT

RECORD = ROOT / "tests/samples/draws.json"
SEED = np.int32(42)

SHAPES = np.float32([0.05, 1, 30])
BLOCK = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 9
WEIGHTS = np.float32([0.1, 0, 0.5, 0.4])
COV = np.float32([[2, 0.5], [0.5, 1]])
RANGES = [
    (0, 10, None),
    (-(2**31), 2**31 - 1, None),
    (0, np.uint32(2**32 - 1), None),
    (7, 2, None),
    (0, 256, "uint8"),
    (-300, 100, "int8"),
    (np.arange(6), 50.0, "int16"),
]

DRAWS = {
    "keys": lambda r, key: [
        r.key_data(x) for x in (key, r.split(key), r.split(key, (2, 3)), r.fold_in(key, 7))
    ],
    "bits": lambda r, key: [r.bits(key, (2, 3), dtype) for dtype in ("uint8", "uint16", "uint32")],
    "uniform": lambda r, key: r.uniform(key, (5,), "float32", -1, 3),
    "normal": lambda r, key: (r.normal(key), r.normal(key, (8,), "complex64")),
    "standard": lambda r, key: [
        f(key, (16,)) for f in (r.exponential, r.laplace, r.logistic, r.cauchy, r.gumbel, r.maxwell)
    ],
    "fine gumbel": lambda r, key: [r.gumbel(key, (16,), mode=mode) for mode in ("high", "highest")],
    "formulae": lambda r, key: (
        r.pareto(key, SHAPES + 1),
        r.rayleigh(key, SHAPES),
        r.lognormal(key, SHAPES / 10),
        r.wald(key, 0.7, (3,)),
        r.weibull_min(key, SHAPES, 2.0, (3,)),
        r.triangular(key, 0.0, SHAPES, 31.0),
        r.double_sided_maxwell(key, SHAPES, 2.0, (2,)),
        r.truncated_normal(key, -SHAPES, 1.5),
    ),
    "trials": lambda r, key: (
        r.bernoulli(key, 0.3, (32,)),
        r.bernoulli(key, np.float32([0, 0.5, 1]), mode="high"),
        r.rademacher(key, (32,)),
        r.geometric(key, 0.1, (32,)),
    ),
    "randint": lambda r, key: [r.randint(key, (6,), *limits) for limits in RANGES],
    "permutation": lambda r, key: (
        r.permutation(key, 2048)[:8],
        r.permutation(key, BLOCK, 1),
        r.permutation(key, BLOCK, -1, independent=True),
    ),
    "choice": lambda r, key: [
        r.choice(key, pool, (3,), replace, p, axis=-1)
        for pool in (4, BLOCK)
        for replace in (True, False)
        for p in (None, WEIGHTS)
    ],
    "categorical": lambda r, key: (
        r.categorical(key, BLOCK),
        r.categorical(key, BLOCK[:1], 1, (5, 2, 4)),
        r.categorical(key, BLOCK, 1, (2, 2, 4), replace=False),
    ),
    "matrices": lambda r, key: [
        *(r.multivariate_normal(key, SHAPES[:2], COV, (4,), method=m) for m in ("cholesky", "svd")),
        r.orthogonal(key, 2, (2,), m=3),
        r.orthogonal(key, 2, dtype="complex64"),
    ],
}
LOOPS = {
    "gamma": lambda r, key: r.gamma(key, SHAPES, (400, 3)).sum(0),
    "loggamma": lambda r, key: r.loggamma(key, 0.01, (3,)),
    "beta": lambda r, key: r.beta(key, SHAPES, 2.0),
    "dirichlet": lambda r, key: r.dirichlet(key, SHAPES),
    "chisquare": lambda r, key: r.chisquare(key, SHAPES),
    "t": lambda r, key: r.t(key, SHAPES + 1),
    "f": lambda r, key: r.f(key, SHAPES + 1, 3.0),
    "generalized_normal": lambda r, key: r.generalized_normal(key, 3.0, (3,)),
    "ball": lambda r, key: r.ball(key, 3, 1.5),
    "poisson": lambda r, key: r.poisson(key, np.float32([0, 0.5, 9, 10, 500]), (20, 5)).sum(0),
    "binomial": lambda r, key: r.binomial(key, SHAPES * 20, WEIGHTS[:, None] * 2, (9, 4, 3)).sum(0),
    "multinomial": lambda r, key: r.multinomial(key, SHAPES[1:] * 7, WEIGHTS, shape=(2, 4)),
}
INITIALIZERS = {
    "plain": lambda i, key: (
        i.zeros(key, (2,), "int32"),
        i.ones(key, (2,)),
        i.constant(SHAPES, "float16")(key, (2, 3)),
        i.uniform(3)(key, (3,)),
        i.normal()(key, (3,), "float32"),
        i.truncated_normal(2, lower=0.5)(key, (3,)),
    ),
    "named": lambda i, key: [
        getattr(i, f"{name}_{distribution}")()(key, (2, 3, 2))
        for name in ("glorot", "xavier", "he", "kaiming", "lecun")
        for distribution in ("normal", "uniform")
    ],
    "variance_scaling": lambda i, key: [
        i.variance_scaling(3, mode, distribution, (1, 2), 3, 0)(key, (2, 1, 3, 2), dtype)
        for mode, distribution, dtype in [
            ("fan_geo_avg", "normal", None),
            ("fan_out", "uniform", "complex64"),
            ("fan_in", "truncated_normal", "complex64"),
        ]
    ],
    "orthogonal": lambda i, key: (
        i.orthogonal(2, column_axis=0)(key, (3, 2, 2)),
        i.delta_orthogonal()(key, (2, 3, 2, 3)),
    ),
}


def from_jax(name):
    rows = json.loads(RECORD.read_text())[name]
    return [
        np.asarray(np.dot(parts, [1, 1j]) if "complex" in dtype else parts, dtype)
        for dtype, parts in rows
    ]


def _row(array):
    x = np.asarray(array)
    parts = np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x
    rounded = np.vectorize(lambda y: float(f"{float(y):.8g}"), otypes=[float])
    return x.dtype.name, (parts if x.dtype.kind in "biu" else rounded(parts)).tolist()


if __name__ == "__main__":
    lines = []
    for module, table in [(jax.random, DRAWS | LOOPS), (jax.nn.initializers, INITIALIZERS)]:
        for name, draw in table.items():
            drawn = jax.tree.leaves(draw(module, jax.random.key(SEED)))
            lines.append(f'"{name}": {json.dumps([_row(x) for x in drawn])}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
