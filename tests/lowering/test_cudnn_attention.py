"""Attention for cuDNN: what is recognised, its values on a model of the kernels, and the calls."""

import functools
import types

import jax
import ml_dtypes
import numpy as np
import pytest

import plax
import plax.numpy as xp
import txpr
from lowering import pipeline
from lowering import target as targets
from lowering.pipeline import prepare
from lowering.target import Target, target_for
from plax import lax, nn
from tests.calls_of_jax import custom_calls, text_of_jax
from tests.emitted import calls_in, lowered, run_as, run_with_models
from tests.support import assert_same, generator, sample

CUDNN = Target("cuda", has_fused_attention=True)
LENGTH, DEPTH = 64, 8
LOWEST = float(ml_dtypes.finfo(ml_dtypes.bfloat16).min)
POSITIONS = np.arange(LENGTH)
LOWER = np.tri(LENGTH, dtype=bool)


def operands(
    name="", dtype="bf16", batch=2, queries=LENGTH, keys=LENGTH, heads=2, groups=2, depth=DEPTH
):
    """q, k, v, a cotangent, and a mask in which some queries see no key."""
    rng = generator(name)
    shapes = [(queries, heads), (keys, groups), (keys, groups), (queries, heads)]
    arrays = [sample(f"{dtype}[{batch},{n},{h},{depth}]", rng) for n, h in shapes]
    mask = rng.random((batch, 1, queries, keys)) < 0.5
    mask[:, :, 3] = False
    return [*arrays, mask]


def with_gradient(attend, px=plax):
    def both(q, k, v, cotangent, mask):
        out, pull = px.vjp(lambda *x: attend(*x, mask), q, k, v)
        return out, pull(cotangent)

    return both


def library(px=plax, **options):
    return lambda q, k, v, mask: px.nn.dot_product_attention(q, k, v, **options)


def by_hand(logits=lambda s, mask: s, softmax=nn.softmax):
    def attend(q, k, v, mask):
        q, k, v = (x.transpose(0, 2, 1, 3) for x in (q, k, v))
        weights = softmax(logits(q @ k.mT / 3, mask))
        return (weights.astype(v.dtype) @ v).transpose(0, 2, 1, 3)

    return attend


def plain_softmax(s):
    e = xp.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def with_scaled_queries(q, k, v, mask):
    """As Flax writes it, with a causal mask of floats for each example."""
    at = xp.broadcast_to(xp.arange(LENGTH), q.shape[:2])
    causal = (at[:, None, :, None] >= at[:, None, None, :]).astype("float32")
    s = xp.where(causal, xp.einsum("...qhd,...khd->...hqk", q / 3, k), xp.finfo(q.dtype).min)
    return xp.einsum("...hqk,...khd->...qhd", nn.softmax(s), v)


def head_by_head(q, k, v, mask):
    """As Equinox writes it."""
    one = plax.vmap(lambda q, k, v: nn.softmax(xp.einsum("sd,Sd->sS", q, k)) @ v, 1, 1)
    return plax.vmap(one)(q, k, v)


def keys_first(q, k, v, mask):
    weights = nn.softmax(xp.einsum("bsnh,btnh->bnst", k, q), axis=2)
    return xp.einsum("bsnh,bnst->btnh", v, weights)


def masked(q, k, v, mask):
    return nn.dot_product_attention(q, k, v, mask=mask)


def padded(q, k, v, mask):
    lengths = mask[:, 0, 0].sum(-1)
    if k.dtype != "float32":  # which gives the expected values
        k = xp.where(POSITIONS[:, None, None] < lengths[:, None, None, None], k, np.nan)
    return nn.dot_product_attention(
        q, k, v, key_value_seq_lengths=lengths, query_seq_lengths=lengths
    )


def repeated_keys(q, k, v, mask):
    return by_hand()(q, xp.repeat(k, 2, 2), xp.repeat(v, 2, 2), mask)


def twice(q, k, v, mask):
    first = library(is_causal=True)(q, k, v, mask)
    return library(is_causal=True)(first, first, v, mask)


def scanned(layer):
    def attend(q, k, v, mask):
        def step(x, shift):
            return layer(x, k + shift, v - shift, mask), None

        return lax.scan(step, q, xp.array([0, 0.5], q.dtype))[0]

    return attend


