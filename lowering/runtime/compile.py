"""Compiling StableHLO, and running the result."""

import functools
from collections.abc import Sequence
from typing import Any

from lowering.errors import PlatformError
from lowering.runtime.buffers import Buffer, result_handler
from lowering.runtime.callbacks import original
from lowering.runtime.client import Device, check_not_forked
from lowering.runtime.compile_options import compile_options
from lowering.runtime.mlir import parse
from lowering.runtime.versions import xla
from txpr.types import ArrayType


class Executable:
    """A compiled program. It checks only its arguments' byte sizes: callers check the types."""

    def __init__(
        self, loaded: Any, output_types: Sequence[ArrayType], device: Device, calls_back: bool
    ) -> None:
        self._loaded = loaded
        self._handlers = [result_handler(type, device) for type in output_types]
        self._calls_back = calls_back

    def __call__(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """Start the program and return its results, which may not be ready yet.

        One that calls back is waited for, so that its effects and exceptions come in their turn.
        """
        check_not_forked()
        if not self._calls_back:
            results = self._loaded.execute_sharded(buffers)
            outputs: list[Buffer] = results.consume_with_handlers(self._handlers)
            return outputs
        try:
            results = self._loaded.execute_sharded(buffers, True)
            finished = results.consume_token()
            outputs = results.consume_with_handlers(self._handlers)
            finished.block_until_ready()
        except (RuntimeError, ValueError) as error:
            failure = original(error)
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


@functools.lru_cache(maxsize=512)
def compile_text(
    text: str, callbacks: tuple[Any, ...], output_types: tuple[ArrayType, ...], device: Device
) -> Executable:
    """Compile a module, unless an equal one was compiled lately, for whichever function."""
    check_not_forked()
    options = compile_options(device)
    client, handles = device._handle.client, (device._handle,)
    try:
        if callbacks:  # which only the overload for a parsed module takes
            loaded = client.compile_and_load(
                parse(text), xla.DeviceList(handles), options, callbacks
            )
        else:
            loaded = client.compile_and_load(text, handles, options)
    except RuntimeError as error:
        if "No FFI handler" not in str(error):
            raise
        raise PlatformError(
            f"{error}\nRegister the kernel with plax.ffi.register_ffi_target."
        ) from None
    return Executable(loaded, output_types, device, bool(callbacks))
