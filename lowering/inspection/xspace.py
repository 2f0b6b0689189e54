"""Finding and renaming the kernels in an XSpace, which is XLA's profile.

It has planes, those have lines, and those events. An event refers to one of its plane's kinds of
event, which has its name and may have another to display. Both have statistics, which are named in
the same way.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from lowering.protobuf import field, parts, read_varint

# The numbers of the fields, from XLA's xplane.proto.
_PLANES = 1
_LINES, _KINDS_OF_EVENT, _KINDS_OF_STATISTIC = 3, 4, 5
_EVENTS = _STATISTICS_OF_EVENT = 4
_KEY, _VALUE = 1, 2
_ID, _NAME, _DISPLAY_NAME, _STATISTICS_OF_KIND = 1, 2, 4, 5
_KIND, _TEXT, _SHARED_TEXT = 1, 5, 7

# What to call an event, and then its other names.
Labels = tuple[str, ...]


class Launch(NamedTuple):
    """A kernel in one run of a module, which has an id."""

    module: str
    run: bytes
    kernel: str


def launches_in(profile: bytes) -> Iterator[Launch]:
    for plane in map(_Plane, _all(profile, _PLANES)):
        for line in _all(plane.message, _LINES):
            yield from filter(None, map(plane.launch, _all(line, _EVENTS)))


def with_labels(profile: bytes, labels: Mapping[Launch, Labels]) -> bytes:
    """`profile`, in which a kernel shows the first of its `labels`, and lists all as "lines"."""
    return _mapped(profile, _PLANES, lambda plane: _Plane(plane).with_labels(labels))


class _Plane:
    def __init__(self, message: bytes) -> None:
        self.message = message
        statistics = self._kinds(_KINDS_OF_STATISTIC)
        self._names = {id: _first(x, _NAME) for id, x in statistics.items()}
        self._marks = [field(_KIND, id) for id, name in self._names.items() if name == b"hlo_op"]

    def _kinds(self, number: int) -> dict[int, bytes]:
        """The kinds of event or of statistic, by their ids."""
        return {_integer(x, _KEY): _first(x, _VALUE) for x in _all(self.message, number)}

    def launch(self, event: bytes) -> Launch | None:
        # Most events are Python's calls, and are not worth taking apart.
        if not any(mark in event for mark in self._marks):
            return None
        values = dict(map(self._statistic, _all(event, _STATISTICS_OF_EVENT)))
        if not {b"hlo_module", b"hlo_op"} <= values.keys():
            return None
        module, kernel = values[b"hlo_module"].decode(), values[b"hlo_op"].decode()
        return Launch(module, values.get(b"run_id", b""), kernel)

    def _statistic(self, message: bytes) -> tuple[bytes, bytes]:
        """Its name and its value. A frequent text is kept once, as the name of a statistic."""
        *_, (number, value, _) = parts(message)
        if number == _SHARED_TEXT:
            value = self._names[read_varint(value)[0]]
        return self._names.get(_integer(message, _KIND), b""), value

    def with_labels(self, labels: Mapping[Launch, Labels]) -> bytes:
        kinds = self._kinds(_KINDS_OF_EVENT)
        first_id, lines_id = max(kinds, default=0) + 1, max(self._names, default=0) + 1
        # Modules name their kernels alike, so each pair of a kind and its labels is a new kind.
        new_ids: dict[tuple[int, Labels], int] = {}

        def labelled(event: bytes) -> bytes:
            if (launch := self.launch(event)) is None or not labels.get(launch):
                return event
            key = _integer(event, _KIND), labels[launch]
            return event + field(_KIND, new_ids.setdefault(key, first_id + len(new_ids)))

        pieces = [_mapped(self.message, _LINES, lambda line: _mapped(line, _EVENTS, labelled))]
        pieces.append(_entry(_KINDS_OF_STATISTIC, lines_id, field(_NAME, b"lines")))
        for (old_id, own), new_id in new_ids.items():
            shown, listed = (x.encode(errors="replace") for x in (own[0], ", ".join(own)))
            lines = field(_STATISTICS_OF_KIND, field(_KIND, lines_id) + field(_TEXT, listed))
            kind = kinds[old_id] + field(_DISPLAY_NAME, shown) + lines
            pieces.append(_entry(_KINDS_OF_EVENT, new_id, kind))
        return b"".join(pieces)


def _mapped(message: bytes, number: int, change: Callable[[bytes], bytes]) -> bytes:
    """`message`, with a `change` to each of the messages in its repeated field `number`."""
    return b"".join(field(n, change(x)) if n == number else whole for n, x, whole in parts(message))


def _all(message: bytes, number: int) -> Iterator[bytes]:
    return (contents for n, contents, _ in parts(message) if n == number)


def _first(message: bytes, number: int) -> bytes:
    return next(_all(message, number), b"")


def _integer(message: bytes, number: int) -> int:
    return read_varint(_first(message, number) or b"\0")[0]


def _entry(number: int, id: int, kind: bytes) -> bytes:
    return field(number, field(_KEY, id) + field(_VALUE, kind + field(_ID, id)))
