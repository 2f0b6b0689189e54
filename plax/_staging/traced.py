"""A traced function: its tape, and how to make its Python result from the tape's outputs."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import PyTreeDef, registry
from lowering.runtime.sharding import Sharding
from plax._core.array import Array, from_literal, offloaded_to, with_weakness
from plax._core.buffers import in_memory
from plax._core.coercion import as_array, wide_kinds
from plax._core.dispatch import apply_all, apply_tape
from plax._core.dtypes import float0
from plax._core.promotion import check_narrowing
from plax._core.references import Ref, contents, store
from plax._core.trace import Trace, contents_key
from plax._core.trace_state import Kind
from plax._core.weak import widened
from plax._staging.functions import leaf_names
from plax._staging.references import Use, check_not_returned, uses_of
from plax._staging.selection import Selection
from plax.errors import ArgumentError
from txpr.lists import split_list
from txpr.tape import Tape, cached_on_tape
from txpr.types import ArrayType, DType, Flags
from txpr.values import Value


class Outputs(NamedTuple):
    """What a function's result has besides the values that its tape gives."""

    structure: PyTreeDef
    weak: Flags
    # Leaves that are not on the tape, by their position among all leaves.
    untraced: dict[int, Any]
    # Outputs of the tape that go to the host: the position of each, and the kind of memory.
    offloaded: tuple[tuple[int, str], ...] = ()

    @property
    def are_as_on_tape(self) -> bool:
        """Whether the leaves of the result are just the outputs of the tape."""
        return not (self.untraced or self.offloaded)

    @property
    def is_one_array(self) -> bool:
        return self.structure.num_nodes == self.structure.num_leaves == 1 and self.are_as_on_tape

    def sharding_at(self, position: int, on_devices: Sharding) -> Sharding:
        """The sharding of the result that the tape gives at `position`, and shards `on_devices`."""
        kind = dict(self.offloaded).get(position)
        return on_devices.with_memory_kind(kind) if kind else on_devices

    def rebuild(self, arrays: Iterable[Array]) -> Any:
        """The function's result, from the outputs of its tape."""
        return self.assemble([with_weakness(*pair) for pair in zip(arrays, self.weak, strict=True)])

    def assemble(self, leaves: list[Any]) -> Any:
        """As `rebuild`, for leaves that have the right weakness already, or are no arrays."""
        for position, kind in self.offloaded:
            if type(leaves[position]) is Array:
                leaves[position] = in_memory(leaves[position], kind)
        if self.untraced:
            for position, leaf in self.untraced.items():
                leaves.insert(position, leaf)
        return self.structure.unflatten(leaves)


class Traced(NamedTuple):
    """A function as a tape, with what its caller must know. See `Findings` for the details."""

    # (*captured, *arguments) -> (*outputs, *last contents of the references that it writes)
    tape: Tape
    captured: list[Array]
    outputs: Outputs
    is_value_dependent: bool
    reads_shardings: bool
    # Arguments that are weak integers, and the narrower dtypes that they must fit.
    narrowed: tuple[tuple[int, DType], ...]
    # Arguments that are weak floats and have met a 64-bit dtype, which the tape takes in 64 bits.
    wide: tuple[int, ...]
    # For each choice of arguments that has been donated, the positions of their leaves.
    donations: dict[Selection, tuple[int, ...]]
    # The references from outside that it touches, whose contents are among the `captured`.
    uses: tuple[Use, ...] = ()

    @property
    def writes(self) -> list[Use]:
        return [use for use in self.uses if use.is_written]

    @property
    def result_types(self) -> tuple[ArrayType, ...]:
        """The types of the tape's outputs that belong to the function's result."""
        return self.tape.output_types[: len(self.outputs.weak)]

    @property
    def stand_in(self) -> Any:
        """The function's result, as arrays that have its types and hold nothing."""
        return self.outputs.rebuild(from_literal(type, 0) for type in self.result_types)

    def written_back(self, outputs: Sequence[Array], refs: Sequence[Ref] = ()) -> Sequence[Array]:
        """Store the `outputs` of the tape that belong to references, and give the others."""
        if not self.uses:
            return outputs
        results, last = split_list(outputs, len(self.outputs.weak))
        for use, x in zip(self.writes, last, strict=True):
            store(use.target(refs), x)
        return results

    def detached(self) -> "Traced":
        """For keeping: without the contents of references, and without those that were passed."""
        if not self.uses:
            return self
        inputs = {use.input for use in self.uses}
        return self._replace(
            captured=[x for i, x in enumerate(self.captured) if i not in inputs],
            uses=tuple(x if x.argument is None else x._replace(ref=None) for x in self.uses),
        )

    def call(
        self, arguments: Sequence[Array], refs: Sequence[Ref], name: str = "call", **params: object
    ) -> Any:
        """The result of a `detached` function, as one call of its tape by the primitive `name`."""
        operands = [*self.captured, *self.operands(arguments)]
        for use in self.uses:
            operands.insert(use.input, contents(use.target(refs)))
        outputs = apply_all(name, operands, (self.tape,), params)
        return self.outputs.rebuild(self.written_back(outputs, refs))

    def check_integers(self, arguments: Sequence[Array]) -> None:
        for position, dtype in self.narrowed:
            check_narrowing(arguments[position], dtype)

    def operands(self, arguments: Sequence[Array]) -> Sequence[Array]:
        """The `arguments` as the tape takes them."""
        if not self.wide:
            return arguments
        return [widened(x) if i in self.wide else x for i, x in enumerate(arguments)]

    def apply(self, transformed: Tape, arguments: Sequence[Array]) -> list[Array]:
        """Apply a transform of the tape, which takes the same captured arrays first."""
        operands, ops = [*self.captured, *arguments], self.tape.ops
        if (
            len(ops) == 1
            and ops[0].primitive.is_plain_call
            and set(self.tape.inputs) >= set(ops[0].operands)
        ):
            # The function did nothing but call a jitted one, as in `vjp(jit(f), x)`. So run the
            # transform as one program too, which lives as long as the jitted function's tape.
            whole = _interned(ops[0].body, transformed)
            return apply_all(ops[0].name, operands, (whole,), ops[0].params)
        return apply_tape(transformed, operands)


