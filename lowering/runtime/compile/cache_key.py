"""The key of an executable in the disk cache.

It covers all that the executable depends on, as XLA loads one without checking that it was made for
this machine.
"""

import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

from lowering.runtime.bindings import gpu_libraries
from lowering.runtime.bindings.versions import BUILD, core
from lowering.runtime.client import Device
from lowering.runtime.compile.cache import digest

_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
# The lines of /proc/cpuinfo that say which instructions there are, on x86, ARM, POWER and RISC-V.
_CPU_FACTS = ("model name", "flags", "Features", "CPU implementer", "CPU part", "cpu", "isa")


def key_of(text: str, options: Any, devices: Sequence[Device]) -> bytes | None:
    """The key for the StableHLO `text`, or None for a program that must be compiled every time."""
    flags = [os.environ.get(name, "") for name in _FLAGS]
    overridden = [name for name, _ in options.env_option_overrides]
    if any("xla_dump" in x for x in (flags[0], *overridden)) or os.path.isfile(flags[0]):
        return None  # the user wants to watch the compiler, or the flags are in a file
    if devices[0].platform != "cpu" and not all(device.is_local for device in devices):
        return None  # those processes compile together, and would wait for one that does not
    client = devices[0].handle.client
    facts = (
        BUILD,
        flags,
        _processor(),
        client.platform,
        client.platform_version,
        client.process_index(),
        [(x.id, x.process_index, x.device_kind) for x in devices],
        _topology(client),
        # An executable holds the plans that cuDNN has made, which are only for that version.
        devices[0].backend == "cuda" and gpu_libraries.version_of("cudnn"),
    )
    return digest(text.encode(), options.SerializeAsString(), repr(facts).encode())


@functools.cache
def _topology(client: Any) -> int | None:
    """XLA's own summary of the devices and of what they can do."""
    try:
        return int(core.get_topology_for_devices(client.devices()).fingerprint())
    except RuntimeError:  # not every plugin has one
        return None


@functools.cache
def _processor() -> tuple[Any, ...]:
    """The CPU's features and its number of cores, among which XLA divides a loop as it compiles."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        with open("/proc/cpuinfo", "rb") as file:
            first = [line.decode("latin-1") for line in itertools.takewhile(bytes.strip, file)]
    except OSError:
        import platform

        return cores, *platform.uname()  # whose host name keeps machines apart
    return cores, *(line for line in first if line.partition(":")[0].strip() in _CPU_FACTS)
