"""Compiling StableHLO, and running the result."""

import collections
import contextlib
import functools
import re
import time
from collections.abc import Sequence
from typing import Any

from lowering.errors import PlatformError
from lowering.inspection.hlo import groups_of
from lowering.runtime.bindings.mlir import parse
from lowering.runtime.bindings.versions import xla
from lowering.runtime.buffers import Buffer, result_handler
from lowering.runtime.callbacks import original, stopped
from lowering.runtime.client import Device, check_not_forked, group
from lowering.runtime.compile import cache
from lowering.runtime.compile.cache_key import key_of
from lowering.runtime.compile.options import UserOptions, compile_options
from lowering.runtime.failures import explain, interruptibly
from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import Placement, replicated
from lowering.runtime.tiling import from_xla
from txpr.errors import ShardingError
from txpr.types import ArrayType

_PROMPT_SECONDS = 0.02
# The completion tokens of the latest programs on several CPU devices: see `_execute_throttled`.
_in_flight: collections.deque[Any] = collections.deque(maxlen=8)
_TWO_BIT_COLLECTIVE = re.compile(r"= \(?[su]2\[.* (all-gather|all-to-all|collective-permute)\(")


class Executable:
    """A compiled program. It checks only its arguments' byte sizes: callers check the types.

    Attributes:
        placements: Where each result will be, or None for one that XLA has sharded in a way that
            no `PartitionSpec` can say.
        loaded: jaxlib's own object for it.
        execute: jaxlib's function that starts the program on a list of buffers.
        handlers: What `consume_with_handlers` needs to turn the result of `execute` into buffers.
    """

    def __init__(
        self,
        loaded: Any,
        output_types: Sequence[ArrayType],
        device_or_mesh: Device | Mesh,
        callbacks: tuple[Any, ...],
        has_loop: bool,
    ) -> None:
        self.loaded = loaded
        self.execute = loaded.execute_sharded
        self.placements: list[Placement | None]
        if isinstance(device_or_mesh, Mesh) and device_or_mesh.size > 1 and output_types:
            pairs = zip(loaded.get_output_shardings(), output_types, strict=True)
            self.placements = [from_xla(proto, device_or_mesh, type.ndim) for proto, type in pairs]
        else:
            self.placements = [
                replicated(device_or_mesh) if isinstance(device_or_mesh, Mesh) else device_or_mesh
            ] * len(output_types)
        self.handlers = [
            x and result_handler(type, x)
            for type, x in zip(output_types, self.placements, strict=True)
        ]
        self._callbacks = callbacks
        # XLA runs a loop with a small body on the caller's thread, however many steps it takes.
        self._may_block = has_loop
        devices = (
            device_or_mesh.device_list if isinstance(device_or_mesh, Mesh) else (device_or_mesh,)
        )
        is_spread = not all(device.is_local for device in devices)
        self._partners = _partners(self.text(), devices) if is_spread else set()
        self._is_new = True
        self._shares_threads = len([x for x in devices if x.is_local and x.backend == "cpu"]) > 1

    @property
    def is_direct(self) -> bool:
        """Whether `run` only calls `execute`. If so, that holds for all later runs."""
        return not (self._partners or self._callbacks or self._shares_threads or self._may_block)

    def run(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """Start the program and return its results, which may not be ready yet.

        A program with callbacks is waited for, so that its effects and exceptions come in order.
        """
        check_not_forked()
        if self._partners and (processes := group()):
            # Gloo connects at the first collective, and gives a slower process only 30 s for it.
            processes.meet(self._partners, wait=self._is_new)
            self._is_new = False
        try:
            if self._callbacks:
                return self._run_to_end(buffers)
            if self._shares_threads:
                return self._execute_throttled(buffers)
            execute = self._execute_interruptibly if self._may_block else self.execute
            outputs: list[Buffer] = execute(buffers).consume_with_handlers(self.handlers)
            return outputs
        except BaseException as error:
            if (failure := original(error)) is error:
                explain(error)
                raise
        raise failure

    def _execute_throttled(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """Start a program on several CPU devices, once few enough earlier ones are unfinished.

        XLA lets 32 programs wait on a device. The next one blocks a thread of the pool that an
        earlier program's collective needs, and XLA aborts on the deadlock.
        """
        if len(_in_flight) == _in_flight.maxlen:
            with contextlib.suppress(RuntimeError):  # a failure is raised by its own results
                _in_flight[0].block_until_ready()
        execute = self._execute_interruptibly if self._may_block else self.execute
        results = execute(buffers, True)
        _in_flight.append(results.consume_token())
        return list(results.consume_with_handlers(self.handlers))

    def _execute_interruptibly(self, buffers: Sequence[Buffer], with_token: bool = False) -> Any:
        """Start the program from another thread, so that Ctrl-C ends the wait for it.

        Once a call returns so promptly that the cost of a thread would show, later ones are direct.
        """
        began = time.perf_counter()
        results = interruptibly(lambda: self.execute(buffers, with_token))
        self._may_block = time.perf_counter() - began > _PROMPT_SECONDS
        return results

    def _run_to_end(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """Run a program that has callbacks, and wait until the last of them has returned."""
        if stopped:
            stopped.difference_update(self._callbacks)
        try:
            results = self.execute(buffers, True)
            finished = results.consume_token()
            outputs = results.consume_with_handlers(self.handlers)
            finished.block_until_ready()
        except KeyboardInterrupt:
            stopped.update(self._callbacks)
            raise
        return list(outputs)

    def text(self) -> str:
        """The HLO that XLA's optimiser made."""
        return str(self.loaded.get_hlo_text())

    def cost(self) -> dict[str, float]:
        """XLA's estimates, such as "flops" and "bytes accessed"."""
        return dict(self.loaded.cost_analysis())

    def memory(self) -> Any:
        """XLA's figures for the memory of the arguments, the results and the temporaries."""
        return self.loaded.get_compiled_memory_stats()


def _partners(hlo: str, devices: Sequence[Device]) -> set[int]:
    """The other processes that take part in some collective together with this one."""
    everyone = [list(range(len(devices)))]
    groups = [*everyone] if "source_target_pairs=" in hlo else []
    for line in hlo.splitlines():
        if "replica_groups=" in line:
            try:
                groups += groups_of(line, len(devices))
            except PlatformError:
                groups += everyone
    ours = [x for x in groups if any(devices[i].is_local for i in x)]
    return {devices[i].process_index for x in ours for i in x if not devices[i].is_local}


@functools.lru_cache(maxsize=512)
def compile_text(
    text: str,
    callbacks: tuple[Any, ...],
    output_types: tuple[ArrayType, ...],
    device_or_mesh: Device | Mesh,
    input_count: int = 0,
    user_options: UserOptions = (),
) -> Executable:
    """Compile a module, unless an equal one was compiled lately, for whichever function."""
    check_not_forked()
    devices = device_or_mesh.device_list if isinstance(device_or_mesh, Mesh) else (device_or_mesh,)
    if not any(device.is_local for device in devices):
        raise ShardingError(
            f"cannot run a program on {device_or_mesh}, where this process has no device."
        )
    loaded = load(text, callbacks, devices, compile_options(devices, input_count, user_options))
    if len(devices) > 1 and devices[0].backend == "cpu" and "i2>" in text:
        _check_collectives(loaded.get_hlo_text())
    return Executable(loaded, output_types, device_or_mesh, callbacks, "stablehlo.while" in text)


def _check_collectives(hlo: str) -> None:
    """XLA's CPU collectives take a packed element of two bits for a byte, and overrun the array."""
    if found := _TWO_BIT_COLLECTIVE.search(hlo):
        raise ShardingError(
            f"this program moves int2 or uint2 by {found[1]}, which XLA cannot do on the CPU.\n"
            "Use int4 or int8, or move the array with the collectives of a shard_map."
        )


def load(text: str, callbacks: tuple[Any, ...], devices: Sequence[Device], options: Any) -> Any:
    """XLA's executable from the disk cache, or else compiled and kept there."""
    handles = tuple(device.handle for device in devices)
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
    # Only the overload for a parsed module takes callbacks.
    arguments = (
        (parse(text), xla.DeviceList(handles), options, callbacks)
        if callbacks
        else (text, handles, options)
    )
    try:
        # jaxlib would hear Ctrl-C by itself, but then frees what the compiler is still using.
        return interruptibly(lambda: client.compile_and_load(*arguments))
    except BaseException as error:
        explain(error)
        if "No FFI handler" not in str(error):
            raise
        raise PlatformError(
            f"{error}\nRegister the kernel with plax.ffi.register_ffi_target."
        ) from None
