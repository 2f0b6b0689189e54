"""Text to tape. Whatever it returns is verified; whatever it refuses has a line and a column."""

import difflib
import graphlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from txpr.errors import ArgumentError, DerivativeError, Error, ParseError
from txpr.host import revived
from txpr.passes.retype import has_shardings, with_shardings
from txpr.primitive import PRIMITIVES
from txpr.source import Source
from txpr.tape import Op, Region, Rule, Tape
from txpr.text.numbers import parse_bytes, parse_scalar
from txpr.text.parameters import Exact
from txpr.text.printer import KEYWORDS, VERSION
from txpr.text.tokens import Line
from txpr.text.types import SIZE, read_axis_size, read_type
from txpr.types import DTYPES, ArrayType, NDArray, describe
from txpr.values import Constant, Literal, Value
from txpr.verify import verify_op

_NAME = r"[A-Za-z_][\w.]*"
_VALUE_NAME = rf"%[\w.]+|{_NAME}"
_FLOAT = r"-?(?:\d+(?:\.\d+(?:e[+-]\d+)?|e[+-]\d+)|inf)|nan"
_SOURCE = re.compile(r"(.+?):(\d{1,9})(?: in (.+))?")
_WORDS = {"true": True, "false": False, "none": None, **DTYPES}
_MAX_PARAM_DEPTH = 8


def parse(text: str) -> Tape:
    """Read a tape from its text, as `str(tape)` writes it, and verify it.

    Args:
        text: The tape with its constants and regions, in the format of docs/tape-format.md. The
            version line may be left out. A mistake raises `ParseError`, with its line and column.

    Returns:
        The first tape that the text defines. The others are its regions.

    Examples:
        >>> import plax, txpr
        >>> tape = plax.make_tape(plax.grad(lambda x: x * x))(3.0)
        >>> txpr.parse(str(tape)) == tape
        True
    """
    if not isinstance(text, str):
        raise ArgumentError(f"parse: expected the text of a tape, got a {type(text).__name__}.")
    return _Parser(text).parse()


def parse_file(text: str, file: str) -> Tape:
    """As `parse`. An operation that names no source has its own line in `file` for one."""
    return _Parser(text, file).parse()


@dataclass
class _Definition:
    """A tape or a rule whose operations still name their regions."""

    line: Line
    is_rule: bool
    is_available: bool = True
    inputs: list[Value] = field(default_factory=list)
    # Each operation, still without regions, with its line and the names of its regions.
    ops: list[tuple[Line, Op, list[str]]] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


