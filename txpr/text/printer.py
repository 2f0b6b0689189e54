"""Tape to text."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from txpr.source import Source
from txpr.tape import Op, Region, Rule, Tape, definitions
from txpr.text.numbers import MAX_LISTED, format_bytes, format_scalar
from txpr.types import DTYPE_NAMES, DTYPES, describe
from txpr.values import Constant, Literal, Value

VERSION = 1

# Words that the parser would read as something else than a name.
RESERVED = frozenset({"true", "false", "none", "nan", "inf", "nanj", "infj", *DTYPES})

# Comments line up, unless that would push them all far out for the sake of one long line.
_MAX_ALIGNED = 72


class _Names:
    """Hands out names that are distinct and that the parser can read."""

    def __init__(self) -> None:
        self._taken = set(RESERVED)
        self._suffixes: dict[str, Iterator[int]] = {}

    def new(self, wish: str, fallback: str) -> str:
        base = re.sub(r"[^\w.]+", "_", wish, flags=re.ASCII).strip(".") or fallback
        name = base = f"_{base}" if base[0].isdigit() else base
        while name in self._taken:
            name = f"{base}_{next(self._suffixes.setdefault(base, itertools.count(2)))}"
        self._taken.add(name)
        return name


class _Printer:
    def __init__(self, tape: Tape) -> None:
        self._definitions = definitions(tape)
        names = _Names()
        self._regions = {id(r): names.new(r.name, "region") for r, _ in self._definitions}
        self._constants: dict[Constant, str] = {}

    def text(self) -> str:
        bodies = [self._definition(region, contents) for region, contents in self._definitions]
        table = "\n".join(_constant(value, name) for value, name in self._constants.items())
        return "\n\n".join(filter(None, [f"txpr {VERSION}", table, *bodies])) + "\n"

    def _definition(self, region: Region, tape: Tape | None) -> str:
        title = f"{'rule' if isinstance(region, Rule) else 'tape'} {self._regions[id(region)]}"
        if tape is None:
            return f"{title} unavailable"
        input_names = _Names()
        names = {x: input_names.new(x.name, f"arg{i}") for i, x in enumerate(tape.inputs)}
        results = (result for op in tape.ops for result in op.results)
        names.update((result, f"%{i}") for i, result in enumerate(results))
        inputs = ", ".join(f"{names[x]}: {x.type}" for x in tape.inputs)

        lefts = [", ".join(f"{names[x]}: {x.type}" for x in op.results) for op in tape.ops]
        width = max(
            (len(left) for left, op in zip(lefts, tape.ops, strict=True) if len(op.results) == 1),
            default=0,
        )
        lines = [
            f"  {left:{width}} = {self._call(op, names)}" if left else f"  {self._call(op, names)}"
            for left, op in zip(lefts, tape.ops, strict=True)
        ]
        width = min(max(map(len, lines), default=0), _MAX_ALIGNED)
        lines = [
            f"{line:{width}}   # {_comment(op.source)}" if op.source else line
            for line, op in zip(lines, tape.ops, strict=True)
        ]
        outputs = ", ".join(self._operand(x, names) for x in tape.outputs)
        header = f"{title}({inputs}) -> {describe(tape.output_types)} {{"
        return "\n".join([header, *lines, f"  return {outputs}".rstrip(), "}"])

    def _call(self, op: Op, names: dict[Value, str]) -> str:
        implied = op.results[0] if len(op.results) == 1 else None
        operands = ", ".join(self._operand(x, names, implied) for x in op.operands)
        defaults = op.primitive.defaults
        params = [
            f"{name}={_param(value)}"
            for name, value in op.params.items()
            if name not in defaults or _param(defaults[name]) != _param(value)
        ]
        regions = [f"@{self._regions[id(region)]}" for region in op.regions]
        return " ".join(filter(None, [op.name, operands, *params, *regions]))

    def _operand(self, value: Value, names: dict[Value, str], implied: Value | None = None) -> str:
        if isinstance(value, Literal):
            number = format_scalar(value.scalar)
            return number if implied and implied.type is value.type else f"{value.type}({number})"
        if isinstance(value, Constant):
            return self._constants.setdefault(value, f"${len(self._constants)}")
        return names[value]


def _constant(value: Constant, name: str) -> str:
    array = value.to_numpy()
    if array.size > MAX_LISTED:
        return f'const {name}: {value.type} = "{format_bytes(array)}"'
    flat = array.reshape(-1)
    numbers = ", ".join(format_scalar(flat[i, ...]) for i in range(flat.size))
    return f"const {name}: {value.type} = [{numbers}]"


def _param(value: Any) -> str:
    if isinstance(value, tuple):
        items = ",".join(map(_param, value))
        return f"({items})" if value and isinstance(value[0], tuple) else f"[{items}]"
    if isinstance(value, np.dtype):
        return DTYPE_NAMES[value]
    if isinstance(value, str):
        is_word = re.fullmatch("[a-z_]+", value) and value not in RESERVED
        return value if is_word else json.dumps(value)
    return str(value).lower()


def _comment(source: Source) -> str:
    text = f"{source.place} in {source.scope}" if source.scope else source.place
    return " ".join(text.split())


def print_tape(tape: Tape) -> str:
    return _Printer(tape).text()


Tape._print = staticmethod(print_tape)
