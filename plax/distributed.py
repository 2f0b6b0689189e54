"""Running one program in several processes, whose devices then form one mesh."""

import numbers
from collections.abc import Sequence

from lowering.runtime import client
from lowering.runtime.distributed.membership import JOIN_SECONDS, SILENCE_SECONDS, membership
from plax._base.tracebacks import public
from plax._core.static_arguments import as_int, as_ints, check_choice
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

    Afterwards `plax.devices()` lists the devices of all the processes. One of them ends with status
    75 when another fails, falls silent, or finishes while it is needed.

    Args:
        coordinator_address: The "host:port" at which process 0 is reached, by default
            PLAX_COORDINATOR_ADDRESS. `plax launch` sets that variable and the next three. Whoever
            can reach the address is trusted.
        num_processes: The size of the group, by default PLAX_NUM_PROCESSES.
        process_id: The number of this process, from 0, by default PLAX_PROCESS_ID.
        local_device_ids: Which of this machine's GPUs this process uses. By default those in
            PLAX_LOCAL_DEVICE_IDS, such as "0,1", or else all.
        cluster_detection_method: None or "deactivate", since plax never looks for a cluster.
        initialization_timeout: How many seconds to wait for the others to join.
        heartbeat_timeout_seconds: How long another process may be silent before it counts as
            failed.
        shutdown_timeout_seconds: How long a process that has finished waits for the rest. None
            waits as long as they live.
        coordinator_bind_address: The "host:port" on which process 0 listens, if that is not
            `coordinator_address`.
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
    """Whether this process is in a group.

    Returns:
        True between `initialize` and `shutdown`.
    """
    return client.joined is not None and not client.joined.has_left


@public
def shutdown() -> None:
    """Wait for the other processes to finish, and leave the group. Exiting does this too."""
    if client.joined is not None:
        client.check_not_forked()
        client.joined.leave()
