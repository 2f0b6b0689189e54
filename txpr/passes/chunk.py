"""Batch a tape in chunks, one after another, so that its scratch memory is that of one chunk."""

from txpr.builder import Builder, bind_all
from txpr.compose import concatenate, reshape, slice_axis
from txpr.lists import chosen, merge, others
from txpr.passes.batch import batch
from txpr.tape import Op, Tape, kept_on_tape
from txpr.types import Flags
from txpr.values import Fixed, Value


@kept_on_tape
def batch_in_chunks(tape: Tape, size: int, batched: Flags, chunk: int) -> tuple[Tape, Flags]:
    """As `batch`. What is the same for the whole batch is still done once."""
    if size <= chunk:
        return batch(tape, size, batched)
    once, each, varies = _separate(tape, batched)
    mapped = (False,) * len(once.outputs) + (True,) * sum(batched)
    # An operation may give a result that is the same for all beside one that is not.
    differs = batch(each, chunk, mapped)[1]
    count, whole = size // chunk, size - size % chunk

    with Builder(f"vmap_{tape.name}") as builder:
        inputs = [
            builder.input(x.type.stacked(size) if is_batched else x.type, x.name)
            for x, is_batched in zip(tape.inputs, batched, strict=True)
        ]
        shared, xs = builder.replay(once, others(inputs, batched)), chosen(inputs, batched)
        rows = [reshape(slice_axis(x, 0, whole, 0), (count, chunk, *x.shape[1:])) for x in xs]
        body = batch(each, chunk, mapped)[0]
        stacks = bind_all(
            "scan", [*shared, *rows], (body,), length=count, shared=len(shared), carried=0
        )
        same = [reshape(slice_axis(y, 0, 1, 0), y.shape[1:]) for y in others(stacks, differs)]
        ys = [reshape(y, (whole, *y.shape[2:])) for y in chosen(stacks, differs)]
        if whole < size:
            last = batch(each, size - whole, mapped)[0]
            rest = builder.replay(last, [*shared, *(slice_axis(x, whole, size, 0) for x in xs)])
            ys = [concatenate(pair, 0) for pair in zip(ys, chosen(rest, differs), strict=True)]
        known = dict(zip(once.outputs, shared, strict=True))
        fixed = [known.get(x, x) for x in others(tape.outputs, varies)]
        outputs = merge(varies, merge(differs, ys, same), fixed)
        return builder.finish(outputs), tuple(merge(varies, differs, [False] * len(fixed)))


def _separate(tape: Tape, batched: Flags) -> tuple[Tape, Tape, Flags]:
    """What no batched input reaches, the rest, and which outputs come from the rest.

    The second tape takes the outputs of the first, and then the batched inputs.
    """
    varying = set(chosen(tape.inputs, batched))
    once: list[Op] = []
    each: list[Op] = []
    for op in tape.ops:
        if varying.isdisjoint(op.operands):
            once.append(op)
        else:
            each.append(op)
            varying.update(op.results)
    read: list[Value] = [*(x for op in each for x in op.operands), *tape.outputs]
    shared = [x for x in dict.fromkeys(read) if x not in varying and not isinstance(x, Fixed)]
    varies = tuple(x in varying for x in tape.outputs)
    inputs = [*shared, *chosen(tape.inputs, batched)]
    return (
        Tape(tape.name, others(tape.inputs, batched), once, shared),
        Tape(tape.name, inputs, each, chosen(tape.outputs, varies)),
        varies,
    )
