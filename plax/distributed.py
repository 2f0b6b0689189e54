"""Running one program in several processes, whose devices then form one mesh."""

import numbers
from collections.abc import Sequence

from lowering.runtime import client
from lowering.runtime.distributed.membership import JOIN_SECONDS, SILENCE_SECONDS, membership
from plax._base.tracebacks import public
from plax._core.coercion import as_int, as_ints, check_choice
from plax.errors import ArgumentError

__all__ = ["initialize", "is_initialized", "shutdown"]

_NAME = "distributed.initialize"


@public
def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: int | Sequence[int] | None = None,
    cluster_detection_method: str | None = None,
    initialization_timeout: float = JOIN_SECONDS,
    heartbeat_timeout_seconds: float = SILENCE_SECONDS,
    shutdown_timeout_seconds: float | None = None,
    coordinator_bind_address: str | None = None,
) -> None:
    """Join a group of processes, wait for the rest of it, and start XLA. Call this first.

    Process 0 listens at `coordinator_address`, "host:port", or at `coordinator_bind_address` if
    that is given. Whoever can reach it is trusted. The first three arguments default to
    PLAX_COORDINATOR_ADDRESS, PLAX_NUM_PROCESSES and PLAX_PROCESS_ID, which `plax launch` sets.
    `local_device_ids` chooses among a machine's GPUs.

    A process ends with status 75 when another fails, finishes while it is needed, or is silent for
    `heartbeat_timeout_seconds`. One that finishes waits for the rest: as long as they live, or for
    `shutdown_timeout_seconds`.
    """
    check_choice(_NAME, "cluster_detection_method", cluster_detection_method, (None, "deactivate"))
    leave_seconds = shutdown_timeout_seconds
    own = membership(
        coordinator_address,
        None if num_processes is None else as_int(num_processes, f"{_NAME}: num_processes"),
        None if process_id is None else as_int(process_id, f"{_NAME}: process_id"),
        coordinator_bind_address,
        _seconds("initialization_timeout", initialization_timeout),
        _seconds("heartbeat_timeout_seconds", heartbeat_timeout_seconds),
        None if leave_seconds is None else _seconds("shutdown_timeout_seconds", leave_seconds),
        None if local_device_ids is None else as_ints(local_device_ids, f"{_NAME}: a device id"),
    )
    client.join(own)


def _seconds(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 1 <= float(value) <= 1e6:
        raise ArgumentError(
            f"{_NAME}: {name} must be from 1 to a million seconds, got {value!r:.60}."
        )
    return float(value)


@public
def is_initialized() -> bool:
    """Whether this process has joined a group, and has not left it."""
    return client.joined is not None and not client.joined.has_left


@public
def shutdown() -> None:
    """Wait for the other processes to finish, and leave the group. Exiting does this too."""
    if client.joined is not None:
        client.check_not_forked()
        client.joined.leave()