def with_window_before(enclose):
    """A window and a fill that are made outside what `enclose` makes of a layer."""

    def attend(q, k, v, mask):
        window = xp.tri(LENGTH) * (POSITIONS[:, None] - POSITIONS < 9)
        fill = xp.asarray(np.array(LOWEST, q.dtype))
        return enclose(by_hand(lambda s, mask: xp.where(mask > 0, s, fill)))(q, k, v, window)

    return attend


def with_lengths_before_scan(q, k, v, mask):
    layer = library(is_causal=True, key_value_seq_lengths=mask[:, 0, 0].sum(-1))
    return scanned(layer)(q, k, v, mask)


def biased(make, **options):
    """Attention with the bias that `make` gives for the mask and a table for each head."""

    def attend(q, k, v, mask):
        table = 3 * lax.stop_gradient(q[0, :, :, 0].T[:, :, None] * k[0, :, :, 1].T[:, None])
        return nn.dot_product_attention(q, k, v, make(mask, table).astype(q.dtype), **options)

    return attend


def with_learned_bias(uses_mask):
    """The bias is made of the queries, whose gradient therefore has the bias's in it."""

    def attend(q, k, v, mask):
        bias = q[0, :, :, 0].T[:, :, None] * q[1, :, :, 1].T[:, None]
        return nn.dot_product_attention(q, k, v, bias, mask if uses_mask else None)

    return attend


def bias_after_mask(s, mask):
    return xp.where(LOWER, s, -1e9) + xp.where(mask | (POSITIONS == 0), 0, -1e9).astype(s.dtype)


# Each has a function, the kind of mask that cuDNN gets, and sizes.
FUSED = {
    "plain": (library(), "NO_MASK", {}),
    "float16": (library(scale=0.7), "NO_MASK", {"dtype": "f16"}),
    "causal": (library(is_causal=True), "CAUSAL", {}),
    "window": (library(is_causal=True, local_window_size=9), "CAUSAL", {}),
    "two-sided window": (library(local_window_size=(9, 2)), "Bias", {}),
    "causal over more keys": (library(is_causal=True), "Bias", {"keys": 66}),
    "grouped": (library(is_causal=True), "CAUSAL", {"heads": 4}),
    "one head of keys": (library(), "NO_MASK", {"groups": 1, "queries": 66}),
    "one example, one head": (library(), "NO_MASK", {"batch": 1, "heads": 1, "groups": 1}),
    "masked": (masked, "Bias", {"heads": 4}),
    "padded with NaN": (padded, "Bias", {}),
    "bias": (biased(lambda mask, table: table), "Bias", {}),
    "bias and a causal mask": (biased(lambda mask, table: table, is_causal=True), "Bias", {}),
    "bias that leaves keys out": (biased(lambda mask, table: xp.where(mask, table, -np.inf)), "Bias", {}),
    "bias of low rows": (biased(lambda mask, table: xp.where(mask, 0, -1e4)), "Bias", {}),
    "bias after a mask": (by_hand(bias_after_mask), "Bias", {}),
    "bias in a scan": (scanned(biased(lambda mask, table: mask[:1])), "Bias", {}),
    "learned bias": (with_learned_bias(False), "Bias", {}),
    "learned bias and a mask": (with_learned_bias(True), "Bias", {}),
    "by hand": (by_hand(), "NO_MASK", {}),
    "own softmax": (by_hand(lambda s, _: xp.where(xp.tri(LENGTH) == 0, -np.inf, s), plain_softmax), "CAUSAL", {}),
    "constant mask": (by_hand(lambda s, _: xp.where(LOWER, s.astype("float32"), -1e9)), "CAUSAL", {}),
    "added mask": (by_hand(lambda s, _: s + xp.where(LOWER, 0, -1e9).astype(s.dtype)), "CAUSAL", {}),
    "nearly causal": (by_hand(lambda s, _: xp.where(LOWER ^ np.eye(LENGTH, k=40, dtype=bool), s, LOWEST)), "Bias", {}),
    "NumPy's numbers": (by_hand(lambda s, _: xp.where(LOWER, s / xp.sqrt(np.float32(2)), np.float32(-1e30))), "CAUSAL", {}),
    "scaled weights": (by_hand(softmax=lambda s: nn.softmax(s) * 0.5), "NO_MASK", {}),
    "scaled queries": (with_scaled_queries, "CAUSAL", {}),
    "head by head": (head_by_head, "NO_MASK", {}),
    "keys first": (keys_first, "NO_MASK", {"keys": 72}),
    "repeated keys": (repeated_keys, "NO_MASK", {"heads": 4}),
    "two layers": (twice, "CAUSAL", {}),
    "checkpoint": (plax.checkpoint(library(is_causal=True)), "CAUSAL", {}),
    "scan": (scanned(library(is_causal=True)), "CAUSAL", {}),
    "scan with a mask": (scanned(masked), "Bias", {}),
    "window before a scan": (with_window_before(scanned), "CAUSAL", {}),
    "window before a checkpoint": (with_window_before(plax.checkpoint), "CAUSAL", {}),
    "window before both": (with_window_before(lambda f: scanned(plax.checkpoint(f))), "CAUSAL", {}),
    "mask before both": (scanned(plax.checkpoint(masked)), "Bias", {}),
    "scan with lengths": (with_lengths_before_scan, "Bias", {}),
    "scan by hand": (scanned(by_hand()), "NO_MASK", {}),
    "scan of Flax's": (scanned(with_scaled_queries), "CAUSAL", {}),
    "scan of an own softmax": (scanned(by_hand(softmax=plain_softmax)), "NO_MASK", {}),
}  # fmt: skip


