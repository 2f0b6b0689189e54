"""JAX's calls of LAPACK, as the primitives that have their derivatives and run on any platform.

A rule gives None for a call that it does not cover, which then runs as it is.
"""

import inspect
import math
import re
from collections.abc import Callable
from typing import Any

from lowering.importer.linalg import cholesky, solve
from lowering.importer.reader import Operation
from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, convert, iota, select, total
from txpr.primitive import Values
from txpr.primitives.linalg.factorisation import LETTERS
from txpr.primitives.linalg.matrices import (
    column_numbers,
    columns,
    diagonal,
    on_diagonal,
    per_matrix,
    resized,
    row_numbers,
)
from txpr.tape import Rule
from txpr.types import I32
from txpr.values import Literal, Value, is_literal

# XLA's own names for the two halves of a QR factorisation.
_REFLECT, _MULTIPLY = "Qr", "ProductOfElementaryHouseholderReflectors"
# The attributes with which each leaves elements where they are.
_MOVES = {
    "stablehlo.slice": {"start_indices": 0, "strides": 1},
    "stablehlo.pad": {"edge_padding_low": 0, "interior_padding": 0},
}


def recognised(op: Operation, target: str, operands: Values) -> Values | None:
    if (target, len(operands)) in ((_REFLECT, 1), (_MULTIPLY, 2)) and operands[0].dtype in LETTERS:
        return _geqrf(op, *operands) if target == _REFLECT else _orgqr(op, *operands)
    name = re.fullmatch(r"lapack_([sdcz])(\w+)_ffi", target)
    if not name or name[2] not in _ROUTINES or not operands:
        return None
    a = max(operands, key=lambda x: x.ndim)
    if not any(type.size for type in op.types if type.is_inexact):
        return [Literal(type, 0) for type in op.types]
    by_columns = (a.ndim - 2, a.ndim - 1, *reversed(range(a.ndim - 2)))
    layouts = (*op.get("operand_layouts", [None]), *op.get("result_layouts", [None]))
    if LETTERS.get(a.dtype) != name[1] or a.ndim < 2 or not a.type.size:
        return None
    if any(x is None or (len(x) == a.ndim and x != by_columns) for x in layouts):
        return None
    read, options = _ROUTINES[name[2]], op.get("mhlo.backend_config") or op.get("backend_config")
    letters = {key: chr(x) for key, x in dict(options or {}).items() if x in range(128)}
    try:
        inspect.signature(read).bind(op, *operands, **letters)
    except TypeError:  # other operands or options than JAX gives it
        return None
    return read(op, *operands, **letters)


def _is_used(op: Operation, *positions: int) -> bool:
    return any(list(op.mlir.results[i].uses) for i in positions)


def _status(op: Operation, result: Value) -> Value:
    """1 for each matrix that failed, which our primitives show by NaN."""
    failed = total(result.differs(result), range(op.types[-1].ndim, result.ndim))
    return convert(failed, I32)


def _is_zero(value: Any) -> bool:
    """Whether a value of the module is a constant 0."""
    while _maker(value) in ("stablehlo.broadcast_in_dim", "stablehlo.convert"):
        value = value.owner.operands[0]
    is_constant = _maker(value) == "stablehlo.constant"
    return is_constant and str(value.owner.attributes["value"]).startswith("dense<0> ")


def _maker(value: Any) -> str:
    return getattr(value.owner, "OPERATION_NAME", "")


def _needs_exact_status(op: Operation) -> bool:
    """Whether the module does more with the call's status than JAX does: compare it with 0."""
    return not all(
        use.owner.operation.name == "stablehlo.compare"
        and _is_zero(use.owner.operands[1 - use.operand_number])
        for use in op.mlir.results[len(op.types) - 1].uses
    )


def _potrf(op: Operation, a: Value, *, uplo: str) -> Values:
    root = cholesky(a, uplo == "L")
    is_written = bind("ge" if uplo == "L" else "le", row_numbers(a), column_numbers(a))
    status = _status(op, root)
    if _needs_exact_status(op):
        status *= _first_indefinite(op, bind("stop_gradient", a), uplo == "L")
    return select(is_written, root, a), status


def _first_indefinite(op: Operation, a: Value, lower: bool) -> Value:
    """The order of the smallest leading block that has no Cholesky factor, a bit at a time."""
    order = bind("max", row_numbers(a), column_numbers(a)) + 1
    identity = convert(on_diagonal(a), a.dtype)
    sound: Value = Literal(op.types[-1], 0)
    for bit in reversed(range((a.shape[-1] - 1).bit_length())):
        trial = sound + 2**bit
        block = select(order <= per_matrix(trial, a), a, identity)
        sound = select(_status(op, cholesky(block, lower)).equals(0), trial, sound)
    return sound + 1


def _trsm(
    op: Operation, a: Value, b: Value, *scale: Value, side: str, uplo: str, trans_x: str, diag: str
) -> Values:
    for factor in scale:
        b *= broadcast(factor, b.shape, ())
    return [solve(a, b, left=side == "L", lower=uplo == "L", unit=diag == "U", trans=trans_x)]


def _getrf(op: Operation, a: Value) -> Values:
    factors, pivots = bind_all("lu", [a])
    size, last = pivots.shape[-1], pivots.ndim - 1
    is_zero = diagonal(resized(factors, size, size)).equals(0)
    first = bind("reduce_min", select(is_zero, iota(pivots.shape, last, I32), size), axes=(last,))
    return factors, pivots + 1, select(first < size, first + 1, 0)


