"""Compiling StableHLO, and running the result."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from lowering.errors import PlatformError
from lowering.hlo import groups_of
from lowering.runtime import cache, heap
from lowering.runtime.buffers import Buffer, check_contact, result_handler
from lowering.runtime.cache_key import key_of
from lowering.runtime.callbacks import original
from lowering.runtime.client import Device, check_not_forked, group
from lowering.runtime.compile_options import compile_options
from lowering.runtime.mesh import Mesh
from lowering.runtime.mlir import parse
from lowering.runtime.sharding import Place, replicated
from lowering.runtime.tiling import from_xla
from lowering.runtime.versions import xla
from txpr.errors import ShardingError
from txpr.types import ArrayType


class Executable:
    """A compiled program. It checks only its arguments' byte sizes: callers check the types."""

    def __init__(
        self, loaded: Any, output_types: Sequence[ArrayType], site: Device | Mesh, calls_back: bool
    ) -> None:
        self._loaded = loaded
        # Where each result will be, or None if no sharding of ours can say it.
        self.places: list[Place | None]
        if isinstance(site, Mesh) and site.size > 1 and output_types:
            pairs = zip(loaded.get_output_shardings(), output_types, strict=True)
            self.places = [from_xla(proto, site, type.ndim) for proto, type in pairs]
        else:
            self.places = [replicated(site) if isinstance(site, Mesh) else site] * len(output_types)
        self._handlers = [
            x and result_handler(type, x) for type, x in zip(output_types, self.places, strict=True)
        ]
        self._calls_back = calls_back
        devices = site._flat if isinstance(site, Mesh) else (site,)
        is_spread = not all(device._is_local for device in devices)
        self._partners = _partners(self.text(), devices) if is_spread else set()
        self._is_new = True
        self._keeper: heap.Keeper | None = None
        # XLA is slow to tell the size of its scratch memory, so that waits for a second call.
        self._calls_until_kept = 2 if devices[0].platform == "cpu" and not is_spread else 0

    def run(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """Start the program and return its results, which may not be ready yet."""
        if self._calls_until_kept:
            self._calls_until_kept -= 1
            if not self._calls_until_kept:
                self._keeper = heap.keeper_for(self.memory().temp_size_in_bytes)
        if self._keeper is None:
            return self._start(buffers)
        check_not_forked()
        self._keeper.before_call()
        self._keeper.after_call(results := self._start(buffers))
        return results

    def _start(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """One that calls back is waited for, so that its effects and exceptions come in turn."""
        check_not_forked()
        if self._partners and (processes := group()):
            # Gloo connects at the first collective, and gives a slower process only 30 s for it.
            processes.meet(self._partners, wait=self._is_new)
            self._is_new = False
        try:
            if not self._calls_back:
                results = self._loaded.execute_sharded(buffers)
                outputs: list[Buffer] = results.consume_with_handlers(self._handlers)
                return outputs
            results = self._loaded.execute_sharded(buffers, True)
            finished = results.consume_token()
            outputs = results.consume_with_handlers(self._handlers)
            finished.block_until_ready()
        except (RuntimeError, ValueError) as error:
            check_contact(error)
            if (failure := original(error)) is error:
                raise
        else:
            return list(outputs)
        raise failure

    def text(self) -> str:
        """The HLO that XLA's optimiser made."""
        return str(self._loaded.get_hlo_text())

    def cost(self) -> dict[str, float]:
        return dict(self._loaded.cost_analysis())

    def memory(self) -> Any:
        return self._loaded.get_compiled_memory_stats()


def _partners(hlo: str, devices: Sequence[Device]) -> set[int]:
    """The other processes that take part in some collective together with this one."""
    everyone = [list(range(len(devices)))]
    groups = everyone * ("source_target_pairs=" in hlo)
    for line in hlo.splitlines():
        if "replica_groups=" in line:
            try:
                groups += groups_of(line, len(devices))
            except PlatformError:
                groups += everyone
    ours = [x for x in groups if any(devices[i]._is_local for i in x)]
    return {devices[i].process_index for x in ours for i in x if not devices[i]._is_local}


@functools.lru_cache(maxsize=512)
def compile_text(
    text: str, callbacks: tuple[Any, ...], output_types: tuple[ArrayType, ...], site: Device | Mesh
) -> Executable:
    """Compile a module, unless an equal one was compiled lately, for whichever function."""
    check_not_forked()
    devices = site._flat if isinstance(site, Mesh) else (site,)
    if not any(device._is_local for device in devices):
        raise ShardingError(f"cannot run a program on {site}, where this process has no device.")
    return Executable(_loaded(text, callbacks, devices), output_types, site, bool(callbacks))


def _loaded(text: str, callbacks: tuple[Any, ...], devices: Sequence[Device]) -> Any:
    """From the disk cache, or else compiled and kept there."""
    options, handles = compile_options(devices), tuple(device._handle for device in devices)
    client, folder = handles[0].client, cache.folder()
    if folder is None or (key := key_of(text, options, devices)) is None:
        return _compiled(text, callbacks, handles, options)
    # If a kernel is missing, say, the compiler will give the better error.
    with contextlib.suppress(RuntimeError, ValueError):
        if (kept := cache.read(folder, key)) is not None:
            return client.deserialize_executable(kept, xla.DeviceList(handles), options, callbacks)
    loaded = _compiled(text, callbacks, handles, options)
    with contextlib.suppress(RuntimeError, ValueError):  # not every plugin can serialize
        cache.write(folder, key, client.serialize_executable(loaded))
    return loaded


def _compiled(text: str, callbacks: tuple[Any, ...], handles: tuple[Any, ...], options: Any) -> Any:
    client = handles[0].client
    try:
        if callbacks:  # which only the overload for a parsed module takes
            return client.compile_and_load(parse(text), xla.DeviceList(handles), options, callbacks)
        return client.compile_and_load(text, handles, options)
    except RuntimeError as error:
        if "No FFI handler" not in str(error):
            raise
        raise PlatformError(
            f"{error}\nRegister the kernel with plax.ffi.register_ffi_target."
        ) from None
