"""The mesh that a tape's operations name, and the shardings that they state for values."""

from collections.abc import Mapping
from typing import NamedTuple

from txpr.errors import ShardingError
from txpr.mesh import Dims, MeshAxes, describe_mesh
from txpr.tape import Op, Tape, cached_on_tape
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
    """The mesh that operations of `tape` name, in a list that is empty if none does."""
    found: list[NamedMesh] = []
    for op in tape.ops:
        meshes = [x for region in op.tapes for x in mesh_of(region)]
        if _names_mesh(op):
            meshes.append(NamedMesh(op.params["mesh"], op.params["devices"]))
        for mesh in meshes:
            if found and mesh != found[0]:
                error = ShardingError(
                    f"one program cannot use different meshes, but {tape.name} uses {found[0]} "
                    f"and {mesh}.\n"
                    "Use one mesh, or move arrays with device_put between two programs."
                )
                error.locate(op.source)
                raise error
            found = [mesh]
    return found


def stated_shardings(tape: Tape) -> tuple[dict[Value, Dims], dict[Value, Dims]]:
    """The sharding that an operation first asks of each operand, and that of each result.

    Only a constraint or a `shard_map` that leaves nothing to the compiler states one.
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
        for x, dims in zip(op.operands, ins, strict=True):
            asked.setdefault(x, dims)
        made.update(zip(op.results, outs, strict=True))
    return asked, made
