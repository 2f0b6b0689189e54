"""Finding a platform and its devices."""

import contextlib
import dataclasses
import functools
import os
import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from lowering.errors import PlatformError, ProcessError
from lowering.kernels.library import build_name
from lowering.runtime import nvidia, plugins
from lowering.runtime.bindings.versions import xla
from lowering.runtime.distributed.coordination import Connection
from lowering.runtime.distributed.group import Group
from lowering.runtime.distributed.membership import (
    Membership,
    is_launched,
    membership,
)

# What a user may ask for, and the platforms that would do.
_CHOICES = {
    "cpu": ("cpu",),
    "gpu": ("cuda", "rocm"),
    "cuda": ("cuda",),
    "rocm": ("rocm",),
    "tpu": ("tpu",),
}
_ACCELERATORS = ("tpu", "cuda", "rocm")
_VARIABLES = ("PLAX_PLATFORM", "JAX_PLATFORMS")

_lock = threading.RLock()
_devices: dict[str, tuple["Device", ...]] = {}
is_forked = False
# The options set through `plax.config`, which take precedence over environment variables.
settings: dict[str, Any] = {"platform": None, "cpu_devices": None}
# The processes that this one has joined, and its link to them unless jax keeps that.
joined: Group | None = None
_connection: Connection | None = None
# Whether all of those have one build of the native kernels, and so get the same digits from them.
shares_kernels = False
# Functions that are called whenever the devices of an accelerator are handed out.
on_accelerator: list[Callable[[], None]] = []


DEVICE_MEMORY = "device"
MEMORY_KINDS = (DEVICE_MEMORY, "pinned_host", "unpinned_host")


class Device:
    """One processor on which arrays live and programs run. Get them from `plax.devices()`.

    Attributes:
        id: Its number, which is unique on its platform across all processes.
        platform: "cpu", "gpu" or "tpu".
        device_kind: The model, as the driver names it, such as "NVIDIA H100".
        process_index: The process that it belongs to.
        is_local: Whether that is this process.
        backend: The plugin behind it, which tells "cuda" from "rocm". For use within plax.
        handle: jaxlib's own object for it. For use within plax.
        cache_key: Stands for it in the keys of compiled programs. For use within plax.
    """

    def __init__(self, backend: str, handle: Any) -> None:
        self.backend = backend
        self.handle = handle
        self._sharding = xla.GSPMDSharding([handle], xla.HloSharding.replicate())
        self.cache_key: Hashable = backend, handle.id
        self.id: int = handle.id
        self.process_index: int = handle.process_index
        self.is_local: bool = handle.process_index == handle.client.process_index()
        self.platform: str = handle.platform
        self.device_kind: str = handle.device_kind

    @property
    def host_id(self) -> int:
        """An older name of `process_index`."""
        return self.process_index

    @property
    def local_hardware_id(self) -> int | None:
        """Its number on its own machine, as the driver counts."""
        return self.handle.local_hardware_id  # type: ignore[no-any-return]

    # Where the platform does not know one of these, the device has no such attribute.
    @property
    def slice_index(self) -> int:
        """The number of the group of accelerators, joined by fast links, that it is in."""
        return int(self.handle.slice_index)

    @property
    def coords(self) -> list[int]:
        """The place of an accelerator's chip in the grid of links."""
        return list(self.handle.coords)

    @property
    def compute_capability(self) -> str:
        """The generation of a GPU, such as "9.0"."""
        return str(self.handle.compute_capability)

    @property
    def client(self) -> "Backend":
        """The platform that it belongs to."""
        return _backend(self.backend)

    def default_memory(self) -> "Memory":
        """The memory in which it computes, whose `kind` is "device"."""
        return self.memory(DEVICE_MEMORY)

    def memory(self, kind: str) -> "Memory":
        """One of the memories that can hold its arrays.

        Args:
            kind: "device", "pinned_host" or "unpinned_host".

        Returns:
            An object with that `kind`, and this `device`.
        """
        if kind not in MEMORY_KINDS:
            raise PlatformError(f"memory: the kind must be one of {MEMORY_KINDS}, got {kind!r}.")
        return Memory(self, kind)

    def addressable_memories(self) -> list["Memory"]:
        """The memories that can hold its arrays, in a list: its own, and then the host's."""
        return list(map(self.memory, MEMORY_KINDS))

    def memory_stats(self) -> dict[str, int] | None:
        """The allocator's figures in a dict, such as "bytes_in_use", or None on the CPU."""
        return self.handle.memory_stats()  # type: ignore[no-any-return]

    def __copy__(self) -> "Device":
        return self

    def __deepcopy__(self, memo: Any) -> "Device":
        return self

    def __repr__(self) -> str:
        return f"{self.backend}:{self.id}"


@dataclasses.dataclass(frozen=True)
class Memory:
    """A device's own memory, or that of its host."""

    device: Device
    kind: str


class Backend:
    """A platform that has been started, with its devices."""

    def __init__(self, name: str) -> None:
        self._name, first = name, devices(name)[0]
        self.platform: str = first.platform
        self.platform_version: str = first.handle.client.platform_version
        self.runtime_type: str = first.handle.client.runtime_type

    def devices(self) -> list[Device]:
        return list(devices(self._name))

    def local_devices(self) -> list[Device]:
        return local_devices(self._name)

    def device_count(self) -> int:
        return len(self.devices())

    def local_device_count(self) -> int:
        return len(self.local_devices())

    def process_index(self) -> int:
        return self.local_devices()[0].process_index

    def live_executables(self) -> list[Any]:
        """jaxlib's object for each compiled program that has not been freed."""
        return list(devices(self._name)[0].handle.client.live_executables())


_backend = functools.cache(Backend)


