"""Moving a tape to other devices. A mesh keeps its axes, so nothing else changes."""

from txpr.builder import current
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape, cached_on_tape


@cached_on_tape
def on_devices(tape: Tape, ids: tuple[int, ...]) -> Tape:
    """`tape`, with the devices of these `ids` in the places of those of its mesh."""

    def moved(op: Op, operands: Values, producer: Producers) -> Values | None:
        if op.params.get("devices", ()) in ((), ids):
            return None
        return current().repeat(op._replace(params={**op.params, "devices": ids}), operands)

    return rewrite(tape, moved, lambda region: on_devices(region, ids))
