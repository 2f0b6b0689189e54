"""A program at each stage of its way to XLA. A stage is made when it is first asked for."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import plax
from lowering import pipeline
from lowering.emit import Module, Partition, emit
from lowering.runtime.client import default_device
from lowering.runtime.mesh import Mesh
from lowering.target import Target, target_for
from lowering.tuning.driver import Decision
from plax._base.options import options
from plax._core.buffers import common_device_or_mesh
from plax._core.program import mesh_for, partition_for, program_for, sharding_on_mesh
from plax._transforms.jit.stages import Lowered
from plax.cli.errors import UsageError, did_you_mean
from plax.cli.files import Sources
from plax.cli.tracing import Traced, as_traced, trace
from plax.cli.transforms import Call, Transform, function_of
from txpr.inspection.accounts import attributed
from txpr.tape import Tape

TEXT_STAGES = ("stablehlo", "hlo")


class Step(NamedTuple):
    """The function as it is written, or after one more transform."""

    call: Call
    # What comes next, if anything.
    transform: Transform | None


def _distinct(names: Iterable[str]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for name in names:
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name}.{counts[name]}"


class Program:
    def __init__(
        self,
        call: Call,
        tape: Tape | None,
        transforms: Sequence[Transform],
        sources: Sources,
        is_attributed: bool,
    ) -> None:
        self.sources = sources
        self._given, self._is_attributed = tape, is_attributed
        self._traced: dict[str, Traced] = {}
        self.steps: dict[str, Step] = {}
        names = _distinct(["traced", *map(str, transforms)])
        for name, transform in zip(names, [*transforms, None], strict=True):
            self.steps[name] = Step(call, transform)
            call = transform(call) if transform else call
        self.call, self.last_step = call, name

    @functools.cached_property
    def passes(self) -> dict[str, Tape]:
        """The tape after each pass of the pipeline."""
        found = list(pipeline.stages(self.tape(), self.target, options.tuning, self.partition))
        return dict(zip(_distinct(name for name, _ in found), (x for _, x in found), strict=True))

    @property
    def has_manual_part(self) -> bool:
        """Whether some of the program is in a `shard_map`, the user's or plax's own."""
        return any(op.name == "shard_map" for op in self.passes["outline"].ops)

    def decisions(self) -> list[Decision]:
        """What became of each operation that a rewrite matched."""
        log: list[Decision] = []
        pipeline.prepare(self.tape(), self.target, options.tuning, log, self.partition)
        return log

    def stage_names(self) -> list[str]:
        return [*self.steps, *self.passes, *TEXT_STAGES]

    def resolve(self, stage: str) -> str:
        """The stage that the user means."""
        if stage in self.steps or stage in TEXT_STAGES:
            return stage
        if stage == "transformed":
            return self.last_step
        short = [name for name in self.steps if name.partition(":")[0] == stage]
        if short or stage in self.passes or stage == "tuned":
            return short[0] if short else stage if stage in self.passes else [*self.passes][-1]
        known = [*self.steps, "transformed", *self.passes, "tuned", *TEXT_STAGES]
        raise UsageError(
            f"there is no stage {stage}.{did_you_mean(stage, known)}\n"
            f"The stages are {', '.join(known)}."
        )

    def tape(self, stage: str = "transformed") -> Tape:
        name = self.resolve(stage)
        if name in TEXT_STAGES:
            raise UsageError(f"this needs a stage that is a tape, such as tuned, and not {name}.")
        return self.traced(name).tape if name in self.steps else self.passes[name]

    def call_at(self, stage: str) -> Call:
        name = self.resolve(stage)
        return self.steps[name].call if name in self.steps else self.call

    def traced(self, stage: str = "transformed") -> Traced:
        """The step that `stage` is, or that it comes from."""
        name = self.resolve(stage)
        name = name if name in self.steps else self.last_step
        if name not in self._traced:
            given = self._given if name == "traced" else None
            found = trace(self.steps[name].call) if given is None else as_traced(given)
            tape = attributed(found.tape) if self._is_attributed else found.tape
            self._traced[name] = found._replace(tape=tape)
        return self._traced[name]

    @functools.cached_property
    def _lowered(self) -> Any:
        arrays = self.call.arrays()
        return program_for(self.tape(), arrays, common_device_or_mesh(arrays))

    @property
    def device_or_mesh(self) -> Any:
        """The device or the mesh on which it would run."""
        chosen = common_device_or_mesh(self.call.arrays())
        return mesh_for(self.tape(), chosen) or chosen or options.default_device or default_device()

    @property
    def partition(self) -> Partition | None:
        """The mesh and the shardings of the inputs, or None on one device."""
        if not isinstance(mesh := self.device_or_mesh, Mesh):
            return None
        return partition_for(self.tape(), mesh, list(map(sharding_on_mesh, self.call.arrays())))

    @property
    def target(self) -> Target:
        where = self.device_or_mesh
        if isinstance(where, Mesh):
            return target_for(where.device_list[0].backend, is_partitioned=where.size > 1)
        return target_for(where.backend)

    @property
    def backend(self) -> str:
        return self.target.platform

    def lower(self, stage: str = "transformed", is_tuned: bool = True) -> Lowered:
        """A stage's tape as `jit` lowers it. What it compiles to takes flat arrays."""
        with options.changed(tuning=options.tuning and is_tuned):
            return plax.jit(function_of(self.tape(stage))).lower(*self.call_at(stage).arrays())

    def emit(self, tape: Tape) -> Module:
        """The StableHLO of the last pass's `tape`, in which each operation names its source."""
        partition = None
        if isinstance(self.device_or_mesh, Mesh):
            module = self._lowered.module
            values = [*tape.inputs, *module.constants]
            partition = Partition(
                self.device_or_mesh.shape_tuple,
                dict(zip(values, module.input_shardings, strict=True)),
            )
        return emit(tape, self.backend, (), partition, is_located=True)
