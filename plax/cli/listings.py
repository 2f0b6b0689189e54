"""StableHLO and HLO for reading: with the user's names, and a source on each line."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lowering.emit import Module
from lowering.inspection.locations import sources_named
from lowering.runtime.compile.executable import compile_text
from plax.cli.program import Program
from txpr.source import Source
from txpr.tape import Tape
from txpr.text.printer import comment, input_names

_LOCATION = re.compile(r' loc\("([\w.:]*#\d+[\w/]*)"\)')
_METADATA = re.compile(r', metadata=\{(?:"(?:[^"\\]|\\.)*+"|[^"}])*+\}')
_STRING_OR_VALUE = re.compile(r'"(?:[^"\\]|\\.)*+"|%[\w.]+')


class Line(NamedTuple):
    text: str
    sources: Sequence[Source]

    def __str__(self) -> str:
        sources = ", ".join(dict.fromkeys(map(comment, self.sources)))
        return f"{self.text}  // {sources}" if sources else self.text


def lines_at(program: Program, stage: str) -> list[Line]:
    tape = program.tape("tuned")
    module = program.emit(tape)
    return stablehlo(module, tape) if stage == "stablehlo" else _hlo(module, tape, program)


def stablehlo(module: Module, tape: Tape) -> list[Line]:
    """The lines of `module`, emitted from `tape`, with its arguments named as the tape's are."""
    taken = set(_STRING_OR_VALUE.findall(module.text))
    arguments = re.findall(r"(%v\d+): ", module.before)
    wishes = zip(arguments, input_names(tape), strict=False)
    names = {old: f"%{new}" for old, new in wishes if f"%{new}" not in taken}
    lines = []
    for text in module.text.splitlines():
        last = _LOCATION.search(text, max(text.rfind(" loc("), 0))
        sources = sources_named(last[1], module.sources, False) if last else ()
        text = _STRING_OR_VALUE.sub(lambda x: names.get(x[0], x[0]), _LOCATION.sub("", text))  # noqa: B023
        lines.append(Line(text, sources))
        if text == "  }":  # the functions after the entry have values of their own
            names = {}
    return _with_openings(lines)


def _with_openings(lines: list[Line]) -> list[Line]:
    """Give each line without a source that of the next line at its depth.

    MLIR writes the location of an operation with regions at its end, but readers look at its start.
    """
    coming: dict[int, Sequence[Source]] = {}
    for i in reversed(range(len(lines))):
        text, sources = lines[i]
        indent = len(text) - len(text.lstrip())
        coming = {depth: found for depth, found in coming.items() if depth <= indent}
        coming[indent] = sources or coming.get(indent, ())
        lines[i] = Line(text, coming[indent])
    return lines


def _hlo(module: Module, tape: Tape, program: Program) -> list[Line]:
    """The lines of the optimised HLO that XLA compiles `module` to."""
    # XLA names a parameter after its location.
    names = iter(input_names(tape))

    def named(argument: re.Match[str]) -> str:
        name = next(names, None)
        return f'{argument[1]} loc("{name}")' if name else argument[0]

    pattern = r"(%v\d+: tensor<\S*?>+(?: \{.*?\}(?= loc|, %|\) ->))?)(?: loc\(.*?\))?"
    text = module._replace(before=re.sub(pattern, named, module.before)).text
    lines = []
    compiled = compile_text(text, module.callbacks, module.output_types, program.device_or_mesh)
    for line in compiled.text().splitlines():
        name = re.search(r'metadata=\{[^}]*?op_name="(.*?)"', line)
        sources = sources_named(name[1], module.sources, False) if name else ()
        lines.append(Line(_METADATA.sub("", line), sources))
    return lines
