"""Partial evaluation: split a tape into what its known inputs determine, and the rest.

Applied to a JVP with the tangents unknown, this gives the forward pass and a linear tape. The known
values that the second part reads are its residuals. Both parts reuse the operations of the
original.
"""

from collections.abc import Callable
from typing import NamedTuple

from txpr.lists import chosen, either, others
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import Flags
from txpr.values import Fixed, Value


class Split(NamedTuple):
    # known inputs -> (*known outputs, *residuals)
    known: Tape
    # (*residuals, *reread inputs, *unknown inputs) -> unknown outputs
    unknown: Tape
    # The known inputs that the second part reads, which need not pass through the first.
    reread: Flags
    unknown_outputs: Flags

    @property
    def residuals(self) -> tuple[Value, ...]:
        return self.known.outputs[self.unknown_outputs.count(False) :]


def unless_expansion(op: Op) -> bool:
    """The default policy for residuals: save every result but a broadcast or an iota."""
    return not op.primitive.is_expansion


@cached_on_tape
def split(
    tape: Tape,
    unknown: Flags,
    deferred: Flags | None = None,
    is_saved: Callable[[Op], bool] = unless_expansion,
) -> Split:
    """Split `tape`, given which inputs are `unknown`.

    A `deferred` output comes from the second part even if the first could give it. `is_saved` is
    the policy for residuals: the results of any other pure operation are computed again where
    needed.
    """
    known_ops, unknown_ops, unknown_values = _sort_ops(tape, unknown)
    unknown_outputs = tuple(x in unknown_values for x in tape.outputs)
    if deferred is not None:
        unknown_outputs = either(unknown_outputs, deferred)
    late_outputs = chosen(tape.outputs, unknown_outputs)

    needed = {x for op in unknown_ops for x in op.operands}.union(late_outputs) - unknown_values
    repeated: list[Op] = []
    residuals: list[Value] = []
    for op in reversed(known_ops):
        if needed.isdisjoint(op.results):
            continue
        if is_saved(op) or op.has_effects:
            residuals.extend(x for x in reversed(op.results) if x in needed)
        else:
            repeated.append(op)
            needed.update(x for x in op.operands if not isinstance(x, Fixed))
    residuals.reverse()

    reread = tuple(x in needed for x in tape.inputs)
    early_outputs = [*others(tape.outputs, unknown_outputs), *residuals]
    late_inputs = [*residuals, *chosen(tape.inputs, reread), *chosen(tape.inputs, unknown)]
    return Split(
        Tape(f"known_{tape.name}", others(tape.inputs, unknown), known_ops, early_outputs),
        Tape(f"unknown_{tape.name}", late_inputs, [*repeated[::-1], *unknown_ops], late_outputs),
        reread,
        unknown_outputs,
    )


def _sort_ops(tape: Tape, unknown: Flags) -> tuple[list[Op], list[Op], set[Value]]:
    """The operations that are known, those that are not, and the values that are not."""
    unknown_values = set(chosen(tape.inputs, unknown))
    known_ops: list[Op] = []
    unknown_ops: list[Op] = []
    for op in tape.ops:
        if unknown_values.isdisjoint(op.operands):
            known_ops.append(op)
            continue
        early, late = op.primitive.split_op(op, tuple([x in unknown_values for x in op.operands]))
        known_ops.extend(early)
        unknown_ops.extend(late)
        for part in late:
            unknown_values.update(part.results)
    return known_ops, unknown_ops, unknown_values