def exactly(function, arrays):
    """The results in float32, of which those in 16 bits may differ by some roundings."""
    return function(*(x if x.dtype == bool else x.astype("f4") for x in arrays))


def assert_near(got, want):
    for x, y in zip(plax.tree.leaves(got), map(np.asarray, plax.tree.leaves(want)), strict=True):
        np.testing.assert_allclose(x.astype("f4"), y, 0, 0.03 * np.nanmax(abs(y)))


@pytest.mark.parametrize("name", FUSED)
def test_attention_and_its_gradient_leave_no_product_and_keep_their_values(name):
    attend, mask, sizes = FUSED[name]
    function, arrays = with_gradient(attend), operands(name, **sizes)
    text = lowered(CUDNN, function, *arrays).text
    assert "dot_general" not in text and mask in text and ("Bias" in text) == (mask == "Bias")
    assert_near(run_as(CUDNN, function, *arrays), exactly(function, arrays))


@pytest.mark.parametrize("name", ["window", "masked"])
def test_the_tuned_tape_means_the_same_without_cudnn(name):
    attend, _, sizes = FUSED[name]
    function, arrays = with_gradient(attend), operands(name, **sizes)
    tuned = prepare(plax.make_tape(function)(*arrays), CUDNN)
    txpr.verify(tuned)
    assert txpr.parse(str(tuned)) == tuned and "fused_attention" in str(tuned)
    assert_near(txpr.interpret(tuned, *arrays), exactly(function, arrays))


@pytest.mark.parametrize("wanted", [0, 1, 2])
def test_one_gradient_alone_of_a_plain_sum(wanted):
    def gradient(q, k, v):
        return plax.grad(lambda *x: (nn.dot_product_attention(*x) * q).sum(), wanted)(q, k, v)

    arrays = operands()[:3]
    assert_near(run_as(CUDNN, gradient, *arrays), exactly(gradient, arrays))


@pytest.mark.parametrize("fill", [-1e9, LOWEST])
def test_a_query_whose_bias_leaves_every_key_out_gets_the_mean(fill):
    function, arrays = with_gradient(biased(lambda mask, _: xp.where(mask, 0, fill))), operands()
    out, _, _, dv = run_as(CUDNN, function, *arrays)
    expected, (_, _, expected_dv) = exactly(function, arrays)
    assert_near([out, dv, out[:, 3]], [expected, expected_dv, arrays[2].astype("f4").mean(1)])


@pytest.mark.parametrize(
    "logits",
    [
        lambda s, mask: xp.where(mask, s, -np.inf),
        lambda s, mask: s + xp.where(mask, 0, -np.inf).astype(s.dtype),
    ],
    ids=["mask", "bias"],
)
def test_a_row_of_minus_infinity_stays_nan(logits):
    attend, (q, k, v, _, mask) = by_hand(logits), operands()
    assert calls_in(lowered(CUDNN, attend, q, k, v, mask).text)
    (out,) = run_as(CUDNN, attend, q, k, v, mask)
    assert np.isnan(out[:, 3]).all()
    assert_near(out, exactly(attend, [q, k, v, mask]))


