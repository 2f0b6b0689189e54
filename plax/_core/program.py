"""A tape, lowered for a device or a mesh, and run on arrays."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.emit import Module, Partition
from lowering.partitioning.annotations import mesh_of
from lowering.partitioning.result_specs import ResultSpecs
from lowering.pipeline import lower
from lowering.runtime import buffers, client
from lowering.runtime.client import Device, default_device
from lowering.runtime.compile.executable import Executable, compile_text
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import Marks, spec_of
from lowering.runtime.sharding import NamedSharding, Placement
from plax._base.caches import on_clear_caches
from plax._base.options import options
from plax._core.array import Array, Donated, from_buffers, load
from plax._core.buffers import check_usable, common_site, copy_of_buffer, to_buffer
from plax.errors import ShardingError
from txpr.errors import warn
from txpr.source import user_source
from txpr.tape import Tape, cached_on_tape
from txpr.types import Flags

_MANY_ARRAYS = 10_000

on_clear_caches(compile_text.cache_clear)


class _OnMesh(NamedTuple):
    mesh: Mesh
    # Of each argument; None for one that has not been put anywhere.
    layouts: tuple[NamedSharding | None, ...]
    marks: tuple[Marks, ...]


class Program:
    """`site` is None for the default device. Callers check the arguments' types."""

    def __init__(
        self, tape: Tape, site: Device | _OnMesh | None, tuned: bool, donated: tuple[int, ...]
    ) -> None:
        self._name = tape.name
        self._donated = donated
        self._executable: Executable | None = None
        self._committed = site if isinstance(site, Device) else None
        mesh = mesh_for(tape, site.mesh if isinstance(site, _OnMesh) else site)
        self.site: Device | Mesh = mesh or self._committed or default_device()
        layouts = site.layouts if isinstance(site, _OnMesh) else [None] * len(tape.inputs)
        partition = None if mesh is None else partition_for(tape, mesh, layouts)
        backend = (mesh.device_list[0] if mesh else self._committed or default_device()).backend
        self.module = lower(tape, backend, donated, tuned, partition)
        self._constants = [load(constant) for constant in self.module.constants]
        self._input_count = len(tape.inputs) + len(self._constants)
        if mesh is not None:
            self.layouts = [NamedSharding(mesh, spec_of(x)) for x in self.module.input_shardings]
            marks = site.marks if isinstance(site, _OnMesh) else [()] * len(tape.inputs)
            specs = list(map(spec_of, self.module.input_shardings, marks))
            self._result_specs = ResultSpecs(tape, specs, mesh.shape_tuple)

    @property
    def is_compiled(self) -> bool:
        return self._executable is not None

    @property
    def executable(self) -> Executable:
        return self._executable or self._compile()

    @property
    def places(self) -> list[Placement]:
        """Where each result will be."""
        if not self.is_compiled:
            self._compile()
        return [place or self.site for _, place in self._results]  # type: ignore[misc]

    def _compile(self) -> Executable:
        def compiled(module: Module) -> Executable:
            return compile_text(
                module.text, module.callbacks, module.output_types, self.site, self._input_count
            )

        if (count := max(self._input_count, len(self.module.output_types))) > _MANY_ARRAYS:
            warn(
                f"{self._name} takes or gives {count:,} arrays, and XLA may need minutes to "
                f"compile over {_MANY_ARRAYS:,}. Stack arrays of one shape, and use vmap or scan.",
                UserWarning,
            )

        executable = compiled(self.module)
        if None in executable.placements:  # XLA chose a layout that no PartitionSpec can say
            whole = [i for i, place in enumerate(executable.placements) if place is None]
            self.module = self.module.replicating(whole)
            executable = compiled(self.module)
        places: Sequence[Placement | None] = [self._committed] * len(executable.placements)
        if isinstance(mesh := self.site, Mesh):
            places = [
                NamedSharding(mesh, self._result_specs.complete(i, x.dims))  # type: ignore[union-attr]
                for i, x in enumerate(executable.placements)
            ]
        self._results = list(zip(self.module.output_types, places, strict=True))
        self._executable = executable
        return executable

    @functools.cached_property
    def _sent_constants(self) -> list[Array]:
        """The constants where the program reads them, so that only its first run sends them."""
        if isinstance(self.site, Mesh):
            pairs = zip(self._constants, self.layouts[-len(self._constants) :], strict=True)
            return [Array(x._type, False, None, to_buffer(x, place), place) for x, place in pairs]
        return [
            Array(x._type, False, None, to_buffer(x, self.site), self._committed)
            for x in self._constants
        ]

    def run(self, arguments: Sequence[Array], weak: Flags) -> list[Array]:
        arrays = [*arguments, *self._sent_constants] if self._constants else arguments
        executable = self._executable or self._compile()
        site, committed = self.site, self._committed
        if type(site) is Device:
            inputs = []
            for x in arrays:
                is_there = x._buffer is not None and x._device is committed
                inputs.append(x._buffer if is_there else to_buffer(x, site))
        else:
            inputs = list(map(to_buffer, arrays, self.layouts))
        if self._donated:
            self._unshare(arrays, inputs)
        try:
            results = executable.run(inputs)
        except (RuntimeError, ValueError):
            for x in arrays:
                check_usable(x)  # which may have a better explanation than XLA's
            raise
        if self._donated:
            self._retire(arrays)
        return from_buffers(results, self._results, weak)

    def _unshare(self, arrays: Sequence[Array], inputs: list[buffers.Buffer]) -> None:
        """Let XLA overwrite the donated buffers: nothing else may read or view them."""
        if len(set(map(id, inputs))) < len(inputs):
            counts = Counter(map(id, inputs))
            for i in self._donated:
                if counts[id(inputs[i])] > 1:
                    counts[id(inputs[i])] -= 1
                    inputs[i] = copy_of_buffer(arrays[i])
        for i in self._donated:
            if arrays[i]._buffer is inputs[i]:
                arrays[i]._data = None

    def _retire(self, arrays: Sequence[Array]) -> None:
        # Even those that XLA had no use for, so that a program fails alike on every platform.
        remains = Donated(self._name, user_source())
        for i in self._donated:
            arrays[i]._data, arrays[i]._buffer = remains, None


