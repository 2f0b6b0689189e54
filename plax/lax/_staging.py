"""Operations that concern how a program is recorded and ordered, and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plax._core.array import Array, ArrayLike, from_host, from_literal
from plax._core.coercion import as_array
from plax._core.dtypes import default
from plax._core.operation import operation
from plax._core.static_arguments import as_ints
from plax._transforms.callbacks import debug_callback
from plax.errors import ArgumentError
from txpr.types import BOOL, I32, ArrayType, counter_dtype

__all__ = ["after_all", "create_token", "dce_sink", "shape_as_value", "stage"]

_TOKEN = ArrayType((0,), BOOL)


@operation
def stage(x: ArrayLike, /) -> Array:
    """A number or a NumPy array as a plax array, which is a constant of the tape being recorded.

    Args:
        x: The value. A Python number stays weak.

    Returns:
        An array with that value.
    """
    return as_array(x, "stage")


@operation
def shape_as_value(shape: Sequence[int]) -> Array:
    """A shape as an array.

    Args:
        shape: The sizes of some axes.

    Returns:
        A vector of them, in the default integer dtype, or in int64 if one needs that.
    """
    sizes = as_ints(shape, "shape_as_value")
    dtype = counter_dtype(max(sizes, default=0))
    return from_host(np.array(sizes, default("i") if dtype == I32 else dtype))


def _ignore(*arrays: object) -> None:
    """Receives the values of a `dce_sink`."""


@operation
def dce_sink(val: Any, *, prevent_mlir_dce: bool = False) -> None:
    """Mark values as used, so that they are computed even though no result depends on them.

    Args:
        val: A pytree of arrays.
        prevent_mlir_dce: Whether the compiled program must compute them too. They are then handed
            to a host callback that does nothing. Otherwise they are only on the traced tape.
    """
    if prevent_mlir_dce:
        debug_callback(_ignore, val)


@operation
def create_token(_: object = None) -> Array:
    """A token, which JAX's programs pass along to order effects.

    Effects run in the order of the program here, so a token is only an empty array.

    Args:
        _: Ignored.

    Returns:
        An array without elements, which transforms take and give as any other.
    """
    return from_literal(_TOKEN, False)


@operation
def after_all(*operands: Array) -> Array:
    """Merge tokens into one.

    Args:
        *operands: Tokens from `create_token`.

    Returns:
        A token.
    """
    for token in operands:
        if (type := as_array(token, "after_all").type).size:
            raise ArgumentError(f"after_all: takes tokens, got {type}.")
    return create_token()
