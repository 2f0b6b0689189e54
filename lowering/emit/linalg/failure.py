"""Keeping NaN and infinity out of iterations, and giving NaN for a matrix that failed."""

import math

from lowering.emit.emitter import Emitter, Ssa
from txpr.builder import bind
from txpr.compose import select
from txpr.primitives.linalg.matrices import is_finite, per_matrix, triangle
from txpr.values import Value


def screened(emitter: Emitter, a: Ssa, lower: bool | None = None) -> list[Ssa]:
    """`a`, or one triangle of it, with zeros for each matrix that is not finite; and which are."""

    def screen(a: Value) -> list[Value]:
        a = a if lower is None else triangle(a, lower)
        is_sound = bind("reduce_and", is_finite(a), axes=(a.ndim - 2, a.ndim - 1))
        return [select(per_matrix(is_sound, a), a, 0), is_sound]

    return emitter.expand(screen, a)


def nan_unless(is_sound: Value, *results: Value) -> list[Value]:
    return [select(per_matrix(is_sound, x), x, math.nan) for x in results]
