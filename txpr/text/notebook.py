"""How a tape shows itself in a notebook: its text, with regions that fold and FLOPs as colour.

There is no script and no style sheet, which a notebook that is not trusted would drop.
"""

from txpr.tape import Tape
from txpr.text.printer import Block, Listing

# A browser is slow to lay out more, and nobody reads them there.
_MAX_LINES = 2000
_MAX_COLUMNS = 400


def as_html(tape: Tape) -> str:
    listing, room, parts = Listing(tape), _MAX_LINES, []
    for block in listing.blocks.values():
        if room > 0:
            parts.append(_block(block, room, block is listing.main))
        room -= len(block.lines)
    if room < 0:
        parts.append(f"<div>{-room:,} more lines: print the tape, or use plax view.</div>")
    return f'<div style="font:12px/1.5 monospace;overflow-x:auto">{"".join(parts)}</div>'


def _block(block: Block, room: int, is_open: bool) -> str:
    import html  # which most programs can start without

    def escaped(line: str) -> str:
        return html.escape(line if len(line) <= _MAX_COLUMNS else f"{line[:_MAX_COLUMNS]} ...")

    header, *lines = block.commented()[:room]
    flops = [op.primitive.count_flops(op) for op in (block.tape.ops if block.tape else ())]
    most = max(flops, default=0) or 1
    rows = [
        f'<div title="{count:,} FLOPs" style="white-space:pre;'
        f'background:rgba(255,140,0,{0.4 * (count / most) ** 0.5:.2f})">{escaped(line)}</div>'
        for line, count in zip(lines, [*flops, 0], strict=False)
    ]
    summary = f'<summary style="cursor:pointer;display:list-item">{escaped(header)}</summary>'
    return f"<details{' open' if is_open else ''}>{summary}{''.join(rows)}</details>"


Tape._repr_html_ = as_html
