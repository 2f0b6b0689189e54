"""A program at each stage of its way to XLA. A stage is made when it is first asked for."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import plax
from lowering import pipeline
from lowering.emit import Module, Partition, emit
from lowering.runtime.client import Device, default_device
from lowering.runtime.compile.options import UserOptions
from lowering.runtime.mesh import Mesh
from lowering.target import Target, target_for
from lowering.tuning.driver import Decision
from plax._base.options import options
from plax._core.buffers import common_device_or_mesh
from plax._core.program_mesh import mesh_for, partition_for, sharding_on_mesh
from plax._core.references import Ref
from plax._transforms.jit.stages import Lowered
from plax.cli.errors import UsageError, did_you_mean
from plax.cli.files import Sources
from plax.cli.tracing import OriginRecorder, Traced, as_traced, trace
from plax.cli.transforms import Call, Transform, function_of
from txpr.inspection.places import UNKNOWN, attributed
from txpr.tape import Tape

TEXT_STAGES = ("stablehlo", "hlo")


class Step(NamedTuple):
    """The function as it is written, or after one more transform."""

    call: Call
    # What comes next, if anything.
    transform: Transform | None


class Convention(NamedTuple):
    """How a Python target is called, besides the arrays that it is given."""

    # The leaves of the arguments that a jitted function donates, and what it asks of XLA.
    donated: tuple[int, ...] = ()
    compiler_options: UserOptions = ()
    # The references that were among the arguments, and that the call now closes over.
    reference_names: Mapping[Ref, str] = MappingProxyType({})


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
        convention: Convention,
    ) -> None:
        self.sources, self.convention = sources, convention
        self._is_attributed = is_attributed
        self._traced = {} if tape is None else {"traced": as_traced(tape)}
        self._attributed: dict[str, Tape] = {}
        self._recorder: OriginRecorder | None = None
        self.steps: dict[str, Step] = {}
        names = _distinct(["traced", *map(str, transforms)])
        for name, transform in zip(names, [*transforms, None], strict=True):
            self.steps[name] = Step(call, transform)
            call = transform(call) if transform else call
        self.last_step = name

    def add_step(self, name: str, tape: Tape, args: tuple[Any, ...]) -> None:
        """Have the passes start from another `tape`, which takes these `args`."""
        self.last_step, self._traced[name] = name, as_traced(tape)
        self.steps[name] = Step(Call(function_of(tape), args), None)

    def keep_origins(self) -> None:
        """Have tracing note where each operation comes from, which links one step to the next."""
        self._recorder = OriginRecorder()

    @functools.cached_property
    def passes(self) -> dict[str, Tape]:
        """The tape after each pass. Its operations have the numbers of the last step's."""
        found = list(
            pipeline.stages(self.attributed(), self.target, options.tuning, self.partition)
        )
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

    def as_written(self, stage: str = "transformed") -> Tape:
        """The tape of a stage, in which a function with several callers is one region."""
        name = self.resolve(stage)
        if name in TEXT_STAGES:
            raise UsageError(f"this needs a stage that is a tape, such as tuned, and not {name}.")
        return self.traced(name).tape if name in self.steps else self.passes[name]

    def attributed(self, stage: str = "transformed") -> Tape:
        """The tape of a stage, in which each operation knows the scopes of its callers."""
        name = self.resolve(stage)
        if name not in self.steps:
            return self.as_written(name)
        if name not in self._attributed:
            default = UNKNOWN if self._recorder else None
            self._attributed[name] = attributed(self.as_written(name), default).tape
        return self._attributed[name]

    def tape(self, stage: str = "transformed") -> Tape:
        """The tape of a stage, in the form that the command has asked for."""
        return self.attributed(stage) if self._is_attributed else self.as_written(stage)

    def call_at(self, stage: str) -> Call:
        """A call whose leaves are the inputs of a stage's tape."""
        call, traced = self.steps[self._step_of(stage)].call, self.traced(stage)
        if not traced.contents:
            return call
        return Call(function_of(traced.tape), (*traced.contents, *plax.tree.leaves(call.args)))

    @property
    def call(self) -> Call:
        return self.call_at(self.last_step)

    @property
    def donated(self) -> tuple[int, ...]:
        """The inputs of the last step that give their memory to its results."""
        traced = self.traced()
        return *traced.overwritten, *(len(traced.contents) + i for i in self.convention.donated)

    def traced(self, stage: str = "transformed") -> Traced:
        if (name := self._step_of(stage)) not in self._traced:
            call, names = self.steps[name].call, self.convention.reference_names
            self._traced[name] = trace(call, self._recorder, names)
        return self._traced[name]

    def _step_of(self, stage: str) -> str:
        """The step that `stage` is, or that it comes from."""
        name = self.resolve(stage)
        return name if name in self.steps else self.last_step

    @functools.cached_property
    def device_or_mesh(self) -> Device | Mesh:
        """The device or the mesh on which it would run."""
        of_arguments = common_device_or_mesh(self.call.arrays())
        mesh = mesh_for(self.as_written(), of_arguments)
        return mesh or of_arguments or options.default_device or default_device()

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

    def emit(self, tape: Tape, donated: tuple[int, ...] = ()) -> Module:
        """The StableHLO of the last pass's `tape`, in which each operation names its source."""
        return emit(tape, self.backend, donated, self.partition, is_located=True)