@cached_on_tape
def _interned(owner: Tape, tape: Tape) -> Tape:
    """One object for all tapes equal to `tape`, so that they share one compiled program."""
    return tape


def is_float0(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype == float0


def close(trace: Trace, result: Any, arrays: int | None = None, may_write: bool = False) -> Traced:
    """End `trace` with `result`. Past the first `arrays` leaves, any object is let through.

    A caller that says that the function `may_write` references sees to it that they are written.
    """
    leaves, structure = registry.flatten(result)
    wide = wide_kinds(leaves)
    outputs, untraced = [], {}
    for position, leaf in enumerate(leaves):
        if type(leaf) is Array:
            outputs.append(leaf)
        elif is_float0(leaf) or (arrays is not None and position >= arrays):
            untraced[position] = leaf
        else:
            try:
                outputs.append(as_array(leaf, "", wide))
            except ArgumentError:
                check_not_returned(trace, result)
                raise ArgumentError(
                    f"{trace}: {leaf_names([('result', result)])[position]} is {leaf!r:.60} "
                    f"of type {type(leaf).__name__}, which is not an array.\n"
                    "Return arrays and numbers in tuples, lists, dicts or registered classes."
                ) from None
    values = [trace.read(x) for x in outputs]
    uses, written = uses_of(trace) if trace.slots else ((), [])
    if written and not may_write:
        raise ArgumentError(
            f"{trace} writes to a reference that it has not made, which {trace.transform} does not "
            "allow.\nReturn the new contents instead."
        )
    tape = trace.finish([*values, *written])
    weak, findings = tuple(x.weak_type for x in outputs), trace.findings
    narrowed = tuple((trace.inputs.index(value), dtype) for value, dtype in findings.narrowed)
    wide_arguments = tuple(map(trace.inputs.index, findings.widened))
    kinds = map(offloaded_to, outputs) if trace.kind is Kind.JIT else ()
    offloaded = tuple((position, kind) for position, kind in enumerate(kinds) if kind)
    return Traced(
        tape,
        trace.captured,
        Outputs(structure, weak, untraced, offloaded),
        findings.is_value_dependent,
        findings.reads_shardings,
        narrowed,
        wide_arguments,
        {},
        uses,
    )


def share_captures(functions: Sequence[Traced]) -> list[Traced]:
    """The `functions`, each made to capture all that any does, and to write all that any does."""
    own_keys = list(map(_captured_keys, functions))
    captured: dict[Hashable, Array] = {}
    used: dict[Hashable, Use] = {}
    for traced, keys in zip(functions, own_keys, strict=True):
        captured.update(zip(keys, traced.captured, strict=True))
        used.update(
            (keys[x.input], x) for x in traced.uses if x.is_written or keys[x.input] not in used
        )
    uses = tuple(used[key]._replace(input=i) for i, key in enumerate(captured) if key in used)
    shared = []
    for traced, keys in zip(functions, own_keys, strict=True):
        tape = traced.tape
        own = dict(zip(keys, tape.inputs, strict=False))
        first = {key: own.get(key) or Value(x.type, "captured") for key, x in captured.items()}
        results, written = split_list(tape.outputs, len(traced.outputs.weak))
        last = first | {keys[use.input]: x for use, x in zip(traced.writes, written, strict=True)}
        outputs = [*results, *(last[use.target()] for use in uses if use.is_written)]
        tape = Tape(tape.name, [*first.values(), *tape.inputs[len(keys) :]], tape.ops, outputs)
        shared.append(traced._replace(tape=tape, captured=list(captured.values()), uses=uses))
    return shared


def _captured_keys(traced: Traced) -> list[Hashable]:
    """What each captured input stands for: a reference, or the elements of an array."""
    keys = list(map(contents_key, traced.captured))
    for use in traced.uses:
        keys[use.input] = use.target()
    return keys