def with_weights(q, k, v, mask):
    weights = nn.softmax(xp.einsum("btnh,bsnh->bnts", q, k))
    return xp.einsum("bnts,bsnh->btnh", weights, v) + weights[0, 0, 0, 0]


def second_derivative(q, k, v, mask):
    return plax.grad(lambda q: (nn.dot_product_attention(q, k, v) ** 2).sum())(q)


def precise(q, k, v, mask):
    with plax.default_matmul_precision("highest"):
        return by_hand()(q, k, v, mask)


DECLINED = {
    "float32 bias": (lambda q, k, v, mask: nn.dot_product_attention(q, k, v, mask * 0.1), {}, "to be rounded"),
    "scaled bias": (by_hand(lambda s, mask: (s + mask) * 0.3), {}, "to be rounded"),
    "two biases": (by_hand(lambda s, mask: s + mask + ~mask), {}, "several biases"),
    "mild fill": (by_hand(lambda s, _: xp.where(LOWER, s, -5)), {}, "more than a fixed scale"),
    "mild added mask": (by_hand(lambda s, _: s - 5 * (~LOWER).astype(s.dtype)), {}, "more than a fixed scale"),
    "capped logits": (by_hand(lambda s, _: xp.tanh(s)), {}, "more than a fixed scale"),
    "dropout": (by_hand(softmax=lambda s: xp.where(LOWER.T, nn.softmax(s), 0)), {}, "as with dropout"),
    "zeros for no key": (lambda q, k, v, mask: by_hand(softmax=lambda s: nn.softmax(s, where=mask))(q, k, v, mask), {}, "masked again"),
    "float16 mask": (masked, {"dtype": "f16"}, "float16 cannot hold"),
    "odd length": (masked, {"keys": 65}, "odd number"),
    "short": (library(), {"queries": 8}, "under 64"),
    "deep": (library(), {"depth": 136}, "multiple of 8 up to 128"),
    "uneven depth": (library(), {"depth": 12}, "multiple of 8"),
    "weights in use": (with_weights, {}, ""),
    "second derivative": (second_derivative, {}, ""),
    "precision": (precise, {}, "precision"),
    "float32": (library(), {"dtype": "f32"}, None),
}  # fmt: skip


@pytest.mark.parametrize("name", DECLINED)
def test_what_cudnn_might_not_do_rightly_is_left_with_a_reason(name):
    (attend, sizes, reason), log = DECLINED[name], []
    tape = plax.make_tape(with_gradient(attend))(*operands(name, **sizes))
    assert "fused_attention" not in str(prepare(tape, CUDNN, log=log))
    reasons = [x.reason for x in log if x.rewrite == "cudnn_attention"]
    assert not reasons if reason is None else reason in reasons[0]


@pytest.mark.parametrize(
    ("shape", "mask", "reason"),
    [
        ((2**16, 64, 2, 8), None, "over 65,535 examples"),
        ((2, 64, 2**16, 8), None, "over 65,535 examples or heads"),
        ((2**8, 2**10, 2**6, 2**7), None, "2**31 elements"),
        ((2, 2**15, 2, 8), (2, 1, 1, 2**15), "2**31 elements"),
    ],
)
def test_what_is_too_large_for_the_kernels_is_left(shape, mask, reason):
    q, log = plax.ShapeDtypeStruct(shape, "bfloat16"), []
    tape = plax.make_tape(masked)(q, q, q, mask and plax.ShapeDtypeStruct(mask, bool))
    assert "fused_attention" not in str(prepare(tape, CUDNN, log=log))
    assert any(reason in x.reason for x in log)


@pytest.mark.cpu
def test_a_program_that_cudnn_refuses_runs_without_it(monkeypatch):
    """The CPU has no such calls, so its compiler refuses them as cuDNN might."""

    def emit(tape, platform, *how, emit=pipeline.emit, **options):
        return emit(tape, "cuda" if "fused_attention" in str(tape) else platform, *how, **options)

    function, arrays = with_gradient(scanned(masked)), operands()
    expected = exactly(function, arrays)
    monkeypatch.setattr(pipeline, "target_for", lambda *_: CUDNN)
    monkeypatch.setattr(pipeline, "emit", emit)
    jitted = plax.jit(function)
    with pytest.warns(UserWarning, match="compiles only without cuDNN's fused attention"):
        jitted(*arrays)
    assert_near(jitted(*arrays), expected)


