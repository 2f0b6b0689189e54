"""Waiting for the programs that compute arrays."""

from collections.abc import Sequence
from typing import Any

from lowering.runtime import buffers, client
from lowering.runtime.pytrees import registry
from plax._base.tracebacks import hide_our_frames
from plax._core.array import Array
from plax._core.buffers import check_usable, explain_for
from plax._core.references import Ref


def is_ready(x: Array) -> bool:
    """Whether the array has been computed."""
    check_usable(x)
    return x._buffer is None or bool(x._buffer.is_ready())


def wait_for(x: Array) -> Array:
    """Wait until the array has been computed, and return it."""
    if x._buffer is not None:
        try:
            buffers.wait(x._buffer)
        except (RuntimeError, ValueError):
            check_usable(x)  # which may have a better explanation than XLA's
            raise
    elif x._deletion is not None:
        check_usable(x)
    return x


def block_until_ready(x: Any) -> Any:
    """Wait until arrays have been computed.

    A jitted call may return while its program is still running, so a timing needs this.

    Args:
        x: A pytree. Leaves that are neither arrays nor references are passed over.

    Returns:
        `x` itself.

    Examples:
        >>> import plax, plax.numpy as np
        >>> y = plax.block_until_ready(plax.jit(lambda x: x @ x)(np.ones((200, 200))))
        >>> y.is_ready()
        True
    """
    try:  # as `public` would, at a cost that shows beside a small program
        if type(x) is not Array:
            _wait_for_leaves(registry.flatten(x)[0])
        elif x._buffer is None or client.is_forked:
            wait_for(x)
        else:
            try:
                x._buffer.block_until_ready()
            except BaseException as error:
                explain_for([x], error)
                raise
    except Exception as error:
        hide_our_frames(error)
        raise
    return x


def _wait_for_leaves(leaves: Sequence[object]) -> None:
    """`wait_for` each array among `leaves`, with one call into XLA if all is well."""
    pending, run = [], None
    for x in leaves:
        if type(x) is Array:
            if x._buffer is None:
                wait_for(x)
            elif x._run is not run or run is None or x._buffer.is_deleted():
                pending.append(x._buffer)  # which stands for the next results of the same run
                run = x._run
        elif type(x) is Ref:
            x.block_until_ready()
    if pending and not buffers.wait_all(pending):
        for x in leaves:
            if type(x) is Array:
                wait_for(x)
