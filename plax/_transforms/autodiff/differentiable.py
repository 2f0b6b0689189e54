"""A function traced at a point, from which each kind of derivative starts."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._core.array import Array, next_version, traced_value
from plax._core.checks import faults_sought, watched
from plax._core.named_axes import axes_in_scope, for_derivatives
from plax._core.references import Ref, Slot, contents, store
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Kind
from plax._staging.arguments import enter_leaves
from plax._staging.functions import argument_names, check_callable, leaf_names, name_of
from plax._staging.references import Use, are_references
from plax._staging.traced import Traced, close
from plax._staging.tree_errors import is_pair
from plax._transforms.autodiff.tangent_space import TangentSpace
from plax.errors import ArgumentError, DTypeError
from txpr.lists import chosen, merge, others, split_list
from txpr.tape import Tape
from txpr.types import Flags


class Differentiable(NamedTuple):
    """A function traced at a point. Its tape gives the result, and then any auxiliary arrays.

    The contents of a reference among the arguments are differentiated as an array would be.
    """

    traced: Traced
    primals: list[Array]
    arguments: TangentSpace
    result: TangentSpace
    # The written references whose last contents are differentiated too.
    state: tuple[Use, ...] = ()

    def with_state(self, backward: bool) -> "Differentiable":
        """With the references among the arguments as its `state`, and perhaps backward states."""
        first = len(self.traced.captured)
        state = [
            use
            for use in self.traced.writes
            if use.target().type.is_inexact
            and (backward if use.is_backward else use.input >= first)
        ]
        return self._replace(state=tuple(state))

    @property
    def perturbed(self) -> Flags:
        """Which inputs of the tape have a tangent."""
        inputs = {use.input for use in self.state}
        return (
            tuple([i in inputs for i in range(len(self.traced.captured))])
            + self.arguments.has_tangent
        )

    @property
    def differentiated(self) -> Flags:
        """Which outputs of the tape have their derivative taken."""
        auxiliary = len(self.traced.outputs.weak) - len(self.result.types)
        of_state = tuple(use in self.state for use in self.traced.writes)
        return self.result.has_tangent + (False,) * auxiliary + of_state

    @property
    def tape_to_reverse(self) -> Tape:
        """The tape, or one with fewer residuals if its two passes will be compiled apart."""
        trace, tape = current_trace(), self.traced.tape
        is_one_program = trace is not None and trace.context.is_staging
        if is_one_program or not any(op.primitive.is_plain_call for op in tape.ops):
            return tape
        # It loads much of the fusion over tiles, which `import plax` need not wait for.
        separate_passes = importlib.import_module("lowering.tuning.fusion.separate_passes")
        return cast(Tape, separate_passes.without_saved_scores(tape))

    def run(self, tape: Tape, *more: Array) -> tuple[Any, Any, tuple[Array, ...]]:
        """The result, the auxiliary value, and what a transform of the tape gives after those."""
        traced = self.traced
        outputs, rest = split_list(
            traced.apply(tape, [*self.primals, *more]), len(traced.tape.outputs)
        )
        own, last = split_list(outputs, len(traced.outputs.weak))
        for use, x in zip(traced.writes, last, strict=True):
            if not use.is_backward:  # a backward state begins and ends with its derivative
                store(use.target(), x)
        result, aux = traced.outputs.rebuild(own)
        return result, aux, rest


def trace_at(
    transform: str,
    fun: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    has_aux: bool,
    check: Callable[[Array, str], None] = lambda x, name: None,
    is_abstract: bool = False,
) -> Differentiable:
    """Trace `fun` with respect to the arguments at `positions`, each leaf of which passes `check`.

    Python may read their values, unless the trace `is_abstract`, and so holds at any point.
    """
    check_callable(fun, transform)
    all_names = argument_names(fun, len(args))
    names = leaf_names((all_names[i], args[i]) for i in positions)
    leaves, structure = registry.flatten(tuple(args[i] for i in positions))
    beside = registry.flatten((tuple(args), kwargs))[0]
    is_ref = are_references(leaves, transform, lambda: names)
    given = [contents(x) if type(x) is Ref else x for x in leaves]
    primals = enter_leaves(given, transform, lambda: names, beside=beside)
    for x, name in zip(primals, names, strict=True):
        check(x, name)

    with Trace(name_of(fun), transform, Kind.PROGRAM if is_abstract else Kind.DERIVATIVE) as trace:
        argument = trace.argument_like if is_abstract else trace.argument_equal_to
        inputs, refs = list(map(argument, primals, names)), chosen(leaves, is_ref)
        for ref, x in zip(refs, chosen(inputs, is_ref), strict=True):
            trace.slots[ref] = Slot(x, traced_value(x))
        tracers = structure.unflatten(merge(is_ref, refs, others(inputs, is_ref)))
        if faults_sought() and options.operation is None:  # where cotangents are last added up
            tracers = watched(tracers, transform, "operand")
            trace.start_version = next_version()
        replaced = dict(zip(positions, tracers, strict=True))
        result = fun(*[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)
        if has_aux and not is_pair(result):
            raise ArgumentError(
                f"{trace}: with has_aux=True, the function must return a pair (result, aux), "
                f"got {result!r:.60}."
            )
        result, aux = result if has_aux else (result, None)
        result_structure = registry.flatten(result)[1]
        count = result_structure.num_leaves
        traced = close(trace, (result, aux), count, may_write=not is_abstract)
    if axes_in_scope():
        traced = traced._replace(tape=for_derivatives(traced.tape))
    if any(position < count for position in traced.outputs.untraced):
        raise DTypeError(
            f"{trace}: the result holds a float0 array.\nReturn it as aux, or drop it."
        )
    arguments = TangentSpace(
        structure, tuple(x.type for x in primals), tuple(x.weak_type for x in primals)
    )
    outputs = TangentSpace(
        result_structure, traced.tape.output_types[:count], traced.outputs.weak[:count]
    )
    return Differentiable(traced, primals, arguments, outputs)
