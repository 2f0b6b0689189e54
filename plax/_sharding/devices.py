"""Which devices and processes there are."""

from lowering.runtime import client, processes
from lowering.runtime.client import Device, default_device
from plax._base.tracebacks import public
from plax.errors import ArgumentError


@public
def devices(backend: str | None = None) -> list[Device]:
    """The devices of a platform, in all processes.

    Args:
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        A list of `Device`s. The CPU is one device, unless `PLAX_CPU_DEVICES` asks for more.

    Examples:
        >>> import plax
        >>> plax.devices("cpu")[0]
        cpu:0
    """
    return list(client.devices(backend or default_device().backend))


@public
def device_count(backend: str | None = None) -> int:
    """The number of devices of a platform, in all processes.

    Args:
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        The length of `devices(backend)`.

    Examples:
        >>> import plax
        >>> batch_size = 8 * plax.device_count()  # eight examples for each device
        >>> batch_size // len(plax.devices())
        8
    """
    return len(devices(backend))


@public
def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices that belong to one process.

    Args:
        process_index: The process. By default, this one.
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.
        host_id: An older name of `process_index`.

    Returns:
        A list of `Device`s, in the order of `devices`.

    Examples:
        >>> import plax
        >>> plax.local_devices() == plax.devices()  # as there is only one process
        True
    """
    found = devices(backend)
    process_index = process_index if host_id is None else host_id
    if process_index is None:
        return [device for device in found if device.is_local]
    if process_index not in {device.process_index for device in found}:
        raise ArgumentError(f"local_devices: there is no process {process_index}.")
    return [device for device in found if device.process_index == process_index]


@public
def local_device_count(backend: str | None = None) -> int:
    """The number of devices that belong to this process.

    Args:
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        The length of `local_devices(backend=backend)`.
    """
    return len(local_devices(backend=backend))


@public
def process_index(backend: str | None = None) -> int:
    """The number of this process in the group that `plax.distributed` has formed.

    Args:
        backend: Changes nothing: the number is the same on every platform.

    Returns:
        An int from 0 to `process_count() - 1`.
    """
    return processes.process_index()


@public
def process_count(backend: str | None = None) -> int:
    """The number of processes in the group that `plax.distributed` has formed.

    Args:
        backend: Changes nothing: the number is the same on every platform.

    Returns:
        An int, which is 1 without a group.
    """
    return processes.process_count()


@public
def process_indices(backend: str | None = None) -> list[int]:
    """The `process_index` of every process in the group.

    Args:
        backend: Changes nothing: the numbers are the same on every platform.

    Returns:
        The list from 0 to `process_count() - 1`.
    """
    return list(range(processes.process_count()))


@public
def default_backend() -> str:
    """The platform that plax has chosen: an accelerator if there is one, unless an option says.

    Returns:
        "cpu", "gpu" or "tpu".
    """
    return default_device().platform
