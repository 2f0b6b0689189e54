"""Functions of a complex number, with the special values and the branch cuts of the NumPy rules.

XLA often ignores the sign of a zero, which says on what side of a branch cut a number lies. So
each function is computed in the first quadrant or the upper half plane, and reflected from there.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lowering.emit.emitter import Emitter, Ssa
from txpr.builder import bind
from txpr.compose import select, signed_bits
from txpr.interpret import evaluate
from txpr.primitive import PRIMITIVES
from txpr.values import Literal, Value

_INF, _NAN = math.inf, math.nan
_INFINITE_SIZE = [(_INF, _NAN), (-_INF, _NAN), (_NAN, _INF)]
_INFINITE_SCALE = [(a, b) for a in (_INF, -_INF) for b in (_INF, _NAN)]
_NO_PHASE = [(a, b) for a in (0, _INF) for b in (_INF, _NAN)]

# Where the formula gives NaN for a part that is known. The NumPy rule supplies these values.
_SPECIAL_POINTS: dict[str, Sequence[tuple[float, float]]] = {
    "exp": _INFINITE_SCALE,
    "expm1": _INFINITE_SCALE,
    "log": _INFINITE_SIZE,
    "log1p": _INFINITE_SIZE,
    "sqrt": _INFINITE_SIZE,
    "rsqrt": [],
    "sinh": _NO_PHASE,
    "cosh": _NO_PHASE,
    "tanh": [(0, _INF), (0, _NAN), (_NAN, 0)],
    "acos": [(0, _NAN)],
    "acosh": [(0, _NAN)],
    "asinh": [(_NAN, 0)],
    "atanh": [(0, _NAN), (_INF, _NAN), (_NAN, _INF)],
}
_ODD, _EVEN = ("sinh", "tanh", "asinh", "atanh"), ("cosh",)
# The function that each is on the imaginary axis.
_ROTATED = {"sin": "sinh", "cos": "cosh", "tan": "tanh", "asin": "asinh", "atan": "atanh"}


def _parts(z: Value) -> tuple[Value, Value]:
    return bind("real", z), bind("imag", z)


def _negated_by(x: Value, sign: Value) -> Value:
    return select(signed_bits(sign) < 0, -x, x)


def _is(x: Value, number: float) -> Value:
    return x.differs(x) if math.isnan(number) else x.equals(number)


def _rotated(name: str, z: Value) -> list[Value]:
    a, b = _parts(z)
    w = bind(name, bind("complex", -b, a))
    return [w if name in _EVEN else bind("complex", bind("imag", w), -bind("real", w))]


def _hyperbolic(name: str, z: Value) -> list[Value]:
    """`sinh` or `cosh` by parts. XLA subtracts two exponentials, and so loses small results."""
    a, b = _parts(z)
    other = "cosh" if name == "sinh" else "sinh"
    imag = select(b.equals(0), b, bind(other, a) * bind("sin", b))
    return [bind("complex", bind(name, a) * bind("cos", b), imag)]


def smooth(emitter: Emitter, name: str, z: Ssa, native: Callable[[Ssa], Ssa]) -> Ssa:
    """The primitive `name` of `z`, where `native` writes XLA's own form of it."""
    if name in _ROTATED:
        return emitter.expand(lambda z: _rotated(_ROTATED[name], z), z)[0]
    if name not in _SPECIAL_POINTS:
        return native(z)

    def fold(z: Value) -> list[Value]:
        a, b = _parts(z)
        return [bind("complex", bind("abs", a) if name in _ODD + _EVEN else a, bind("abs", b))]

    def unfold(z: Value, folded: Value, w: Value) -> list[Value]:
        a, b = _parts(folded)
        if name == "atanh":  # XLA gives a NaN an angle
            w = select(z.differs(z), complex(_NAN, _NAN), w)
        elif name == "tanh":  # and this limit a zero whose sign swings with b
            w = select(a.equals(_INF), 1, w)
        for point in _SPECIAL_POINTS[name]:
            at = np.array(complex(*point), z.dtype)
            (known,) = evaluate(PRIMITIVES[name], [at], {}, (), [z.type])
            w = select(_is(a, point[0]) & _is(b, point[1]), Literal(z.type, known), w)
        (a, b), (real, imag) = _parts(z), _parts(w)
        real = _negated_by(real, a) if name in _ODD else real
        imag = _negated_by(imag, a) if name in _EVEN else imag
        return [bind("complex", real, _negated_by(imag, b))]

    (folded,) = emitter.expand(fold, z)
    if name in ("sinh", "cosh"):
        (result,) = emitter.expand(lambda z: _hyperbolic(name, z), folded)
    else:
        result = native(folded)
    return emitter.expand(unfold, z, folded, result)[0]


def with_infinities(z: Value, size: Value) -> list[Value]:
    """XLA's `abs` of `z`, mended to be infinite if one part is, though the other be NaN."""
    a, b = (bind("abs", part) for part in _parts(z))
    return [select(a.equals(_INF) | b.equals(_INF), _INF, size)]


def sign(z: Value) -> list[Value]:
    parts = _parts(z)
    # Scaled first, so that the size is finite.
    scale = bind("max", *(bind("abs", part) for part in parts))
    a, b = (select(bind("abs", x).equals(scale), bind("sign", x), x / scale) for x in parts)
    size = bind("hypot", a, b)
    return [select(z.equals(0), 0, bind("complex", a / size, b / size))]


def order(name: str, x: Value, y: Value) -> list[Value]:
    """Compare the real parts, and if they are equal, the imaginary ones."""
    (a, b), (c, d) = _parts(x), _parts(y)
    return [select(a.equals(c), bind(name, b, d), bind(name, a, c)) & x.equals(x) & y.equals(y)]


def extremum(name: str, x: Value, y: Value) -> list[Value]:
    return [select((x >= y if name == "max" else x <= y) | x.differs(x), x, y)]
