"""Recording `fused_attention`, with a body that says what cuDNN's kernel computes.

The operands are `q[B,T,N,H]`, `k[B,S,K,H]`, `v[B,S,K,H]`, and perhaps a bias that broadcasts to
`[B,N,T,S]`. Each `N / K` neighbouring heads of `q` share one of `k` and `v`.
"""

from typing import NamedTuple

from txpr.builder import bind, bind_all, build, current
from txpr.compose import broadcast, convert, iota, reshape, select, total, transpose, unreduce
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import F32, I32
from txpr.values import Value


class Options(NamedTuple):
    """The parameters of `fused_attention` that its two passes share."""

    scale: float
    is_causal: bool
    window: int


def forward(operands: Values, options: Options, is_trained: bool) -> tuple[Value, ...]:
    """The result. If it `is_trained`, also each query's `logsumexp`, as `[B,N,T]`."""

    def body(q: Value, k: Value, v: Value, *bias: Value) -> list[Value]:
        logits = _logits(q, k, bias, options)
        peak = bind("reduce_max", logits, axes=(3,))
        sums = total(bind("exp", logits - unreduce(peak, logits.shape, (3,))), [3])
        statistics = peak + bind("log", sums)
        out = _mixed(_weights(logits, statistics), v, over=3)
        return [out, statistics] if is_trained else [out]

    tape = build("attention", [x.type for x in operands], body, current().source)
    return bind_all("fused_attention", operands, (tape,), **options._asdict())


def backward(operands: Values, *rest: Value, options: Options, count: int) -> tuple[Value, ...]:
    """The gradients by the first `count` operands, given `forward`'s results and a cotangent."""

    def body(q: Value, k: Value, v: Value, *others: Value) -> list[Value]:
        *bias, out, statistics, dout = others
        weights = _weights(_logits(q, k, bias, options), statistics)
        means = transpose(total(convert(out, F32) * convert(dout, F32), [3]), (0, 2, 1))
        dscores = weights * (_products(dout, v) - unreduce(means, weights.shape, (3,)))
        dbias = [_summed_to(dscores, x) for x in bias[: count - 3]]
        dscores *= float(options.scale)
        dk, dv = (
            _by_group(_mixed(*pair, over=2, wide=True), k)
            for pair in ((dscores, q), (weights, dout))
        )
        return [_mixed(dscores, k, over=3), dk, dv, *dbias]

    operands = [*operands, *rest]
    tape = build("attention_gradient", [x.type for x in operands], body, current().source)
    return bind_all("fused_attention", operands, (tape,), is_backward=True, **options._asdict())


def unfused(tape: Tape) -> Tape:
    """`tape` with the body of each `fused_attention` in its place, or itself if it has none."""

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        return current().replay(op.body, operands) if op.name == "fused_attention" else None

    return rewrite(tape, rule, unfused)


def _for_heads(x: Value, heads: int) -> Value:
    """Keys or values, repeated for each of the `heads` of the queries."""
    batch, length, groups, depth = x.shape
    repeated = broadcast(x, (batch, length, groups, heads // groups, depth), (0, 1, 2, 4))
    return reshape(repeated, (batch, length, heads, depth))


def _by_group(x: Value, like: Value) -> Value:
    """The transpose of `_for_heads`."""
    batch, length, groups, depth = like.shape
    apart = reshape(x, (batch, length, groups, x.shape[2] // groups, depth))
    return convert(total(apart, [3]), like.dtype)


def _summed_to(x: Value, like: Value) -> Value:
    """The transpose of broadcasting `like` along its axes of size 1."""
    summed = total(x, [axis for axis, size in enumerate(like.shape) if size == 1])
    return convert(reshape(summed, like.shape), like.dtype)


def _products(q: Value, k: Value) -> Value:
    axes = {"contracting": ((3,), (3,)), "batch": ((0, 2), (0, 2))}
    return bind("dot_general", q, _for_heads(k, q.shape[2]), **axes, dtype=F32)


def _logits(q: Value, k: Value, bias: Values, options: Options) -> Value:
    logits = _products(q, k) * float(options.scale)
    for x in bias:
        logits += broadcast(convert(x, F32), logits.shape, range(4))
    if not options.is_causal:
        return logits
    behind = iota(logits.shape, 2, I32) - iota(logits.shape, 3, I32)
    return select((behind >= 0) & (behind < (options.window or k.shape[1])), logits, -float("inf"))


def _weights(logits: Value, statistics: Value) -> Value:
    return bind("exp", logits - unreduce(statistics, logits.shape, (3,)))


def _mixed(scores: Value, x: Value, over: int, wide: bool = False) -> Value:
    """The sum of the rows of `x` along the axis `over` of the `scores`, which are rounded first."""
    axes = {"contracting": ((over,), (1,)), "batch": ((0, 1), (0, 2))}
    x = _for_heads(x, scores.shape[1])
    mixed = bind("dot_general", convert(scores, x.dtype), x, **axes, dtype=F32 if wide else None)
    return transpose(mixed, (0, 2, 1, 3))
