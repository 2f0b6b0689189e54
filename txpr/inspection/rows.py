"""A tape's text as numbered rows: its constants, and then the lines of each region."""

import itertools

from txpr.tape import Region, Tape
from txpr.text.printer import Block, Listing, constant_line

_MAX_CONSTANT = 160


class Rows:
    """The rows of `tape`. They are for reading only, so names keep letters of any alphabet."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.listing = Listing(tape, any_letters=True)
        self.constants = [
            constant_line(*pair)[:_MAX_CONSTANT] for pair in self.listing.constants.items()
        ]
        lengths = (len(block.lines) for block in self.blocks)
        starts = itertools.accumulate(lengths, initial=len(self.constants))
        self._starts = dict(zip(self.listing.blocks, starts, strict=False))
        self._indices = {key: i for i, key in enumerate(self.listing.blocks)}

    @property
    def blocks(self) -> list[Block]:
        return list(self.listing.blocks.values())

    def index(self, region: Region) -> int:
        """The position of a region among the `blocks`."""
        return self._indices[id(region)]

    def start(self, region: Region) -> int:
        """The row of a region's header."""
        return self._starts[id(region)]

    def row_of(self, region: Tape, position: int) -> int:
        """The row of the operation at `position` in `region`."""
        return self.start(region) + 1 + position

    def commented(self) -> list[str]:
        """The text of each row, each operation with its source."""
        return [*self.constants, *(line for block in self.blocks for line in block.commented())]
