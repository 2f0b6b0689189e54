"""The plugins through which XLA reaches accelerators.

A plugin imports jax to register itself, so jax may as well find, check and start it.
"""

import contextlib
import functools
import importlib.util
import math
import os
from typing import Any

from lowering.runtime.distributed.coordination import NEVER, Store
from lowering.runtime.distributed.membership import Membership, check_free, without_proxy
from lowering.runtime.environment import variable_set


def is_installed(backend: str) -> bool:
    """Whether there is a plugin for "cuda", "rocm" or "tpu". Asking imports nothing."""
    if backend == "tpu":
        return importlib.util.find_spec("libtpu") is not None
    namespace = importlib.util.find_spec("jax_plugins")
    folders = filter(os.path.isdir, (namespace and namespace.submodule_search_locations) or ())
    return any(backend in name for folder in folders for name in os.listdir(folder))


def start(backend: str) -> Any:
    """jaxlib's client for a backend, which jax shares. Raises RuntimeError if there is none."""
    with jax_itself():
        import jax.extend.backend

        return jax.extend.backend.get_backend(backend)


def join(member: Membership) -> Store:
    """Join a group through jax, which starts the accelerators and so must know of the group."""
    if member.index == 0:
        check_free(member.bind_address)
    with jax_itself(), without_proxy(member.address):
        import jax._src.distributed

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
