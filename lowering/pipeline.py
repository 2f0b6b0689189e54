"""The stages between a traced tape and StableHLO."""

from collections.abc import Iterator

from lowering.algebra import as_written
from lowering.emit import Module, Partition, emit
from lowering.outline import outline
from lowering.overlaps import without_overlaps
from lowering.tuning import rewrites_for
from txpr.memory import collector_paused
from txpr.mesh import size_of
from txpr.passes.inline import inline
from txpr.passes.simplify import simplify
from txpr.tape import Tape


def stages(
    tape: Tape, platform: str, tuned: bool = True, is_partitioned: bool = False
) -> Iterator[tuple[str, Tape]]:
    """The name and the result of each pass. The last tape is the one to emit."""
    yield "inline", (tape := inline(tape))
    yield "simplify", (tape := simplify(tape))
    for name, rewrite in rewrites_for(platform, is_partitioned) if tuned else ():
        yield name, (tape := rewrite(tape))
    tape = without_overlaps(tape) if platform == "cpu" else tape
    yield "outline", outline(as_written(tape))


def prepare(tape: Tape, platform: str, tuned: bool = True, is_partitioned: bool = False) -> Tape:
    *_, (_, last) = stages(tape, platform, tuned, is_partitioned)
    return last


@collector_paused()
def lower(
    tape: Tape,
    platform: str,
    donated: tuple[int, ...] = (),
    tuned: bool = True,
    partition: Partition | None = None,
) -> Module:
    """StableHLO for `tape`, which may overwrite the inputs at the positions `donated`."""
    is_partitioned = partition is not None and size_of(partition.mesh) > 1
    return emit(prepare(tape, platform, tuned, is_partitioned), platform, donated, partition)