def devices(platform: str) -> tuple[Device, ...]:
    """The devices of all processes on a platform, which is started on first use."""
    if platform not in _CHOICES:
        raise PlatformError(
            f"there is no platform {platform!r}.\nUse one of {', '.join(_CHOICES)}."
        )
    with _lock:
        group()
        choices = _CHOICES[platform]
        backend = next(filter(_is_present, choices), choices[0])
        if backend not in _devices:
            _devices[backend] = tuple(Device(backend, x) for x in _start(backend).devices())
    for listener in on_accelerator if backend != "cpu" else ():
        listener()
    return _devices[backend]


def _is_present(backend: str) -> bool:
    return backend == "cpu" or backend in _devices or plugins.why_absent(backend) is None


def _may_exist(backend: str) -> bool:
    """Whether this machine may have such devices, even if it lacks the plugin for them."""
    return _is_present(backend) or (backend == "cuda" and nvidia.why_no_gpu() is None)


def started() -> list[Any]:
    """jaxlib's client for each platform that is in use."""
    return [found[0].handle.client for found in _devices.values()]


def local_devices(platform: str) -> list[Device]:
    """The devices of this process on a platform."""
    return [device for device in devices(platform) if device.is_local]


def configure(name: str, value: Any) -> None:
    """Change one of the `settings`. Once XLA has started, any other value is an error."""
    with _lock:
        if name == "platform":
            value = ",".join(_names(value or "")) or None
            if value is not None and _chosen(value) not in _CHOICES:
                devices(_chosen(value))
            is_late = default_device.cache_info().currsize > 0 and value is not None
            differs = is_late and default_device().backend not in _CHOICES[_chosen(value)]
        else:
            value = _as_count(value, "num_cpu_devices")
            differs = "cpu" in _devices and len(local_devices("cpu")) != value
        if differs:
            raise PlatformError(
                f"XLA has started already, so its {name.replace('_', ' ')} cannot become {value}.\n"
                "Set the option first, before anything is computed."
            )
        settings[name] = value


def _names(text: str) -> list[str]:
    return str(text).lower().replace(",", " ").split()


def _chosen(text: str) -> str:
    """Of a list of platforms such as "cuda,cpu", the first that this machine may have."""
    names = _names(text)
    found = (x for x in names if x not in _CHOICES or any(map(_may_exist, _CHOICES[x])))
    return next(found, names[0])


def _request() -> tuple[str, str] | None:
    """The option or the variable by which the user has listed platforms, and that list."""
    lists = {"platforms": settings["platform"], **{x: os.environ.get(x) for x in _VARIABLES}}
    return next(((name, text) for name, text in lists.items() if _names(text or "")), None)


def _as_count(value: Any, name: str) -> int:
    if not str(value).strip().isdecimal() or int(value) < 1:
        raise PlatformError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def cpu_device_count() -> int | None:
    """How many CPU devices the user has asked for. None leaves that to XLA's own flag."""
    for name in ("PLAX_CPU_DEVICES", "JAX_NUM_CPU_DEVICES"):
        if settings["cpu_devices"] is None and os.environ.get(name):
            return _as_count(os.environ[name], name)
    count: int | None = settings["cpu_devices"]
    return count


def _start(backend: str) -> Any:
    """Make jaxlib's client for a backend."""
    if backend != "cpu":
        return plugins.start(backend)
    if _connection is not None:
        return _connection.cpu_client(cpu_device_count())
    if joined is not None:
        # jax has no CPU if JAX_PLATFORMS names an accelerator alone. This process then has its own.
        with contextlib.suppress(PlatformError):
            return plugins.client_of_jax(backend)
    return xla.make_cpu_client(asynchronous=True, num_devices=cpu_device_count())


@functools.cache
def default_device() -> Device:
    """The first local device of the platform that the user has chosen, or else of the best one."""
    if (request := _request()) is not None:
        try:
            return local_devices(_chosen(request[1]))[0]
        except PlatformError as error:
            raise PlatformError(f"{'='.join(request)}: {error.message}") from None
    for backend in filter(_may_exist, _ACCELERATORS):
        try:
            return local_devices(backend)[0]
        except PlatformError as error:
            warnings.warn(f"{error.message} Until then, plax looks for another.", stacklevel=2)
    return local_devices("cpu")[0]


def group() -> Group | None:
    """The group that this process has joined, if any.

    A process that `plax launch` started joins on the first call.
    """
    with _lock:
        if joined is None and not _devices and is_launched():
            join(membership())
        return joined


def join(member: Membership) -> None:
    """Join a group, and start XLA now, which none of its processes can do without the others."""
    global joined, _connection, shares_kernels
    with _lock:
        if joined is not None or _devices:
            cause = "this process has joined a group" if joined else "XLA has started"
            raise ProcessError(
                f"distributed.initialize: {cause} already.\n"
                "Call it once, before anything is computed or any device or process is asked for."
            )
        cpu_devices = cpu_device_count()  # a wrong one is better found before others count on us
        build, request = build_name(), _request()
        backends = _CHOICES.get(_chosen(request[1]), ()) if request else _ACCELERATORS
        if (backend := next(filter(_is_present, backends), "cpu")) == "cpu":
            _connection = Connection(member)
        joined = Group(member, _connection or plugins.join(member, backend, cpu_devices))
        builds = joined.share("kernels", build)
        shares_kernels = all(builds) and len(set(builds)) == 1
        devices("cpu" if _connection else default_device().backend)


def check_not_forked() -> None:
    """Raise if this process is a fork of one in which XLA had started."""
    if is_forked:
        raise PlatformError(
            "XLA was started before this process was forked, and would hang here.\n"
            'Start workers with multiprocessing.get_context("spawn").'
        )


def _note_fork() -> None:
    global is_forked
    is_forked = bool(_devices)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
