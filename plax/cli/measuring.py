"""Running a program, to time its steps and to profile their kernels."""

import statistics
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import plax
from lowering.inspection.compiled import CompiledModule, by_name
from lowering.inspection.timeline import write_profile
from lowering.inspection.timings import as_unprofiled, steps_in
from lowering.runtime.bindings.profiler import Span, events_in
from lowering.runtime.compile import cache
from lowering.runtime.mesh import Mesh
from plax._base.options import options
from plax._core import program as running
from plax._core.array import Array
from plax._core.buffers import common_device_or_mesh, separate_copy, to_buffer
from plax.cli.ledger import Charge
from plax.cli.program import Program
from plax.cli.recording import recorded
from plax.cli.samples import arrays_for
from plax.cli.shares import Kernel, Shares
from plax.cli.timing import Stopwatch, repeated
from txpr.inspection.places import numbered
from txpr.tape import Tape

_SPAN = "plax step"
# More would only make the profile slow to read.
_MAX_PROFILED_STEPS = 40
# A step that is longer varies little, and is not worth waiting for thrice.
_LONG_STEP_SECONDS = 2
# If the profiler slows a step by more, that has so many kernels that one step is enough to read.
_MAX_SECONDS_ADDED = 0.1


class Measurement(NamedTuple):
    """Where the time of a step goes."""

    # Those of steps without the profiler, to whose median all other times are scaled.
    times: list[float]
    profiled_seconds: float
    kernels: list[Kernel]
    # Of "seconds", "bytes" and "flops", which is NaN in a loop of unknown length.
    charges: list[Charge]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


class Subject:
    """A program that is compiled from its `tuned` tape, with each operation numbered.

    The `watch` is told when each part of getting a first result is done.
    """

    def __init__(self, program: Program, tuned: Tape, seed: int, watch: Stopwatch) -> None:
        self.numbered = numbered(tuned)
        watch.restart()
        module = program.emit(self.numbered.tape, program.donated)
        watch.lap("emit")
        arrays, tape = program.call.arrays(), program.as_written()
        where = running.whereabouts(tape, arrays, common_device_or_mesh(arrays))
        runnable = running.Program(tape, where, options.tuning, program.donated, module)
        self.runnable = runnable.with_options(program.convention.compiler_options)
        with cache.turned_off():
            self._kinds = self.runnable.result_kinds((False,) * len(tape.outputs))
        watch.lap("compile")
        self._arrays = list(self._placed(arrays_for(program.call, seed)))
        self.first_seconds = self._step()
        self.compiled = CompiledModule(self.runnable.executable.text(), by_name(module.sources))

    @property
    def devices(self) -> int:
        where = self.runnable.device_or_mesh
        return where.size if isinstance(where, Mesh) else 1

    def _placed(self, arrays: Sequence[Array]) -> Iterator[Array]:
        """The `arrays` where the program reads them, so that no step has to send them."""
        where = self.runnable.device_or_mesh
        for i, x in enumerate(arrays):
            placement = self.runnable.input_shardings[i] if isinstance(where, Mesh) else where
            x = plax.device_put(x, placement) if isinstance(where, Mesh) else x
            to_buffer(x, placement)
            yield x

    def _step(self) -> float:
        arrays = list(self._arrays)
        for i in self.runnable.donated:
            arrays[i] = plax.block_until_ready(separate_copy(arrays[i]))
        with Span(_SPAN):
            start = time.perf_counter()
            results = plax.block_until_ready(self.runnable.run(arrays, self._kinds))
            seconds = time.perf_counter() - start
        del results  # only now, as freeing them is no part of the step
        return seconds

    def measure(self, folder: str | None = None) -> Measurement:
        """Time some steps, and then profile some. XLA's profile is written to `folder`, if any."""
        least = 1 if self.first_seconds > _LONG_STEP_SECONDS else 3
        times = repeated(self._step, least)

        def profiled_steps() -> None:
            if self._step() < min(max(times) + _MAX_SECONDS_ADDED, _LONG_STEP_SECONDS):
                repeated(self._step, 2, _MAX_PROFILED_STEPS - 1)

        session, profile = recorded(profiled_steps)
        if folder is not None:
            write_profile(session, profile, folder, lambda _: [self.compiled])
        steps = steps_in(events_in(profile), _SPAN, self.compiled)
        typical = as_unprofiled(steps, times)
        runs = self.compiled.true_runs(typical.runs)
        shares = Shares(self.numbered, self.compiled, self.devices, typical.kernels, runs)
        profiled = statistics.median(x.seconds for x in steps)
        return Measurement(times, profiled, shares.kernels, shares.charges)
