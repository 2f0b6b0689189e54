"""Tangents and cotangents, between the user's pytrees and the flat arrays of a tape."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import PyTreeDef, registry
from plax._core.array import Array, with_weakness
from plax._core.dtypes import float0
from plax._core.named_axes import cast_to, tracked_part
from plax._core.promotion import adopt
from plax._staging.functions import leaf_names
from plax._staging.traced import is_float0
from plax.errors import ArgumentError, ShardingTypeError
from txpr.errors import mismatch
from txpr.lists import spread
from txpr.sharding import names_of
from txpr.types import ArrayType, Flags


class TangentSpace(NamedTuple):
    """The structure and the types of a function's differentiated arguments, or of its result.

    Only inexact leaves, those with a floating or a complex dtype, have a tangent on a tape. But a
    linear map `of_integers` has one for each leaf.
    """

    structure: PyTreeDef
    types: tuple[ArrayType, ...]
    weak: Flags
    of_integers: bool = False

    @property
    def has_tangent(self) -> Flags:
        return tuple(type.is_inexact or self.of_integers for type in self.types)

    def flatten_tangents(
        self, tangents: Any, name: str, are_cotangents: bool = False
    ) -> list[Array]:
        """The user's `tangents` or cotangents for the inexact leaves here, checked.

        For any other leaf they have a float0 array or, if they `are_cotangents`, one of its type.
        """
        leaves, structure = registry.flatten(tangents)
        if structure != self.structure:
            raise ArgumentError(
                f"{name} must have the structure {self.structure}, got {structure}."
            )
        taken = []
        triples = zip(leaves, self.types, self.has_tangent, strict=True)
        for position, (leaf, type, has_tangent) in enumerate(triples):
            if not has_tangent and is_float0(leaf):
                continue
            x = adopt(leaf, type.dtype, name)
            if x.type.plain is not type.plain or not (has_tangent or are_cotangents):
                expected = type if has_tangent else f"a float0 array, as {type} has no tangents"
                raise mismatch(x.shape, type.shape)(
                    f"{leaf_names([(name, tangents)])[position]} must be {expected}, "
                    f"got {x.type}.\n"
                    "Give it the shape and dtype of the value that it belongs to."
                )
            if has_tangent:
                if not (x.type.is_plain and type.is_plain):
                    wanted = type.cotangent if are_cotangents else type
                    x = _sharded_as(x, wanted, (name, tangents), position)
                taken.append(x)
        return taken

    def unflatten_tangents(self, tangents: Sequence[Array]) -> Any:
        """The user's pytree, from a tangent for each inexact leaf. The others get float0 zeros."""
        return self.structure.unflatten(self.tangent_leaves(tangents))

    def tangent_leaves(self, tangents: Sequence[Array | None]) -> list[Any]:
        """The leaves of `unflatten_tangents`. None, for one that was not computed, stays."""
        given = spread(self.has_tangent, tangents, None)
        return [
            (None if x is None else with_weakness(x, weak))
            if type.is_inexact or self.of_integers
            else np.zeros(type.shape, float0)
            for x, type, weak in zip(given, self.types, self.weak, strict=True)
        ]


def _sharded_as(x: Array, type: ArrayType, named_tree: tuple[str, Any], position: int) -> Array:
    """The tangent `x`, with the sharding of the `type` for which the derivative was worked out."""
    if spare := tracked_part(x.type.sharding).varying - type.sharding.varying:
        name = leaf_names([named_tree])[position]
        raise ShardingTypeError(
            f"{name} is {x.type}, but belongs to a {type}, which does not vary along "
            f"{sorted(names_of(spare))}.\nFirst cast that value with lax.pcast(..., to='varying')."
        )
    return x if type.is_plain else cast_to(x, type.sharding.joined(x.type.sharding.manual))
