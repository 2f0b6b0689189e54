"""The mesh that a tape's operations name, and the shardings that they state for values."""

from collections.abc import Mapping
from typing import NamedTuple

from txpr.errors import ShardingError
from txpr.mesh import Dims, MeshAxes, describe_mesh
from txpr.tape import Tape, cached_on_tape
from txpr.values import Value


class Partition(NamedTuple):
    """A program's mesh, and the shardings of those inputs and constants that have one."""

    mesh: MeshAxes
    given: Mapping[Value, Dims]
    # The ids of the mesh's devices, where they are known.
    devices: tuple[int, ...] = ()


class NamedMesh(NamedTuple):
    """A mesh as the parameters of an operation give it: its axes, and its devices' ids."""

    axes: MeshAxes
    devices: tuple[int, ...]

    def __str__(self) -> str:
        return f"{describe_mesh(self.axes)} of the devices {list(self.devices)}"


@cached_on_tape
def mesh_of(tape: Tape) -> list[NamedMesh]:
    """The mesh that operations of `tape` name, in a list that is empty if none does."""
    found: list[NamedMesh] = []
    for op in tape.ops:
        meshes = [x for region in op.tapes for x in mesh_of(region)]
        if op.name in ("sharding_constraint", "shard_map"):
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

    Only a `sharding_constraint` or a `shard_map` that leaves nothing to the compiler states one.
    """
    asked: dict[Value, Dims] = {}
    made: dict[Value, Dims] = {}
    for op in tape.ops:
        if op.name == "sharding_constraint" and None not in op.params["dims"]:
            ins = outs = [op.params["dims"]]
        elif op.name == "shard_map" and len(op.params["manual"]) == len(op.params["mesh"]):
            ins, outs = op.params["in_dims"], op.params["out_dims"]
        else:
            continue
        for x, dims in zip(op.operands, ins, strict=True):
            asked.setdefault(x, dims)
        made.update(zip(op.results, outs, strict=True))
    return asked, made
