"""Writing the plan of a `tiles` kernel, in the order in which native/tiles.cc reads it."""

from collections import Counter

from lowering.kernels.plan import Plan, planner, require
from lowering.kernels.rounding import VECTOR, round_up
from lowering.kernels.tiles.graph import TileGraph, Write
from lowering.kernels.tiles.masks import skipping_of
from lowering.kernels.tiles.nodes import (
    MAX_TRANSFERS,
    Code,
    Combiner,
    Extent,
    Indexing,
    Node,
    Origin,
    post_order,
)
from lowering.kernels.tiles.products import Kind, StripProduct
from lowering.kernels.tiles.schedule import Schedule, Slots, Use
from lowering.kernels.tiles.tiling import tiling_for
from lowering.kernels.views import View, size_of
from txpr.types import F32

# The lanes of the largest batch of vectors, and of the widest panel of a product.
_BATCH, _PANEL = 16 * VECTOR, 4 * VECTOR
# A smaller array is only a few tiles. A larger one may be far off, as a row of a scan's stack is.
_MIN_PREFETCHED = 2**13
# What a function takes, in plain steps.
_FUNCTION_WORK = 12


@planner
def tiles(plan: Plan) -> None:
    _Writer(plan).write()


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._graph, self._slots = plan, TileGraph(plan), Slots()
        graph = self._graph
        self._kept: dict[Node, Use | None] = {}
        self._mixes = [
            (self._in_own_slot(x.node, Use.STRIP, shares=True), x.product) for x in graph.mixes
        ]
        self._writes = [self._for_writing(x) for x in graph.writes]
        for accumulation in graph.accumulations:
            self._kept.setdefault(accumulation.node, None)

        skipping = skipping_of(graph)
        self._mask = self._mask_schedule = None
        if skipping is not None:
            self._mask = _copied(skipping.mask)
            self._mask_schedule = Schedule({self._mask: Use.TILE}, self._slots)
        self._schedule = Schedule(self._kept, self._slots, skipping.must_vanish if skipping else ())

        nodes = self._schedule.nodes
        self._products = [(x, x.detail) for x in nodes if x.code is Origin.PRODUCT] + self._mixes
        work = sum(_FUNCTION_WORK if x.code is Code.FUNCTION else 1 for x in nodes)
        work += sum(product.depth // 2 for _, product in self._products) + 4 * len(self._kept)
        uses = Counter(self._slots.uses)
        live = uses[Use.TILE] + uses[Use.SPREAD] + uses[Use.STRIP]
        self._tiling = tiling_for(
            graph.shape,
            live,
            work,
            band_rows=graph.band_rows,
            has_rows=graph.domain.has_rows,
            has_products=bool(self._products),
            sums_columns=any(x.extent is Extent.COLUMN for x in graph.accumulations),
            is_transposing=any(_is_transposed(x.detail) for x in nodes if x.code is Origin.READ),
        )
        self._scratch_lanes = 0
        if graph.domain.size >= _MIN_PREFETCHED and not self._products:
            streams = [(x, x.detail) for x in nodes if x.code is Origin.READ] + self._writes
            self._schedule.prefetch(
                [self._slots.of[x] for x, view in streams if _is_streamed(x, view)]
            )

    def _in_own_slot(self, node: Node, use: Use, shares: bool = False) -> Node:
        """Keep `node` in a slot for this `use`: or a copy, if its slot has another purpose."""
        if shares and self._kept.get(node) is use:
            return node
        if node in self._kept or not (node.is_step or node.code is Origin.REDUCTION):
            node = Node(Code.LOAD, (node,), Extent.ROW if use is Use.ROW else Extent.ELEMENT)
        self._kept[node] = use
        return node

    def _for_writing(self, write: Write) -> Write:
        is_by_row = size_of(write.view.flat) != self._graph.domain.size
        return Write(self._in_own_slot(write.node, Use.ROW if is_by_row else Use.TILE), write.view)

    def _scratch(self, lanes: int) -> int:
        """The offset of so many lanes, and room for a vector that runs over.

        That room also keeps arrays whose size is a power of two out of one set of the cache.
        """
        offset = self._scratch_lanes
        self._scratch_lanes += round_up(lanes, VECTOR) + VECTOR
        return offset

    def write(self) -> None:
        plan, tiling, slot_of = self._plan, self._tiling, self._slots.of
        pitch = tiling.piece_columns
        if self._products:
            pitch = round_up(pitch, VECTOR) + VECTOR
        tile = max(tiling.tile_lanes, pitch)
        layouts = {
            Use.SCALAR: (_BATCH, Indexing.UNIFORM),
            Use.BATCH: (_BATCH, Indexing.BATCH),
            Use.COLUMN: (pitch + _BATCH, Indexing.COLUMN),
            Use.ROW: (tiling.tile_rows, Indexing.POSITION),
            Use.TILE: (tile, Indexing.POSITION),
            Use.SPREAD: (tile, Indexing.POSITION),
            Use.STRIP: (tiling.strip_rows * pitch, Indexing.POSITION),
        }
        places = [
            (self._scratch(lanes), how) for lanes, how in map(layouts.__getitem__, self._slots.uses)
        ]

        plan.add(*tiling, 0)
        size_at = len(plan.words) - 1
        plan.add_list(places)
        plan.add_list(
            [(slot, x.detail) for x, slot in slot_of.items() if x.code is Origin.CONSTANT]
        )
        plan.add_list([[slot] for slot, use in enumerate(self._slots.uses) if use is Use.STRIP])
        self._add_reads(self._schedule)
        self._add_writes()
        self._add_accumulations()
        self._add_count(len(self._products))
        for node, product in self._products:
            self._add_product(product, strip=places[slot_of[node]][0])
        self._add_mask()
        plan.add(len(self._schedule.stages))
        for stage in self._schedule.stages:
            plan.add(*stage.words())
        plan.words[size_at] = self._scratch_lanes
        self._find_overwritable()

    def _add_count(self, count: int) -> None:
        require(count <= MAX_TRANSFERS)
        self._plan.add(count)

    def _add_reads(self, schedule: Schedule) -> None:
        reads = [x for x in schedule.nodes if x.code is Origin.READ]
        self._add_count(len(reads))
        for node in reads:
            self._plan.add(self._slots.of[node], node.extent)
            self._plan.add_operand(node.detail)

    def _add_writes(self) -> None:
        self._add_count(len(self._writes))
        for node, view in self._writes:
            self._plan.add(self._slots.of[node], node.extent)
            self._plan.add_result(view)

    def _add_accumulations(self) -> None:
        tiling = self._tiling
        self._add_count(len(self._graph.accumulations))
        for node, combiner, extent, view in self._graph.accumulations:
            pieces = tiling.pieces_down * tiling.matrices // size_of(view.axes[0])
            if extent is Extent.BAND:
                lanes, parts = tiling.tile_rows // tiling.band_rows * tiling.columns, 1
            elif extent is Extent.COLUMN:
                lanes, parts = tiling.piece_columns, pieces
            else:
                lanes, parts = tiling.tile_rows, pieces * tiling.pieces_across
            self._plan.add(self._slots.of[node], extent, self._scratch(lanes))
            self._plan.add_result(view)
            self._add_parts(view, combiner, parts)

    def _add_parts(self, view: View, combiner: Combiner, parts: int) -> None:
        """The rest of a `Total`, with room for its parts in the workspace."""
        self._plan.add(combiner, parts, self._plan.workspace_bytes // 4)
        if parts > 1:
            self._plan.workspace_bytes += 4 * round_up(parts * size_of(view.flat), VECTOR)

    def _add_product(self, product: StripProduct, strip: int) -> None:
        plan, tiling, kind = self._plan, self._tiling, product.kind
        pitch = round_up(product.depth, VECTOR)
        by_row = self._scratch(tiling.strip_rows * pitch)
        plan.add(kind, strip, by_row, self._scratch(round_up(tiling.columns, _PANEL) * pitch))
        (plan.add_result if kind is Kind.MIXES_ROWS else plan.add_operand)(product.by_row)
        (plan.add_result if kind is Kind.MIXES_COLUMNS else plan.add_operand)(product.by_column)
        parts = tiling.pieces_down if kind is Kind.MIXES_COLUMNS else 1
        self._add_parts(product.by_column, Combiner.ADD, parts)

    def _add_mask(self) -> None:
        if self._mask is None or self._mask_schedule is None:
            self._plan.add(0, 0, -1, -1)
            return
        self._add_reads(self._mask_schedule)
        (stage,) = self._mask_schedule.stages
        words = stage.words()
        bounds = (self._slots.of[x] for x in self._mask_schedule.nodes if x.code is Origin.BOUND)
        self._plan.add(len(words), *words, self._slots.of[self._mask], next(bounds, -1))

    def _find_overwritable(self) -> None:
        """Tell the plan which operands are read for the last time before each result is stored."""
        schedule, body = self._schedule, self._plan.body
        reads = [x for x in schedule.nodes if x.code is Origin.READ]
        views = [x.detail for x in reads]
        views += [view for _, x in self._products for view in (x.by_row, x.by_column)]
        readers = Counter(view.array for view in views)
        alone = [
            x
            for x in reads
            if x.extent is Extent.ELEMENT and x.detail.is_whole and readers[x.detail.array] == 1
        ]
        for node, view in self._writes:
            if node.extent is Extent.ELEMENT and view.array is not None and view.is_whole:
                self._plan.overwritable[body.outputs.index(view.array)] = [
                    self._plan.position(x.detail.array)
                    for x in alone
                    if schedule.last_read[x] < schedule.stored_at[node]
                ]


def _is_transposed(view: View) -> bool:
    """Whether its elements lie together down its columns, and not along its rows."""
    _, rows, columns = view.axes
    return bool(rows and columns) and rows[-1].stride == 1 and columns[-1].stride > 1


def _is_streamed(node: Node, view: View) -> bool:
    """Whether the steps work on `node` where it lies, each tile after the one before."""
    return (
        node.extent is Extent.ELEMENT
        and view.is_whole
        and view.array is not None
        and view.array.dtype == F32
    )


def _copied(node: Node) -> Node:
    """A step that gives `node`, from a graph of its own with which the other can share no slot."""
    copies: dict[Node, Node] = {}
    for x in post_order([node]):
        is_shared = x.code is Origin.CONSTANT
        copies[x] = (
            x if is_shared else Node(x.code, tuple(copies[y] for y in x.args), x.extent, x.detail)
        )
    last = copies[node]
    return last if last.is_step else Node(Code.LOAD, (last,), Extent.ELEMENT)
