"""Rounding a count up to whole vectors, blocks or cache lines."""

# The floats of the widest vector. A plan is the same for all processors.
VECTOR = 16


def divide_up(count: int, unit: int) -> int:
    return -(-count // unit)


def round_up(count: int, unit: int) -> int:
    return divide_up(count, unit) * unit
