"""The back ends that own the devices, and this process's place in a group."""

from collections.abc import Iterator, Mapping
from typing import Any

import plax
from lowering.runtime import client
from plax._as_jax.placeholders import refuse, serve_placeholders
from plax._as_jax.registry import serve, serve_as


@serve("jax.extend.backend", "jax._src.xla_bridge")
def get_backend(platform: str | None = None) -> client.Backend:
    return plax.devices(platform)[0].client


@serve("jax.extend.backend")
def backends() -> dict[str, client.Backend]:
    return {found.platform: found for found in (get_backend("cpu"), get_backend())}


class _StartedBackends(Mapping[str, client.Backend]):
    """Those that are in use at the moment, by platform. Looking starts none."""

    def __iter__(self) -> Iterator[str]:
        return (handle.platform for handle in client.started())

    def __len__(self) -> int:
        return len(client.started())

    def __getitem__(self, platform: str) -> client.Backend:
        if platform not in iter(self):
            raise KeyError(platform)
        return get_backend(platform)


serve_as(_StartedBackends(), "jax._src.xla_bridge._backends")


class _GlobalState:
    """What JAX records when it joins a group of processes."""

    @property
    def process_id(self) -> int:
        return plax.process_index()

    @property
    def num_processes(self) -> int:
        return plax.process_count()

    @property
    def client(self) -> Any:
        """None, which says that there is no group. A group's own store is not lent out."""
        if plax.distributed.is_initialized():
            refuse("jax._src.distributed.global_state.client in a group of processes")
        return None


serve_as(_GlobalState(), "jax._src.distributed.global_state")


@serve("jax.experimental.multihost_utils")
def reached_preemption_sync_point(step_id: int) -> bool:
    """Notices of preemption come through a group's service, so a lone process never has one."""
    if plax.distributed.is_initialized():
        refuse("jax.experimental.multihost_utils.reached_preemption_sync_point in a group")
    return False


serve_placeholders("jax.experimental.colocated_python", "colocated_cpu_devices colocated_python")
serve_placeholders("jax.experimental.colocated_python.func", "_make_prng_wrapped_fun")
serve_placeholders("jax.experimental.colocated_python.serialization", "DeviceList")
serve_placeholders("jax.extend.ifrt_programs", "ifrt_programs")
serve_placeholders("jax.interpreters.pxla", "global_avals_to_results_handler")
serve_as(plax.jit, "jax.experimental.pjit.pjit")