def _basis_call(op: Operation) -> Any:
    """The call that makes `q`, if it alone uses the reflections of this factorisation."""
    users = [use.owner.operation for use in op.mlir.results[len(op.types) - 1].uses]
    if len(users) != 1 or users[0].name != "stablehlo.custom_call":
        return None
    target = users[0].attributes["call_target_name"].value
    if not re.fullmatch(f"lapack_.(or|un)gqr_ffi|{_MULTIPLY}", target):
        return None
    vectors = users[0].operands[0]
    while _keeps_columns(vectors, op.types[-1].shape[-1]):
        vectors = vectors.owner.operands[0]
    return users[0] if vectors == op.mlir.results[0] else None


def _keeps_columns(value: Any, count: int) -> bool:
    """Whether a slice or a pad made `value`, and left the first `count` columns as they were."""
    if _maker(value) not in _MOVES:
        return False
    maker, (*rest, width) = value.owner, value.type.shape
    is_in_place = all(set(maker.attributes[x]) == {n} for x, n in _MOVES[_maker(value)].items())
    return is_in_place and width >= count and rest == maker.operands[0].type.shape[:-1]


def _without_derivative(x: Value, a: Value) -> Value:
    """`x`, which depends on `a`, with a tangent of NaN. A `select` that drops it drops that too."""
    types = [x.type, a.type]

    def rule(x: Value, a: Value, dx: Value, da: Value) -> Values:
        return _without_derivative(x, a), da * math.nan

    body = build("reflections", types, lambda x, a: [x])
    regions = body, Rule("no_derivative", lambda: build("no_derivative", types * 2, rule))
    return bind_all("custom_jvp", [x, a], regions)[0]


def _geqrf(op: Operation, a: Value, *held: Value) -> Values | None:
    """QR as reflections. They have no derivative, but the `q` and `r` made from them do."""
    if not all(is_literal(x, 0) for x in held):
        return None
    follower, pivoting = _basis_call(op), bool(held)
    reflected = a if follower is None else bind("stop_gradient", a)
    packed, weights, *order = bind_all("qr", [reflected], mode="raw", pivoting=pivoting)
    if follower is not None:  # XLA finds that the two factorisations are one
        width = follower.results[0].type.shape[-1]
        mode = "complete" if width > min(a.shape[-2:]) else "reduced"
        q, r, *_ = bind_all("qr", [a], mode=mode, pivoting=pivoting)
        is_vector = row_numbers(a) > column_numbers(a)
        packed = select(is_vector, _without_derivative(packed, a), resized(r, *a.shape[-2:]))
        op.reader.notes["basis", weights] = columns(q, 0, width)
    return packed, *(x + 1 for x in order), weights


def _orgqr(op: Operation, vectors: Value, weights: Value) -> Values | None:
    q = op.reader.notes.get(("basis", weights))
    return q and [q]


def _syevd(op: Operation, a: Value, *, mode: str, uplo: str) -> Values:
    w, *v = bind_all("eigh", [a], lower=uplo == "L", vectors=mode == "V")
    return *(v or [Literal(op.type, 0)]), w, _status(op, w)


def _gesdd(op: Operation, a: Value, *, mode: str) -> Values | None:
    if mode not in "ASN" or _is_used(op, 0):
        return None
    s, *bases = bind_all("svd", [a], vectors=mode != "N", full=mode == "A")
    scratch, _, *unwritten, _ = (Literal(type, 0) for type in op.types)
    return scratch, s, *(bases or unwritten), _status(op, s)


def _geev(op: Operation, a: Value, *, compute_left: str, compute_right: str) -> Values:
    left, right = compute_left == "V", compute_right == "V"
    w, *vectors = bind_all("eig", [a], left=left, right=right)
    parts = [w] if a.type.kind == "c" else [bind("real", w), bind("imag", w)]
    unwritten = Literal(op.types[-2], 0)
    sides = vectors[0] if left else unwritten, vectors[-1] if right else unwritten
    return *parts, *sides, _status(op, w)


def _gees(op: Operation, a: Value, *, mode: str, sort: str) -> Values | None:
    if sort != "N" or _is_used(op, *range(2, len(op.types) - 1)):
        return None
    t, z = bind_all("schur", [a])
    return t, z, *(Literal(type, 0) for type in op.types[2:-1]), _status(op, t)


def _gtsv(op: Operation, *operands: Value) -> Values | None:
    if len(operands) != 4 or _is_used(op, 0, 1, 2):
        return None
    x = bind("tridiagonal_solve", *operands)
    return *(Literal(type, 0) for type in op.types[:3]), x, _status(op, x)


_ROUTINES: dict[str, Callable[..., Values | None]] = {
    "potrf": _potrf,
    "trsm": _trsm,
    "getrf": _getrf,
    "geqrf": _geqrf,
    "geqp3": _geqrf,
    "orgqr": _orgqr,
    "ungqr": _orgqr,
    "syevd": _syevd,
    "heevd": _syevd,
    "gesdd": _gesdd,
    "gesvd": _gesdd,
    "geev": _geev,
    "gees": _gees,
    "gtsv": _gtsv,
}
