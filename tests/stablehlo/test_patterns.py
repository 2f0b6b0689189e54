"""Programs that are nearly, but not quite, what the importer recognises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lax.linalg import geqrf
from jax.lax.linalg import householder_product

import plax
import txpr
from lowering.importer import import_tape
from tests.stablehlo.programs import module, text_of
from tests.support import assert_same, generator, sample

pytestmark = pytest.mark.cpu
A = sample("f32[2,5,3]", generator("patterns"))


def padded(x, *, low=0, high=0, between=0):
    return jax.lax.pad(x, 7.0, [(0, 0, 0), (0, 0, 0), (low, high, between)])


VECTORS = {
    "later columns": (A.mT, lambda p: p[..., 1:4]),
    "every other column": (A.mT, lambda p: p[..., ::2]),
    "later rows": (A, lambda p: p[:, 1:]),
    "first rows": (A, lambda p: p[:, :4]),
    "more rows": (A, lambda p: jnp.pad(p, [(0, 0), (0, 1), (0, 0)])),
    "columns before": (A, lambda p: padded(p, low=1)),
    "columns between": (A, lambda p: padded(p, between=1)),
    "cut and filled": (A, lambda p: padded(p[..., :1], high=2)),
    "cropped and filled": (A, lambda p: padded(padded(p, high=-2), high=3)),
    "columns after": (A, lambda p: padded(p, high=1)),
}


@pytest.mark.parametrize(("a", "change"), VECTORS.values(), ids=VECTORS)
def test_a_product_of_reflections_that_were_moved(a, change):
    def function(a):
        packed, weights = geqrf(a)
        return householder_product(change(packed), weights)

    assert_same(plax.stablehlo.load(text_of(function, a))(a), function(a))


def test_reflections_that_are_used_have_no_finite_derivative():
    def function(a):
        packed, weights = geqrf(a)
        return householder_product(packed, weights), packed

    imported = plax.stablehlo.load(text_of(function, A))
    _, (dq, dpacked) = plax.jvp(imported, [A], [A])
    assert np.isfinite(dq).all() and (np.isnan(dpacked) == np.tri(5, 3, -1)).all()
    assert np.isnan(plax.grad(lambda a: imported(a)[1][0, 1, 0])(A)).any()


@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.parametrize("maker", ["jax", "plax", "plax for the cpu"])
def test_those_that_are_dropped_do_not_show_in_any_derivative(maker, mode):
    def loss(qr):
        return lambda a: sum((x**3).sum() for x in qr(a))

    def ours(a):
        return plax.numpy.linalg.qr(a, mode)

    if maker == "jax":
        program = text_of(lambda a: jnp.linalg.qr(a, mode), A[0])
    else:
        program = plax.stablehlo.export(ours, A[0], platform=None if maker == "plax" else "cpu")
    tapes = [
        plax.make_tape(plax.vmap(plax.jacrev(plax.grad(loss(qr)))))(A)
        for qr in (plax.stablehlo.load(program), ours)
    ]
    assert_same(*(txpr.interpret(tape, A) for tape in tapes), 1e-4)


@pytest.mark.parametrize("size", [1, 3, 4, 5])
@pytest.mark.parametrize("uplo", "LU")
def test_the_status_of_potrf_is_the_order_of_the_first_bad_block(size, uplo):
    a = np.stack([np.diag(np.where(np.arange(size) == i, -1, 4)) + 0.5 for i in range(size + 1)])
    a, spec, status = a.astype("f4"), f"f32[{size + 1},{size},{size}]", f"i32[{size + 1}]"
    layout = "dense<[1, 2, 0]> : tensor<3xindex>"
    body = f"""%0:2 = $custom_call @lapack_spotrf_ffi(%a) {{
            mhlo.backend_config = {{uplo = {ord(uplo)} : ui8}}, operand_layouts = [{layout}],
            result_layouts = [{layout}, dense<0> : tensor<1xindex>]}} : ({spec}) -> ({spec}, {status})
        return %0#1 : {status}"""
    (got,) = txpr.interpret(import_tape(module([spec], body)), a)
    assert got.tolist() == [*range(1, size + 1), 0]


def test_a_status_that_is_only_compared_with_zero_costs_nothing():
    for a in (A[0, :3], A[:, :3]):
        ops = import_tape(text_of(jnp.linalg.cholesky, a)).ops
        assert [op.name for op in ops].count("cholesky") == 1
