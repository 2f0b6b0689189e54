"""Recognising a region by the expression that it computes, in whatever order it was written."""

from collections.abc import Callable, Hashable

from txpr.builder import build
from txpr.errors import Error
from txpr.primitive import Values
from txpr.tape import Tape
from txpr.values import Fixed, Value

_MIRRORED = {"gt": "lt", "ge": "le"}


def computes(region: Tape, function: Callable[..., Values]) -> bool:
    """Whether `region` gives what `function` would record on its inputs."""
    try:
        model = build("model", region.input_types, function)
    except Error:  # not on these types
        return False
    numbers: dict[Hashable, int] = {}
    return _expressions(region, numbers) == _expressions(model, numbers)


def _expressions(tape: Tape, numbers: dict[Hashable, int]) -> list[int]:
    """A number for each output. Equal expressions get the same one."""

    def number(key: Hashable) -> int:
        return numbers.setdefault(key, len(numbers))

    def of(x: Value) -> int:
        return number(x.key) if isinstance(x, Fixed) else found[x]

    found = {x: number(position) for position, x in enumerate(tape.inputs)}
    for op in tape.ops:
        name, operands = op.name, list(map(of, op.operands))
        if op.primitive.is_commutative:
            operands.sort()
        elif name in _MIRRORED:
            name, operands = _MIRRORED[name], operands[::-1]
        key = name, frozenset(op.params.items()), op.regions, *operands
        found.update((x, number((key, position))) for position, x in enumerate(op.results))
    return list(map(of, tape.outputs))


def combiner_of(region: Tape) -> str | None:
    """The primitive that a region of two scalars is, if it is a commutative one."""
    makers = [op for op in region.ops if op.results == region.outputs]
    if len(region.inputs) == 2 and makers and set(makers[0].operands) == set(region.inputs):
        return makers[0].name if makers[0].primitive.is_commutative else None
    return None
