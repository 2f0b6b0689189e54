"""`plax diff`: how two programs differ, or two stages of one."""

import argparse
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plax.cli import target
from plax.cli.errors import UsageError
from plax.cli.files import is_file
from plax.cli.inputs import is_input
from plax.cli.listings import Line, lines_at
from plax.cli.output import CHANGES, FINE, WRONG_PROGRAM, Report, count, declare_json, plural
from plax.cli.program import TEXT_STAGES, Program
from txpr.inspection.difference import Section, changes_in, compare
from txpr.inspection.matching import Node, Use, match, merged
from txpr.inspection.rows import Rows

EXAMPLES = """
plax diff before.txpr after.txpr
plax diff old.py:loss new.py:loss 'f32[4,2]' 'f32[8,4]' --transform grad
plax diff model.py:loss --args model.py:make_args --stage simplify --stage tuned
"""
_NAME = re.compile(r'"(?:[^"\\]|\\.)*+"|([%@][\w.-]+|(?<=[( /])[\w.-]+(?=: [a-z(]))')


class _Comparison(NamedTuple):
    """Two texts. Each row of a section pairs a line of `old` with one of `new`, or None."""

    old: Sequence[str]
    new: Sequence[str]
    sections: list[Section]

    def text(self, i: int | None, j: int | None) -> str:
        return self.new[j] if j is not None else self.old[i or 0]


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser, "; or a second TARGET, which may have arguments of its own")
    parser.add_argument(
        "--stage",
        action="append",
        default=[],
        help="twice for a stage on each side; once, with one TARGET, for what that stage changed",
    )
    parser.add_argument(
        "--context", type=count, default=2, metavar="N", help="lines around a change (default 2)"
    )
    declare_json(parser)


def run(arguments: argparse.Namespace) -> Report:
    (old, old_stage, old_title), (new, new_stage, new_title) = _sides(arguments)
    if old_stage in TEXT_STAGES or new_stage in TEXT_STAGES:
        if old_stage != new_stage:
            raise UsageError(
                f"{old_stage} and {new_stage} are in different languages, so nothing would match.\n"
                "plax view shows a tape beside its StableHLO."
            )
        comparison = _of_text(old_stage, lines_at(old, old_stage), lines_at(new, new_stage))
    else:
        before, after = Rows(old.as_written(old_stage)), Rows(new.as_written(new_stage))
        comparison = _Comparison(before.commented(), after.commented(), compare(before, after))
    added, removed = map(len, changes_in(comparison.sections))
    titles = {row: title for title, rows in comparison.sections for row in rows if None in row}
    changes = [
        {
            "region": title,
            "change": "added" if i is None else "removed",
            "text": comparison.text(i, j).strip(),
        }
        for (i, j), title in titles.items()
    ]
    data = {"same": not changes, "removed": removed, "added": added, "changes": changes}
    if not changes:
        return Report(f"{old_title} and {new_title} are the same program.", data, FINE)
    lines = [f"--- {old_title}", f"+++ {new_title}"]
    lines += [
        x for part in comparison.sections for x in _hunks(comparison, part, arguments.context)
    ]
    lines.append(f"{plural(removed, 'line')} removed, {added:,} added")
    return Report("\n".join(lines), data, WRONG_PROGRAM, CHANGES)


def _sides(arguments: argparse.Namespace) -> list[tuple[Program, str, str]]:
    """The program, the stage and the title of each of the two things to compare."""
    words: list[str] = arguments.words
    # The position of the second target among the words, if there is one.
    second = [i for i, x in enumerate(words) if is_file(x) or (":" in x and not is_input(x))]
    stages = [name for names in arguments.stage for name in names.split(",")]
    if len(second) > 1 or len(stages) > 2:
        raise UsageError("diff compares two things: give at most two targets and two stages.")
    loader = target.Loader(arguments, is_attributed=not second)
    if not second:
        program = loader.load(arguments.target, words)
        if len(stages) == 1:
            names = program.stage_names()
            if (position := names.index(program.resolve(stages[0]))) == 0:
                raise UsageError("no stage comes before traced. Give a second --stage or TARGET.")
            stages.insert(0, "transformed" if stages[0] == "tuned" else names[position - 1])
        return [(program, program.resolve(x), x) for x in stages or ("transformed", "tuned")]

    (at,) = second
    targets, own = (arguments.target, words[at]), (words[:at], words[at + 1 :])
    if targets == ("-", "-"):
        raise UsageError("only one of the two can be standard input.")
    sides = []
    for i, stage in enumerate((2 * (stages or ["transformed"]))[:2]):
        # One list of arguments serves both, but a file has its own types.
        program = loader.load(targets[i], own[i] or ([] if is_file(targets[i]) else own[1 - i]))
        program.traced(stage)  # while its own modules are the ones that are loaded
        sides.append(
            (program, program.resolve(stage), f"{targets[i]} at {stage}" if stages else targets[i])
        )
    return sides


def _of_text(title: str, old: Sequence[Line], new: Sequence[Line]) -> _Comparison:
    pairs, rewired = match(_nodes(old), _nodes(new))
    same = {j: i for j, i in pairs.items() if j not in rewired}
    section = Section(title, merged(same, len(old), len(new)))
    return _Comparison(list(map(str, old)), list(map(str, new)), [section])


def _nodes(lines: Sequence[Line]) -> list[Node]:
    """Lines of MLIR or HLO as a dataflow graph, where a name is defined on its first line."""
    nodes: list[Node] = []
    known: dict[str, Use] = {}
    for text, sources in lines:
        if text.lstrip().startswith("func.func"):
            known = {name: use for name, use in known.items() if name.startswith("@")}
        names = list(filter(None, _NAME.findall(text)))
        uses = [known[name] for name in names if name in known]
        fresh = dict.fromkeys(name for name in names if name not in known)
        known.update((name, (len(nodes), i)) for i, name in enumerate(fresh))
        kind = _NAME.sub(lambda x: "%" if x[1] else x[0], re.sub(r"^HloModule [^,]*", "", text))
        # Braces and returns say to which region the lines between them belong.
        is_plain = re.match(r"\s*%[^=]* = ", text) and not text.endswith("{")
        nodes.append(Node(kind, uses, None, tuple(x.file_and_line for x in sources), not is_plain))
    return nodes


def _hunks(comparison: _Comparison, part: Section, context: int) -> Iterator[str]:
    """The changed lines of `part` in the unified diff format, with `context` lines around them."""
    last = -1
    for position in (n for n, row in enumerate(part.rows) if None in row):
        start = max(position - context, last + 1)
        if last < 0 or start > last + 1:
            yield f"@@ {part.title} @@"
        stop = min(position + context + 1, len(part.rows))
        for i, j in part.rows[start:stop]:
            yield f"{'+' if i is None else '-' if j is None else ' '}{comparison.text(i, j)}"
        last = max(last, stop - 1)
