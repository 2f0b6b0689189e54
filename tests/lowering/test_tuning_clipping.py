"""Clipped gradients of examples are never built, however they are written and differentiated."""

import functools

import jax
import jax.flatten_util
import numpy as np
import pytest

import plax
import txpr
from tests.clipping import (
    BATCH,
    CLIPS,
    LAYERS,
    LIMIT,
    NORMS,
    REDUCTIONS,
    WIDTH,
    arguments,
    clipped,
    loss,
)
from tests.support import assert_same
from tests.tuning import operations, rewritten


def written_in_plax(program):
    return program(plax)


def from_jax(program):
    return plax.from_jax(program(jax))


def loaded(program):
    def function(*args):
        examples = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), args)
        text = jax.jit(program(jax), keep_unused=True).lower(*examples).as_text()
        return plax.stablehlo.load(text)(*plax.tree.leaves(args))

    return function


WAYS = [written_in_plax, from_jax, loaded]


def check(way, program, is_compiled=False):
    """No value is larger than the weights together, and none is wrong."""
    args, function = arguments(), way(program)
    tape = plax.make_tape(function)(*args)
    last = rewritten(tape)[1]
    weights = sum(x.size for x in plax.tree.leaves(args[0]))
    assert max(x.type.size for op in last.ops for x in op.results) <= weights < BATCH * WIDTH**2 / 2

    leaves = plax.tree.leaves(args)
    expected = txpr.interpret(tape, *leaves)
    assert_same(txpr.interpret(last, *leaves), expected, 1e-4)
    if is_compiled:
        assert_same(plax.jit(function)(*args), jax.jit(program(jax))(*args), 1e-4)
    for choice in operations(last, "cond"):
        if choice.regions[1].name == "exact" and operations(choice.regions[1], "dot_general"):
            index = txpr.Tape("index", last.inputs, last.ops, choice.operands[:1])
            assert txpr.interpret(index, *leaves) == (0,)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("norm", NORMS)
def test_every_norm(norm, way):
    check(way, functools.partial(clipped, norm=norm), is_compiled=norm == "ravel_pytree")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("clip", CLIPS)
def test_every_way_to_scale_an_example(clip, way):
    check(way, functools.partial(clipped, clip=clip), is_compiled=clip == "where")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_way_to_scale_and_sum_a_batch(reduction, way):
    check(way, functools.partial(clipped, reduction=reduction))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layer", LAYERS)
def test_every_way_to_write_a_layer(layer, way):
    check(way, functools.partial(clipped, layer=layer, norm="vdot", clip="flat"))


@pytest.mark.parametrize("way", [from_jax, loaded])
@pytest.mark.parametrize("name", ["global", "layer", "transformation"])
def test_clipping_by_optax(name, way):
    optax = pytest.importorskip("optax")

    def program(px):
        def function(params, xs, ys):
            gradients = px.vmap(px.grad(loss(px)), (None, 0, 0))(params, xs, ys)
            if name == "global":
                return optax.per_example_global_norm_clip(px.tree.leaves(gradients), LIMIT)
            if name == "layer":
                return optax.per_example_layer_norm_clip(px.tree.leaves(gradients), LIMIT)
            each = px.vmap(lambda g: optax.clip_by_global_norm(LIMIT).update(g, ())[0])(gradients)
            return px.tree.map(lambda g: g.mean(0), each)

        return function

    check(way, program, is_compiled=name == "global")


@pytest.mark.parametrize("scale", [0, 1e-30, 1e12, 1e30, np.inf, np.nan])
@pytest.mark.parametrize(
    ("norm", "clip"),
    [
        ("ravel_pytree", "flat"),
        ("norm", "where"),
        ("nansum", "nan_to_num"),
        ("safe at zero", "finite"),
    ],
)
def test_an_extreme_example_changes_only_rounding(norm, clip, scale):
    def program(params, xs, ys, weights):
        return clipped(plax, norm=norm, clip=clip, weights=weights)(params, xs, ys)

    weights = np.ones(BATCH, "f4")
    args = *arguments(), weights
    weights[3] = scale
    tape, leaves = plax.make_tape(program)(*args), plax.tree.leaves(args)
    assert_same(txpr.interpret(rewritten(tape)[1], *leaves), txpr.interpret(tape, *leaves), 1e-4)
