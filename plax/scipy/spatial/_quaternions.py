"""Unit quaternions `(x, y, z, w)` along a last axis, and their conversions."""

import functools
import math
import re
from collections.abc import Sequence

from plax import numpy as xp
from plax._core.array import Array
from plax.errors import ArgumentError

# Below this square of an angle, two or three terms of a series are exact.
_SMALL_SQUARE = 1e-6


def parts(q: Array) -> tuple[Array, Array]:
    """The vector, and the scalar with a last axis of size 1."""
    return q[..., :3], q[..., 3:]


def joined(vector: Array, scalar: Array) -> Array:
    return xp.concatenate([vector, scalar], -1)


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1, keepdims=True)


def normalized(q: Array) -> Array:
    return q / xp.linalg.norm(q, axis=-1, keepdims=True)


def product(p: Array, q: Array) -> Array:
    """Hamilton's product, which rotates by `q` first."""
    (u, a), (v, b) = map(parts, xp.broadcast_arrays(p, q))
    return joined(a * v + b * u + xp.cross(u, v), a * b - _dot(u, v))


def shortest(q: Array) -> Array:
    """Of `q` and `-q`, which are one rotation, that whose angle is at most half a turn."""
    return xp.where(q[..., 3:] < 0, -q, q)


def canonical(q: Array) -> Array:
    """Of `q` and `-q`, that in which the first of `w, x, y, z` that is not zero is positive."""
    ordered = xp.roll(q, 1, -1)
    first = xp.take_along_axis(ordered, (ordered != 0).argmax(-1, keepdims=True), -1)
    return xp.where(first < 0, -q, q)


def from_rotation_vector(v: Array) -> Array:
    square = _dot(v, v)
    angle, is_small = xp.sqrt(square), square < _SMALL_SQUARE
    scale = xp.where(is_small, 0.5 - square / 48 + square**2 / 3840, xp.sin(angle / 2) / angle)
    scalar = xp.where(is_small, 1 - square / 8 + square**2 / 384, xp.cos(angle / 2))
    return joined(scale * v, scalar)


def to_rotation_vector(q: Array) -> Array:
    v, w = parts(shortest(q))
    square = _dot(v, v)
    sine, ratio = xp.sqrt(square), square / (w * w)
    series = (1 - ratio / 3 + ratio**2 / 5) / w
    return 2 * v * xp.where(square < _SMALL_SQUARE, series, xp.arctan2(sine, w) / sine)


def _matrix(rows: Sequence[Sequence[Array]]) -> Array:
    return xp.stack([xp.stack(row, -1) for row in rows], -2)


def to_matrix(q: Array) -> Array:
    x, y, z, w = xp.unstack(q, axis=-1)
    xx, yy, zz, ww = x * x, y * y, z * z, w * w
    return _matrix(
        [
            [ww + xx - yy - zz, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), ww - xx + yy - zz, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), ww - xx - yy + zz],
        ]
    )


def from_matrix(m: Array) -> Array:
    """Shepperd's method (1978): of the rows of `4 * outer(q, q)`, the longest is normalised."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (
        xp.unstack(row, axis=-1) for row in xp.unstack(m, axis=-2)
    )
    outer = _matrix(
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    )
    longest = xp.diagonal(outer, 0, -2, -1).argmax(-1)[..., None, None]
    return normalized(xp.take_along_axis(outer, longest, -2)[..., 0, :])


def read_axes(name: str, seq: str, counts: Sequence[int]) -> tuple[list[int], bool]:
    """The axes that `seq` names, and whether they turn with the body."""
    if not re.fullmatch("[xyz]+|[XYZ]+", seq) or re.search(r"(.)\1", seq) or len(seq) not in counts:
        raise ArgumentError(
            f"{name}: seq must be {' or '.join(map(str, counts))} of the letters xyz, or of XYZ, "
            f"with no letter twice in a row, got {seq!r}."
        )
    return ["xyz".index(letter) for letter in seq.lower()], seq.isupper()


def from_euler(axes: Sequence[int], is_intrinsic: bool, angles: Array) -> Array:
    def about(axis: int, angle: Array) -> Array:
        vector = [xp.sin(angle / 2) if i == axis else xp.zeros_like(angle) for i in range(3)]
        return xp.stack([*vector, xp.cos(angle / 2)], -1)

    turns = list(map(about, axes, xp.unstack(angles, axis=-1)))
    return functools.reduce(product, turns if is_intrinsic else turns[::-1])


def to_euler(axes: Sequence[int], is_intrinsic: bool, q: Array) -> Array:
    """The method of Bernardes and Viollet (2022), which is written for fixed axes."""
    i, j, last = axes[::-1] if is_intrinsic else axes
    k = 3 - i - j
    parity = 1 if (j - i) % 3 == 1 else -1
    a, b, c, d = q[..., 3], q[..., i], q[..., j], parity * q[..., k]
    if last != i:  # a quarter turn about the middle axis makes the last axis the first
        a, b, c, d = a - c, b + d, c + a, d - b
    cosine, sine = xp.hypot(a, b), xp.hypot(c, d)
    middle, half_sum, half_gap = 2 * xp.arctan2(sine, cosine), xp.arctan2(b, a), xp.arctan2(d, c)

    # In gimbal lock only one of the two is determined. The other makes the user's last angle zero.
    noise, sign = 4 * float(xp.finfo(q.dtype).eps), 1 if is_intrinsic else -1
    half_sum, half_gap = (
        xp.where(cosine <= noise, sign * half_gap, half_sum),
        xp.where(sine <= noise, sign * half_sum, half_gap),
    )
    first, third = half_sum - half_gap, half_sum + half_gap
    if last != i:
        middle, third = middle - math.pi / 2, parity * third
    first, third = map(_within_half_a_turn, (first, third))
    return xp.stack([third, middle, first] if is_intrinsic else [first, middle, third], -1)


def _within_half_a_turn(angle: Array) -> Array:
    return xp.where(abs(angle) > math.pi, angle - math.tau * xp.sign(angle), angle)
