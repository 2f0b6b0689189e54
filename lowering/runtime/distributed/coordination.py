"""The connection to XLA's coordination service, and the key-value store that it offers.

XLA's answer to any failure of the group is to abort. So its timeouts are set never to expire, and
we keep the time ourselves.
"""

import ctypes
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from lowering.errors import ProcessError
from lowering.runtime.bindings.versions import core, xla
from lowering.runtime.distributed.membership import (
    Membership,
    check_free,
    own_host_towards,
    without_proxy,
)

NEVER = 10**7  # seconds


def attempts(seconds: float = math.inf) -> Iterator[None]:
    """The iterations of a polling loop, further and further apart, until the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.0005
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause = min(pause * 1.3, 0.05)


class Store:
    """A key-value store of strings that all processes share, through XLA's client `link`.

    Whoever made the link closes it.
    """

    def __init__(self, link: Any) -> None:
        self._link = link

    def write(self, key: str, text: str, overwrite: bool = True) -> None:
        self._link.key_value_set(f"plax/{key}", text, overwrite)

    def read(self, folder: str) -> dict[str, str]:
        entries = self._link.key_value_dir_get(f"plax/{folder}/")
        return {key.removeprefix(f"plax/{folder}/"): text for key, text in entries}

    def delete(self, key: str) -> None:
        self._link.key_value_delete(f"plax/{key}")

    def close(self) -> None:
        """Disconnect, together with all the others."""


class Connection(Store):
    """A store with a link of its own, made once all processes have come.

    Process 0 also runs the service.
    """

    def __init__(self, member: Membership) -> None:
        self._member, self._service = member, None
        # Never freed: after a failure, the destructors of what it holds would hang or abort.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if member.index == 0:
            check_free(member.bind_address)
            self._service = core.get_distributed_runtime_service(
                member.bind_address, member.count, heartbeat_timeout=NEVER
            )
        deadline = time.monotonic() + member.join_seconds
        hosts = (own_host_towards(member.address) for _ in attempts(member.join_seconds))
        self._host = next(filter(None, hosts), None)
        if self._host is None:
            raise self._timed_out(f"process 0 did not answer at {member.address}")
        with without_proxy(member.address):
            self._link = core.get_distributed_runtime_client(
                member.address, member.index, init_timeout=NEVER, heartbeat_timeout=NEVER
            )
        connecting = threading.Thread(target=self._link.connect, daemon=True)
        connecting.start()
        connecting.join(max(deadline - time.monotonic(), 1))
        if connecting.is_alive():
            raise self._timed_out(
                f"not all of the {member.count} processes came to {member.address}"
            )

    def _timed_out(self, what: str) -> ProcessError:
        return ProcessError(
            f"distributed.initialize: {what} within {self._member.join_seconds:g} s.\n"
            "Start each with that address, the same num_processes and a process_id of its own, "
            "or raise initialization_timeout."
        )

    def cpu_client(self, device_count: int | None) -> Any:
        """A client with the devices of all processes, which wait for each other here."""
        self._client = xla.make_cpu_client(
            asynchronous=True,
            num_devices=device_count,
            distributed_client=self._link,
            node_id=self._member.index,
            num_nodes=self._member.count,
            collectives=core.make_gloo_tcp_collectives(self._link, hostname=self._host),
        )
        return self._client

    def close(self) -> None:
        self._link.shutdown()
        if self._service is not None:
            self._service.shutdown()


def delay_aborts() -> None:
    """Hold up XLA's abort when the service goes, so that our threads can say why and exit.

    As a handler, C's `sleep` holds up the aborting thread alone, for the signal's number of
    seconds: six. Any other abort then takes its course.
    """
    if os.name == "posix":
        libc = ctypes.CDLL(None)
        libc.signal(int(signal.SIGABRT), libc.sleep)
