"""The wire format of protocol buffers, for those of XLA's messages that jaxlib cannot change.

A field that is appended to a message joins a repeated field of its number, and replaces any other.
"""

from collections.abc import Iterator

_VARINT, _LENGTH_DELIMITED = 0, 2
# The bytes of the two other wire types.
_FIXED_SIZES = {1: 8, 5: 4}


def field(number: int, value: int | bytes) -> bytes:
    """A field that holds an integer which is not negative, or a string or a message."""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(value)) + value


def parts(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The number, the contents and the whole encoding of each field of a `message`."""
    start = 0
    while start < len(message):
        tag, inner = read_varint(message, start)
        number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_DELIMITED:
            size, inner = read_varint(message, inner)
        else:
            size = _FIXED_SIZES.get(wire_type) or read_varint(message, inner)[1] - inner
        yield number, message[inner : inner + size], message[start : inner + size]
        start = inner + size


def read_varint(data: bytes, start: int = 0) -> tuple[int, int]:
    """The integer at `start`, and the position after it."""
    if (low := data[start]) < 0x80:
        return low, start + 1
    high, end = read_varint(data, start + 1)
    return high << 7 | low & 0x7F, end


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
