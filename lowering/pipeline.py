"""The stages between a traced tape and StableHLO."""

import functools
import importlib
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lowering.emit import Module, Partition, emit
from lowering.legalize.algebra import as_written
from lowering.legalize.outline import outline
from lowering.legalize.overlaps import without_overlaps
from lowering.partitioning.erasure import without_shardings
from lowering.runtime.nvidia import CUDNN_ATTENTION
from lowering.target import Target, target_for
from lowering.tuning import phases_for
from lowering.tuning.driver import Decision, run_phase
from lowering.tuning.rules import AnyRewrite
from txpr.builder import plain_types
from txpr.memory import collector_paused
from txpr.mesh import size_of
from txpr.passes.inline import inline
from txpr.passes.simplify import simplify
from txpr.tape import Tape

# With less work for each device, no kernel would be used.
_MIN_BLOCK = 2**13


@collector_paused()
def lower(
    tape: Tape,
    platform: str,
    donated: tuple[int, ...] = (),
    tuned: bool = True,
    partition: Partition | None = None,
    is_located: bool = False,
) -> Module:
    """StableHLO for `tape`, which may overwrite the inputs at the positions `donated`."""
    is_partitioned = partition is not None and size_of(partition.mesh) > 1
    prepared = prepare(tape, target_for(platform, is_partitioned), tuned, None, partition)

    def emitted(tape: Tape) -> Module:
        return emit(tape, platform, donated, partition, is_located=is_located)

    module = emitted(prepared)
    if CUDNN_ATTENTION not in module.after:
        return module
    unfused = importlib.import_module("lowering.tuning.attention.fused_calls").unfused
    return module._replace(without_cudnn=lambda: emitted(plain_types()(unfused)(prepared)))


def prepare(
    tape: Tape,
    target: Target,
    tuned: bool = True,
    log: list[Decision] | None = None,
    partition: Partition | None = None,
) -> Tape:
    """The tape to emit, which is the last of the `stages`. Tuning adds its decisions to `log`."""
    for step in passes(target, tuned, log, partition):
        tape = step.run(tape)
    return tape


class Pass(NamedTuple):
    """One step of the pipeline. A phase of tuning also has its `rewrites`."""

    name: str
    run: Callable[[Tape], Tape]
    rewrites: Sequence[AnyRewrite] = ()


def passes(
    target: Target, tuned: bool, log: list[Decision] | None, partition: Partition | None
) -> Iterator[Pass]:
    """The steps of `prepare`, in their order."""
    yield Pass("inline", lambda tape: without_shardings(inline(tape), partition))
    plainly = plain_types()
    yield Pass("simplify", plainly(simplify))
    if tuned and partition:
        yield Pass("partition", plainly(lambda tape: _partitioned(tape, target, partition, log)))
    for rewrites in phases_for(target) if tuned else ():
        run = functools.partial(run_phase, rewrites=rewrites, target=target, log=log)
        yield Pass(rewrites[0].phase.name.lower(), plainly(run), rewrites)
    yield Pass("outline", plainly(lambda tape: _legalized(tape, target)))


def _partitioned(
    tape: Tape, target: Target, partition: Partition, log: list[Decision] | None = None
) -> Tape:
    """`tape` as a `shard_map`, if that lets kernels run. Otherwise XLA will partition it."""
    least = target.threshold(_MIN_BLOCK * size_of(partition.mesh))
    if not (target.is_partitioned and target.has_kernels and _has_work(tape, least)):
        return tape
    # Programs on one device never load it.
    partitioner = importlib.import_module("lowering.partitioning.per_device")
    try:
        return typing.cast(Tape, partitioner.per_device(tape, partition))
    except partitioner.UnsupportedError as error:
        if log is not None:
            log.append(Decision("partition", "illegal", str(error), error.op.name, error.op.source))
        return tape


def _has_work(tape: Tape, least: int) -> bool:
    """Whether an operation outside every `shard_map` does arithmetic on `least` elements."""
    return any(
        op.name != "shard_map" and any(_has_work(x, least) for x in op.tapes)
        if op.regions
        else op.primitive.count_flops(op) >= least
        for op in tape.ops
    )


def _legalized(tape: Tape, target: Target) -> Tape:
    tape = without_overlaps(tape) if target.platform == "cpu" else tape
    return outline(as_written(tape, is_for_cuda=target.platform == "cuda"))


def stages(
    tape: Tape, target: Target, tuned: bool = True, partition: Partition | None = None
) -> Iterator[tuple[str, Tape]]:
    """The name and the result of each pass and each rewrite."""
    log: list[Decision] = []
    for name, run, rewrites in passes(target, tuned, log, partition):
        log.clear()
        before, tape = tape, run(tape)
        if rewrites:
            applied = {x.rewrite for x in log if x.verdict == "applied"}
            yield from _within_phase(before, tape, rewrites, applied, target)
        else:
            yield name, tape


def _within_phase(
    before: Tape, after: Tape, rewrites: Sequence[AnyRewrite], applied: set[str], target: Target
) -> Iterator[tuple[str, Tape]]:
    """The rewrites share one walk, so the stage of each is that walk without the ones after it."""
    tape = before
    for count, rewrite in enumerate(rewrites, 1):
        if rewrite.name in applied:
            is_last = applied.isdisjoint(x.name for x in rewrites[count:])
            with plain_types():
                tape = after if is_last else run_phase(before, rewrites[:count], target)
        yield rewrite.name, tape
