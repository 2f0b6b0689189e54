"""Batch a tape in chunks, one after another, so that its scratch memory is that of one chunk."""

from typing import NamedTuple

from txpr.builder import Builder, bind, bind_all, build, current
from txpr.compose import concatenate, reshape, slice_axis
from txpr.lists import chosen, merge, others, split_list, spread
from txpr.passes.batch import batch
from txpr.passes.inline import without_calls
from txpr.primitive import Values
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import ArrayType, Flags, counter_dtype
from txpr.values import Fixed, Literal, Value


@cached_on_tape
def batch_in_chunks(tape: Tape, size: int, batched: Flags, chunk: int) -> tuple[Tape, Flags]:
    """As `batch`. What is the same for the whole batch is still done once."""
    if size <= chunk:
        return batch(tape, size, batched)
    tape = without_calls(tape)
    once, each, varies = _separate(tape, batched)
    mapped = (False,) * len(once.outputs) + (True,) * sum(batched)
    # An operation may give a result that is the same for all beside one that is not.
    differs = batch(each, chunk, mapped)[1]

    with Builder(f"vmap_{tape.name}") as builder:
        inputs = [
            builder.input(x.type.stacked(size) if is_batched else x.type, x.name)
            for x, is_batched in zip(tape.inputs, batched, strict=True)
        ]
        shared = builder.replay(once, others(inputs, batched))
        chunks = _Chunks(each, mapped, size, chunk)
        operands = [*shared, *chosen(inputs, batched)]
        forms = tuple(
            build(tape.name, [x.type for x in operands], f)
            for f in (chunks.stacked, chunks.in_place)
        )
        stacks = bind_all("call_as", operands, forms)
        ys = [
            y if has else reshape(slice_axis(y, 0, 1, 0), y.shape[1:])
            for y, has in zip(stacks, differs, strict=True)
        ]
        known = dict(zip(once.outputs, shared, strict=True))
        fixed = [known.get(x, x) for x in others(tape.outputs, varies)]
        return builder.finish(merge(varies, ys, fixed)), tuple(spread(varies, differs, False))


class _Chunks(NamedTuple):
    """Two ways to run the tape `each` over all whole chunks, and then over the remainder."""

    each: Tape
    mapped: Flags
    size: int
    chunk: int

    def _for(self, count: int) -> Tape:
        return batch(self.each, count, self.mapped, (True,) * len(self.each.outputs))[0]

    def _rest(self, shared: Values, xs: Values) -> list[Value]:
        left = self.size % self.chunk
        rows = [slice_axis(x, self.size - left, self.size, 0) for x in xs]
        return current().replay(self._for(left), [*shared, *rows])

    def stacked(self, *operands: Value) -> Values:
        """A `scan` over the chunks. Its transpose is cheap, but it copies operands and results."""
        shared, xs = split_list(operands, self.mapped.count(False))
        count, whole = self.size // self.chunk, self.size - self.size % self.chunk
        rows = [reshape(slice_axis(x, 0, whole, 0), (count, self.chunk, *x.shape[1:])) for x in xs]
        params = {"length": count, "shared": len(shared), "carried": 0}
        stacks = bind_all("scan", [*shared, *rows], (self._for(self.chunk),), **params)
        ys = [reshape(y, (whole, *y.shape[2:])) for y in stacks]
        if whole == self.size:
            return ys
        return [concatenate(pair, 0) for pair in zip(ys, self._rest(shared, xs), strict=True)]

    def in_place(self, *operands: Value) -> Values:
        """A loop that reads each chunk where it lies, and writes its results into place."""
        shared, xs = split_list(operands, self.mapped.count(False))
        counter = ArrayType((), counter_dtype(self.size))

        def corner(start: Value, x: Value) -> list[Value]:
            return [start, *[Literal(counter, 0)] * (x.ndim - 1)]

        def written(ys: Values, parts: Values, start: Value) -> list[Value]:
            pairs = zip(ys, parts, strict=True)
            return [bind("dynamic_update_slice", y, part, *corner(start, y)) for y, part in pairs]

        def step(*values: Value) -> Values:
            fixed, whole, (start,), ys = split_list(values, len(shared), len(xs), 1)
            rows = [
                bind("dynamic_slice", x, *corner(start, x), sizes=(self.chunk, *x.shape[1:]))
                for x in whole
            ]
            parts = current().replay(self._for(self.chunk), [*fixed, *rows])
            return [start + self.chunk, *written(ys, parts, start)]

        carry = [
            Literal(counter, 0),
            *(Literal(y.type.stacked(self.size), 0) for y in self.each.outputs),
        ]
        body = build(self.each.name, [x.type for x in (*operands, *carry)], step)
        params = {"length": self.size // self.chunk, "shared": len(operands), "carried": len(carry)}
        start, *ys = bind_all("scan", [*operands, *carry], (body,), **params)
        return written(ys, self._rest(shared, xs), start) if self.size % self.chunk else ys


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
