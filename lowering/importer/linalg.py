"""StableHLO's own linear algebra and Fourier transform."""

from lowering.importer.reader import Operation, reading
from txpr.builder import bind
from txpr.compose import convert
from txpr.primitives.linalg.matrices import adjoint, conjugate, transposed
from txpr.types import accumulator
from txpr.values import Literal, Value


def cholesky(a: Value, lower: bool) -> Value:
    return bind("cholesky", a) if lower else adjoint(bind("cholesky", adjoint(a)))


def solve(a: Value, b: Value, *, left: bool, lower: bool, unit: bool, turn: str) -> Value:
    """`turn` is BLAS's letter: "N" for `a` itself, "T" for its transpose, "C" for its adjoint."""
    a = conjugate(a) if turn == "C" else a
    side = (lambda x: x) if left else transposed
    options = {"lower": lower, "unit": unit, "transposed": (turn != "N") == left}
    return side(bind("triangular_solve", a, side(b), **options))


@reading("cholesky")
def _cholesky(op: Operation, a: Value) -> Value:
    return convert(cholesky(convert(a, accumulator(a.dtype)), op.get("lower", False)), a.dtype)


@reading("triangular_solve")
def _triangular_solve(op: Operation, a: Value, b: Value) -> Value:
    x = solve(
        *(convert(v, accumulator(v.dtype)) for v in (a, b)),
        left=op["left_side"],
        lower=op["lower"],
        unit=op["unit_diagonal"],
        turn={"TRANSPOSE": "T", "ADJOINT": "C"}.get(op["transpose_a"], "N"),
    )
    return convert(x, b.dtype)


@reading("fft")
def _fourier(op: Operation, x: Value) -> Value:
    if 0 in (x.type.size, op.type.size):
        return Literal(op.type, 0)
    return bind("fft", x, kind=op["fft_type"].lower(), lengths=op["fft_length"])
