"""What a process needs to know to join a group, and finding the way to the coordinator."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

from lowering.errors import ProcessError
from lowering.runtime.environment import variable_set
from txpr.errors import ArgumentError

# What `plax launch` tells its processes: four arguments of `initialize`, and its own process id.
VARIABLES = {
    "coordinator_address": "PLAX_COORDINATOR_ADDRESS",
    "num_processes": "PLAX_NUM_PROCESSES",
    "process_id": "PLAX_PROCESS_ID",
    "local_device_ids": "PLAX_LOCAL_DEVICE_IDS",
}
LAUNCHER = "PLAX_LAUNCHER"

JOIN_SECONDS, SILENCE_SECONDS = 300, 100
_NAME = "distributed.initialize"


@dataclass(frozen=True)
class Membership:
    """Where the coordinator is, which process of the group this is, and how long it waits."""

    address: str
    count: int
    index: int
    bind_address: str
    join_seconds: float
    silence_seconds: float
    leave_seconds: float | None
    local_device_ids: tuple[int, ...] | None


def is_launched() -> bool:
    """Whether `plax launch` started this very process, and not one of its ancestors."""
    return os.environ.get(LAUNCHER) == str(os.getppid())


def membership(
    address: str | None = None,
    count: int | None = None,
    index: int | None = None,
    bind_address: str | None = None,
    join_seconds: float = JOIN_SECONDS,
    silence_seconds: float = SILENCE_SECONDS,
    leave_seconds: float | None = None,
    local_device_ids: tuple[int, ...] | None = None,
) -> Membership:
    """Check the arguments of `distributed.initialize`.

    `address`, `count`, `index` and `local_device_ids` come from the environment if they are None.
    """
    address = _given("coordinator_address", address)
    count, index = _whole("num_processes", count), _whole("process_id", index)
    if not 0 <= index < count:
        raise ArgumentError(
            f"{_NAME}: process_id must be at least 0 and less than num_processes, "
            f"got {index} and {count}."
        )
    bind_address = address if bind_address is None else bind_address
    for text in (address, bind_address):
        host_and_port(text)
    if local_device_ids is None:
        local_device_ids = _listed_devices()
    times = join_seconds, silence_seconds, leave_seconds
    return Membership(address, count, index, bind_address, *times, local_device_ids)


def _given(name: str, value: Any) -> Any:
    if value is None and not (value := os.environ.get(VARIABLES[name])):
        raise ArgumentError(
            f"{_NAME}: {name} is not given, and plax does not look for a cluster.\n"
            f"Pass it, set {VARIABLES[name]}, or start the script with `plax launch`."
        )
    return value


def _whole(name: str, value: int | None) -> int:
    given = _given(name, value)
    try:
        return int(given)
    except ValueError:
        raise ArgumentError(f"{_NAME}: {VARIABLES[name]} is {given!r}, not an integer.") from None


def _listed_devices() -> tuple[int, ...] | None:
    text = os.environ.get(variable := VARIABLES["local_device_ids"], "")
    words = text.replace(",", " ").split()
    if not all(map(str.isdecimal, words)):
        raise ArgumentError(f"{_NAME}: {variable} is {text!r}, not a list of numbers such as 0,1.")
    return tuple(map(int, words)) or None


def host_and_port(address: Any) -> tuple[str, int]:
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    is_bracketed = host.startswith("[") and host.endswith("]")
    if not (host and (is_bracketed or ":" not in host) and port.isdecimal()):
        port = "0"
    if not 0 < int(port) < 2**16:
        raise ArgumentError(
            f"{_NAME}: {address!r:.60} is not a host and a port.\n"
            'Write them as in "127.0.0.1:1234" or "[::1]:1234".'
        )
    return host.strip("[]"), int(port)


def _resolved(address: str) -> list[tuple[int, Any]]:
    import socket  # here and below, as a process on its own has no use for it

    try:
        found = socket.getaddrinfo(*host_and_port(address), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ProcessError(f"{_NAME}: cannot find the host of {address}: {error}.") from None
    return sorted((family, endpoint) for family, *_, endpoint in found)  # IPv4 first


def check_free(address: str) -> None:
    """Raise unless this process can listen on `address`.

    gRPC would share the port with another coordinator, or crash on one that it cannot have.
    """
    import socket

    family, endpoint = _resolved(address)[0]
    try:
        socket.create_server(endpoint, family=family).close()
    except OSError as error:
        raise ProcessError(
            f"{_NAME}: process 0 cannot listen on {address}: {os.strerror(error.errno or 0)}.\n"
            "Choose a free port, and an address of the machine that runs process 0."
        ) from None


def own_host_towards(address: str) -> str | None:
    """The address from which this machine reaches `address`, or None if nothing listens there."""
    import socket

    for family, endpoint in _resolved(address):
        with contextlib.suppress(OSError), socket.socket(family) as probe:
            probe.settimeout(2)
            probe.connect(endpoint)
            if probe.getsockname() != probe.getpeername():  # TCP lets a socket answer itself
                return str(probe.getsockname()[0])
    return None


def is_closed(address: str) -> bool:
    """Whether the machine at `address` itself answers that nothing listens there."""
    import socket

    try:
        socket.create_connection(host_and_port(address), timeout=0.25).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def without_proxy(address: str) -> contextlib.AbstractContextManager[None]:
    """A gRPC channel made in this block goes straight to `address`, as the collectives will."""
    return variable_set("no_grpc_proxy", host_and_port(address)[0])
