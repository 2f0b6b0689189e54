"""Functions whose closed-over arrays are made arguments."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowering.runtime.pytrees import PyTreeDef, registry
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import as_array
from plax._core.dispatch import apply_tape
from plax._core.promotion import adopt
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.arguments import enter_leaves
from plax._staging.functions import check_callable, leaf_names, name_of, named_arguments
from plax._staging.traced import Traced, close
from plax._staging.tree_errors import described
from plax.errors import ArgumentError


class Closed(NamedTuple):
    """A function, traced for arguments of given types."""

    traced: Traced
    structure: PyTreeDef

    @property
    def captured(self) -> list[Array]:
        return self.traced.captured

    def __call__(self, captured: Sequence[Array], *args: Any) -> Any:
        tape, (leaves, structure) = self.traced.tape, registry.flatten(args)
        types = tape.input_types[len(self.captured) :]
        arrays = [adopt(x, t.dtype, tape.name) for x, t in zip(leaves, types, strict=False)]
        operands = [*(as_array(x, tape.name) for x in captured), *arrays]
        given = tuple(x.type for x in operands)
        if structure != self.structure or given != tape.input_types:
            raise ArgumentError(
                f"{tape.name} was traced for {self.structure.unflatten(types)} and the closed-over "
                f"{described(self.captured)}, got {described(args)} and {described([*captured])}."
            )
        return self.traced.outputs.rebuild(apply_tape(tape, operands))


def trace_closed(transform: str, fun: Callable[..., Any], *args: Any) -> Closed:
    """Trace `fun`. Only traced arrays are `captured`; the others are constants of its tape."""
    check_callable(fun, transform)
    leaves, structure = registry.flatten(args)
    names = leaf_names(named_arguments(fun, args, {}))
    pairs = zip(enter_leaves(leaves, transform, lambda: names), names, strict=True)
    with Trace(name_of(fun), transform, Kind.PROGRAM) as trace:
        arguments = structure.unflatten([trace.argument_like(x, name) for x, name in pairs])
        return Closed(close(trace, fun(*arguments)), structure)


@public
def closure_convert(
    fun: Callable[..., Any], *example_args: Any
) -> tuple[Callable[..., Any], list[Array]]:
    """Turn the traced arrays that a function closes over into arguments.

    A `custom_vjp` can then give cotangents for them.

    Args:
        fun: The function.
        *example_args: Arguments of the shapes and dtypes that it will be called with.

    Returns:
        `(converted, values)`, such that `converted(*args, *values)` is `fun(*args)`.
    """
    closed, count = trace_closed("closure_convert", fun, *example_args), len(example_args)
    return public(lambda *args: closed(args[count:], *args[:count])), list(closed.captured)
