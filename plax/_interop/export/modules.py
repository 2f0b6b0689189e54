"""From a traced function to a module that needs nothing of plax."""

from collections.abc import Sequence

from lowering.emit import Partition
from lowering.export import artifact, standalone_text, with_keys_as_words
from plax._core.array import Array, abstract_array
from plax._core.buffers import common_device_or_mesh
from plax._core.program_mesh import mesh_for, partition_for, sharding_on_mesh
from plax._staging.traced import Traced
from plax.errors import ArgumentError
from txpr.passes.retype import retype
from txpr.sharding import NO_AXES
from txpr.tape import Tape
from txpr.types import ArrayType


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


def with_sums_taken(tape: Tape, arguments: Sequence[Array]) -> tuple[Tape, list[Array]]:
    """`tape` and its `arguments`, with no unreduced input or output: an artifact has no terms."""

    def summed(type: ArrayType) -> ArrayType:
        return type.with_sharding(type.sharding._replace(unreduced=NO_AXES))

    def stand_in(x: Array) -> Array:
        if (own := sharding_on_mesh(x)) is None or not own.spec.unreduced:
            return x
        whole = own.update(spec=own.spec.update(unreduced=()))
        return abstract_array(summed(x.type), x.weak_type, whole)

    inputs = list(map(summed, tape.input_types))
    outputs = list(map(summed, retype(tape, inputs).output_types))
    return retype(tape, inputs, outputs), list(map(stand_in, arguments))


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
    tape, arguments = with_sums_taken(tape, arguments)
    tape = with_keys_as_words(tape)
    return artifact(standalone_text(tape, platform, partition_of(tape, arguments)), version)
