"""Which values of a tape share memory."""

from txpr.tape import Tape
from txpr.values import Value


class Owners(dict[Value, Value]):
    """For each value, the one whose memory it has: itself, unless it is a reshape of another."""

    def __init__(self, tape: Tape) -> None:
        for op in tape.ops:
            if op.name == "reshape":
                self[op.results[0]] = self[op.operands[0]]

    def __missing__(self, x: Value) -> Value:
        return x
