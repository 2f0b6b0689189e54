"""`plax show --rewrites`: what tuning did to a program, what it did not do, and why."""

import dataclasses
from collections import Counter
from typing import Any

from lowering.target import Target
from lowering.tuning.driver import Decision
from lowering.tuning.table import REWRITES, rewrites_for
from plax._base.options import options
from plax.cli.output import HEADINGS, Report, in_bytes, plural, table
from plax.cli.program import Program
from txpr.source import Source
from txpr.text.printer import one_line

_HEADINGS = {
    "applied": "Applied",
    "unprofitable": "Declined, as it would not be faster",
    "illegal": "Declined, as it cannot be done",
}


def explained(program: Program) -> Report:
    target = program.target
    names = ["partition", *(x.name for x in REWRITES.get(target.platform, ()))]
    counts = Counter(map(_by_line, program.decisions()))
    decisions = sorted(counts, key=lambda x: (names.index(x.rewrite), x.source or ()))
    untried = _untried(target, target.is_partitioned and program.has_manual_part)

    lines = [_described(target)]
    for verdict, heading in _HEADINGS.items():
        rows = [
            (
                x.rewrite,
                one_line(x.source.file_and_line) if x.source else "",
                _counted(x, counts[x]),
                x.reason,
            )
            for x in decisions
            if x.verdict == verdict
        ]
        lines += ["", heading, *table(rows, "<<<<")] if rows else []
    if not decisions:
        lines += ["", "No rewrite matches this program."]
    for reason, unused in untried.items():
        lines += ["", f"Not tried, as {reason}", f"  {', '.join(unused)}"]
    facts = dataclasses.asdict(target)
    del facts["has_thresholds"]
    data = {
        "target": facts,
        "decisions": [_as_json(x, counts[x]) for x in decisions],
        "not_tried": [name for unused in untried.values() for name in unused],
    }
    return Report("\n".join(lines), data, colours=HEADINGS)


def _by_line(decision: Decision) -> Decision:
    """`decision` with only a file and a line, so that those of one line are counted together."""
    return decision._replace(source=decision.source and Source(*decision.source[:2]))


def _counted(decision: Decision, count: int) -> str:
    return decision.primitive if count == 1 else f"{decision.primitive} x{count}"


def _untried(target: Target, has_manual_part: bool) -> dict[str, list[str]]:
    """The names of the rewrites that did not run, by the reason."""
    is_automatic = target.is_partitioned and not has_manual_part
    tried = [x for x in rewrites_for(target) if options.tuning and (x.on_mesh or not is_automatic)]
    found: dict[str, list[str]] = {}
    for rewrite in REWRITES.get(target.platform, ()):
        if rewrite in tried:
            continue
        if not options.tuning:
            reason = "tuning is off"
        elif rewrite.needs_kernels and not target.has_kernels:
            reason = "the native kernels are absent"
        elif is_automatic and not rewrite.on_mesh:
            reason = "the program is sharded"
        else:
            reason = "PLAX_SKIP_REWRITES says so"
        found.setdefault(reason, []).append(rewrite.name)
    return found


def _described(target: Target) -> str:
    if target.platform != "cpu":
        return f"Target: {target.platform}"
    return (
        f"Target: cpu, {plural(target.cores, 'core')}, vectors of {8 * target.vector_bytes} bits, "
        f"{in_bytes(target.cache_bytes)} of cache for each core"
    )


def _as_json(decision: Decision, count: int) -> dict[str, Any]:
    source = decision.source
    return {
        "rewrite": decision.rewrite,
        "verdict": decision.verdict,
        "reason": decision.reason or None,
        "primitive": decision.primitive,
        "file": source.file if source else None,
        "line": source.line if source else None,
        "count": count,
    }
