"""`pmap`, against JAX's."""

import jax
import numpy as np
import pytest

import plax
from plax import errors, lax, pmap, vmap
from tests.support import assert_same, generator, sample

X, W = sample("f32[4,2,3]", generator("x")), sample("f32[3]", generator("w"))


def loss(lib, w, x):
    return lib.lax.pmean(lib.numpy.sin(x @ w).sum(), "i")


def mapped_loss(lib):
    return lib.pmap(lambda w, x: loss(lib, w, x), "i", in_axes=(None, 0))


PROGRAMS = {
    "plain": lambda lib: lib.pmap(lambda x: (x * 2, {"one": 1.0}))(X),
    "fewer devices": lambda lib: lib.pmap(lambda x: x - lib.lax.pmax(x, "i"), "i")(X[:3]),
    "axes": lambda lib: lib.pmap(lambda x, w: (x * w, w), in_axes=(1, None), out_axes=(2, None))(X, W),
    "keywords": lambda lib: lib.pmap(lambda w, x: x * w, in_axes=None)(W, x=X),
    "static": lambda lib: lib.pmap(lambda n, x: x[:n], in_axes=(None, 0), static_broadcasted_argnums=0)(1, X),
    "index": lambda lib: lib.pmap(lambda x: lib.lax.axis_index("i") * lib.lax.psum(1, "i"), "i")(X),
    "gather": lambda lib: lib.pmap(lambda x: lib.lax.all_gather(x, "i"), "i")(X),
    "permute": lambda lib: lib.pmap(lambda x: lib.lax.ppermute(x, "i", [(0, 1), (1, 0)]), "i")(X[:2]),
    "keys": lambda lib: lib.pmap(lib.random.uniform)(lib.random.split(lib.random.key(0), 4)),
    "grad inside": lambda lib: lib.pmap(lib.grad(lambda w, x: loss(lib, w, x)), "i", in_axes=(None, 0))(W, X),
    "grad outside": lambda lib: lib.grad(lambda w, x: mapped_loss(lib)(w, x)[1], (0, 1))(W, X),
    "jvp": lambda lib: lib.jvp(mapped_loss(lib), (W, X), (W, X)),
    "jit": lambda lib: lib.jit(lambda w: mapped_loss(lib)(w, X) + 1)(W),
    "vmap": lambda lib: lib.vmap(mapped_loss(lib), (0, None))(X[0], X),
    "scan": lambda lib: lib.pmap(lambda x: lib.lax.scan(lambda c, v: (c + v, c), 0.0, x[0]))(X),
    "twice": lambda lib: lib.pmap(abs)(lib.pmap(lambda x: -x, "other")(X)),
    "compiled": lambda lib: mapped_loss(lib).lower(W, X).as_text().count("all_reduce"),
}  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_results_are_jaxs(program):
    assert_same(program(plax), program(jax))


def test_each_device_holds_its_slice():
    backwards = plax.devices()[::-1]
    y = pmap(lambda x: x + 1, devices=backwards, out_axes=-1)(X)
    assert [shard.device for shard in y.addressable_shards] == backwards
    assert_same([shard.data[..., 0] for shard in y.addressable_shards], list(X + 1))


def test_an_argument_may_come_from_any_devices():
    double = pmap(lambda x: 2 * x)
    for x in plax.device_put(X[:2], plax.devices()[3]), pmap(lambda x: x)(X)[:2]:
        assert_same(double(x), 2 * X[:2])
    with plax.set_mesh(plax.make_mesh((2, 2), ("a", "b"))):
        assert_same(double(X[:2]), 2 * X[:2])


def test_the_stages_are_those_of_the_map_alone():
    mapped = pmap(lambda x: lax.psum(x, "i"), "i")
    assert_same(plax.export.export(mapped)(X).call(X), mapped(X))
    assert not hasattr(vmap(mapped), "lower")


def test_repeated_calls_may_change_their_size_and_their_devices():
    total = pmap(lambda x, n: n * lax.psum(x, "i"), "i", static_broadcasted_argnums=1)
    elsewhere = plax.device_put(X[:2], plax.devices()[3])
    for x, n in [(X, 1), (X, 2), (X[:2], 2), (elsewhere, 2), (X, 1)] * 2:
        for _ in range(2):
            assert_same(total(x, n)[0], n * np.asarray(x).sum(0))


def test_maps_nest():
    def nested(transform):
        inner = transform(
            lambda x: x * lax.psum(x, "j") / lax.psum(x * x, ("i", "j")), axis_name="j"
        )
        return plax.value_and_grad(lambda x: transform(inner, axis_name="i")(x)[1].sum())(X)

    assert_same(nested(pmap), nested(vmap))


def test_a_donated_argument_is_gone_and_the_function_is_traced_once():
    traces = []
    step = pmap(lambda x: traces.append(x) or x + 1, donate_argnums=0)
    first = step(step(X))
    count = len(traces)
    assert_same(step(first), X + 3)
    assert first.is_deleted()
    assert len(traces) == count


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: pmap(abs)(np.ones(5)), "each of 5 slices, and has 4"),
        (lambda: pmap(abs, devices=[]), "devices is empty"),
        (lambda: pmap(abs)(1.0), "out of range for rank 0"),
        (lambda: pmap(abs, in_axes=None)(X), "maps no array"),
        (lambda: pmap(max)(X, X[:2]), "4 for args.0, 2 for args.1"),
        (lambda: pmap(abs, axis_size=2)(X), "2 for axis_size"),
        (lambda: pmap(abs, in_axes=(0, 0))(X), "pmap: in_axes=.* does not match"),
        (lambda: pmap(lambda x, n=1: x, static_broadcasted_argnums=1)(X), "by position"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(errors.Error, match=words):
        call()
