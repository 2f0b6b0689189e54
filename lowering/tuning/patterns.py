"""Patterns, which say what a value must be made from for a rewrite to consider it.

    x = value()
    square = made_by("mul", x, x)
    made_by("reduce_sum", square | made_by("neg", square))

A pattern that occurs twice stands for one value. The operands of a commutative primitive match in
either order. A rule then looks its patterns up in the match: `match[x]` is a value, and
`match[square]` an operation.
"""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.values import Literal, Value, is_literal

Bindings: TypeAlias = Mapping["Pattern", Value | Op]


class Pattern(abc.ABC):
    @abc.abstractmethod
    def matches(self, x: Value, producer: Producers, bound: Bindings) -> Iterator[Bindings]:
        """`bound`, extended in each way that makes `x` fit this pattern."""

    def __or__(self, other: "Pattern") -> "Pattern":
        return _Either(self, other)


class _Either(Pattern):
    def __init__(self, *options: Pattern) -> None:
        self._options = options

    def matches(self, x: Value, producer: Producers, bound: Bindings) -> Iterator[Bindings]:
        for option in self._options:
            yield from option.matches(x, producer, bound)


class ValuePattern(Pattern):
    def __init__(self, where: Callable[[Value], bool] | None) -> None:
        self._where = where

    def matches(self, x: Value, producer: Producers, bound: Bindings) -> Iterator[Bindings]:
        if bound.get(self, x) is x and (self._where is None or self._where(x)):
            yield {**bound, self: x}


class OpPattern(Pattern):
    """`names` is None if any primitive will do."""

    def __init__(
        self,
        names: tuple[str, ...] | None,
        operands: Sequence[Pattern],
        where: Callable[[Op], bool] | None,
    ) -> None:
        self.names, self._operands, self._where = names, operands, where

    def matches(self, x: Value, producer: Producers, bound: Bindings) -> Iterator[Bindings]:
        op = producer(x)
        if op is not None and (self.names is None or op.name in self.names):
            yield from self._matches_op(op, producer, bound)

    def match_root(self, op: Op, producer: Producers) -> Bindings | None:
        """The first way in which `op` fits, given that its primitive is one of `names`."""
        if not self._operands:
            return {self: op} if self._where is None or self._where(op) else None
        return next(self._matches_op(op, producer, {}), None)

    def _matches_op(self, op: Op, producer: Producers, bound: Bindings) -> Iterator[Bindings]:
        if bound.get(self, op) is not op or (self._where is not None and not self._where(op)):
            return
        bound = {**bound, self: op}
        yield from _all_match(self._operands, op.operands, producer, bound)
        if self._operands and op.primitive.is_commutative:
            yield from _all_match(self._operands, op.operands[::-1], producer, bound)


def _all_match(
    patterns: Sequence[Pattern], operands: Values, producer: Producers, bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
    elif operands:
        for extended in patterns[0].matches(operands[0], producer, bound):
            yield from _all_match(patterns[1:], operands[1:], producer, extended)


def value(where: Callable[[Value], bool] | None = None) -> ValuePattern:
    """Any value, or any that `where` accepts."""
    return ValuePattern(where)


def literal(number: float | None = None) -> ValuePattern:
    """An array that is one number throughout: any, or this `number`."""
    return value(lambda x: isinstance(x, Literal) if number is None else is_literal(x, number))


def made_by(
    names: str | tuple[str, ...], *operands: Pattern, where: Callable[[Op], bool] | None = None
) -> OpPattern:
    """An operation with one of these primitives, whose first operands fit `operands`."""
    return OpPattern((names,) if isinstance(names, str) else names, operands, where)


def any_op(where: Callable[[Op], bool] | None = None) -> OpPattern:
    """An operation with any primitive. As a root it is tried everywhere, so it needs a `when`."""
    return OpPattern(None, (), where)


def perhaps(name: str, operand: Pattern) -> Pattern:
    """`operand`, with or without the primitive `name` applied to it."""
    return made_by(name, operand) | operand
