"""The rewrites of 16-bit products and tables that are left to XLA."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.tuning import operations, spec, tuned

SIZES = dict(zip("bhsdnkmwruv", (2, 4, 64, 64, 512, 512, 3, 2, 33, 1, 1), strict=True))
TOLERANCES = {"f32": 2e-4, "bf16": 2e-2, "f16": 2e-3}


def specs_for(subscripts, dtype):
    return [spec(dtype, *map(SIZES.get, x)) for x in subscripts.split(",")]


def product(subscripts, transposed=False, **options):
    """A `dot_general` with the batch axes b and h, of operands that may be `transposed` first."""
    left, right = subscripts.split(",")
    batch = [x for x in left if x in right and x in "bh"]
    summed = [x for x in left if x in right and x not in batch]

    def function(x, y):
        names = (left[::-1], right[::-1]) if transposed else (left, right)
        axes = [[[of.index(x) for x in group] for of in names] for group in (summed, batch)]
        return lax.dot_general(*((x.T, y.T) if transposed else (x, y)), axes, **options)

    return function


def decoded(weights, x):
    def step(_, x):
        return pnp.tanh(x * weights[0][0]) + weights[1][(x[:1, None] > 0).astype("int32")][0, 0]

    return lax.fori_loop(0, 3, step, x[0] + weights[1][(x[:, 0] > 0).astype("int32")].mean(0))


def test_no_wide_copy_of_a_narrow_table_is_held():
    specs = spec("bf16", 4, 512), *[spec("bf16", 512, 512, limits="-0.05 0.05")] * 2
    changed, _ = tuned(lambda x, *weights: decoded(weights, x), *specs, tolerance=2e-2)
    assert "late_widening" in changed
    weights, x = [pnp.ones((512, 512), "bfloat16")] * 2, pnp.ones((4, 512), "bfloat16")
    memory = plax.jit(decoded).lower(weights, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * 512 * 512


@pytest.mark.parametrize(
    ("subscripts", "dtype", "wider"),
    [
        ("sk,nk", "bf16", None),
        ("kn,ks", "bf16", "float32"),
        ("brsd,bdn", "f16", None),
        ("dhs,hrnd", "bf16", None),
    ],
)
def test_nothing_is_transposed_in_16_bits(subscripts, dtype, wider):
    def function(x, y):
        return product(subscripts, transposed=True, preferred_element_type=wider)(x, y).T

    changed, tape = tuned(function, *specs_for(subscripts, dtype), tolerance=TOLERANCES[dtype])
    assert "wide_products" in changed
    assert {op.results[0].dtype for op in operations(tape, "transpose")} == {np.dtype("float32")}


@pytest.mark.parametrize("dtype", ["f32", "f64", "i8"])
def test_other_products_are_not_widened(dtype):
    changed, _ = tuned(
        product("sk,nk", transposed=True), *specs_for("sk,nk", dtype), compiles=False
    )
    assert "wide_products" not in changed


def test_products_with_axes_in_any_order():
    rng, changed = np.random.default_rng(0), set()
    for _ in range(30):
        shared = rng.choice(["k", "sd", "bhd", "bhs", "hdu"])
        matrix, few = "dv" if shared == "bhs" else "n", rng.choice(["", "m", "mw"])
        sides = ["".join(rng.permutation(list(shared + own))) for own in (matrix, few)]
        subscripts, dtype = ",".join(rng.permutation(sides)), rng.choice(["f32", "bf16"])
        function, specs = product(subscripts, rng.integers(2)), specs_for(subscripts, dtype)
        changed |= tuned(function, *specs, compiles=False, tolerance=TOLERANCES[dtype])[0]
    assert "wide_products" in changed