def partition_for(tape: Tape, mesh: Mesh, layouts: Sequence[NamedSharding | None]) -> Partition:
    given = dict(zip(tape.inputs, layouts, strict=True))
    given |= {x: load(x)._device for x in tape.constants if x.is_sharded}  # type: ignore[misc]
    return Partition(mesh.shape_tuple, {x: y.dims for x, y in given.items() if y})


def mesh_for(tape: Tape, site: Device | Mesh | None) -> Mesh | None:
    """The one mesh of the arguments, and of the constants and the operations of `tape`."""
    constants = common_site(load(x) for x in tape.constants if x.is_sharded)
    sites = [x for x in (site, constants) if x is not None]
    for axes, ids in mesh_of(tape):
        first = sites[0] if sites else default_device()
        known = {
            d.id: d
            for d in client.devices(
                (first.device_list[0] if isinstance(first, Mesh) else first).backend
            )
        }
        if not known.keys() >= set(ids):
            raise ShardingError(
                f"{tape.name} needs the devices {list(ids)}, but there are {[*known]}."
            )
        grid = np.array([known[i] for i in ids], object).reshape([size for _, size in axes])
        sites.append(Mesh(grid, [name for name, _ in axes]))
    meshes = [x for x in sites if isinstance(x, Mesh)]
    for other in sites if meshes else ():
        if (
            not isinstance(other, Mesh)
            or other.without_axis_types is not meshes[0].without_axis_types
        ):
            raise ShardingError(
                f"{tape.name} and its arguments are on different meshes or devices: "
                f"{other} and {meshes[0]}.\nMove the arrays to one mesh with plax.device_put."
            )
    if (
        meshes
        and options.mesh is not None
        and options.mesh.without_axis_types is meshes[0].without_axis_types
    ):
        return options.mesh if meshes[0] is meshes[0].without_axis_types else meshes[0]
    return meshes[0] if meshes else None


@cached_on_tape
def _program(
    tape: Tape, site: Device | _OnMesh | None, tuned: bool, donated: tuple[int, ...]
) -> Program:
    return Program(tape, site, tuned, donated)


def program_for(
    tape: Tape, arrays: Sequence[Array], site: Device | Mesh | None, donated: tuple[int, ...] = ()
) -> Program:
    """The program for `arrays`, whose `common_site` is `site`."""
    if type(site) is Mesh:
        layouts: Any = tuple([x._device and x._device.canonical for x in arrays])  # type: ignore[union-attr]
        marks = tuple([x._device.spec.marks if x._device else () for x in arrays])  # type: ignore[union-attr]
        return _program(tape, _OnMesh(site, layouts, marks), options.tuning, donated)
    if site is None and options.default_device and not mesh_of(tape):
        site = options.default_device
    return _program(tape, site, options.tuning, donated)  # type: ignore[arg-type]
