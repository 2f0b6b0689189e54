"""How two tapes differ, region by region. Names, source lines and numbering do not count."""

from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from txpr.inspection.matching import Node, Row, Use, match, merged
from txpr.tape import Op
from txpr.text.printer import Block, Listing
from txpr.values import Fixed, Value


class Section(NamedTuple):
    """A region on both sides or on one. The rows are positions in the blocks' lines."""

    old: Block | None
    new: Block | None
    rows: list[Row]

    @property
    def differs(self) -> bool:
        return any(None in row for row in self.rows)


def compare(old: Listing, new: Listing) -> list[Section]:
    """A section for the main tapes, and for each two regions that play the same part."""
    sections: dict[tuple[int, int], Section] = {}
    pending = deque([(old.main, new.main)])

    def follow() -> None:
        while pending:
            a, b = pending.popleft()
            if (key := (id(a), id(b))) not in sections:
                sections[key], pairs = _section(a, b, old, new)
                for x, y in pairs:
                    regions = zip(x.regions, y.regions, strict=True)
                    pending.extend((old.blocks[id(r)], new.blocks[id(s)]) for r, s in regions)

    def unseen(side: int) -> list[Block]:
        seen = {key[side] for key in sections}
        return [x for x in (old, new)[side].blocks.values() if id(x) not in seen]

    follow()
    # The regions of an operation that has itself changed are known by their names.
    named = {block.name: block for block in unseen(0)}
    pending.extend((named[block.name], block) for block in unseen(1) if block.name in named)
    follow()
    return [
        *sections.values(),
        *(Section(None, x, merged({}, 0, len(x.lines))) for x in unseen(1)),
        *(Section(x, None, merged({}, len(x.lines), 0)) for x in unseen(0)),
    ]


def _section(a: Block, b: Block, old: Listing, new: Listing) -> tuple[Section, list[tuple[Op, Op]]]:
    """The section for two blocks, and the pairs of their operations that match."""
    if a.tape is None or b.tape is None:
        same = {0: 0} if a.tape is b.tape else {}
        return Section(a, b, merged(same, len(a.lines), len(b.lines))), []
    by_position = a.tape.input_types == b.tape.input_types
    pairs, rewired = match(_nodes(a, old, by_position), _nodes(b, new, by_position))
    # In the lines, one header stands for the nodes of all inputs.
    old_shift, new_shift = len(a.tape.inputs) - 1, len(b.tape.inputs) - 1
    rows = {j - new_shift: i - old_shift for j, i in pairs.items() if j > new_shift}
    same = {j: i for j, i in rows.items() if j + new_shift not in rewired}
    if by_position and a.tape.output_types == b.tape.output_types:
        same[0] = 0
    ops = [(a.op_at(i), b.op_at(j)) for j, i in sorted(rows.items())]
    section = Section(a, b, merged(same, len(a.lines), len(b.lines)))
    return section, [(x, y) for x, y in ops if x and y]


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
        nodes.append(
            Node(kind, uses, contents, op.source and op.source.file_and_line, op.has_effects)
        )
    fixed, uses = read(block.tape.outputs)
    return [*nodes, Node(("return", fixed), uses)]


def _params(op: Op) -> Hashable:
    params = dict(op.params)
    # The name of a Python function ends differently in each trace.
    if op.primitive.is_on_host and "function" in params:
        params["function"] = params["function"].rpartition("#")[0]
    return frozenset(params.items())
