"""Tape to text."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from txpr.sharding import MeshAxis, axis_text
from txpr.source import Source
from txpr.tape import Op, Region, Rule, Tape, definitions
from txpr.text.numbers import MAX_LISTED, format_bytes, format_scalar
from txpr.types import DTYPE_NAMES, DTYPES, ArrayType
from txpr.values import Constant, Literal, Value

# The newest version. A text whose types name no mesh axis is written as version 1.
VERSION = 2

# Words that the parser would read as something else than a name.
KEYWORDS = frozenset({"true", "false", "none", "nan", "inf", "nanj", "infj"})
# A value is not given the name of a dtype either. One that has it is read, as dtypes get added.
RESERVED = KEYWORDS.union(DTYPES)

# Comments line up, unless that would push them all far out for the sake of one long line.
_MAX_ALIGNED = 72


class _Names:
    """Hands out distinct names. Unless they may have `any_letters`, the parser can read them."""

    def __init__(self, any_letters: bool) -> None:
        self._alphabet = re.UNICODE if any_letters else re.ASCII
        self._taken = set(RESERVED)
        self._suffixes: dict[str, Iterator[int]] = {}

    def new(self, wish: str, fallback: str) -> str:
        base = re.sub(r"[^\w.]+", "_", wish, flags=self._alphabet).strip(".") or fallback
        name = base = f"_{base}" if base[0].isdigit() else base
        while name in self._taken:
            name = f"{base}_{next(self._suffixes.setdefault(base, itertools.count(2)))}"
        self._taken.add(name)
        return name


class Block(NamedTuple):
    """A tape or a rule as it is printed."""

    name: str
    region: Region
    # None for a rule that is unavailable, which has only its first line.
    tape: Tape | None
    # The header, a line for each operation, and the return; without comments.
    lines: list[str]
    names: dict[Value, str]

    def op_at(self, row: int) -> Op | None:
        return self.tape.ops[row - 1] if self.tape and 0 < row <= len(self.tape.ops) else None

    def commented(self) -> list[str]:
        """The `lines`, each operation with its source."""
        if self.tape is None:
            return self.lines
        header, *body, last = self.lines
        width = min(max(map(len, body), default=0), _MAX_ALIGNED)
        body = [
            f"{line:{width}}   # {comment(op.source)}" if op.source else line
            for line, op in zip(body, self.tape.ops, strict=True)
        ]
        return [header, *body, last]


class Listing:
    """The text of a tape in parts, for whoever shows more than the text.

    With `any_letters`, names keep the letters outside ASCII, which a saved tape cannot have.
    """

    def __init__(self, tape: Tape, any_letters: bool = False) -> None:
        found, names = definitions(tape), _Names(any_letters)
        self._any_letters = any_letters
        self._regions = {id(region): names.new(region.name, "region") for region, _ in found}
        self.constants: dict[Constant, str] = {}
        # The size of each axis that a type names, by the text of its name.
        self._axes: dict[str, int] = {}
        # By the `id` of the region, the main tape first.
        self.blocks = {id(region): self._block(region, contents) for region, contents in found}
        self.main = self.blocks[id(tape)]

    def text(self) -> str:
        bodies = [
            "\n".join(block.commented()) + ("\n}" if block.tape else "")
            for block in self.blocks.values()
        ]
        table = "\n".join(constant_line(value, name) for value, name in self.constants.items())
        axes = ", ".join(f"{name}={size}" for name, size in self._axes.items())
        opening = f"txpr {VERSION}\naxes {axes}" if axes else "txpr 1"
        return "\n\n".join(filter(None, [opening, table, *bodies])) + "\n"

    def _type(self, type: ArrayType) -> str:
        if type.is_plain:
            return str(type)
        return DTYPE_NAMES[type.dtype] + type.sharding.text(type.shape, self._axis)

    def _axis(self, axis: MeshAxis) -> str:
        """The name of `axis`, with its size if an earlier axis of that name has another."""
        name, size = axis_text(axis), axis[1]
        return name if self._axes.setdefault(name, size) == size else f"{name}={size}"

    def _block(self, region: Region, tape: Tape | None) -> Block:
        name = self._regions[id(region)]
        title = f"{'rule' if isinstance(region, Rule) else 'tape'} {name}"
        if tape is None:
            return Block(name, region, None, [f"{title} unavailable"], {})
        names = dict(zip(tape.inputs, input_names(tape, self._any_letters), strict=True))
        results = (result for op in tape.ops for result in op.results)
        names.update((result, f"%{i}") for i, result in enumerate(results))
        inputs = ", ".join(f"{names[x]}: {self._type(x.type)}" for x in tape.inputs)

        lefts = [
            ", ".join(f"{names[x]}: {self._type(x.type)}" for x in op.results) for op in tape.ops
        ]
        width = max(
            (len(left) for left, op in zip(lefts, tape.ops, strict=True) if len(op.results) == 1),
            default=0,
        )
        lines = [
            f"  {left:{width}} = {self._call(op, names)}" if left else f"  {self._call(op, names)}"
            for left, op in zip(lefts, tape.ops, strict=True)
        ]
        outputs = ", ".join(self._operand(x, names) for x in tape.outputs)
        header = f"{title}({inputs}) -> ({', '.join(map(self._type, tape.output_types))}) {{"
        return Block(name, region, tape, [header, *lines, f"  return {outputs}".rstrip()], names)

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
            is_implied = implied and implied.type is value.type
            return number if is_implied else f"{self._type(value.type)}({number})"
        if isinstance(value, Constant):
            return self.constants.setdefault(value, f"${len(self.constants)}")
        return names[value]


def input_names(tape: Tape, any_letters: bool = False) -> list[str]:
    names = _Names(any_letters)
    return [names.new(x.name, f"arg{i}") for i, x in enumerate(tape.inputs)]


def constant_line(value: Constant, name: str) -> str:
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


def one_line(text: str) -> str:
    """A user's name or text, without what would end a line or steer a terminal."""
    text = " ".join(text.split())
    return text if text.isprintable() else "".join(x if x.isprintable() else "?" for x in text)


def comment(source: Source) -> str:
    return one_line(
        f"{source.file_and_line} in {source.scope}" if source.scope else source.file_and_line
    )


def print_tape(tape: Tape) -> str:
    return Listing(tape).text()


Tape._print = staticmethod(print_tape)
