"""A tape, lowered for a device and run on arrays."""

import functools
from collections.abc import Sequence

from lowering.pipeline import lower
from lowering.runtime import buffers
from lowering.runtime.client import Device, default_device
from lowering.runtime.compile import Executable, compile_text
from plax._array import Array, Donated, check_usable, load, to_buffer, to_host
from txpr.source import user_source
from txpr.tape import Tape, kept_on_tape
from txpr.types import Flags


class Program:
    """`placement` is None for the default device. Callers check the arguments' types."""

    def __init__(
        self, tape: Tape, placement: Device | None, tuned: bool, donated: tuple[int, ...]
    ) -> None:
        self._name = tape.name
        self._placement = placement
        self.device = placement or default_device()
        self._donated = donated
        self.module = lower(tape, self.device._backend, donated, tuned)
        self._constants = [load(constant) for constant in self.module.constants]

    @functools.cached_property
    def executable(self) -> Executable:
        module = self.module
        return compile_text(module.text, module.callbacks, module.output_types, self.device)

    def __call__(self, arguments: Sequence[Array], weak: Flags) -> list[Array]:
        arrays = [*arguments, *self._constants]
        placement, device = self._placement, self.device
        inputs = [
            x._buffer if x._buffer is not None and x._device is placement else to_buffer(x, device)
            for x in arrays
        ]
        if self._donated:
            self._unshare(arrays, inputs)
        try:
            results = self.executable(inputs)
        except (RuntimeError, ValueError):
            for x in arrays:
                check_usable(x)  # which may have a better explanation than XLA's
            raise
        if self._donated:
            self._retire(arrays)
        outputs = zip(self.module.output_types, weak, results, strict=True)
        return [Array(type, is_weak, None, buffer, placement) for type, is_weak, buffer in outputs]

    def _unshare(self, arrays: Sequence[Array], inputs: list[buffers.Buffer]) -> None:
        """Let XLA overwrite the donated buffers: nothing else may read or view them."""
        if len(set(map(id, inputs))) < len(inputs):
            for i in self._donated:
                if sum(other is inputs[i] for other in inputs) > 1:
                    inputs[i] = buffers.put(to_host(arrays[i]), self.device)
        for i in self._donated:
            if arrays[i]._buffer is inputs[i]:
                arrays[i]._data = None

    def _retire(self, arrays: Sequence[Array]) -> None:
        # Even those that XLA had no use for, so that a program fails alike on every platform.
        remains = Donated(self._name, user_source())
        for i in self._donated:
            arrays[i]._data, arrays[i]._buffer = remains, None


@kept_on_tape
def program_for(
    tape: Tape, placement: Device | None, tuned: bool, donated: tuple[int, ...]
) -> Program:
    return Program(tape, placement, tuned, donated)
