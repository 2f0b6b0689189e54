"""References at the edge of a traced function: among its arguments, and on its tape.

A reference that the function has touched is one of the tape's captured inputs, whether it was an
argument or closed over. If it was written, its last contents follow the function's own outputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowering.runtime.pytrees import registry
from plax._core.array import Array
from plax._core.backward_state import backward_state
from plax._core.references import Ref, aliased, current_type
from plax._core.trace import Trace
from plax._staging.functions import leaf_names
from plax.errors import ArgumentError
from plax.tree_util import register_static, tree_map
from txpr.types import ArrayType, Flags
from txpr.values import Value


class Use(NamedTuple):
    """A reference from outside that a traced function has touched."""

    # The caller's reference. A tape that is kept has None for an argument.
    ref: Ref | None
    # The position among the tape's inputs at which its contents enter.
    input: int
    # Its position among the references that were arguments, or None if it was closed over.
    argument: int | None
    # Whether it is not the reference itself, but its backward state.
    is_backward: bool
    is_written: bool

    def target(self, arguments: Sequence[Ref] = ()) -> Ref:
        """What holds the contents, in a call whose references are `arguments`."""
        ref = self.ref if self.ref is not None else arguments[self.argument]  # type: ignore[index]
        return backward_state(ref) if self.is_backward else ref


def are_references(leaves: Sequence[Any], where: str, names: Callable[[], Sequence[str]]) -> Flags:
    """Which of a call's `leaves` are references. None may be there twice."""
    first: dict[Ref, int] = {}
    for position, leaf in enumerate(leaves):
        if type(leaf) is Ref and first.setdefault(leaf, position) != position:
            raise aliased(where, f"passed as both {names()[first[leaf]]} and {names()[position]}")
    return tuple([type(leaf) is Ref for leaf in leaves])


def check_unaliased(
    where: str, refs: Sequence[Ref], names: Sequence[str], uses: Sequence[Use]
) -> None:
    """Raise if a tape that has these `uses` cannot be called with the references `refs`."""
    passed = set(refs)
    if len(passed) < len(refs):
        are_references(refs, where, lambda: names)
    for use in uses:
        if use.argument is None and use.ref in passed:
            name = names[refs.index(use.ref)]
            raise aliased(where, f"both closed over and passed as the argument {name}")


def check_not_returned(where: object, result: Any) -> None:
    for position, leaf in enumerate(registry.flatten(result)[0]):
        if type(leaf) is Ref:
            raise ArgumentError(
                f"{where}: {leaf_names([('result', result)])[position]} is a reference to "
                f"{leaf.type}, which a transformed function cannot return.\n"
                "Return its contents, or nothing: the caller sees what has been written."
            )


def passed_in(trace: Trace, ref: Ref, name: str, type: ArrayType | None = None) -> Ref:
    """The argument that stands for `ref` in the open `trace` or, given a `type`, for each part."""
    argument = Ref(type or ref.type, ref.stops_gradients)
    argument.passed = ref, len(trace.passed)
    trace.passed[ref] = name
    return argument


def sliced_argument(trace: Trace, x: Array | Ref, name: str, type: ArrayType) -> Array | Ref:
    """The argument of the open `trace` that stands for each part of an array or a reference."""
    if isinstance(x, Ref):
        return passed_in(trace, x, name, type)
    return trace.argument_like(x, name, type)


def uses_of(trace: Trace) -> tuple[tuple[Use, ...], list[Value]]:
    """The references from outside that `trace` has touched, and the contents of those it wrote."""
    inputs = {x: i for i, x in enumerate((*trace.captured_inputs, *trace.inputs))}
    found = []
    for ref, slot in trace.slots.items():
        assert slot.input is not None
        own = ref if ref.forward is None else ref.forward
        outer, argument = own.passed if own.passed and own.owner is trace else (own, None)
        last = trace.read(slot.contents)
        use = Use(outer, inputs[slot.input], argument, own is not ref, last is not slot.input)
        found.append((use, last))
    found.sort(key=lambda pair: pair[0].input)
    return tuple(use for use, _ in found), [last for use, last in found if use.is_written]


@register_static
class Hidden(NamedTuple):
    """Stands for a reference in a pytree, of which it thus makes the type a static part."""

    type: ArrayType
    kind: str

    def __repr__(self) -> str:
        return f"Ref({self.type})"


def _hidden(leaf: Any) -> Any:
    if type(leaf) is not Ref:
        return leaf
    return Hidden(current_type(leaf), "no_grad_no_remat" if leaf.stops_gradients else "")


def hide(tree: Any) -> Any:
    """`tree`, with a `Hidden` in the place of each reference."""
    return tree_map(_hidden, tree)


def show(tree: Any, refs: Sequence[Ref]) -> Any:
    """Undo `hide`, with `refs` in the order of the leaves."""
    remaining = iter(refs)
    return tree_map(
        lambda x: next(remaining) if type(x) is Hidden else x,
        tree,
        is_leaf=lambda x: type(x) is Hidden,
    )
