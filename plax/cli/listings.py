"""StableHLO and HLO for reading: with the user's names, and a source on each line."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lowering.emit import Module
from lowering.inspection.locations import sources_by_line, sources_named, without_locations
from lowering.runtime.compile.executable import compile_text
from plax.cli.program import Program
from txpr.source import Source
from txpr.tape import Tape
from txpr.text.printer import comment, input_names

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


def stablehlo(module: Module, tape: Tape, any_letters: bool = False) -> list[Line]:
    """The lines of `module`, emitted from `tape`, with its arguments named as the tape's are.

    With `any_letters`, those names keep the letters outside ASCII, which MLIR cannot read.
    """
    taken = set(_STRING_OR_VALUE.findall(module.text))
    arguments = re.findall(r"(%v\d+): ", module.before)
    wishes = zip(arguments, input_names(tape, any_letters), strict=False)
    names = {old: f"%{new}" for old, new in wishes if f"%{new}" not in taken}
    texts, lines = without_locations(module.text).splitlines(), []
    for text, sources in zip(texts, sources_by_line(module.text, module.sources), strict=True):
        lines.append(Line(_STRING_OR_VALUE.sub(lambda x: names.get(x[0], x[0]), text), sources))  # noqa: B023
        if text == "  }":  # the functions after the entry have values of their own
            names = {}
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
