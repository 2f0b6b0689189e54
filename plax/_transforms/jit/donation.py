"""Telling the user of a donation that saves no memory."""

import collections

from lowering.partitioning.annotations import mesh_of
from lowering.runtime.mesh import Mesh
from plax._staging.signature import Signature
from plax._staging.traced import Traced
from txpr.errors import warn
from txpr.passes.prune import used_inputs


def warn_if_unusable(call: Signature, traced: Traced, donated: tuple[int, ...]) -> None:
    """Warn of the arrays at `donated` for which no result with as many elements is left.

    Not on a mesh, where the sizes of the blocks are the compiler's choice.
    """
    tape = traced.tape
    if isinstance(call.device_or_mesh, Mesh) or mesh_of(tape):
        return
    room = collections.Counter(type.size for type in tape.output_types)
    is_used, unusable = used_inputs(tape), []
    for position in filter(is_used.__getitem__, donated):
        size = tape.input_types[position].size
        room[size] -= 1
        if room[size] < 0:
            unusable.append(position)
    if unusable:
        names = call.names()
        listed = ", ".join(f"{names[i]}: {tape.input_types[i]}" for i in unusable)
        # Libraries silence this warning by its first words.
        warn(
            f"Some donated buffers were not usable: {listed:.400}. They are deleted, but no result "
            f"of {tape.name} can take their memory.\nDonate only what the function returns anew.",
            UserWarning,
        )
