"""Padding the tapes of one function, and learning from each how to make the next one equal."""

from collections.abc import Callable, Hashable, Sequence

from txpr.axes import CannotPadError
from txpr.passes.inline import inline
from txpr.passes.pad.capacities import Chooser, Varying
from txpr.passes.pad.guesses import Choices, Guesses
from txpr.passes.pad.outline import TapeOutline, steps_of
from txpr.passes.pad.padder import PaddedTape, TapePadder
from txpr.passes.prune import prune
from txpr.tape import Tape
from txpr.types import Shape

# For so many outlines, what their tapes have shown is kept.
_MAX_OUTLINES = 64


class TapeSeries:
    """The tapes of one function. Only one thread may use it at a time.

    `buckets` gives the sizes to pad to, for the true sizes that vary independently and given all
    that are `used`.

    Attributes:
        used: The buckets that some tape has been padded to, in order.
    """

    def __init__(self, buckets: Callable[[Shape, Sequence[Shape]], Shape]) -> None:
        self._buckets = buckets
        self._guesses: dict[Hashable, Guesses] = {}
        self.used: list[Shape] = []

    def pad(
        self,
        tape: Tape,
        varying: Varying,
        blocks: Sequence[Shape] = (),
        tune_loops: Callable[[Tape], Tape] | None = None,
    ) -> PaddedTape:
        """The padded form of `tape`. If an operation has no rule for it, a `CannotPadError`.

        `blocks` may say, for each axis of each input, into how many blocks a mesh cuts it. A `scan`
        whose length varies becomes a `while`, so `tune_loops` may rewrite it first.
        """
        tape = prune(inline(tape))
        outline, choices, buckets = self._choose(tape, varying, blocks)
        if tune_loops and _only_lengths_vary(outline) and (tuned := tune_loops(tape)) is not tape:
            outline, choices, buckets = self._choose(tuned, varying, blocks)
        try:
            padded = TapePadder(outline, choices).finish()
        except CannotPadError:
            choices.forget()  # as a wrong guess may be to blame
            raise
        if buckets not in self.used:
            self.used.append(buckets)
        return padded

    def _choose(
        self, tape: Tape, varying: Varying, blocks: Sequence[Shape]
    ) -> tuple[TapeOutline, Choices, Shape]:
        """The outline of `tape` with its capacities set, how they were chosen, and the buckets."""
        outline = TapeOutline(tape, blocks)
        chooser = Chooser(outline, varying)
        guesses = self._guesses.setdefault((outline.key, chooser.kind), Guesses())
        if len(self._guesses) > _MAX_OUTLINES:
            del self._guesses[next(iter(self._guesses))]
        buckets = self._buckets(chooser.sizes, self.used)
        choices = guesses.for_sizes(chooser.sizes, buckets)
        chooser.choose(buckets, choices)
        return outline, choices, buckets


def _only_lengths_vary(outline: TapeOutline) -> bool:
    """Whether some `scan` has a varying length, and no step of any has an array that varies."""
    scans = [step for step in steps_of(outline.body) if step.op.primitive.steps_through_rows]
    inside = (step for scan in scans for step in steps_of(scan.regions[0]))
    if any(axis.varies for step in inside for axes in step.operands for axis in axes):
        return False
    return any(axes and axes[0].varies for x in scans for axes in (*x.operands, *x.results))
