"""The plugins through which XLA reaches accelerators.

A plugin imports jax to register itself, so jax may as well find, check and start it.
"""

import contextlib
import functools
import importlib.util
import math
import os
from collections.abc import Iterator
from typing import Any

from lowering.errors import PlatformError, ProcessError
from lowering.runtime import nvidia
from lowering.runtime.distributed.coordination import NEVER, Store
from lowering.runtime.distributed.membership import Membership, check_free, without_proxy
from lowering.runtime.environment import variable_set

_OR_THE_CPU = "or set PLAX_PLATFORM=cpu."
_WAYS_TO_INSTALL = {
    "cuda": "Install it with `pip install 'plax[cuda13]'`",
    "rocm": "Install JAX's plugin for ROCm",
    "tpu": "Install it with `pip install 'plax[tpu]'`",
}


def is_installed(backend: str) -> bool:
    """Whether there is a plugin for "cuda", "rocm" or "tpu". Asking imports nothing."""
    if backend == "tpu":
        return importlib.util.find_spec("libtpu") is not None
    namespace = importlib.util.find_spec("jax_plugins")
    folders = filter(os.path.isdir, (namespace and namespace.submodule_search_locations) or ())
    return any(backend in name for folder in folders for name in os.listdir(folder))


def why_absent(backend: str) -> str | None:
    """What a backend lacks and what to do about it, or None if it may start. Imports nothing."""
    if backend == "cuda" and (reason := nvidia.why_no_gpu()):
        return f"{reason}\nSet PLAX_PLATFORM=cpu to run without."
    if not is_installed(backend):
        return f"no plugin for it is installed.\n{_WAYS_TO_INSTALL[backend]}, {_OR_THE_CPU}"
    return None


def start(backend: str) -> Any:
    """jaxlib's client for an accelerator."""
    if reason := why_absent(backend):
        raise PlatformError(f"the platform {backend} is not available: {reason}")
    return client_of_jax(backend)


def client_of_jax(backend: str) -> Any:
    """jaxlib's client for a backend, as jax has started it."""
    with jax_itself(), _failures_of_plugins() as causes:
        import jax.extend.backend

        try:
            return jax.extend.backend.get_backend(backend)
        except RuntimeError as error:
            causes.append(error)
        except AssertionError:
            causes.append(RuntimeError("jax has found no platform at all."))
    advice = "Repair the plugin's installation or the driver"
    listed = os.environ.get("JAX_PLATFORMS", "")
    if listed and backend not in listed and "gpu" not in listed:
        advice = f"Add it to JAX_PLATFORMS={listed}, by which jax starts the plugins"
    raise PlatformError(
        f"the platform {backend} did not start: {causes[0]}\n{advice}, {_OR_THE_CPU}"
    )


@contextlib.contextmanager
def _failures_of_plugins() -> Iterator[list[BaseException]]:
    """Collect the exceptions with which plugins fail to register, of which jax logs a traceback."""
    import logging  # which a program on the CPU does without

    causes: list[BaseException] = []

    def is_shown(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return not record.exc_info

    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(is_shown)
    try:
        yield causes
    finally:
        logger.removeFilter(is_shown)


def _check_gpus(member: Membership) -> None:
    """Raise if the process is to have a GPU that is not there, which XLA would leave out."""
    count = nvidia.gpu_count() if member.local_device_ids else None
    if count is not None and (last := max(member.local_device_ids or ())) >= count:
        raise ProcessError(
            f"process {member.index} is to use GPU {last}, but sees only {count}, from 0 on.\n"
            "Start fewer processes, give each fewer devices, or set PLAX_PLATFORM=cpu."
        )


def join(member: Membership, backend: str, cpu_devices: int | None) -> Store:
    """Join a group through jax, which starts the accelerators and so must know of the group."""
    if backend == "cuda":
        _check_gpus(member)
    if member.index == 0:
        check_free(member.bind_address)
    with jax_itself(), without_proxy(member.address):
        import jax._src.distributed

        # That service catches SIGTERM, after which a process that knows nothing of it runs on.
        jax.config.update("jax_enable_preemption_service", False)
        jax.config.update("jax_check_proxy_envs", False)  # it would warn of `without_proxy`
        if cpu_devices is not None:
            jax.config.update("jax_num_cpu_devices", cpu_devices)
        jax.distributed.initialize(
            member.address,
            member.count,
            member.index,
            member.local_device_ids,
            cluster_detection_method="deactivate",
            initialization_timeout=math.ceil(member.join_seconds),
            heartbeat_timeout_seconds=NEVER,
            coordinator_bind_address=member.bind_address,
        )
    return Store(jax._src.distributed.global_state.client)


def described_gpus(description: str, hosts: int, count: int) -> list[Any]:
    """jaxlib's devices for `count` GPUs on each of `hosts`, which can only be compiled for.

    `description` is the text of XLA's `GpuTargetConfigProto`.
    """
    # The compiler needs neither a driver nor cuDNN, without which the plugin would not register.
    with jax_itself(), variable_set("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1"):
        from jax.experimental.topologies import get_topology_desc

        shape = f"1x{hosts}x{count}"
        found = get_topology_desc(platform="cuda", target_config=description, topology=shape)
    return list(found.devices)


def jax_itself() -> contextlib.AbstractContextManager[None]:
    """A block in which `import jax` gives JAX, even where another package stands in for it."""
    import jax

    return getattr(jax, "_stepping_aside", contextlib.nullcontext)()


def cuda_toolkit() -> str | None:
    """Where pip has put ptxas and libdevice, or None if `XLA_FLAGS` names a folder for them."""
    is_named = "xla_gpu_cuda_data_dir" in os.environ.get("XLA_FLAGS", "")
    return None if is_named else _jax_libraries().cuda_path


@functools.cache
def _jax_libraries() -> Any:
    with jax_itself():
        import jax._src.lib

        return jax._src.lib
