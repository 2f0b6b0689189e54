"""A tape, lowered for a device or a mesh, and run on arrays."""

import copy
import functools
import itertools
import typing
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.emit import Module, Partition
from lowering.partitioning.annotations import mesh_of
from lowering.partitioning.result_specs import ResultSpecs
from lowering.pipeline import lower
from lowering.runtime import buffers
from lowering.runtime.client import Device, default_device
from lowering.runtime.compile.executable import Executable, compile_text
from lowering.runtime.compile.options import UserOptions
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec, spec_with_marks
from lowering.runtime.sharding import NamedSharding, Placement
from plax._base.caches import on_clear_caches
from plax._base.options import options
from plax._core.array import (
    Array,
    Deletion,
    ResultKind,
    from_buffer,
    from_buffers,
    from_fixed,
    type_at,
)
from plax._core.buffers import (
    are_same_devices,
    check_usable,
    copy_of_buffer,
    mark_deleted,
    prepare_donation,
    to_buffer,
)
from plax._core.overwriting import claimed
from plax._core.program_mesh import first_device, mesh_for, partition_for, sharding_on_mesh
from plax.errors import CheckError
from txpr.errors import warn
from txpr.mesh import Dims
from txpr.source import user_source
from txpr.tape import Tape, cached_on_tape
from txpr.types import ArrayType, Flags

_MANY_ARRAYS = 10_000
# Functions that are called before a program is compiled, with its first device.
before_compiling: list[Callable[[Device], None]] = []
# The tape of each program, by which a profile finds the user's lines. The tape owns the program.
tapes_of_programs: "weakref.WeakKeyDictionary[Program, weakref.ref[Tape]]" = (
    weakref.WeakKeyDictionary()
)

on_clear_caches(compile_text.cache_clear)


class _ShardedArguments(NamedTuple):
    """The mesh of a call's arguments, and how each lies on it."""

    mesh: Mesh
    # None for an argument that has no placement, and whose sharding the program chooses.
    shardings: tuple[NamedSharding | None, ...]