class _Parser:
    def __init__(self, text: str, file: str = "") -> None:
        self._file = file
        rows = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        lines = (Line(number, row) for number, row in enumerate(rows, 1))
        self._lines: Iterator[Line] = (line for line in lines if line.peek())
        self._last_line = len(rows)
        self._axes: dict[str, int] = {}
        self._constants: dict[str, Constant] = {}
        self._definitions: dict[str, _Definition] = {}

    def parse(self) -> Tape:
        for count, line in enumerate(self._lines):
            if count == 0 and line.skip("txpr"):
                self._version(line)
            elif line.skip("axes"):
                self._axis_sizes(line)
            elif line.skip("const"):
                self._constant(line)
            else:
                self._definition(line)
        if not self._definitions:
            raise ParseError("the text holds no tape.", self._last_line)
        name, first = next(iter(self._definitions.items()))
        main = self._link()[name]
        if not isinstance(main, Tape):
            raise first.line.error("the first definition must be a tape, not a rule.", 0)
        if self._axes or not has_shardings(main):
            return main
        return with_shardings(main)  # which the text leaves out, as version 1 does

    def _version(self, line: Line) -> None:
        version = int(line.take("a version", SIZE))
        if not 1 <= version <= VERSION:
            raise line.error(
                f"this tape has format version {version}, but this plax reads versions 1 to "
                f"{VERSION}. Upgrade plax to read it."
            )
        line.end()

    def _axis_sizes(self, line: Line) -> None:
        line.separated(lambda: read_axis_size(line, self._axes))
        line.end()

    def _constant(self, line: Line) -> None:
        name = line.take("a constant's name, such as $0", r"\$[\w.]+")
        if name in self._constants:
            raise line.error(f"{name} is defined twice.")
        line.require(":")
        type = read_type(line, self._axes)
        if not type.is_plain:
            raise line.error("the type of a constant names no mesh axis.")
        line.require("=")
        if line.peek() == "[":
            numbers = line.enclosed("[]", lambda: _number(line, type))
            if len(numbers) != type.size:
                raise line.error(f"{type} has {type.size} elements, not {len(numbers)}.")
            array = np.array(numbers, type.dtype).reshape(type.shape)
        else:
            text = line.take("a list of numbers or a base64 string", '".*"')
            try:
                array = parse_bytes(text[1:-1], type)
            except ValueError as error:
                raise line.error(f"cannot read {name}: {error}.") from None
        line.end()
        self._constants[name] = Constant(type, array)

    def _definition(self, line: Line) -> None:
        is_rule = line.take("'tape', 'rule' or 'const'", "tape|rule") == "rule"
        name = line.take("a name", _NAME)
        definition = _Definition(line, is_rule)
        if self._definitions.setdefault(name, definition) is not definition:
            raise line.error(f"{name} is defined twice.")
        if is_rule and line.skip("unavailable"):
            definition.is_available = False
            line.end()
            return
        scope: dict[str, Value] = {}
        inputs = line.enclosed("()", lambda: _declaration(line, self._axes))
        definition.inputs = _define(line, inputs, scope)
        line.require("->")
        output_types = line.enclosed("()", lambda: read_type(line, self._axes))
        line.require("{")
        line.end()

        while not (line := self._next_line(name)).skip("return"):
            definition.ops.append((line, *self._op(line, scope)))
        if line.peek():
            definition.outputs = line.separated(lambda: self._operand(line, scope, None))
        line.end()
        returned = [x.type for x in definition.outputs]
        if returned != output_types:
            raise line.error(
                f"{name} returns {describe(returned)}, not {describe(output_types)}.", 0
            )
        line = self._next_line(name)
        line.require("}")
        line.end()

    def _next_line(self, name: str) -> Line:
        line = next(self._lines, None)
        if line is None:
            raise ParseError(f"the text ends inside {name}.", self._last_line)
        return line

    def _op(self, line: Line, scope: dict[str, Value]) -> tuple[Op, list[str]]:
        declared = []
        if line.peek(1) == ":":
            declared = line.separated(lambda: _declaration(line, self._axes))
            line.require("=")
        name = line.take("a primitive or 'return'", _NAME)
        if name not in PRIMITIVES.complete():
            near = "".join(
                f" Did you mean {x}?" for x in difflib.get_close_matches(name, PRIMITIVES, 1)
            )
            raise line.error(f"there is no primitive {name}.{near}")
        implied = declared[0][2] if len(declared) == 1 else None
        operands = []
        if line.peek() and line.peek(1) != "=" and not line.peek().startswith("@"):
            operands = line.separated(lambda: self._operand(line, scope, implied))
        params: dict[str, Any] = {}
        while line.peek(1) == "=":
            key = line.take("a parameter", _NAME)
            if key in params:
                raise line.error(f"{key} is given twice.")
            line.require("=")
            params[key] = _param(line, 0)
        regions = []
        while line.peek():
            regions.append(line.take("a parameter or a region", f"@{_NAME}")[1:])
        primitive = PRIMITIVES[name]
        results = _define(line, declared, scope)
        params = {**primitive.defaults, **params}
        source = _source(line) or (Source(self._file, line.number) if self._file else None)
        return Op(primitive, tuple(operands), params, (), tuple(results), source), regions

    def _operand(self, line: Line, scope: dict[str, Value], implied: ArrayType | None) -> Value:
        token = line.peek()
        if token in DTYPES and line.peek(1) == "[":
            type = read_type(line, self._axes)
            line.require("(")
            scalar = _number(line, type)
            line.require(")")
            return Literal(type, scalar)
        if token not in KEYWORDS and re.fullmatch(rf"\$[\w.]+|{_VALUE_NAME}", token):
            value = scope.get(line.take("an operand")) or self._constants.get(token)
            if value is None:
                raise line.error(f"{token} is not defined.")
            return value
        if implied is None:
            raise line.expected("an operand, or a number with its type, such as f32[](1.0)")
        return Literal(implied, _number(line, implied))

    def _link(self) -> dict[str, Region]:
        """Replace the names of regions by regions, inner tapes first, then verify all."""
        regions: dict[str, Region] = {}
        tapes: dict[str, Tape] = {}
        needs: dict[str, set[str]] = {}
        for name, definition in self._definitions.items():
            if definition.is_rule:
                regions[name] = _rule(name, tapes)
            needs[name] = set()
            for line, _, names in definition.ops:
                for inner in names:
                    if inner not in self._definitions:
                        raise line.error(f"@{inner} is not defined.")
                    if not self._definitions[inner].is_rule:
                        needs[name].add(inner)
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            name = error.args[1][0]
            raise self._definitions[name].line.error(
                f"{name} runs itself; only a rule may.", 1
            ) from None

        linked: list[tuple[Line, Op]] = []
        for name in order:
            definition = self._definitions[name]
            ops = [
                op._replace(regions=tuple(regions[r] for r in names))
                for _, op, names in definition.ops
            ]
            linked += zip((line for line, *_ in definition.ops), ops, strict=True)
            if definition.is_available:
                tapes[name] = Tape(name, definition.inputs, ops, definition.outputs)
                region = regions.setdefault(name, tapes[name])
                if isinstance(region, Rule):
                    region.force()
        for line, op in sorted(linked, key=lambda pair: pair[0].number):
            try:
                verify_op(op)
            except Error as error:
                raise line.error(error.message, 0) from None
        return regions


