"""Numbering a tape's operations, so that each can be found again after any pass.

A pass gives what it makes of an operation that operation's source. So a number in the source says,
with no guessing, where each operation of a later tape has come from.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from txpr.source import Origin, Source, within_scope
from txpr.tape import Op, Tape

# Carries the number of an operation that has no line.
UNKNOWN = Source("", 0)


class Place(NamedTuple):
    """An operation, by one way of reaching it: a region with two callers has two places of each."""

    region: Tape
    position: int
    # The number of the place whose region this is, or None in the main tape.
    outer: int | None
    # The source that it has in the numbered tape.
    source: Source | None

    @property
    def op(self) -> Op:
        """The operation as it was before it was numbered."""
        return self.region.ops[self.position]


class Numbered(NamedTuple):
    """An equal tape, in which each source has the number of one of the `places`."""

    tape: Tape
    places: list[Place]

    def around(self, number: int) -> Iterator[int]:
        """The places of the calls, loops and branches around a place, from the inside out."""
        outer = self.places[number].outer
        while outer is not None:
            yield outer
            outer = self.places[outer].outer


def number_of(source: Source | None) -> int | None:
    return source.origin.number if source and source.origin else None


def is_known(source: Source | None) -> bool:
    """Whether `source` names a file."""
    return bool(source and source.file)


def numbered(tape: Tape) -> Numbered:
    """Number the operations of a tape that has been `attributed` before some passes."""
    return _numbered(tape, lambda source, _: source or UNKNOWN)


def attributed(tape: Tape, default: Source | None = None) -> Numbered:
    """Number the operations of a traced tape, and tell those in regions about their callers.

    A jitted function is traced once for all its callers, so it knows nothing of their scopes and
    lines itself. An operation with no line gets its caller's, or else the `default`.
    """
    return _numbered(tape, lambda source, caller: _called_from(source, caller) or default)


def _numbered(
    tape: Tape, completed: Callable[[Source | None, Source | None], Source | None]
) -> Numbered:
    places: list[Place] = []

    def within(body: Tape, outer: int | None) -> Tape:
        caller, ops = None if outer is None else places[outer].source, []
        for position, op in enumerate(body.ops):
            number, source = len(places), completed(op.source, caller)
            if source is not None:
                source = source._replace(origin=_origin(source)._replace(number=number))
            places.append(Place(body, position, outer, source))
            regions = tuple(within(x, number) if isinstance(x, Tape) else x for x in op.regions)
            ops.append(op._replace(source=source, regions=regions))
        return Tape(body.name, body.inputs, ops, body.outputs)

    return Numbered(within(tape, None), places)


def _origin(source: Source) -> Origin:
    return source.origin or Origin()


def _called_from(source: Source | None, caller: Source | None) -> Source | None:
    if source is None or caller is None:
        return source or caller
    own, outer = _origin(source), _origin(caller)
    # The body of a loop is traced inside its caller, and so has these lines already.
    callers = dict.fromkeys([*outer.callers, Source(*caller[:3]), *own.callers])
    callers.pop(Source(*source[:3]), None)
    return within_scope(source, caller.scope)._replace(
        is_backward=source.is_backward or caller.is_backward,
        origin=Origin(tuple(callers), outer.steps + own.steps),
    )
