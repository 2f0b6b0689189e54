"""How a `tiles` kernel divides its work. It goes by shapes alone, so that threads change no sum."""

from typing import NamedTuple

from lowering.kernels.rounding import VECTOR, divide_up, round_up

# The tiles that are live together should fit the first cache, but a small tile pays more to start.
_CACHED_LANES = 8 * 2**10
_TILE_RANGE = 1536, 4096
_TRANSPOSED_COLUMNS, _MAX_TRANSPOSED_LANES = 128, 2**14
# A task takes some ten microseconds, at about this many steps on single elements.
_TASK_WORK = 2**19
# With longer sums in one chain, rounding errors would grow.
_MAX_TILES_IN_A_SUM = 64
# Each piece stores its part of a column's sum, which is to be a small share of its traffic.
_ROWS_TO_A_SUM = 32
# A product keeps the sums of six rows in its registers.
_STRIP_ROWS = 48
# Matrices with products are cut, if they are tall, until there are this many pieces.
_ENOUGH_PIECES = 16


class Tiling(NamedTuple):
    """As in native/tiling.h."""

    matrices: int
    rows: int
    columns: int
    piece_rows: int
    piece_columns: int
    strip_rows: int
    tile_lanes: int
    tile_rows: int
    pieces_per_task: int
    band_rows: int

    @property
    def pieces_down(self) -> int:
        return divide_up(self.rows, self.piece_rows)

    @property
    def pieces_across(self) -> int:
        return divide_up(self.columns, self.piece_columns)


def tiling_for(
    shape: tuple[int, int, int],
    live_tiles: int,
    work: int,
    *,
    band_rows: int,
    has_rows: bool,
    has_products: bool,
    sums_columns: bool,
    is_transposing: bool,
) -> Tiling:
    """For a program that takes `work` steps for each element. `has_rows` keeps rows whole."""
    matrices, rows, columns = shape
    may_cut_rows = not (has_rows or has_products or band_rows > 1)
    lanes = min(
        max(_CACHED_LANES // max(live_tiles, 1) // 256 * 256, _TILE_RANGE[0]), _TILE_RANGE[1]
    )
    width = columns
    if may_cut_rows and columns > 2 * lanes:
        width = round_up(divide_up(columns, divide_up(columns, lanes)), 256)
    if is_transposing:  # by squares of whole vectors, for which a tile must be tall enough
        if may_cut_rows and columns > 2 * _TRANSPOSED_COLUMNS:
            width = _TRANSPOSED_COLUMNS
        lanes = max(lanes, min(VECTOR * width, _MAX_TRANSPOSED_LANES))
    lanes = max(lanes, band_rows * width if band_rows > 1 else 0)
    bands = max(lanes // (band_rows * width), 1)
    tile_rows = min(band_rows * (bands if bands < VECTOR else bands // VECTOR * VECTOR), rows)
    if has_products:
        cuts = max(min(_ENOUGH_PIECES // matrices, rows // (4 * _STRIP_ROWS)), 1)
        piece_rows = rows if cuts == 1 else round_up(divide_up(rows, cuts), _STRIP_ROWS)
        strip_rows = min(
            round_up(divide_up(piece_rows, divide_up(piece_rows, _STRIP_ROWS)), 6), rows
        )
        tile_rows = strip_rows  # as a masked strip may be narrow
    else:
        least_rows = min(_ROWS_TO_A_SUM, divide_up(rows, 4)) if sums_columns else 1
        tiles = min(
            max(_TASK_WORK // (work * tile_rows * width), divide_up(least_rows, tile_rows)),
            _MAX_TILES_IN_A_SUM,
        )
        piece_rows = strip_rows = min(tiles * tile_rows, rows)
    per_task = max(_TASK_WORK // (work * piece_rows * width), 1)
    return Tiling(
        matrices,
        rows,
        columns,
        piece_rows,
        width,
        strip_rows,
        lanes,
        tile_rows,
        per_task,
        band_rows,
    )