def _rule(name: str, tapes: dict[str, Tape]) -> Rule:
    def look_up() -> Tape:
        if name not in tapes:
            raise DerivativeError(
                f"the rule {name} was unavailable when this tape was written.\n"
                "Differentiate the Python function, and write the tape of the result."
            )
        return tapes[name]

    return Rule(name, look_up)


def _declaration(line: Line, axes: Mapping[str, int]) -> tuple[int, str, ArrayType]:
    position = line.position
    name = line.take("a name", _VALUE_NAME)
    line.require(":")
    return position, name, read_type(line, axes)


def _define(
    line: Line, declarations: list[tuple[int, str, ArrayType]], scope: dict[str, Value]
) -> list[Value]:
    values = []
    for position, name, type in declarations:
        if name in scope or name in KEYWORDS:
            raise line.error(f"the name {name} is taken.", position)
        scope[name] = Value(type, "" if name.startswith("%") else name)
        values.append(scope[name])
    return values


def _number(line: Line, type: ArrayType) -> NDArray:
    token = line.take("an operand")
    try:
        return parse_scalar(token, type.dtype)
    except (ValueError, OverflowError):
        raise line.error(f"{token[:40]!r} is not a number of dtype {type.dtype}.") from None


def _param(line: Line, depth: int) -> Any:
    if line.peek() in ("(", "[") and depth < _MAX_PARAM_DEPTH:
        return tuple(
            line.enclosed("()" if line.peek() == "(" else "[]", lambda: _param(line, depth + 1))
        )
    if re.fullmatch(_FLOAT, line.peek()):
        return Exact(line.take("a number"))
    token = line.take("a parameter's value", rf'-?{SIZE}|{_NAME}|".*"')
    if token.startswith('"'):
        try:
            return revived(json.loads(token))
        except ValueError:
            raise line.error("this string has a bad escape or a control character.") from None
    return int(token) if token[0] in "-0123456789" else _WORDS.get(token, token)


def _source(line: Line) -> Source | None:
    match = _SOURCE.fullmatch(line.comment)
    return Source(match[1], int(match[2]), scope=match[3] or "") if match else None
