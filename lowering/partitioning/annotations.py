"""The mesh that a tape's operations name, and the shardings that they state for values."""

from collections.abc import Mapping
from typing import NamedTuple

from txpr.errors import ShardingError
from txpr.mesh import AnyDims, Dims, MeshAxes, describe_mesh, in_finer_axes, names_in, spanned_axes
from txpr.sharding import MeshAxis
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import ArrayType
from txpr.values import Value


class Partition(NamedTuple):
    """A program's mesh, and the shardings of those inputs and constants that have one."""

    mesh: MeshAxes
    given: Mapping[Value, Dims]
    # The ids of the mesh's devices, where they are known.
    devices: tuple[int, ...] = ()
    # The axes along which the types of the results say how they lie.
    explicit: tuple[str, ...] = ()
    # The inputs as `given` knows them, if a pass may put others in their places.
    inputs: tuple[Value, ...] = ()
    # Other meshes of these devices that the program uses, each of whose axes spans some of `mesh`.
    coarser: tuple[MeshAxes, ...] = ()
    # Whether the program uses `mesh` itself. If not, it was made up to refine the others.
    is_named: bool = True

    def in_own_axes(self, dims: AnyDims, mesh: MeshAxes) -> AnyDims:
        """`dims`, which name the axes of `mesh`, in those of the program's mesh."""
        return in_finer_axes(dims, mesh, self.mesh)

    def stated_by(self, type: ArrayType) -> Dims:
        """For each dimension, the axes of the program's mesh that `type` says shard it."""
        spans: dict[MeshAxis, tuple[str, ...]] = {}
        for mesh in self.coarser:
            by_name = spanned_axes(mesh, self.mesh) or {}
            spans |= {axis: by_name[axis[0]] for axis in mesh}
        spans |= {axis: axis[:1] for axis in self.mesh}
        dims: list[tuple[str, ...]] = []
        for axes in type.dims:
            names = dict.fromkeys(name for axis in axes for name in spans.get(axis, ()))
            dims.append(tuple(x for x in names if x not in names_in(tuple(dims))))
        return tuple(dims)

    def given_to(self, tape: Tape) -> dict[Value, Dims]:
        """`given`, for `tape` at any stage of lowering."""
        pairs = zip(self.inputs, tape.inputs, strict=False)
        return {**self.given, **{new: self.given[old] for old, new in pairs if old in self.given}}


class NamedMesh(NamedTuple):
    """A mesh as the parameters of an operation give it: its axes, and its devices' ids."""

    axes: MeshAxes
    devices: tuple[int, ...]

    def __str__(self) -> str:
        return f"{describe_mesh(self.axes)} of the devices {list(self.devices)}"


def _names_mesh(op: Op) -> bool:
    return op.name in ("sharding_constraint", "reshard", "shard_map") and bool(op.params["devices"])


@cached_on_tape
def explicit_axes_of(tape: Tape) -> frozenset[str]:
    """The axes of its mesh that any operation of `tape` has found to be explicit."""
    own = (op.params.get("explicit", ()) for op in tape.ops if _names_mesh(op))
    return frozenset[str]().union(*own, *(explicit_axes_of(x) for op in tape.ops for x in op.tapes))


@cached_on_tape
def mesh_of(tape: Tape) -> list[NamedMesh]:
    """The meshes that operations of `tape` name, which must have one list of devices."""
    found: list[NamedMesh] = []
    for op in tape.ops:
        meshes = [x for region in op.tapes for x in mesh_of(region)]
        if _names_mesh(op):
            meshes.append(NamedMesh(op.params["mesh"], op.params["devices"]))
        for mesh in meshes:
            if found and mesh.devices != found[0].devices:
                error = ShardingError(
                    f"one program cannot use different meshes, but {tape.name} uses {found[0]} "
                    f"and {mesh}.\n"
                    "Use one mesh, or move arrays with device_put between two programs."
                )
                error.locate(op.source)
                raise error
            if mesh not in found:
                found.append(mesh)
    return found


def stated_shardings(
    tape: Tape, mesh: MeshAxes | None = None
) -> tuple[dict[Value, Dims], dict[Value, Dims]]:
    """The sharding that an operation first asks of each operand, and that of each result.

    Only a constraint or a `shard_map` that leaves nothing to the compiler states one. It is in the
    axes of the program's `mesh`, if that is given, and else in those of the operation's own.
    """
    asked: dict[Value, Dims] = {}
    made: dict[Value, Dims] = {}
    for op in tape.ops:
        if not _names_mesh(op):
            continue
        if op.name == "shard_map":
            is_open = len(op.params["manual"]) < len(op.params["mesh"])
            ins, outs = op.params["in_dims"], op.params["out_dims"]
        else:
            is_open = op.params["is_open"] or None in op.params["dims"]
            ins = outs = [op.params["dims"]]
        if is_open:
            continue
        own = op.params["mesh"]
        ins, outs = ([in_finer_axes(x, own, mesh or own) for x in side] for side in (ins, outs))
        for x, dims in zip(op.operands, ins, strict=True):
            asked.setdefault(x, dims)
        made.update(zip(op.results, outs, strict=True))
    return asked, made


def on_other_meshes(tape: Tape, partition: Partition) -> dict[Value, tuple[Op, Dims]]:
    """The values whose sharding an operation states on another mesh than the program's.

    Each comes with that operation and that sharding.
    """
    made = stated_shardings(tape)[1] if partition.coarser else {}
    return {
        y: (op, made[y])
        for op in (tape.ops if made else ())
        for y in op.results
        if y in made and op.params["mesh"] != partition.mesh and not y.type.sharding.terms
    }
