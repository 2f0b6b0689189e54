"""Exchanges along a named axis that are made of the other collectives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast
from plax._core.static_arguments import as_int
from plax.errors import ArgumentError, ShapeError
from plax.lax._collectives import _AxisNames, _GivenGroups, all_gather, all_to_all, ppermute
from plax.lax._elementwise import select
from plax.lax._operands import of_one_dtype
from plax.lax._shapes import collapse, iota, stack
from plax.tree_util import tree_map
from txpr.primitives.checks import check_kind, check_same_dtype
from txpr.types import INTEGER, counter_dtype

__all__ = ["pbroadcast", "precv", "psend", "ragged_all_to_all"]


@operation
def pbroadcast(x: Any, axis_name: _AxisNames, source: int) -> Any:
    """Give every participant along a named axis the value that one of them has.

    Args:
        x: An array, or a pytree of arrays.
        axis_name: The name of an axis of an enclosing `shard_map` or `vmap`, or a tuple of names.
        source: The index along that axis whose value is taken. Static under `jit`.

    Returns:
        A pytree like `x`, with the values of `source`.
    """
    return tree_map(lambda each: each[as_int(source, "pbroadcast")], all_gather(x, axis_name))


@operation
def psend(x: Any, axis_name: _AxisNames, perm: Sequence[tuple[int, int]]) -> Any:
    """Send values along a named axis. With `precv`, it is a `ppermute` in two steps.

    Args:
        x, axis_name, perm: As for `ppermute`.

    Returns:
        For each array, a token to give to `precv`.
    """
    return ppermute(x, axis_name, perm)


@operation
def precv(
    token: Array, out_shape: Any, axis_name: _AxisNames, perm: Sequence[tuple[int, int]]
) -> Array:
    """Receive what `psend` has sent.

    Args:
        token: The result of that `psend`, which holds the data.
        out_shape: Anything with the `shape` and the `dtype` of what was sent.
        axis_name, perm: Those of that `psend`, which has already acted on them.

    Returns:
        What this participant was sent, or zeros if it is no target.
    """
    received = as_array(token, "precv")
    if (received.shape, received.dtype) != (tuple(out_shape.shape), out_shape.dtype):
        raise ArgumentError(
            f"precv: its token holds {received.type}, not {out_shape!r:.80}.\n"
            "Pass the token of the psend whose data is to be received."
        )
    return received


@operation
def ragged_all_to_all(
    operand: ArrayLike,
    output: ArrayLike,
    input_offsets: ArrayLike,
    send_sizes: ArrayLike,
    output_offsets: ArrayLike,
    recv_sizes: ArrayLike,
    *,
    axis_name: _AxisNames,
    axis_index_groups: _GivenGroups = None,
) -> Array:
    """Send slices of rows whose sizes are data, as a mixture of experts sends tokens to devices.

    The four vectors have an entry for each slice. With `n` participants, the first `n`-th of the
    entries concerns the first participant, and so on. It is differentiable and runs on every
    platform, but moves as much data as an `all_gather` of `operand`.

    Args:
        operand: The rows to send, along its first axis.
        output: The array that received rows are written over. Its rows are like those of `operand`.
        input_offsets: Where each slice that is sent starts in `operand`.
        send_sizes: How many rows it has.
        output_offsets: Where it goes in its receiver's `output`.
        recv_sizes: How many rows each slice has that is received. Only its shape is used, as the
            senders' sizes say the same.
        axis_name, axis_index_groups: As for `all_to_all`.

    Returns:
        `output` with the received rows in their places.
    """
    name = "ragged_all_to_all"
    rows, result = of_one_dtype(name, (operand, output))
    check_same_dtype(name, rows.type, result.type)
    if not (rows.ndim and result.ndim) or rows.shape[1:] != result.shape[1:]:
        raise ShapeError(f"{name}: {rows.type} and {result.type} must have rows of one shape.")
    vectors = as_arrays((input_offsets, send_sizes, output_offsets, recv_sizes), name)
    for vector in vectors:
        check_kind(name, vector.type, INTEGER, "the offsets and sizes")
        if vector.ndim != 1 or vector.shape != vectors[0].shape:
            types = ", ".join(str(x.type) for x in vectors)
            raise ShapeError(f"{name}: the offsets and sizes must be alike vectors, got {types}.")
    if not (rows.size and vectors[0].size):
        return result

    everyones = all_gather(rows, axis_name, axis_index_groups=axis_index_groups)
    dtype = counter_dtype(max(len(everyones) * len(rows), len(result)))
    sent = stack([cast(x, dtype) for x in vectors[:3]], 0)
    starts, sizes, places = all_to_all(
        sent, axis_name, 1, 1, axis_index_groups=axis_index_groups, tiled=True
    )
    senders = iota(dtype, len(starts)) // (len(starts) // len(everyones))

    # For each row of the result and each slice: the row's position in that slice.
    within = iota(dtype, len(result))[:, None] - places
    is_inside = (within >= 0) & (within < sizes)
    sources = ((senders * len(rows) + starts + within) * is_inside).max(1)
    is_written = broadcast(is_inside.any(1), result.shape, [0])
    return select(is_written, collapse(everyones, 0, 2)[sources], result)
