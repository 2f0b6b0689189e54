"""StableHLO's own linear algebra and Fourier transform."""

from lowering.importer.reader import Operation, import_rule
from txpr.builder import bind
from txpr.compose import convert
from txpr.primitives.linalg.matrices import adjoint, conjugate, transposed
from txpr.types import accumulator
from txpr.values import Literal, Value


def cholesky(a: Value, lower: bool) -> Value:
    return bind("cholesky", a) if lower else adjoint(bind("cholesky", adjoint(a)))


def solve(a: Value, b: Value, *, left: bool, lower: bool, unit: bool, trans: str) -> Value:
    """Solve with a triangle of `a` if `trans` is "N", its transpose if "T", its adjoint if "C"."""
    a = conjugate(a) if trans == "C" else a
    side = (lambda x: x) if left else transposed
    options = {"lower": lower, "unit": unit, "transposed": (trans != "N") == left}
    return side(bind("triangular_solve", a, side(b), **options))


@import_rule("cholesky")
def _cholesky(op: Operation, a: Value) -> Value:
    return convert(cholesky(convert(a, accumulator(a.dtype)), op.get("lower", False)), a.dtype)


@import_rule("triangular_solve")
def _triangular_solve(op: Operation, a: Value, b: Value) -> Value:
    x = solve(
        *(convert(v, accumulator(v.dtype)) for v in (a, b)),
        left=op["left_side"],
        lower=op["lower"],
        unit=op["unit_diagonal"],
        trans={"TRANSPOSE": "T", "ADJOINT": "C"}.get(op["transpose_a"], "N"),
    )
    return convert(x, b.dtype)


@import_rule("fft")
def _fourier(op: Operation, x: Value) -> Value:
    if 0 in (x.type.size, op.type.size):
        return Literal(op.type, 0)
    return bind("fft", x, kind=op["fft_type"].lower(), lengths=op["fft_length"])
