"""How two tapes differ, region by region. Names, source lines and numbering do not count."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from txpr.inspection.matching import Node, Row, Use, match, merged
from txpr.inspection.places import is_known
from txpr.inspection.rows import Rows
from txpr.tape import Op
from txpr.text.printer import Block, Listing
from txpr.values import Fixed, Value


class Section(NamedTuple):
    """The constants, or a region on both sides or on one. It pairs old rows with new ones."""

    title: str
    rows: list[Row]


class Changes(NamedTuple):
    """The rows that differ. One counts once, even if its region is compared with several."""

    added: list[int]
    # For each old row that is gone, the new row that it would follow, or -1 at the top.
    removed: dict[int, int]


def changes_in(sections: Iterable[Section]) -> Changes:
    added: dict[int, None] = {}
    removed: dict[int, int] = {}
    last = -1
    for _, rows in sections:
        after = next((j - 1 for _, j in rows if j is not None), last)
        for i, j in rows:
            if j is not None:
                after, last = j, max(last, j)
                if i is None:
                    added[j] = None
            elif i is not None:
                removed.setdefault(i, after)
    return Changes(list(added), removed)


def compare(old: Rows, new: Rows) -> list[Section]:
    """Sections for the constants, the main tapes, and each two regions that play the same part."""
    before = {x.key: i for i, x in enumerate(old.listing.constants)}
    kept = {j: before[x.key] for j, x in enumerate(new.listing.constants) if x.key in before}
    sections = [Section("constants", merged(kept, len(old.constants), len(new.constants)))]
    for a, b, rows in _pairs_of_blocks(old.listing, new.listing):
        title = " -> ".join(dict.fromkeys(block.name for block in (a, b) if block))
        old_start, new_start = old.start(a.region) if a else 0, new.start(b.region) if b else 0
        shifted = [(_shifted(i, old_start), _shifted(j, new_start)) for i, j in rows]
        sections.append(Section(title, shifted))
    return sections


def _shifted(position: int | None, start: int) -> int | None:
    return None if position is None else start + position


class _Pair(NamedTuple):
    """Two blocks, or just one. The rows are positions in the blocks' lines."""

    old: Block | None
    new: Block | None
    rows: list[Row]


def _pairs_of_blocks(old: Listing, new: Listing) -> list[_Pair]:
    compared: dict[tuple[int, int], _Pair] = {}
    pending = deque([(old.main, new.main)])

    def follow() -> None:
        while pending:
            a, b = pending.popleft()
            if (key := (id(a), id(b))) not in compared:
                compared[key], pairs = _compared(a, b, old, new)
                for x, y in pairs:
                    regions = zip(x.regions, y.regions, strict=True)
                    pending.extend((old.blocks[id(r)], new.blocks[id(s)]) for r, s in regions)

    def unseen(side: int) -> list[Block]:
        seen = {key[side] for key in compared}
        return [x for x in (old, new)[side].blocks.values() if id(x) not in seen]

    follow()
    # The regions of an operation that has itself changed are known by their names.
    named = {block.name: block for block in unseen(0)}
    pending.extend((named[block.name], block) for block in unseen(1) if block.name in named)
    follow()
    return [
        *compared.values(),
        *(_Pair(None, x, merged({}, 0, len(x.lines))) for x in unseen(1)),
        *(_Pair(x, None, merged({}, len(x.lines), 0)) for x in unseen(0)),
    ]


def _compared(a: Block, b: Block, old: Listing, new: Listing) -> tuple[_Pair, list[tuple[Op, Op]]]:
    """The paired lines of two blocks, and the pairs of their operations that match."""
    if a.tape is None or b.tape is None:
        same = {0: 0} if a.tape is b.tape else {}
        return _Pair(a, b, merged(same, len(a.lines), len(b.lines))), []
    by_position = a.tape.input_types == b.tape.input_types
    pairs, rewired = match(_nodes(a, old, by_position), _nodes(b, new, by_position))
    # In the lines, one header stands for the nodes of all inputs.
    old_shift, new_shift = len(a.tape.inputs) - 1, len(b.tape.inputs) - 1
    rows = {j - new_shift: i - old_shift for j, i in pairs.items() if j > new_shift}
    same = {j: i for j, i in rows.items() if j + new_shift not in rewired}
    if by_position and a.tape.output_types == b.tape.output_types:
        same[0] = 0
    ops = [(a.op_at(i), b.op_at(j)) for j, i in sorted(rows.items())]
    pair = _Pair(a, b, merged(same, len(a.lines), len(b.lines)))
    return pair, [(x, y) for x, y in ops if x and y]


def _nodes(block: Block, listing: Listing, by_position: bool) -> list[Node]:
    """The dataflow graph of a block: a node for each input and operation, and for the return."""
    assert block.tape is not None
    nodes: list[Node] = []
    made: dict[Value, Use] = {}
    counts: Counter[Hashable] = Counter()
    for position, x in enumerate(block.tape.inputs):
        counts[x.name, x.type] += 1
        made[x] = position, 0
        nodes.append(
            Node(position if by_position else (x.name, x.type, counts[x.name, x.type]), ())
        )

    def read(values: tuple[Value, ...]) -> tuple[Hashable, list[Use]]:
        fixed = tuple(x.key if isinstance(x, Fixed) else None for x in values)
        return fixed, [made[x] for x in values if not isinstance(x, Fixed)]

    for op in block.tape.ops:
        fixed, uses = read(op.operands)
        types = tuple(x.type for x in op.results), tuple(map(type, op.regions))
        contents = tuple(listing.blocks[id(region)].tape for region in op.regions)
        made.update((x, (len(nodes), i)) for i, x in enumerate(op.results))
        kind = op.name, _params(op), fixed, types
        hint = op.source.file_and_line if op.source and is_known(op.source) else None
        nodes.append(Node(kind, uses, contents, hint, op.has_effects))
    fixed, uses = read(block.tape.outputs)
    return [*nodes, Node(("return", fixed), uses)]


def _params(op: Op) -> Hashable:
    params = dict(op.params)
    # The name of a Python function ends differently in each trace.
    if op.primitive.is_on_host and "function" in params:
        params["function"] = params["function"].rpartition("#")[0]
    return frozenset(params.items())
