"""Attention as `tiles` kernels: however it is written, it stores no scores in either direction."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.kernels.plan import Plan
from lowering.kernels.tiles.graph import TileGraph
from lowering.kernels.tiles.masks import skipping_of
from lowering.pipeline import prepare
from plax import lax, nn
from tests.kernels import (
    EVERYWHERE,
    WHERE_FASTER,
    assert_close,
    checked,
    kernels,
    needs_kernels,
    with_gradient,
)
from tests.support import generator
from tests.tuning import compiled

pytestmark = needs_kernels


def inputs(batch=2, queries=70, keys=70, heads=4, kv_heads=4, depth=8, dtype="float32"):
    rng = generator(str((batch, queries, keys, depth)))
    shapes = [(batch, queries, heads, depth), *[(batch, keys, kv_heads, depth)] * 2]
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def causal(scores):
    rows, columns = scores.shape[-2:]
    return pnp.arange(columns) <= pnp.arange(rows)[:, None]


def written_out(weights):
    def attention(q, k, v):
        scores = pnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
        return pnp.einsum("bhqk,bkhd->bqhd", weights(scores), v)

    return attention


def hiding(scores, filler):
    return pnp.where(causal(scores), 0, filler)


def shifted_by_hand(scores):
    powers = pnp.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def by_hand(scores):
    return shifted_by_hand(pnp.where(causal(scores), scores, -pnp.inf))


def with_dropout(scores):
    kept = plax.random.bernoulli(plax.random.key(1), 0.8, scores.shape)
    return pnp.where(kept, nn.softmax(pnp.where(causal(scores), scores, -1e9)) / 0.8, 0)


def in_a_window(scores):
    distance = pnp.arange(scores.shape[-2])[:, None] - pnp.arange(scores.shape[-1])
    return nn.softmax(pnp.where((distance < 0) | (distance > 20), -1e30, scores))


def with_linear_bias(scores):
    slopes = 0.5 ** pnp.arange(scores.shape[1])[:, None, None]
    return nn.softmax(
        scores - slopes * abs(pnp.arange(scores.shape[-2])[:, None] - pnp.arange(scores.shape[-1]))
    )


def padded(scores):
    lengths = pnp.array([0, 23])  # so the rows of the first example are masked throughout
    return nn.softmax(
        pnp.where(pnp.arange(scores.shape[-1]) < lengths[:, None, None, None], scores, -1e9)
    )


def with_matmul(q, k, v):
    q, k, v = (x.transpose(0, 2, 1, 3) for x in (q, k, v))
    return (
        nn.softmax(q @ k.swapaxes(-1, -2) + pnp.triu(pnp.full((q.shape[2], k.shape[2]), -1e9), 1))
        @ v
    )


def one_head_at_a_time(q, k, v):
    def head(q, k, v):
        return nn.softmax(pnp.einsum("sd,Sd->sS", q, k)) @ v

    return plax.vmap(plax.vmap(head, 1, 1))(q, k, v)


def grouped(q, k, v):
    q = q.reshape(*q.shape[:2], k.shape[2], -1, q.shape[-1])
    scores = pnp.einsum("btkgd,bskd->bkgts", q, k)
    return pnp.einsum("bkgts,bskd->btkgd", nn.softmax(pnp.where(causal(scores), scores, -1e9)), v)


def repeated(q, k, v):
    return written_out(nn.softmax)(q, pnp.repeat(k, 2, 2), pnp.repeat(v, 2, 2))


def in_the_library(q, k, v):
    return nn.dot_product_attention(q, k, v, is_causal=True)


# A function, how its inputs differ from the usual, and whether it skips the masked columns.
FORMS = {
    "plain": (written_out(nn.softmax), {}, False),
    "by hand": (written_out(by_hand), {}, True),
    "dropout": (written_out(with_dropout), {}, True),
    "window": (written_out(in_a_window), {"queries": 200, "keys": 200}, True),
    "linear bias": (written_out(with_linear_bias), {}, True),
    "padded": (written_out(padded), {}, True),
    "capped": (
        written_out(lambda s: nn.softmax(pnp.where(causal(s), 5 * pnp.tanh(s / 5), -1e9))),
        {},
        True,
    ),
    "sigmoid": (written_out(nn.sigmoid), {}, False),
    "additive mask": (with_matmul, {}, True),
    "additive mask, by hand": (
        written_out(lambda s: shifted_by_hand(s + hiding(s, -np.inf))),
        {},
        True,
    ),
    "subtracted mask": (written_out(lambda s: nn.softmax(s - 1e4 * ~causal(s))), {}, True),
    "capped, then added": (
        written_out(lambda s: nn.softmax((5 * pnp.tanh(s / 5) + hiding(s, -1e30)) * 2)),
        {},
        True,
    ),
    "added after a function": (
        written_out(lambda s: nn.softmax(pnp.log1p(s * s) + hiding(s, -1e9))),
        {},
        False,
    ),
    "vmap": (one_head_at_a_time, {}, False),
    "grouped": (grouped, {"kv_heads": 2}, True),
    "repeated": (repeated, {"kv_heads": 2}, False),
    "library": (in_the_library, {}, True),
    "library, grouped": (in_the_library, {"kv_heads": 2}, True),
    "library, one key head": (in_the_library, {"kv_heads": 1}, True),
    "cross": (written_out(nn.softmax), {"queries": 33, "keys": 197, "depth": 20}, False),
    "one long head": (
        in_the_library,
        {"batch": 1, "heads": 1, "kv_heads": 1, "queries": 512, "keys": 512},
        True,
    ),
}


def largest_array(tape):
    """Broadcasts and transpositions inside kernels are never stored."""
    inner = [largest_array(x) for op in tape.ops if op.name != "kernel" for x in op.tapes]
    return max([*inner, *(x.type.size for op in tape.ops for x in op.results)])


@pytest.mark.parametrize("name", FORMS)
def test_no_scores_are_stored(name):
    function, sizes, skips = FORMS[name]
    q, k, v = inputs(**sizes)
    tuned = checked(with_gradient(function), q, k, v, target=WHERE_FASTER, tolerance=2e-5)
    scores = q.size // q.shape[-1] * k.shape[1]
    floats = [x.type.size for op in tuned.ops for x in op.results if x.dtype == np.float32]
    assert max(floats) < scores
    bodies = [op.body for op in kernels(tuned) if any(x.name == "dot_general" for x in op.body.ops)]
    assert [skipping_of(TileGraph(Plan(body))) is not None for body in bodies] == [skips] * 2


@pytest.mark.parametrize("weights", [by_hand, with_dropout, in_a_window, with_linear_bias])
def test_memory_is_linear_in_the_length(weights):
    q = plax.ShapeDtypeStruct((1, 4096, 2, 16), "float32")
    tuned = prepare(plax.make_tape(with_gradient(written_out(weights)))(q, q, q), WHERE_FASTER)
    assert largest_array(tuned) <= q.size


@pytest.mark.parametrize("rate", [0, 0.2])
def test_a_scan_over_layers_stacks_no_scores(rate):
    def layer(x, w_and_key):
        def weights(scores):
            kept = plax.random.bernoulli(key, 1 - rate, scores.shape) if rate else True
            return pnp.where(kept, nn.softmax(pnp.where(causal(scores), scores, -1e9)), 0)

        w, key = w_and_key
        return x + written_out(weights)(*(x @ w[i] for i in range(3))), None

    def layers(x, weights):
        return lax.scan(layer, x, (weights, plax.random.split(plax.random.key(0), 3)))[0]

    weights = generator("layers").normal(size=(3, 3, 8, 8)).astype("f4") / 4
    checked(with_gradient(layers), inputs()[0], weights, target=WHERE_FASTER, tolerance=1e-4)
    x = plax.ShapeDtypeStruct((1, 2048, 2, 8), "float32")
    tuned = prepare(plax.make_tape(with_gradient(layers))(x, weights), WHERE_FASTER)
    assert largest_array(tuned) <= 3 * x.size


def test_long_masks_and_draws_are_made_again():
    arrays = inputs(batch=1, queries=1024, keys=1024, heads=2, kv_heads=2)
    tuned = checked(
        with_gradient(written_out(with_dropout)), *arrays, target=WHERE_FASTER, tolerance=2e-5
    )
    assert largest_array(tuned) <= arrays[0].size


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(4))
def test_what_is_not_finite_spreads_as_in_the_body_though_columns_are_skipped(operand, bad):
    arrays = inputs(batch=1, queries=150, keys=150, heads=2, kv_heads=2)
    arrays.append(arrays[0].copy())
    arrays[operand][0, 5 if operand in (0, 3) else 140, 1, 2] = bad

    def both(q, k, v, cotangent):
        result, pullback = plax.vjp(in_the_library, q, k, v)
        return result, pullback(cotangent)

    checked(both, *arrays, target=WHERE_FASTER, tolerance=2e-5)


def test_a_row_that_is_masked_throughout_is_nan_with_an_infinite_filler():
    def weights(scores):
        return nn.softmax(
            pnp.where(causal(scores) & (pnp.arange(70)[:, None] != 9), scores, -pnp.inf)
        )

    q, k, v = inputs()
    checked(written_out(weights), q, k, v, target=WHERE_FASTER, tolerance=2e-5)
    result = np.asarray(compiled(written_out(weights), q, k, v, target=WHERE_FASTER)(q, k, v))
    assert np.flatnonzero(np.isnan(result).any((0, 2, 3))).tolist() == [9]


def test_a_mild_filler_is_not_taken_for_zero():
    checked(
        with_gradient(written_out(lambda s: nn.softmax(pnp.where(causal(s), s, -3.0)))),
        *inputs(),
        target=WHERE_FASTER,
        tolerance=2e-5,
    )


ABOVE = np.triu(np.ones((150, 150), bool), 1)
# A mask to add, and the index of an element of the queries, keys or values with its new value.
ADDED = {
    "infinite": (np.where(ABOVE, -np.inf, 0), None),
    "least float": (np.where(ABOVE, np.finfo("f4").min, 0), None),
    "padding": (np.where(np.arange(150) < 20, 0, -1e4), None),
    "padding first": (np.where(np.arange(150) >= 130, 0, -1e9), None),
    "mild": (np.where(ABOVE, -3, 0), None),
    "a row hidden throughout": (np.where(ABOVE | (np.arange(150)[:, None] == 9), -1e9, 0), None),
    "all low": (np.where(ABOVE, -(2.0**30), 0) - 2.0**30 * (np.arange(150) < 149), None),
    "a NaN among the hidden": (np.where(ABOVE, np.r_[[-1e9] * 149, np.nan], 0), None),
    "a score that outweighs it": (np.where(ABOVE, -1e4, 0), (1, 1e6)),
    "a hidden key that is NaN": (np.where(ABOVE, -np.inf, 0), (1, np.nan)),
    "a hidden value that is infinite": (np.where(ABOVE, -1e9, 0), (2, np.inf)),
}


@pytest.mark.parametrize("name", ADDED)
def test_keys_are_skipped_only_where_an_added_mask_hides_them(name):
    def both(q, k, v, mask):
        result, pullback = plax.vjp(written_out(lambda s: nn.softmax(s + mask)), q, k, v)
        return result, pullback(pnp.flip(q))[2]

    mask, change = ADDED[name]
    arrays = [np.round(x) for x in inputs(1, 150, 150, heads=2, kv_heads=2, depth=4)]
    if change:
        arrays[change[0]][0, 140, 1, 2] = change[1]
    checked(both, *arrays, mask.astype("f4"), target=WHERE_FASTER, tolerance=2e-5)


@pytest.mark.parametrize("factor", [2, np.inf])
def test_keys_are_skipped_under_a_finite_factor_that_all_heads_share(factor):
    def attention(q, k, v, kept):
        return written_out(lambda s: nn.softmax(s + hiding(s, -1e9)) * kept)(q, k, v)

    kept = generator("kept").integers(0, 2, (150, 150)).astype("f4")
    kept[3, 140] = factor
    tuned = checked(attention, *inputs(1, 150, 150), kept, target=WHERE_FASTER, tolerance=2e-5)
    assert skipping_of(TileGraph(Plan(kernels(tuned)[-1].body)))


def test_the_place_of_the_greatest_score_counts_from_the_first_key():
    def attention(q, k, v):
        scores = pnp.einsum("bqhd,bkhd->bhqk", q, k)
        scores = pnp.where(pnp.arange(150) >= 130, scores, -1e9)
        return pnp.einsum("bhqk,bkhd->bqhd", nn.softmax(scores), v), scores.argmax(-1)

    checked(attention, *map(np.round, inputs(1, 150, 150)), target=WHERE_FASTER, tolerance=2e-5)


def one_layer(x, weights):
    return written_out(by_hand)(*(x @ w for w in weights))


LONG_MODELS = {
    "a layer": lambda x, weights: one_layer(x, weights[0]),
    "a scan": lambda x, weights: lax.scan(lambda x, w: (one_layer(x, w), None), x, weights)[0],
    "one head": lambda x, w: nn.softmax(x[0, :, 0] @ w[0, 0] @ x[0, :, 1].T) @ x[0, :, 0],
}


@pytest.mark.cpu
@pytest.mark.parametrize("name", LONG_MODELS)
def test_a_pullback_outside_jit_keeps_no_scores(name):
    model, x = LONG_MODELS[name], inputs(1, 1024, 1024, heads=2)[0]
    weights = generator("layers").normal(size=(2, 3, 8, 8)).astype("f4") / 4
    result, pullback = plax.vjp(plax.jit(model), x, weights)
    assert max(y.size for y in plax.tree.leaves(pullback)) <= x.size
    together = plax.jit(lambda *args: plax.vjp(model, *args)[1](result))(x, weights)
    assert_close(pullback(result), list(map(np.asarray, together)), 2e-5)


@pytest.mark.cpu
def test_a_gradient_around_a_jitted_layer_stores_no_scores(monkeypatch):
    def loss(x, layer):
        return (layer(x * 2, [np.eye(8, dtype="f4")] * 3) ** 2).sum()

    x, prepared = inputs(1, 1024, 1024, heads=2)[0], []
    wanted = np.asarray(plax.jit(plax.grad(lambda x: loss(x, one_layer)))(x))
    monkeypatch.setattr(
        "lowering.pipeline.prepare", lambda *args: prepared.append(prepare(*args)) or prepared[-1]
    )
    assert_close(plax.grad(loss)(x, plax.jit(one_layer)), [wanted], 2e-5)
    assert max(map(largest_array, prepared)) == x.size


def test_a_bias_has_its_gradient_and_the_weights_can_be_returned():
    def attention(q, k, v, bias):
        weights = nn.softmax(pnp.einsum("bqhd,bkhd->bhqk", q, k) + bias)
        return pnp.einsum("bhqk,bkhd->bqhd", weights, v), weights

    def both(*args):
        return with_gradient(lambda *args: attention(*args)[0])(*args), attention(*args)[1]

    bias = generator("bias").normal(size=(4, 70, 70)).astype("f4")
    checked(both, *inputs(), bias, target=WHERE_FASTER, tolerance=2e-5)


def test_a_second_derivative():
    def penalty(q, k, v):
        return pnp.sum(plax.grad(lambda q: pnp.sum(in_the_library(q, k, v) ** 2))(q) ** 2)

    checked(plax.grad(penalty, (0, 1, 2)), *inputs(), target=WHERE_FASTER, tolerance=1e-4)


def test_bfloat16():
    tuned = checked(
        with_gradient(in_the_library),
        *inputs(dtype="bfloat16"),
        target=WHERE_FASTER,
        tolerance=2**-6,
    )
    assert largest_array(tuned) <= 70 * 70


@pytest.mark.parametrize("seed", range(24))
def test_products_with_their_axes_in_any_order(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abqrkde", rng.choice([1, 2, 3, 7, 19], 7), strict=True))
    q, k, v, out = ("".join(rng.permutation(list(x))) for x in ("abqrd", "abkd", "abke", "abqre"))
    scores = "".join(rng.permutation(list("abqrk"))) if seed % 3 == 0 else "abqrk"

    def function(queries, keys, values):
        weights = pnp.einsum(f"{q},{k}->{scores}", queries, keys)
        weights = weights - lax.stop_gradient(weights.max(scores.index("k"), keepdims=True))
        return pnp.einsum(f"{scores},{v}->{out}", weights, values)

    arrays = [rng.integers(-2, 3, [sizes[i] for i in x]).astype("f4") for x in (q, k, v)]
    checked(with_gradient(function), *arrays, target=EVERYWHERE)
