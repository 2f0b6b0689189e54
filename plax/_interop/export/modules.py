"""From a traced function to a module that needs nothing of plax."""

from collections.abc import Sequence

from lowering.emit import Partition
from lowering.export import artifact, standalone_text, with_keys_as_words
from plax._core.array import Array
from plax._core.buffers import common_device_or_mesh
from plax._core.program_mesh import mesh_for, partition_for, sharding_on_mesh
from plax._staging.traced import Traced
from plax.errors import ArgumentError
from txpr.tape import Tape


def closed_tape(traced: Traced) -> Tape:
    """The tape of `traced`, which must take nothing but the function's arguments."""
    if traced.uses:
        raise ArgumentError(
            f"export: {traced.tape.name} uses a mutable reference, which an artifact cannot hold.\n"
            "Pass its contents as an argument, and return the new ones."
        )
    if traced.captured:
        raise ArgumentError(
            f"export: {traced.tape.name} closes over a value that is being traced.\n"
            "Pass that value as an argument."
        )
    return traced.tape


def partition_of(tape: Tape, arguments: Sequence[Array]) -> Partition | None:
    """The mesh on which `tape` runs for `arguments`, and their shardings, if there is one."""
    mesh = mesh_for(tape, common_device_or_mesh(arguments))
    if mesh is None:
        return None
    return partition_for(tape, mesh, list(map(sharding_on_mesh, arguments)))


def artifact_of(
    tape: Tape, arguments: Sequence[Array], platform: str | None, version: str
) -> bytes:
    """`tape` as a portable artifact for one `platform`, or with None, for any."""
    tape = with_keys_as_words(tape)
    return artifact(standalone_text(tape, platform, partition_of(tape, arguments)), version)
