"""Which memory of a mutable reference a program may overwrite, outside all traces.

Making, reading or writing a whole reference copies nothing, so arrays may share its buffer.
Donating one of those must then spare that buffer. While none does, a write may reuse it.
"""

import dataclasses
import weakref
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

from lowering.runtime.buffers import Buffer
from plax._core.array import Array, buffer_of, shares_buffer
from txpr.tape import Tape

_WRITES = ("dynamic_update_slice", "scatter")


@dataclasses.dataclass(eq=False)
class Claim:
    """While it lives, a program that is donated the `buffer` gets a copy."""

    buffer: Buffer


_claims: weakref.WeakValueDictionary[int, Claim] = weakref.WeakValueDictionary()


def claim(x: Array) -> Claim | None:
    """The claim on the buffer of `x`, if that has one."""
    buffer = buffer_of(x)
    return None if buffer is None else _claims.setdefault(id(buffer), Claim(buffer))


def claimed(buffers: Sequence[Buffer], positions: Iterable[int]) -> list[int]:
    """Those of the `positions` at which a buffer has a claim on it."""
    return [i for i in positions if id(buffers[i]) in _claims] if _claims else []


@dataclasses.dataclass(eq=False)
class Write:
    """A write to some elements of a reference, which is under way."""

    # The contents, if no other array shares their memory.
    expendable: Array | None
    # What the program that has written the elements gave.
    result: Array | None = None

    def donated(self, tape: Tape, operands: Sequence[Array]) -> tuple[int, ...]:
        """The operand whose memory the result of `tape` can take, if there is one."""
        if (old := self.expendable) is None:
            return ()
        target = tape.ops[-1].operands[0]
        pairs = enumerate(zip(tape.inputs, operands, strict=True))
        return tuple(i for i, (x, y) in pairs if x is target and shares_buffer(y, old))


current_write: ContextVar[Write | None] = ContextVar("write", default=None)


def is_a_write(tape: Tape) -> bool:
    """Whether all that `tape` gives is an array with some elements replaced."""
    return bool(tape.ops) and tape.ops[-1].name in _WRITES and tape.outputs == tape.ops[-1].results
