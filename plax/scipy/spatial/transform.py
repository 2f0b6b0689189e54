"""Rotations in three dimensions."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from plax import numpy as xp
from plax import random as sampling
from plax._core.array import Array, ArrayLike
from plax._core.buffers import to_host
from plax._core.concrete import is_readable
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._linalg.matrices import product
from plax.errors import ArgumentError, ShapeError
from plax.scipy.spatial import _quaternions as quaternions
from plax.tree_util import register_dataclass
from txpr.types import Shape

__all__ = ["Rotation", "Slerp"]


def _floats(name: str, value: Any, last_axes: Shape) -> Array:
    """`value` as an array of floats whose shape ends in `last_axes`."""
    (x,) = promote(name, [xp.asarray(value)], "f")
    if x.shape[x.ndim - len(last_axes) :] != last_axes or x.type.kind == "c":
        raise ShapeError(f"{name}: needs reals whose shape ends in {last_axes}, got {x.type}.")
    return x


def _stack_shape(num: int | None) -> Shape:
    return () if num is None else (num,)


@register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rotation:
    """A rotation, or an array of them. Make one with a method such as `from_rotvec`.

    It is a pytree, and its methods are differentiable, also at the identity. `p * q` rotates by `q`
    and then by `p`. An array of rotations has a length and can be indexed.

    Args:
        quat: Unit quaternions `(x, y, z, w)` along the last axis.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.spatial.transform import Rotation
        >>> quarter = Rotation.from_euler("z", 90, degrees=True)
        >>> print(quarter.apply(np.array([1.0, 0.0, 2.0])).round(3) + 0)
        [0. 1. 2.]
    """

    quat: Array

    @classmethod
    @operation
    def from_quat(cls, quat: ArrayLike, *, scalar_first: bool = False) -> Rotation:
        """Rotations from quaternions, which are normalised. One of length zero gives NaN.

        Args:
            quat: `(x, y, z, w)` along the last axis.
            scalar_first: Whether the order is `(w, x, y, z)` instead.

        Returns:
            A rotation for each.
        """
        q = _floats("from_quat", quat, (4,))
        return cls(quaternions.normalized(xp.roll(q, -1, -1) if scalar_first else q))

    @classmethod
    @operation
    def from_matrix(cls, matrix: ArrayLike) -> Rotation:
        """Rotations from their matrices.

        Args:
            matrix: Orthogonal matrices with the determinant 1, of shape `(..., 3, 3)`.

        Returns:
            A rotation for each.
        """
        return cls(quaternions.from_matrix(_floats("from_matrix", matrix, (3, 3))))

    @classmethod
    @operation
    def from_rotvec(cls, rotvec: ArrayLike, degrees: bool = False) -> Rotation:
        """Rotations from vectors along their axes, whose lengths are their angles.

        Args:
            rotvec: Vectors of shape `(..., 3)`.
            degrees: Whether the angles are in degrees, and not in radians.

        Returns:
            A rotation for each.
        """
        v = _floats("from_rotvec", rotvec, (3,))
        return cls(quaternions.from_rotation_vector(xp.deg2rad(v) if degrees else v))

    @classmethod
    @operation
    def from_mrp(cls, mrp: ArrayLike) -> Rotation:
        """Rotations from modified Rodrigues parameters: the axis times `tan(angle / 4)`.

        Args:
            mrp: Vectors of shape `(..., 3)`.

        Returns:
            A rotation for each.
        """
        v = _floats("from_mrp", mrp, (3,))
        square = (v * v).sum(-1, keepdims=True)
        return cls(quaternions.joined(2 * v, 1 - square) / (1 + square))

    @classmethod
    @operation
    def from_euler(cls, seq: str, angles: ArrayLike, degrees: bool = False) -> Rotation:
        """Rotations from successive turns about the coordinate axes.

        Args:
            seq: Up to three axes: letters of "xyz" for fixed ones, or of "XYZ" for those that turn
                with the body.
            angles: An angle for each letter along the last axis. For one letter, that axis may be
                left out.
            degrees: Whether they are in degrees, and not in radians.

        Returns:
            A rotation for each set of angles.
        """
        axes, is_intrinsic = quaternions.read_axes("from_euler", seq, (1, 2, 3))
        given = xp.asarray(angles)
        if len(axes) == 1 and given.shape[-1:] != (1,):
            given = given[..., None]
        given = _floats("from_euler", given, (len(axes),))
        radians = xp.deg2rad(given) if degrees else given
        return cls(quaternions.from_euler(axes, is_intrinsic, radians))

    @classmethod
    @operation
    def identity(cls, num: int | None = None, dtype: DTypeLike = float) -> Rotation:
        """The rotation that changes nothing.

        Args:
            num: How many of them, or None for a single one.
            dtype: A floating dtype.

        Returns:
            One rotation, or a vector of them.
        """
        return cls(xp.zeros((*_stack_shape(num), 4), dtype).at[..., 3].set(1))

    @classmethod
    @operation
    def random(cls, random_key: ArrayLike, num: int | None = None) -> Rotation:
        """Rotations that are distributed uniformly.

        Args:
            random_key: A random key.
            num: How many of them, or None for a single one.

        Returns:
            One rotation, or a vector of them.
        """
        return cls.from_quat(sampling.normal(random_key, (*_stack_shape(num), 4)))

    @classmethod
    @operation
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """Join rotations along their first axis.

        Args:
            rotations: Arrays of rotations. A single one counts as a vector of one.

        Returns:
            An array of them all.
        """
        return cls(xp.concatenate([xp.atleast_2d(x.quat) for x in rotations]))

    @property
    def single(self) -> bool:
        """Whether it is one rotation, and not an array of them."""
        return self.quat.ndim == 1

    def _several(self, use: str) -> Array:
        if self.single:
            raise ShapeError(f"{use} needs an array of rotations, got a single one.")
        return self.quat

    def __bool__(self) -> bool:
        """True, as in SciPy. Python would otherwise ask a single rotation for its length."""
        return True

    def __len__(self) -> int:
        return len(self._several("len"))

    def __getitem__(self, key: Any) -> Rotation:
        entries = key if isinstance(key, tuple) else (key,)
        return Rotation(self._several("indexing")[*entries, :])

    @operation
    def __mul__(self, other: Rotation) -> Rotation:
        if not isinstance(other, Rotation):
            return NotImplemented
        return Rotation.from_quat(quaternions.product(self.quat, other.quat))

    @operation
    def inv(self) -> Rotation:
        """The rotations that undo these."""
        vector, scalar = quaternions.parts(self.quat)
        return Rotation(quaternions.joined(-vector, scalar))

    @operation
    def magnitude(self) -> Array:
        """The angle of each, from 0 to pi."""
        sine = xp.linalg.norm(self.quat[..., :3], axis=-1)
        return 2 * xp.arctan2(sine, abs(self.quat[..., 3]))

    @operation
    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        """Rotate vectors.

        Args:
            vectors: An array of shape `(..., 3)`, whose other axes broadcast with the rotations.
            inverse: Whether to rotate them back instead.

        Returns:
            The rotated vectors.
        """
        matrices = self.as_matrix().mT if inverse else self.as_matrix()
        return product(matrices, _floats("apply", vectors, (3,))[..., None])[..., 0]

    @operation
    def mean(self, weights: ArrayLike | None = None) -> Rotation:
        """The rotation whose matrix is nearest to these in least squares (Markley et al., 2007).

        Args:
            weights: A weight for each rotation, which is not negative. By default they are equal.

        Returns:
            A single rotation.
        """
        shape = self.quat.shape[:-1]
        shares = xp.ones(shape, self.quat.dtype) if weights is None else xp.asarray(weights)
        if shares.shape != shape:
            raise ShapeError(f"mean: needs weights of shape {shape}, got {shares.type}.")
        rows = self.quat.reshape(-1, 4)
        return Rotation(xp.linalg.eigh(product(rows.T * shares.reshape(1, -1), rows))[1][:, -1])

    @operation
    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """The unit quaternions.

        Args:
            canonical: Whether to choose the sign for which the first of `w, x, y, z` that is not
                zero is positive.
            scalar_first: Whether the order is `(w, x, y, z)`, and not `(x, y, z, w)`.

        Returns:
            An array of shape `(..., 4)`.
        """
        q = quaternions.canonical(self.quat) if canonical else self.quat
        return xp.roll(q, 1, -1) if scalar_first else q

    @operation
    def as_matrix(self) -> Array:
        """The matrices, of shape `(..., 3, 3)`, which rotate column vectors."""
        return quaternions.to_matrix(self.quat)

    @operation
    def as_rotvec(self, degrees: bool = False) -> Array:
        """Vectors along the axes, whose lengths are the angles, of at most half a turn.

        Args:
            degrees: Whether the angles are in degrees, and not in radians.

        Returns:
            An array of shape `(..., 3)`.
        """
        vectors = quaternions.to_rotation_vector(self.quat)
        return xp.rad2deg(vectors) if degrees else vectors

    @operation
    def as_mrp(self) -> Array:
        """The modified Rodrigues parameters, as vectors whose length is at most 1."""
        vector, scalar = quaternions.parts(quaternions.shortest(self.quat))
        return vector / (1 + scalar)

    @operation
    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """The angles of three successive turns. In gimbal lock, the last is zero.

        Args:
            seq: Three axes, as for `from_euler`.
            degrees: Whether the angles are in degrees, and not in radians.

        Returns:
            An array of shape `(..., 3)`. The outer angles are from -pi to pi. The middle one is
            from 0 to pi if the outer axes are the same, and otherwise from -pi/2 to pi/2.
        """
        angles = quaternions.to_euler(*quaternions.read_axes("as_euler", seq, (3,)), self.quat)
        return xp.rad2deg(angles) if degrees else angles


class Slerp(NamedTuple):
    """A function of time that turns from each rotation to the next, at an even speed.

    Make one with `Slerp.init`. Calling it with a time, or an array of them, gives the rotations
    there. Beyond the ends it goes on turning.

    Args:
        times: When each rotation is reached.
        timedelta: The intervals between those times.
        rotations: The rotation at the start of each interval.
        rotvecs: The turn within each interval.
    """

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    @operation
    def init(cls, times: ArrayLike, rotations: Rotation) -> Slerp:
        """Interpolate between rotations.

        Args:
            times: A vector of strictly rising times. The order of traced ones is not checked.
            rotations: A vector of as many rotations, which must be two or more.

        Returns:
            The function of time.
        """
        if not isinstance(rotations, Rotation):
            raise ArgumentError(f"Slerp: needs a Rotation, got {rotations!r:.60}.")
        times = xp.asarray(times, rotations.quat.dtype)
        if times.ndim != 1 or times.size < 2 or rotations.quat.shape[:-1] != times.shape:
            raise ShapeError(
                "Slerp: needs two or more times and as many rotations, got the shapes "
                f"{times.shape} and {rotations.quat.shape[:-1]}."
            )
        if is_readable(times) and not (to_host(times)[1:] > to_host(times)[:-1]).all():
            raise ArgumentError(f"Slerp: the times must rise strictly, got {times}.")
        starts = rotations[:-1]
        return cls(times, xp.diff(times), starts, (starts.inv() * rotations[1:]).as_rotvec())

    @operation
    def __call__(self, times: ArrayLike) -> Rotation:
        times = xp.asarray(times, self.times.dtype)
        interval = xp.clip(xp.searchsorted(self.times, times) - 1, 0, len(self.timedelta) - 1)
        share = (times - self.times[interval]) / self.timedelta[interval]
        turn = Rotation.from_rotvec(self.rotvecs[interval] * share[..., None])
        return self.rotations[interval] * turn