class Program:
    """A tape that is lowered at once, and compiled when it first runs.

    `where` says where the arguments are, with None for the default device. The arguments at
    `donated` give their memory to the results. Callers check the arguments' types. A caller that
    has lowered the tape itself gives the `module`.
    """

    def __init__(
        self,
        tape: Tape,
        where: Device | _ShardedArguments | None,
        tuned: bool,
        donated: tuple[int, ...],
        module: Module | None = None,
    ) -> None:
        tapes_of_programs[self] = weakref.ref(tape)
        self._name = tape.name
        self.tuned = tuned
        self.partition: Partition | None = None
        self.donated = donated
        self._executable: Executable | None = None
        self._chosen_device = where if isinstance(where, Device) else None
        mesh = mesh_for(tape, where.mesh if isinstance(where, _ShardedArguments) else where)
        self.device_or_mesh: Device | Mesh = mesh or self._chosen_device or default_device()
        backend = self.backend
        if mesh is None:
            self.module = module or lower(tape, backend, donated, tuned, None)
        else:
            given = where.shardings if isinstance(where, _ShardedArguments) else None
            self.partition = partition = partition_for(
                tape, mesh, given or (None,) * len(tape.inputs)
            )
            self.module = module or lower(tape, backend, donated, tuned, partition)
            dims = self.module.input_shardings
            types = [x.type for x in (*tape.inputs, *self.module.constants)]
            # Of the arguments, and then of the constants.
            self.input_shardings = [
                own if own and not are_same_devices(own.mesh, mesh) else _sharding(mesh, axes, type)
                for own, axes, type in itertools.zip_longest(given or (), dims, types)
            ]
            self._result_specs = ResultSpecs(tape, dims, partition)
        self._result_types = tape.output_types
        self._constants = [from_fixed(constant) for constant in self.module.constants]
        self._input_count = len(tape.inputs) + len(self._constants)
        self._user_options: UserOptions = ()
        self._with_options: dict[UserOptions, Program] = {}

    def with_options(self, user_options: UserOptions) -> "Program":
        """The same module, for XLA to compile with the `compiler_options` that a user has given."""
        if not user_options:
            return self
        if user_options not in self._with_options:
            other = self._with_options[user_options] = copy.copy(self)
            other._user_options, other._with_options, other._executable = user_options, {}, None
            tapes_of_programs[other] = tapes_of_programs[self]
        return self._with_options[user_options]

    @property
    def tape(self) -> Tape:
        """What was lowered. Whoever asks must be keeping that alive."""
        return typing.cast(Tape, tapes_of_programs[self]())

    @property
    def backend(self) -> str:
        return first_device(self.device_or_mesh).backend

    @property
    def is_compiled(self) -> bool:
        return self._executable is not None

    @property
    def executable(self) -> Executable:
        return self._executable or self._compile()

    @property
    def result_placements(self) -> list[Placement]:
        """Where each result will be. On a mesh XLA decides, so asking compiles the program."""
        if not self.is_compiled:
            self._compile()
        return [placement or default_device() for _, placement in self._results]

    def _compile(self) -> Executable:
        where = self.device_or_mesh
        for listener in before_compiling:
            listener(first_device(where))

        def compiled(module: Module) -> Executable:
            return compile_text(
                module.text,
                module.callbacks,
                module.output_types,
                where,
                self._input_count,
                self._user_options,
            )

        if (count := max(self._input_count, len(self.module.output_types))) > _MANY_ARRAYS:
            warn(
                f"{self._name} takes or gives {count:,} arrays, and XLA may need minutes to "
                f"compile over {_MANY_ARRAYS:,}. Stack arrays of one shape, and use vmap or scan.",
                UserWarning,
            )

        try:
            executable = compiled(self.module)
        except RuntimeError as error:
            # Only cuDNN knows which kernels it has for this GPU, and nobody has asked for them.
            if self.module.without_cudnn is None:
                raise
            self.module = self.module.without_cudnn()
            executable = compiled(self.module)
            warn(
                f"{self._name} compiles only without cuDNN's fused attention, and so stores the "
                f"scores: {error}",
                UserWarning,
            )
        placements: Sequence[Placement | None] = [self._chosen_device] * len(executable.placements)
        if isinstance(where, Mesh):
            specs = self._specs_of(executable)
            # XLA may choose what no PartitionSpec can say, or what a result's type rules out.
            if fixed := {i: self._result_specs.typed(i) for i, x in enumerate(specs) if x is None}:
                self.module = self.module.with_outputs_sharded(fixed)
                specs = self._specs_of(executable := compiled(self.module))
            placements = [
                self._result_specs.sharding(i, typing.cast(PartitionSpec, spec), where)
                for i, spec in enumerate(specs)
            ]
        pairs = zip(self._result_types, placements, strict=True)
        self._results = [(type_at(type, placement), placement) for type, placement in pairs]
        self._executable = executable
        return executable

    def _specs_of(self, executable: Executable) -> list[PartitionSpec | None]:
        return [
            self._result_specs.complete(i, x.dims) if isinstance(x, NamedSharding) else None
            for i, x in enumerate(executable.placements)
        ]

    @functools.cached_property
    def sent_constants(self) -> list[Array]:
        """The constants where the program reads them, so that only its first run sends them."""
        where = self.device_or_mesh
        if isinstance(where, Mesh):
            pairs = zip(self._constants, self.input_shardings[-len(self._constants) :], strict=True)
            return [from_buffer(to_buffer(x, own), x.type, False, own) for x, own in pairs]
        return [
            from_buffer(to_buffer(x, where), x.type, False, self._chosen_device)
            for x in self._constants
        ]

    def result_kinds(self, weak: Flags) -> list[ResultKind]:
        """What `run` makes its results with, if `weak` says which are weak. Asking compiles."""
        if not self.is_compiled:
            self._compile()
        return [(type, own, at) for (type, at), own in zip(self._results, weak, strict=True)]

    def run(self, arguments: Sequence[Array], kinds: Sequence[ResultKind]) -> list[Array]:
        """Start the program, with `kinds` from `result_kinds`. The results may not be ready yet."""
        arrays = [*arguments, *self.sent_constants] if self._constants else arguments
        executable = self._executable or self._compile()
        where, chosen = self.device_or_mesh, self._chosen_device
        if type(where) is Device:
            inputs = []
            for x in arrays:
                if x._buffer is not None and x._placement is chosen:
                    inputs.append(x._buffer)
                else:
                    inputs.append(to_buffer(x, where))
        else:
            inputs = list(map(to_buffer, arrays, self.input_shardings))
        if self.donated:
            self._unshare_donated(arrays, inputs)
        try:
            results = executable.run(inputs)
        except CheckError:  # the program has run, and so has taken what was donated
            raise
        except (RuntimeError, ValueError):
            for x in arrays:
                check_usable(x)  # which may have a better explanation than XLA's
            raise
        if self.donated:
            self.mark_donated([arrays[i] for i in self.donated])
        return from_buffers(results, kinds)

    def mark_donated(self, arrays: Sequence[Array]) -> None:
        """Delete `arrays`, which are the donated arguments of a run.

        Even those that XLA had no use for, so that a program fails alike on every platform.
        """
        mark_deleted(arrays, Deletion(user_source(), self._name))

    def _unshare_donated(self, arrays: Sequence[Array], inputs: list[buffers.Buffer]) -> None:
        """Let XLA overwrite the donated buffers: nothing else may read or view them."""
        for i in claimed(inputs, self.donated):
            inputs[i] = copy_of_buffer(arrays[i])
        if len(set(map(id, inputs))) < len(inputs):
            counts = Counter(map(id, inputs))
            for i in self.donated:
                if counts[id(inputs[i])] > 1:
                    counts[id(inputs[i])] -= 1
                    inputs[i] = copy_of_buffer(arrays[i])
        for i in self.donated:
            if arrays[i]._host is not None:
                prepare_donation(arrays[i], inputs[i])


def _sharding(mesh: Mesh, dims: Dims, type: ArrayType) -> NamedSharding:
    """The sharding of an input of this `type`, whose buffer is sharded as `dims`."""
    return NamedSharding(mesh, spec_with_marks(dims[len(type.sharding.terms) :], type.sharding))


@cached_on_tape
def _program(
    tape: Tape, where: Device | _ShardedArguments | None, tuned: bool, donated: tuple[int, ...]
) -> Program:
    return Program(tape, where, tuned, donated)


def program_for(
    tape: Tape,
    arrays: Sequence[Array],
    device_or_mesh: Device | Mesh | None,
    donated: tuple[int, ...] = (),
) -> Program:
    """The program, kept with `tape`, that runs it on `arrays`, which are on `device_or_mesh`."""
    return _program(tape, whereabouts(tape, arrays, device_or_mesh), options.tuning, donated)


def whereabouts(
    tape: Tape, arrays: Sequence[Array], device_or_mesh: Device | Mesh | None
) -> Device | _ShardedArguments | None:
    """The `where` of a `Program` that runs `tape` on `arrays`, which are on `device_or_mesh`."""
    if isinstance(device_or_mesh, Mesh):
        given = list(map(sharding_on_mesh, arrays))
        shardings = tuple([x and x.canonical for x in given])
        return _ShardedArguments(device_or_mesh, shardings)
    if device_or_mesh is None and options.default_device and not mesh_of(tape):
        device_or_mesh = options.default_device
    return device_or_mesh
