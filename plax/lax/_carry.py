"""Tracing the body of a loop, whose carry must come out as it went in."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lowering.runtime.pytrees import PyTreeDef, registry
from plax._base.options import options
from plax._core.array import Array, alias, literal_of
from plax._core.coercion import as_array
from plax._core.dispatch import apply_all
from plax._core.named_axes import cast_to, untracked_axes
from plax._core.promotion import adopt, cast, check_narrowing, result_dtype
from plax._core.references import Ref, contents, store
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.arguments import enter_leaves
from plax._staging.functions import leaf_names, name_of
from plax._staging.references import Use
from plax._staging.traced import Traced, close
from plax._staging.tree_errors import difference
from plax.errors import ArgumentError, ShardingTypeError
from txpr.errors import mismatch
from txpr.lists import at, chosen, merge, others, split_list, without
from txpr.sharding import Sharding
from txpr.tape import Tape
from txpr.types import ArrayType
from txpr.values import Value


class Carry(NamedTuple):
    """The state that a loop passes from step to step, flattened.

    Attributes:
        loop: The function that the user called, such as "scan", for errors.
        structure: The pytree structure of the state.
        names: The path of each leaf, for errors and for the tape.
        arrays: The leaves.
    """

    loop: str
    structure: PyTreeDef
    names: Sequence[str]
    arrays: Sequence[Array]
    # For the leaves that a step makes vary or shards further, by position: how it leaves them.
    shardings: Mapping[int, Sharding] = {}

    @property
    def types(self) -> list[ArrayType]:
        """The type that each leaf has in the loop."""
        known = self.shardings
        return [
            x.type.joined(known[i]) if i in known else x.type for i, x in enumerate(self.arrays)
        ]

    def sharded_for(self, after: Sequence[Array]) -> "Carry":
        """This carry, or one whose shardings also serve for the leaves `after` a step."""
        grown = {}
        for i, (type, y) in enumerate(zip(self.types, after, strict=True)):
            both = type.sharding.joined(y.type.sharding.without(untracked_axes()))
            if options.checks_shardings and both.dims != y.type.sharding.dims and not literal_of(y):
                raise ShardingTypeError(
                    f"{self.loop}: the carry must keep its type, but {self.names[i]} is {type} and "
                    f"becomes {y.type}.\nUse plax.reshard on it, before the loop or in each step."
                )
            if both != type.sharding:
                grown[i] = both
        return self._replace(shardings={**self.shardings, **grown}) if grown else self

    def enter(self, trace: Trace) -> Any:
        """The state as a pytree of new arguments of `trace`."""
        return self.structure.unflatten(
            list(map(trace.argument_like, self.arrays, self.names, self.types))
        )

    def following(self, returned: Any) -> list[Array]:
        """The leaves of the carry that a step `returned`, which must have kept its structure."""
        leaves, structure = registry.flatten(returned)
        if structure != self.structure:
            before = self.structure.unflatten(self.arrays)
            path, was, becomes = difference("carry", before, returned)
            raise ArgumentError(
                f"{self.loop}: the carry must keep its structure, but {path} is {was} "
                f"and becomes {becomes}.\n"
                "Return the same containers, with the same keys, as the function is given."
            )
        # Unlike a number, a Python bool is not weak, and takes no other dtype.
        leaves = [as_array(x, self.loop) if type(x) is bool else x for x in leaves]
        triples = zip(leaves, self.arrays, self.names, strict=True)
        return [adopt(leaf, x.dtype, f"{self.loop}: {name}") for leaf, x, name in triples]

    def strengthened(self, after: Sequence[Array]) -> "Carry":
        """This carry, with its weak leaves in the dtypes that they have `after` a step."""
        return self._replace(arrays=list(map(self._strengthened, self.arrays, after, self.names)))

    def _strengthened(self, start: Array, after: Array, name: str) -> Array:
        """A leaf in the dtype that a step gives it, which only a weak one may change to."""
        if start.type.plain is after.type.plain:
            return start
        if start.weak_type and start.shape == after.shape:
            dtype, weak = result_dtype(self.loop, (start, after))
            if dtype != start.dtype:
                check_narrowing(start, dtype)
                return cast(start, dtype, weak)
        raise mismatch(start.shape, after.shape)(
            f"{self.loop}: the carry must keep its type, but {name} is {start.type} "
            f"and becomes {after.type}.\n"
            "Start it with the shape and dtype that the function returns."
        )


def enter_carry(loop: str, init: Any, beside: Any = None) -> Carry:
    """The user's initial state as a `Carry`.

    A 64-bit array in the pytree `beside` keeps NumPy's 64-bit leaves from narrowing.
    """
    leaves, structure = registry.flatten(init)
    names = leaf_names([("carry", init)])
    remedy = "A loop's body may close over a reference." if Ref in map(type, leaves) else ""
    arrays = enter_leaves(leaves, loop, lambda: names, remedy, beside=registry.flatten(beside)[0])
    return Carry(loop, structure, names, arrays)


def trace_body(
    fun: Callable[..., Any], carry: Carry, step: Callable[[Trace, Any], tuple[Any, Any]]
) -> tuple[Carry, Traced]:
    """Trace a loop's body, and again until the types of the carry stop changing.

    `step` calls the user's `fun`, and gives `(carry, anything else)`. The results are the initial
    carry, in the dtypes that the tape takes, and the traced body.
    """
    while True:
        with Trace(name_of(fun), carry.loop, Kind.LOOP) as trace:
            returned, rest = step(trace, carry.enter(trace))
            after = carry.following(returned)
            traced = close(trace, (carry.structure.unflatten(after), rest), may_write=True)
        if any(position < len(after) for position in traced.wide):
            # A number that has met a 64-bit array is carried in 64 bits.
            carry = carry._replace(arrays=traced.operands(carry.arrays))
            continue
        if _spread_references(traced):
            continue
        pairs = list(zip(carry.arrays, after, strict=True))
        if all(x.type.plain is y.type.plain for x, y in pairs):
            if not traced.tape.has_plain_edges and (grown := carry.sharded_for(after)) is not carry:
                carry = grown  # what the body does may go by how the carry lies on the mesh
                continue
            weak = (
                *(x.weak_type and y.weak_type for x, y in pairs),
                *traced.outputs.weak[len(pairs) :],
            )
            return carry, traced._replace(outputs=traced.outputs._replace(weak=weak))
        # A Python number takes its dtype from the first step, and may pass it on in the next.
        carry = carry.strengthened(after)


def _spread_references(body: Traced) -> bool:
    """Have each reference vary over a mesh as it does after a step. Says whether any did not."""
    tape, has_grown = body.tape, False
    for use, last in zip(body.writes, tape.outputs[len(body.outputs.weak) :], strict=True):
        more = last.type.sharding.manual.without(untracked_axes())
        if more.varying - tape.inputs[use.input].type.sharding.varying:
            start = contents(use.target())
            store(use.target(), cast_to(start, start.type.sharding.joined(more)))
            has_grown = True
    return has_grown


def _sources(tape: Tape) -> list[Value]:
    """The outputs of `tape`, as they were before any calls that only pass them on."""
    source: dict[Value, Value] = {}
    for op in tape.ops:
        if op.name in ("call", "checkpoint"):
            operands = dict(zip(op.body.inputs, op.operands, strict=True))
            for result, inner in zip(op.results, _sources(op.body), strict=True):
                if inner in operands:
                    source[result] = source.get(operands[inner], operands[inner])
    return [source.get(x, x) for x in tape.outputs]


def run_loop(
    primitive: str,
    body: Traced,
    carry: Sequence[Array],
    rows: Sequence[Array] = (),
    **params: Any,
) -> list[Array]:
    """The final carry and the stacked outputs of a `scan` or a `while`.

    The contents of a reference that the `body` writes are carried too. Those of one that is among
    the rows of a `scan` are rows, and are stacked again if they are written.
    """
    if not body.uses:
        return _apply_loop(primitive, body.tape, body.captured, carry, rows, params)
    tape, operands = body.tape, [*body.captured, *carry, *rows]
    for use in body.uses:  # the first test of a condition may have written it since
        operands[use.input] = contents(use.target())
    sliced = [use for use in body.uses if use.argument is not None]
    carried = [use for use in body.writes if use.argument is None]
    stacked = [use for use in sliced if use.is_written]
    of_captured, of_carry, of_rows = split_list(
        range(len(operands)), len(body.captured), len(carry)
    )
    groups = (
        without(of_captured, _inputs([*carried, *sliced])),
        [*of_carry, *_inputs(carried)],
        [*_inputs(sliced), *of_rows],
    )
    count = len(tape.outputs) - len(body.writes) - len(carry)
    after, ys, written = split_list(tape.outputs, len(carry), count)
    last = dict(zip(body.writes, written, strict=True))
    outputs = [*after, *(last[use] for use in carried), *ys, *(last[use] for use in stacked)]
    step = Tape(tape.name, at(tape.inputs, itertools.chain(*groups)), tape.ops, outputs)
    shared, whole_carry, all_rows = (at(operands, group) for group in groups)
    results = _apply_loop(primitive, step, shared, whole_carry, all_rows, params)
    final, of_carried, stacks, of_stacked = split_list(results, len(carry), len(carried), count)
    for use, x in zip([*carried, *stacked], [*of_carried, *of_stacked], strict=True):
        store(use.target(), x)
    return [*final, *stacks]


def _inputs(uses: Sequence[Use]) -> list[int]:
    return [use.input for use in uses]


def _apply_loop(
    primitive: str,
    body: Tape,
    shared: Sequence[Array],
    carry: Sequence[Array],
    rows: Sequence[Array],
    params: dict[str, Any],
) -> list[Array]:
    """As `run_loop`, for a `body` that takes the `shared` arrays, the carry and a row of each.

    What every step passes on unchanged is shared instead of carried. So it stays unmapped under
    `vmap`, is not saved for each step, and has its gradient summed in full precision.
    """
    shared_inputs, carry_inputs, row_inputs = split_list(body.inputs, len(shared), len(carry))
    carry_outputs, row_outputs = split_list(body.outputs, len(carry))
    is_fixed = list(map(operator.is_, carry_inputs, _sources(body)))
    fixed, changing = chosen(carry, is_fixed), others(carry, is_fixed)
    inputs = [*shared_inputs, *chosen(carry_inputs, is_fixed), *others(carry_inputs, is_fixed)]
    outputs = [*others(carry_outputs, is_fixed), *row_outputs]
    body = Tape(body.name, [*inputs, *row_inputs], body.ops, outputs)
    params |= {"shared": len(shared) + len(fixed), "carried": len(changing)}
    results = apply_all(primitive, [*shared, *fixed, *changing, *rows], (body,), params)
    final, stacks = split_list(results, len(changing))
    return [*merge(is_fixed, [alias(x) for x in fixed], final), *stacks]
