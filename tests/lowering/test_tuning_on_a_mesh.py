"""However its operands are sharded, a rewrite may add no communication and no repeated work."""

import pytest

import plax
import plax.numpy as pnp
from plax import P
from tests import clipping
from tests.support import assert_same, generator, sample

pytestmark = pytest.mark.skipif(
    plax.default_backend() != "cpu" or plax.device_count() < 4, reason="needs four CPU devices"
)


def layer(w, x):
    return pnp.sin(pnp.tensordot(x, w, 1)).mean()


def label(logits, labels):
    return pnp.take_along_axis(plax.nn.log_softmax(logits), labels[..., None], -1).sum()


def clipped(w, x):
    gradients = plax.vmap(plax.grad(layer), (None, 0))(w, x)
    return (gradients / pnp.sqrt((gradients**2).sum((1, 2), keepdims=True))).mean(0)


X = "f32[4,64,128] -0.1 0.1"
CASES = {
    "batch": (plax.grad(layer), ("f32[128,256]", P()), (X, P("i"))),
    "sequence": (plax.grad(layer), ("f32[128,256]", P()), (X, P(None, "i"))),
    "heads": (plax.grad(layer), ("f32[128,3,4,16]", P(None, None, "i")), (X, P())),
    "swapped": (
        plax.grad(layer),
        ("f32[640,3,64]", P()),
        ("f32[4,128,640] -0.1 0.1", P(None, "i")),
    ),
    "vocabulary": (plax.grad(label), ("f32[8,256]", P(None, "i")), ("i32[8] 0 256", P())),
    "examples": (clipped, ("f32[128,128]", P("i")), ("f32[8,128] -0.1 0.1", P("i"))),
    "columns": (clipped, ("f32[128,128]", P(None, "i")), ("f32[8,128] -0.1 0.1", P())),
}


@pytest.mark.parametrize("name", CASES)
def test_rewrites_keep_arrays_sharded(name, option):
    (function, *specs), rng = CASES[name], generator(name)
    with plax.set_mesh(plax.sharding.Mesh(plax.devices(), "i")):
        args = [plax.device_put(sample(type, rng), spec) for type, spec in specs]
        tuned = plax.jit(function).lower(*args)
        option("tuning", False)
        plain = plax.jit(function).lower(*args)
    assert tuned.as_text() != plain.as_text()

    tuned, plain = tuned.compile(), plain.compile()
    assert_same(tuned(*args), plain(*args), 2e-4)
    sent, needed = (sum(x.bytes for x in y.collectives()) for y in (tuned, plain))
    if function is clipped:
        # Two branches are counted, of which one runs, and a few numbers that choose it.
        needed = 2 * needed + 16
    assert sent <= needed
    if name != "vocabulary":  # which trades a comparison for a store
        # XLA counts the costlier branch, in which each of the two sums builds the products.
        allowed = 1.4 if function is clipped else 1.01
        assert tuned.cost_analysis()["flops"] <= allowed * plain.cost_analysis()["flops"]


@pytest.mark.parametrize(
    "form", [{"norm": "ravel_pytree", "clip": "flat"}, {"norm": "vdot", "reduction": "tensordot"}]
)
def test_canonical_forms_gather_no_examples(form):
    function, (params, *batch) = plax.jit(clipping.clipped(plax, **form)), clipping.arguments()
    expected = function(params, *batch)
    with plax.set_mesh(plax.sharding.Mesh(plax.devices(), "i")):
        args = plax.device_put(params, P()), *plax.device_put(batch, P("i"))
        compiled = function.lower(*args).compile()
    assert_same(compiled(*args), expected, 2e-4)
    assert {x.kind for x in compiled.collectives()} == {"all_reduce"}


def test_an_overflow_on_one_device_makes_all_fall_back():
    function = plax.jit(lambda a: (pnp.einsum("ni,nj->nij", a, a[:, ::-1]) ** 2).sum(2))
    a = pnp.full((4, 128), 1e-20).at[3, 0].set(1e25)
    with plax.set_mesh(plax.sharding.Mesh(plax.devices(), "i")):
        got = function(plax.device_put(a, P("i")))
    assert_same(got[3, 1:] / 1e10, pnp.ones(127))


@pytest.mark.parametrize("size", [2**14 + 4, 2**15, 2**16 + 4])
def test_a_loop_that_is_small_only_on_each_device_compiles(size):
    def function(x):
        return plax.lax.fori_loop(0, 3, lambda _, x: plax.lax.optimization_barrier(x + 1), x)

    with plax.set_mesh(plax.sharding.Mesh(plax.devices(), "i")):
        assert (plax.jit(function)(plax.device_put(pnp.zeros(size), P("i"))) == 3).all()
