"""Rounding a count up to whole vectors, blocks or cache lines."""


def divide_up(count: int, unit: int) -> int:
    return -(-count // unit)


def round_up(count: int, unit: int) -> int:
    return divide_up(count, unit) * unit