@pytest.fixture
def cudnn_of_jax(monkeypatch):
    monkeypatch.setattr(
        "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91100
    )


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"scale": 0.25}, {"dtype": "f16", "queries": 66}),
        ({"scale": 0.5, "is_causal": True}, {"heads": 4}),
        ({"scale": 0.5, "is_causal": True, "local_window_size": (9, 0)}, {}),
        ({"scale": 0.5, "mask": ...}, {"keys": 66}),
    ],
    ids=["plain", "causal", "window", "masked"],
)
def test_the_calls_are_jaxs_and_give_the_same(options, sizes, is_trained, cudnn_of_jax):
    def function(px):
        def attend(q, k, v, mask):
            given = {name: mask if x is ... else x for name, x in options.items()}
            return px.nn.dot_product_attention(q, k, v, **given, implementation="cudnn")

        both = with_gradient(attend, px)
        return both if is_trained else lambda q, k, v, _, mask: attend(q, k, v, mask)

    arrays = operands(**sizes)
    arrays[-1][..., 0] = True  # JAX's gradient is wrong for a query that sees no key
    theirs = text_of_jax("cuda", function(jax), *arrays)
    assert len(custom_calls(theirs)) == (2 if is_trained else 1)
    assert custom_calls(lowered(CUDNN, function(plax), *arrays).text) == custom_calls(theirs)
    assert_same(run_as(CUDNN, function(plax), *arrays), run_with_models(theirs, *arrays))


def test_the_gradient_of_a_bias_is_asked_for_as_jax_does(cudnn_of_jax):
    def function(px):
        def both(q, k, v, cotangent, bias):
            attend = functools.partial(
                px.nn.dot_product_attention, scale=0.5, implementation="cudnn"
            )
            out, pull = px.vjp(attend, q, k, v, bias)
            return out, pull(cotangent)

        return both

    arrays = *operands()[:4], sample(f"bf16[1,2,{LENGTH},{LENGTH}]", generator("bias"))
    theirs = text_of_jax("cuda", function(jax), *arrays)
    assert custom_calls(lowered(CUDNN, function(plax), *arrays).text) == custom_calls(theirs)
    assert_same(run_as(CUDNN, function(plax), *arrays), run_with_models(theirs, *arrays))


@pytest.mark.parametrize(
    ("capabilities", "cudnn", "is_fused"),
    [(["8.0", "12.0"], 91100, True), (["9.0", "7.5"], 91500, False), (["9.0"], 91002, False), ([], 91100, False)],
)  # fmt: skip
def test_it_takes_recent_gpus_and_a_recent_cudnn(capabilities, cudnn, is_fused, monkeypatch):
    gpus = [types.SimpleNamespace(compute_capability=x) for x in capabilities]
    started = types.SimpleNamespace(platform_version="PJRT C API\ncuda 12090", devices=lambda: gpus)
    monkeypatch.setattr(targets.client, "started", lambda: [started])
    monkeypatch.setattr(targets.gpu_libraries, "version_of", {"cudnn": cudnn}.get)
    assert target_for("cuda").has_fused_attention == is_fused


def test_a_program_that_xla_partitions_has_no_call_of_cudnn():
    target = Target("cuda", is_partitioned=True, has_fused_attention=True)
    assert not calls_in(lowered(target, with_gradient(library()), *operands(), count=2).text)


def widened(q, k, v, mask):
    return by_hand()(q.astype("float32"), k.astype("float32"), v, mask)


@pytest.mark.parametrize(
    ("attend", "dtype", "wide"),
    [(DECLINED["float32 bias"][0], "bf16", 0), (masked, "f16", 2), (widened, "bf16", 3)],
)
def test_without_cudnn_the_gradient_of_bfloat16_is_multiplied_in_bfloat16(attend, dtype, wide):
    function, arrays = with_gradient(attend), operands(dtype=dtype)
    tuned = prepare(plax.make_tape(function)(*arrays), Target("cuda"))
    assert (
        sum(op.name == "dot_general" and op.operands[0].dtype == "f4" for op in tuned.ops) == wide
    )
    assert_near(txpr.interpret(tuned, *arrays), exactly(function, arrays))
