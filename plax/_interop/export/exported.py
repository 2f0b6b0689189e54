"""An exported function: making one from a tape, calling it, and differentiating it.

One that was made in this process keeps its tape, and so all its derivative rules. StableHLO does
not carry those, so one that was read back has just the derivatives that were written with it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.export import DEFAULT_VERSION
from lowering.importer import import_tape
from lowering.importer.formats import parse
from lowering.partitioning.annotations import stated_shardings
from lowering.partitioning.reassignment import on_devices
from lowering.runtime.client import default_device
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import spec_of
from lowering.runtime.pytrees import PyTreeDef, registry
from lowering.runtime.sharding import NamedSharding
from plax import random
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray
from plax._core.array import Array, abstract_array, with_weakness
from plax._core.buffers import common_device_or_mesh, devices
from plax._core.checks import with_results_checked
from plax._core.dtypes import float0
from plax._core.static_arguments import as_int
from plax._core.trace import current_trace
from plax._interop import imported
from plax._interop.export import record as records
from plax._interop.export.modules import artifact_of, partition_of, with_sums_taken
from plax._interop.export.record import Leaf, Record
from plax._sharding.constraints import put
from plax._staging.functions import leaf_names
from plax._staging.signature import Signature
from plax._transforms.autodiff.grad import vjp
from plax._transforms.custom.vjp import custom_vjp
from plax.errors import ArgumentError, DerivativeError, PlatformError, ShardingError, StableHLOError
from txpr.lists import chosen, merge
from txpr.mesh import Dims, describe_mesh, size_of
from txpr.passes.inline import inline
from txpr.tape import Tape, definitions
from txpr.types import ArrayType
from txpr.values import Value

_PLATFORM, _CUSTOM_CALL = "platform", "custom_call:"


@dataclasses.dataclass(frozen=True)
class DisabledSafetyCheck:
    """A check that `export` is to leave out. Make one with `platform` or `custom_call`.

    Args:
        name: The check, as a serialized function names it.
    """

    name: str

    @staticmethod
    def platform() -> DisabledSafetyCheck:
        """Lets the function be called on a platform that it was not exported for."""
        return DisabledSafetyCheck(_PLATFORM)

    @staticmethod
    def custom_call(target_name: str) -> DisabledSafetyCheck:
        """Lets the function call a native kernel, which whoever runs it must have registered.

        Args:
            target_name: The name that `ffi_call` is given.

        Returns:
            An item for `disabled_checks`.
        """
        return DisabledSafetyCheck(_CUSTOM_CALL + target_name)

    def is_custom_call(self) -> str | None:
        """The name of the kernel that this allows, or None if it is about something else."""
        return self.name.removeprefix(_CUSTOM_CALL) if self.name.startswith(_CUSTOM_CALL) else None


class Origin(NamedTuple):
    """The tape from which a function was exported, and stand-ins for its arguments."""

    tape: Tape
    arguments: Sequence[Array]


def exported_from(
    origin: Origin,
    in_types: Any,
    out_types: Any,
    platforms: tuple[str, ...],
    disabled_checks: tuple[str, ...],
) -> Exported:
    """Export a tape. The two pytrees of `ShapedArray`s have `float0` where it has no value."""
    tape, arguments = origin = Origin(*with_sums_taken(*origin))
    flat = inline(tape)
    _check_kernels(flat, disabled_checks)
    platform = platforms[0] if len(set(platforms)) == 1 else None
    module = artifact_of(tape, arguments, platform, DEFAULT_VERSION)
    asked: dict[Value, Dims] = {}
    made: dict[Value, Dims] = {}
    if partition := partition_of(flat, arguments):
        asked, made = stated_shardings(flat, partition.mesh)
        asked |= partition.given
        # Along explicit axes, it is the type that states a result's sharding.
        made = {y: partition.stated_by(y.type) for y in flat.outputs if y.type.sharding.dims} | made

    def described(types: Any, dims: Sequence[Any]) -> tuple[PyTreeDef, tuple[Leaf, ...]]:
        (leaves, structure), rest = registry.flatten(types), iter(dims)
        return structure, tuple(Leaf(x, None if x.dtype == float0 else next(rest)) for x in leaves)

    record = Record(
        tape.name,
        *described(in_types, list(map(asked.get, flat.inputs))),
        *described(out_types, list(map(made.get, flat.outputs))),
        partition.mesh if partition else (),
        platforms,
        disabled_checks,
        module,
    )
    return Exported(record, origin)


def _check_kernels(tape: Tape, disabled_checks: Sequence[str]) -> None:
    bodies = [body for _, body in definitions(tape, with_costly=False) if body]
    for op in (op for body in bodies for op in body.ops if op.name.startswith("custom_call")):
        if _CUSTOM_CALL + (name := op.params["function"]) not in disabled_checks:
            raise StableHLOError(
                f"export: the native kernel {name} is not part of the artifact.\n"
                "If whoever runs it has the kernel, pass "
                f"disabled_checks=[DisabledSafetyCheck.custom_call({name!r})].",
                origin=op.source,
            )


class Exported:
    """A function as portable StableHLO, with the structures and types of its arguments and result.

    `export` and `deserialize` make one.
    """

    def __init__(
        self, record: Record, origin: Origin | None = None, derivatives: Sequence[Record] = ()
    ) -> None:
        self._record, self._origin, self._derivatives = record, origin, derivatives

    @property
    def fun_name(self) -> str:
        """The name of the function."""
        return self._record.name

    @property
    def in_tree(self) -> PyTreeDef:
        """The structure of `(args, kwargs)`, without the static arguments."""
        return self._record.in_tree

    @property
    def out_tree(self) -> PyTreeDef:
        """The structure of the result."""
        return self._record.out_tree

    @property
    def in_avals(self) -> tuple[ShapedArray, ...]:
        """The type of each leaf of the arguments."""
        return tuple(leaf.type for leaf in self._record.inputs)

    @property
    def out_avals(self) -> tuple[ShapedArray, ...]:
        """The type of each leaf of the result."""
        return tuple(leaf.type for leaf in self._record.outputs)

    @property
    def platforms(self) -> tuple[str, ...]:
        """The platforms that it was exported for."""
        return self._record.platforms

    @property
    def nr_devices(self) -> int:
        """The number of devices that it runs on."""
        return size_of(self._record.mesh)

    @property
    def disabled_safety_checks(self) -> tuple[DisabledSafetyCheck, ...]:
        """The `disabled_checks` that it was exported with."""
        return tuple(map(DisabledSafetyCheck, self._record.disabled_checks))

    @property
    def mlir_module_serialized(self) -> bytes:
        """The portable artifact, as `plax.stablehlo.export` would give it."""
        return self._record.module

    @property
    def module_kept_var_idx(self) -> tuple[int, ...]:
        """The positions of the `in_avals` that the artifact takes: all but those of `float0`."""
        return tuple(i for i, leaf in enumerate(self._record.inputs) if leaf.is_in_module)

    @public
    def mlir_module(self, serialized: bool = True) -> Any:
        """The artifact in a form that can be read.

        Args:
            serialized: Whether to give text, and not jaxlib's object for an MLIR module.

        Returns:
            The module.
        """
        module = parse(self._record.module, "")
        return str(module) if serialized else module

    @public
    def in_shardings_jax(self, mesh: Mesh) -> tuple[NamedSharding | None, ...]:
        """How the arguments are sharded.

        Args:
            mesh: A mesh with the axes that the function was exported for.

        Returns:
            For each leaf its sharding on `mesh`, or None where the function states none.
        """
        return self._shardings(self._record.inputs, mesh)

    @public
    def out_shardings_jax(self, mesh: Mesh) -> tuple[NamedSharding | None, ...]:
        """How the results are sharded.

        Args:
            mesh: A mesh with the axes that the function was exported for.

        Returns:
            For each leaf its sharding on `mesh`, or None where that is left to the compiler.
        """
        return self._shardings(self._record.outputs, mesh)

    def _shardings(self, leaves: Sequence[Leaf], mesh: Mesh) -> tuple[NamedSharding | None, ...]:
        if self._record.mesh and mesh.shape_tuple != self._record.mesh:
            raise ShardingError(
                f"{self.fun_name} was exported for the mesh {describe_mesh(self._record.mesh)}, "
                f"got {describe_mesh(mesh.shape_tuple)}."
            )
        return tuple(
            None if x.dims is None else NamedSharding(mesh, spec_of(x.dims)) for x in leaves
        )

    @public
    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function, by itself or under any transform.

        Args:
            *args, **kwargs: Arguments with the structure, shapes and dtypes of those that it was
                exported for, without the static ones.

        Returns:
            Its result.
        """
        leaves, structure = registry.flatten((args, kwargs))
        if structure != self.in_tree:
            raise ArgumentError(
                f"{self.fun_name} was exported for (args, kwargs) of {self.in_tree}, "
                f"got {structure}.\nPass the arguments as they were given then."
            )
        names = leaf_names([("args", args), *sorted(kwargs.items())])
        arrays = [
            imported.as_input(x, _on_tape(leaf.type), f"{self.fun_name}: {name}")
            for x, leaf, name in zip(leaves, self._record.inputs, names, strict=True)
            if leaf.is_in_module
        ]
        self._check_platform(arrays)
        mesh = self._mesh_for(arrays)
        placed = self._placed(arrays, self._record.inputs, mesh)
        outputs = with_results_checked(self.fun_name, lambda: self._of_arrays(*placed))
        results = iter(self._placed(outputs, self._record.outputs, mesh))
        return self.out_tree.unflatten(
            with_weakness(next(results), leaf.type.weak_type)
            if leaf.is_in_module
            else np.zeros(leaf.type.shape, float0)
            for leaf in self._record.outputs
        )

    def _check_platform(self, arrays: Sequence[Array]) -> None:
        """Under a transform nothing says yet where the call will run, so that is not checked."""
        if current_trace() is not None or _PLATFORM in self._record.disabled_checks:
            return
        placed = (device for x in arrays if x.committed for device in devices(x))
        if (platform := next(placed, default_device()).backend) not in self.platforms:
            raise _WrongPlatformError(
                f"{self.fun_name} was exported for {' and '.join(self.platforms)}, but is called "
                f"on {platform}.\nExport it with that among its platforms."
            )

    def _mesh_for(self, arrays: Sequence[Array]) -> Mesh | None:
        """The devices of the arguments or else of the current mesh, with the exported axes."""
        given = common_device_or_mesh(arrays) or options.mesh
        if self.nr_devices == 1 or given is None:
            return None
        if not isinstance(given, Mesh) or given.size != self.nr_devices:
            raise ShardingError(
                f"{self.fun_name} was exported for {self.nr_devices} devices, but is called on "
                f"{given}.\nPut its arguments on a mesh of that size, with its in_shardings_jax."
            )
        if given.shape_tuple == self._record.mesh:
            return given
        names, sizes = zip(*self._record.mesh, strict=True)
        return Mesh(given.devices.reshape(sizes), names)

    def _placed(
        self, arrays: Sequence[Array], leaves: Sequence[Leaf], mesh: Mesh | None
    ) -> list[Array]:
        """`arrays` on `mesh`, each with the sharding that is stated for its leaf, if one is."""
        placed = []
        for x, leaf in zip(arrays, [x for x in leaves if x.is_in_module], strict=True):
            own = common_device_or_mesh([x])
            if mesh is not None and (leaf.dims is not None or own not in (None, mesh)):
                x = put(x, NamedSharding(mesh, spec_of(leaf.dims or ())), self.fun_name)
            placed.append(x)
        return placed

    def _run(self, tape: Tape, arrays: Sequence[Array]) -> list[Array]:
        """Apply `tape` on the devices of the arguments, whichever it was exported on."""
        mesh = common_device_or_mesh(arrays) or options.mesh
        if isinstance(mesh, Mesh) and mesh.shape_tuple == self._record.mesh:
            tape = on_devices(tape, tuple(device.id for device in mesh.device_list))
        return imported.call(tape, arrays)

    @functools.cached_property
    def _of_arrays(self) -> Callable[..., Sequence[Array]]:
        """The function of those leaves that are in the module."""
        if (origin := self._origin) is not None:
            return lambda *arrays: self._run(origin.tape, arrays)
        tape = import_tape(self._record.module)
        inputs, outputs = _in_module(self._record.inputs), _in_module(self._record.outputs)

        def run(*arrays: Array) -> list[Array]:
            words = [random.key_data(x) if x.type.kind == "k" else x for x in arrays]
            return [
                random.wrap_key_data(y, dtype=type.dtype) if type.kind == "k" else y
                for y, type in zip(self._run(tape, words), outputs, strict=True)
            ]

        def backward(arrays: Sequence[Array], cotangents: Sequence[Any]) -> tuple[Any, ...]:
            given = chosen(cotangents, [type.is_inexact for type in outputs])
            is_inexact = [type.is_inexact for type in inputs]
            found = self.vjp()._of_arrays(*arrays, *given)
            return tuple(merge(is_inexact, found, [None] * is_inexact.count(False)))

        run.__name__ = self.fun_name
        with_rule = custom_vjp(run)
        with_rule.defvjp(lambda *arrays: (with_rule(*arrays), arrays), backward)
        return with_rule

    def has_vjp(self) -> bool:
        """Whether it can be differentiated: unless it was serialized with a `vjp_order` of 0."""
        return self._origin is not None or bool(self._derivatives)

    @public
    def vjp(self) -> Exported:
        """The reverse derivative, as another `Exported`.

        It takes the leaves of the arguments and then a cotangent for each leaf of the result. It
        gives a tuple with a cotangent for each leaf of the arguments.
        """
        return self._vjp

    @functools.cached_property
    def _vjp(self) -> Exported:
        if self._origin is not None:
            return self._exported_vjp(self._origin)
        if not self._derivatives:
            raise DerivativeError(
                f"{self.fun_name} was serialized without this derivative.\n"
                "Serialize it with a higher vjp_order. To differentiate its operations as they are "
                "written, give its mlir_module_serialized to plax.stablehlo.load."
            )
        return Exported(self._derivatives[0], None, self._derivatives[1:])

    def _exported_vjp(self, origin: Origin) -> Exported:
        tape, count = origin.tape, len(origin.arguments)

        def inexact_results(*arrays: Array) -> list[Array]:
            return [y for y in imported.call(tape, arrays) if y.type.is_inexact]

        def pulled_back(*arrays: Array) -> list[Array]:
            cotangents = vjp(inexact_results, *arrays[:count])[1](list(arrays[count:]))
            return chosen(cotangents, [type.is_inexact for type in tape.input_types])

        pulled_back.__name__ = f"{self.fun_name}_vjp"
        cotangents = [abstract_array(x, False, None) for x in tape.output_types if x.is_inexact]
        arguments = (*origin.arguments, *cotangents)
        traced = Signature("export", pulled_back, None, arguments, {}).trace()
        return exported_from(
            Origin(traced.tape, arguments),
            ((*self.in_avals, *_tangent_types(self.out_avals)), {}),
            _tangent_types(self.in_avals),
            self.platforms,
            self._record.disabled_checks,
        )

    @public
    def serialize(self, vjp_order: int = 0) -> bytearray:
        """The function as bytes, which `deserialize` reads in this release and every later one.

        Args:
            vjp_order: How many times it can be differentiated once it has been read back.

        Returns:
            The bytes.
        """
        if as_int(vjp_order, "serialize: vjp_order") < 0:
            raise ArgumentError(f"serialize: vjp_order cannot be negative, got {vjp_order}.")
        chain = [self]
        for _ in range(vjp_order):
            chain.append(chain[-1].vjp())
        return bytearray(records.write([x._record for x in chain]))

    def __repr__(self) -> str:
        return f"Exported({self.fun_name}, platforms={self.platforms})"


class _WrongPlatformError(PlatformError, ValueError):
    """Ported code expects a `ValueError`."""


def _on_tape(type: ShapedArray) -> ArrayType:
    return ArrayType(type.shape, type.dtype)


def _in_module(leaves: Sequence[Leaf]) -> list[ArrayType]:
    return [_on_tape(leaf.type) for leaf in leaves if leaf.is_in_module]


def _tangent_types(types: Sequence[ShapedArray]) -> tuple[ShapedArray, ...]:
    return tuple(type.strip_weak_type().to_tangent_aval() for type in types)
