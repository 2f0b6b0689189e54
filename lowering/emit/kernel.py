"""Calling plax's own kernels."""

from collections.abc import Sequence

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.native_call import InSlab, PlacedCall, native_call
from lowering.emit.rows import Row
from lowering.kernels.library import has_kernels
from lowering.kernels.plan import plan_for
from lowering.kernels.slab import OUTSIDE, Slab
from lowering.legalize.algebra import as_written
from txpr.cost import total_flops
from txpr.primitives.dot import Pairs
from txpr.tape import Op
from txpr.types import DTYPES, ArrayType

_ADDRESS = ArrayType((), DTYPES["u64"])
# A shorter program is done about as soon as another thread could have started it.
_MIN_ASYNCHRONOUS_FLOPS = 2**24


def can_run_kernels(emitter: Emitter) -> bool:
    # XLA's partitioner would gather the operands of a call that it cannot see into.
    return emitter.unit.platform == "cpu" and not emitter.is_automatic and has_kernels()


def in_slab(emitter: Emitter, slab: Slab, inputs: Sequence[Ssa]) -> list[Ssa]:
    """Write the slab's tape. Its address passes from kernel to kernel, which puts them in order."""
    (emitter.slab,) = native_call(
        emitter, "take_slab", [], [_ADDRESS], {"plan": [slab.size]}, has_effect=True
    )
    outputs = emitter.tape(slab.tape, inputs)
    native_call(emitter, "return_slab", [emitter.slab], [], {"plan": [0]}, has_effect=True)
    return outputs


@lowering_rule("kernel")
def _kernel(
    emitter: Emitter,
    op: Op,
    *operands: Ssa,
    name: str,
    overwrites: Pairs,
    offsets: Sequence[int] = (),
) -> list[Ssa]:
    plan = plan_for(name, op.body) if can_run_kernels(emitter) else None
    if plan is None:
        return emitter.tape(as_written(op.body), operands)
    types = [x.type for x in op.results]
    emitter.unit.kernel_flops += total_flops(op.body)
    emitter.unit.kernel_bytes += sum(x.type.nbytes for x in (*op.operands, *op.results))
    if plan.workspace_bytes:
        types.append(ArrayType((plan.workspace_bytes,), DTYPES["u8"]))
    places = [*map(emitter.places.get, op.results), None][: len(types)]
    offsets = offsets or [OUTSIDE] * len(types)
    aliases = {}
    for i, j in zip(*overwrites, strict=True):
        is_placed = places[j] or offsets[j] != OUTSIDE or isinstance(operands[i], InSlab | Row)
        if not is_placed and i in plan.overwritable.get(j, ()):
            # The two must have one shape. XLA would copy an operand that is reshaped to fit.
            aliases[i], types[j] = j, operands[i].type

    rows = [*filter(None, places), *(x.place for x in operands if isinstance(x, Row))]
    first = emitter.slab if "offsets" in op.params else rows[0].step if rows else None
    if first is None:
        results = native_call(emitter, name, operands, types, {"plan": plan.words}, aliases)
    else:
        call = PlacedCall(emitter, first)
        for x in operands:
            call.read(x)
        for type, place, offset in zip(types, places, offsets, strict=True):
            call.write(type, place, offset)
        results = call.emit(name, plan.words, aliases)
    pairs = zip(results, op.results, strict=False)
    return [x if x.type == y.type else emitter.op("reshape", [x], y.type) for x, y in pairs]


def keep_asynchronous(emitter: Emitter) -> None:
    """Make sure that a long program of kernels does not run on the caller's thread.

    XLA does that below 1,000 FLOPs, and counts none for a kernel. The call would then block, and
    ignore Ctrl-C. A small FFT of nothing has enough, and is the one such operation that compiles
    no code.
    """
    if emitter.unit.kernel_flops >= _MIN_ASYNCHRONOUS_FLOPS and can_run_kernels(emitter):
        x = unwritten(emitter, ArrayType((64,), DTYPES["c64"]))
        y = emitter.op("fft", [x], x.type, ", type = FFT, length = [64]")
        native_call(emitter, "unwritten", [y], [], {"plan": [0]}, has_effect=True)


def unwritten(emitter: Emitter, type: ArrayType) -> Ssa:
    """An array that holds whatever its memory did. The number keeps XLA from merging two."""
    return native_call(emitter, "unwritten", [], [type], {"plan": [next(emitter.unit.numbers)]})[0]
