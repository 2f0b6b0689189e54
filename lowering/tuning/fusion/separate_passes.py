"""Keeping attention's scores out of the residuals, where the two passes are compiled apart.

Outside `jit`, the derivative of a jitted function is two programs, and all that the first keeps for
the second is stored. So a function with long attention is checkpointed. It keeps the results of its
dense layers and convolutions, and the second program makes the scores again, inside its kernels.
"""

from collections.abc import Iterator
from typing import Literal

from lowering.kernels.tiles.domain import Domain
from lowering.runtime.client import default_device
from lowering.target import Target, target_for
from lowering.tuning.fusion.attention import LONG, attention_products, is_long
from lowering.tuning.graph import Graph
from txpr.builder import Builder, bind_all, plain_types
from txpr.passes.inline import inline
from txpr.passes.simplify import simplify
from txpr.tape import Op, Tape, cached_on_tape


def without_saved_scores(tape: Tape) -> Tape:
    """`tape`, with a checkpoint inside each call of a function that has long attention."""
    ops = [_checkpointed(op) for op in tape.ops]
    is_same = all(new is old for new, old in zip(ops, tape.ops, strict=True))
    return tape if is_same else Tape(tape.name, tape.inputs, ops, tape.outputs)


def _checkpointed(op: Op) -> Op:
    if not (op.primitive.is_plain_call and _has_large_product(op.body)):
        return op
    target = target_for(default_device().platform)
    body = _in_checkpoint(op.body, target) if target.has_kernels else False
    return op._replace(regions=(body,)) if body else op


@cached_on_tape
def _has_large_product(tape: Tape) -> bool:
    """A quick test, which spares most functions a closer look."""
    return any(
        op.results[0].type.size >= LONG**2
        if op.name == "dot_general"
        else any(map(_has_large_product, op.tapes))
        for op in tape.ops
    )


@cached_on_tape
def _in_checkpoint(body: Tape, target: Target) -> Tape | Literal[False]:
    with plain_types():
        scores = list(filter(is_long, _scores(simplify(inline(body)), target)))
    if not scores:
        return False
    saves: tuple[tuple[str, ...], ...] = (("primitive", "conv"),)
    if all(x.matrices > 1 for x in scores):  # those of one head alone look like a dense layer
        saves += (("unbatched_dot",),)
    with Builder(body.name) as builder:
        inputs = [builder.input(x.type, x.name) for x in body.inputs]
        results = bind_all("checkpoint", inputs, (body,), saves=saves, prevent_cse=False)
        return builder.finish(results)


def _scores(tape: Tape, target: Target) -> Iterator[Domain]:
    """The stacks of scores in `tape` and in its regions."""
    yield from (x.domain for x in attention_products(Graph(tape, target)).values())
    for op in tape.ops:
        for region in op.tapes:
            yield from _scores(region, target)
