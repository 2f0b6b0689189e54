"""Linear algebra: by each platform's library, or in a form that every backend of XLA compiles."""

import math
from collections.abc import Sequence
from typing import Any

from lowering.emit.emitter import Emitter, Ssa, Unit, lowering_rule
from lowering.emit.linalg import gpu, lapack, portable, tpu
from lowering.emit.linalg.routines import Rule
from lowering.errors import PlatformError
from txpr.builder import bind
from txpr.compose import convert, iota, select, total
from txpr.primitives.linalg.matrices import on_diagonal, product, put_rows, take_rows
from txpr.tape import Op
from txpr.types import ArrayType
from txpr.values import Literal, Value


def _rules_for(unit: Unit) -> dict[str, Rule]:
    if unit.is_gpu and not unit.is_standalone:
        return gpu.RULES
    return {"cpu": lapack.RULES, "tpu": tpu.RULES}.get(unit.platform, portable.RULES)


@lowering_rule(*lapack.RULES)
def _by_platform(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> Sequence[Ssa]:
    rules, platform = _rules_for(emitter.unit), emitter.unit.platform
    if op.name not in rules:
        place = f"an export for {platform}" if emitter.unit.is_standalone else platform
        lack = "only the CPU has it" if op.name not in gpu.RULES else "only a CPU or a GPU runs it"
        raise PlatformError(
            f"{op.name}: {lack}, not {place}.\n"
            'Move the matrix there with plax.device_put(a, plax.devices("cpu")[0]), or use eigh '
            'if it is Hermitian. To export it, pass platform="cpu".'
        )
    types = [result.type for result in op.results]
    if not operands[-1].type.size:
        return emitter.expand(lambda: [_identity(type) for type in types])
    return rules[op.name](emitter, types, *operands, **params)


def _identity(type: ArrayType) -> Value:
    """The result for an empty matrix: empty too, or else a basis or an order."""
    if not type.size:
        return Literal(type, 0)
    if type.is_inexact:
        return convert(on_diagonal(Literal(type, 0)), type.dtype)
    return iota(type.shape, type.ndim - 1, type.dtype)


@lowering_rule("lu_solve")
def _lu_solve(emitter: Emitter, op: Op, a: Ssa, *operands: Ssa, transposed: bool) -> list[Ssa]:
    def solve(factors: Value, order: Value, b: Value) -> list[Value]:
        x = b if transposed else take_rows(b, order)
        for lower in (not transposed, transposed):
            x = bind("triangular_solve", factors, x, lower=lower, unit=lower, transposed=transposed)
        return [put_rows(x, order) if transposed else x]

    return emitter.expand(solve, *operands)


@lowering_rule("times_unknown")
def _times_unknown(emitter: Emitter, op: Op, *operands: Ssa) -> list[Ssa]:
    def times_unknown(is_unknown: Value, x: Value) -> list[Value]:
        return [select(is_unknown & x.differs(0), x * math.nan, x)]

    return emitter.expand(times_unknown, *operands)


@lowering_rule("bilinear_forms")
def _bilinear_forms(emitter: Emitter, op: Op, *operands: Ssa) -> list[Ssa]:
    return emitter.expand(lambda x, a, y: [total(x * product(a, y), [a.ndim - 2])], *operands)
