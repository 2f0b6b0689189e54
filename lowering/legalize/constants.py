"""Which constants must stay out of a module's text."""

from txpr.tape import Tape
from txpr.values import Constant

# XLA needs ten times a literal's size to compile it, so larger constants are inputs.
_MAX_EMBEDDED_BYTES = 1024


def large_constants(tape: Tape) -> tuple[Constant, ...]:
    """The constants of `tape` that XLA gets as arguments, as they are too large for the text."""
    return tuple(x for x in tape.constants if x.is_sharded or x.type.nbytes > _MAX_EMBEDDED_BYTES)
