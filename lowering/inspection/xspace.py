"""Renaming the events of an XSpace, which is XLA's profile and what every timeline is made from.

It has planes, those have lines, and those events. An event refers to one of its plane's kinds of
event, which has its name, and may have another to display and some statistics.
"""

from collections.abc import Callable, Iterator

from lowering.runtime.protobuf import field, parts, read_varint

# What to call an event, and then its other names. With none, it stays as it is.
Labels = tuple[str, ...]

# The numbers of the fields, from XLA's xplane.proto.
_PLANES = 1
_LINES, _KINDS_OF_EVENT, _KINDS_OF_STATISTIC = 3, 4, 5
_EVENTS = 4
_KEY, _VALUE = 1, 2
_ID, _NAME, _DISPLAY_NAME, _STATISTICS = 1, 2, 4, 5
_KIND, _TEXT = 1, 5


def with_labels(profile: bytes, labels: Iterator[Labels]) -> bytes:
    """`profile`, in which each event shows the first of its `labels`, and lists all as "lines"."""
    return _mapped(profile, _PLANES, lambda plane: _plane_with_labels(plane, labels))


def _plane_with_labels(plane: bytes, labels: Iterator[Labels]) -> bytes:
    kinds = _table(plane, _KINDS_OF_EVENT)
    first_id = max(kinds, default=0) + 1
    # Modules name their kernels alike, so each pair of a kind and its labels is a new kind.
    new_ids: dict[tuple[int, Labels], int] = {}

    def labelled(event: bytes) -> bytes:
        if not (own := next(labels)):
            return event
        key = _integer(event, _KIND), own
        return event + field(_KIND, new_ids.setdefault(key, first_id + len(new_ids)))

    pieces = [_mapped(plane, _LINES, lambda line: _mapped(line, _EVENTS, labelled))]
    lines_id = max(_table(plane, _KINDS_OF_STATISTIC), default=0) + 1
    if new_ids:
        pieces.append(_entry(_KINDS_OF_STATISTIC, lines_id, field(_NAME, b"lines")))
    for (old_id, own), new_id in new_ids.items():
        lines = field(_KIND, lines_id) + field(_TEXT, ", ".join(own).encode())
        kind = kinds[old_id] + field(_DISPLAY_NAME, own[0].encode()) + field(_STATISTICS, lines)
        pieces.append(_entry(_KINDS_OF_EVENT, new_id, kind))
    return b"".join(pieces)


def _mapped(message: bytes, number: int, change: Callable[[bytes], bytes]) -> bytes:
    """`message`, with a `change` to each of the messages in its repeated field `number`."""
    return b"".join(field(n, change(x)) if n == number else whole for n, x, whole in parts(message))


def _contents(message: bytes, number: int) -> bytes:
    return next((x for n, x, _ in parts(message) if n == number), b"")


def _integer(message: bytes, number: int) -> int:
    return read_varint(_contents(message, number) or b"\0")[0]


def _table(plane: bytes, number: int) -> dict[int, bytes]:
    """The kinds of event or of statistic, by their ids."""
    entries = (x for n, x, _ in parts(plane) if n == number)
    return {_integer(x, _KEY): _contents(x, _VALUE) for x in entries}


def _entry(number: int, id: int, kind: bytes) -> bytes:
    return field(number, field(_KEY, id) + field(_VALUE, kind + field(_ID, id)))
