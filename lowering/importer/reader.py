"""Walking a module. An import rule records one operation's primitives on the current builder.

Import rules see only arrays: a tuple is its elements, and a token is nothing, since the order of a
tape is the order of its effects.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from lowering.errors import StableHLOError
from lowering.importer.attributes import arrays_in, plain
from lowering.importer.locations import error_at, name_in, source_of
from txpr.builder import Builder, current
from txpr.errors import ArgumentError, Error, ShapeError
from txpr.primitive import Primitive, Types, Values
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.movement import Movement
from txpr.tape import Op, Params, Region, Tape
from txpr.types import ArrayType, describe
from txpr.values import Fixed, Literal, Value

# (operation, *operands) -> the result, or a sequence of them
ImportRule: TypeAlias = Callable[..., Value | Values]
IMPORT_RULES: dict[str, ImportRule] = {}
_ImportRule = TypeVar("_ImportRule", bound=ImportRule)
_REQUIRED: Any = object()


def import_rule(*names: str, dialect: str = "stablehlo") -> Callable[[_ImportRule], _ImportRule]:
    """Register the decorated function as the import rule of the operations `names`."""

    def register(function: _ImportRule) -> _ImportRule:
        IMPORT_RULES.update({f"{dialect}.{name}": function for name in names})
        return function

    return register


class Operation:
    """An operation of the module. Indexing it gives an attribute, as plain Python if it can."""

    __slots__ = ("attributes", "mlir", "name", "reader", "types")

    def __init__(self, reader: Reader, mlir: Any, name: str, types: Types, attributes: Any) -> None:
        self.reader = reader
        self.mlir = mlir
        # Without the dialect.
        self.name = name.partition(".")[2]
        self.types = types
        self.attributes = attributes

    @property
    def type(self) -> ArrayType:
        return self.types[0]

    def __getitem__(self, name: str) -> Any:
        return self.get(name, _REQUIRED)

    def get(self, name: str, default: Any = None) -> Any:
        if name in self.attributes:
            return plain(self.attributes[name])
        if default is _REQUIRED:
            raise ArgumentError(f"the attribute {name} is missing.")
        return default

    def block(self, number: int = 0) -> Any:
        return self.mlir.regions[number].blocks[0]

    def scalar_function(self, number: int = 0) -> Tape:
        """A region that XLA applies to elements, and that may so use nothing but its arguments."""
        tape = self.reader.region(self.block(number), "region")
        if free_values([tape]):
            raise ArgumentError("its region uses a value from outside that is not a constant.")
        return tape


class _Folding(Builder):
    """A builder that folds constants, so that a loop's bounds and a reduction's start show."""

    def __init__(self, name: str, producers: dict[Value, Op]) -> None:
        super().__init__(name)
        self._producers = producers

    def record(
        self,
        primitive: Primitive,
        operands: Values,
        params: Params,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        super().record(primitive, operands, params, regions)
        return self._folded()

    def repeat(self, op: Op, operands: Values) -> tuple[Value, ...]:
        super().repeat(op if op.source else op._replace(source=self.source), operands)
        return self._folded()

    def _folded(self) -> tuple[Value, ...]:
        op = self.ops[-1]
        are_literal = all(type(x) is Literal for x in op.operands)
        if are_literal and isinstance(op.primitive, Elementwise | Movement):
            simpler = op.primitive.simplify_op(op, op.operands, lambda _: None)
            if simpler is not None and self.ops[-1] is op:
                self.ops.pop()
                return tuple(simpler)
        for result in op.results:
            self._producers[result] = op
        return op.results


class Reader:
    """The state of reading one module: its symbols, and the tape values for its MLIR values."""

    def __init__(self, module: Any, file: str, calls: Mapping[str, ImportRule]) -> None:
        top = list(module.body.operations)
        while len(top) == 1 and top[0].operation.name == "builtin.module":
            top = list(top[0].operation.regions[0].blocks[0].operations)
        self.module = module
        self.file = file
        self.calls = calls
        self.symbols = {
            op.attributes["sym_name"].value: op.operation
            for op in top
            if "sym_name" in op.attributes
        }
        self.producers: dict[Value, Op] = {}
        # What import rules keep for one another, each under keys of its own.
        self.notes: dict[Hashable, Any] = {}
        # The mesh of the `manual_computation`s around what is being read, and their axes.
        self.mesh: Any = None
        self.manual: tuple[str, ...] = ()
        self.arrays_in = functools.cache(arrays_in)
        self._values: dict[Any, Values] = {}

    def function(self, name: str) -> Any:
        """The `func.func` of this name, which has a body."""
        if name not in self.symbols or self.symbols[name].name != "func.func":
            names = [f"@{key}" for key, op in self.symbols.items() if op.name == "func.func"]
            shown = ", ".join([*names[:12], "..."] if len(names) > 12 else names) or "none"
            raise StableHLOError(
                f"there is no function @{name}. The module has {shown}.", self.file
            )
        function = self.symbols[name]
        if len(function.regions[0].blocks) != 1:
            raise error_at(f"@{name} must have a body of one block.", function.location, self.file)
        return function

    def region(self, block: Any, name: str, given: Mapping[int, Value] | None = None) -> Tape:
        """The tape of a block, less the inputs whose values are `given`.

        It uses the values from outside the block as they are, until `closed` makes them inputs.
        """
        given = given or {}
        with _Folding(name, self.producers) as builder:
            values: list[Value] = []
            for argument in block.arguments:
                try:
                    types = self.arrays_in(argument.type)
                except Error as error:
                    cause = f"argument {argument.arg_number} of {name}: {error.message}"
                    raise error_at(cause, block.owner.location, self.file) from None
                for type in types:
                    known = given.get(len(values))
                    values.append(known or builder.input(type, name_in(argument.location)))
            return builder.finish(self.inline(block, values))

    def again(self, tape: Tape, given: Mapping[int, Value], opens_calls: bool) -> Tape:
        """Record a `region` anew with more inputs `given`, and perhaps with its calls inlined."""
        with _Folding(tape.name, self.producers) as builder:
            new = {
                x: given.get(i) or builder.input(x.type, x.name) for i, x in enumerate(tape.inputs)
            }
            for op in tape.ops:
                operands = [new.get(x, x) for x in op.operands]
                is_opened = opens_calls and op.name == "call"
                results = (
                    builder.replay(op.body, operands) if is_opened else builder.repeat(op, operands)
                )
                new.update(zip(op.results, results, strict=True))
            return builder.finish([new.get(x, x) for x in tape.outputs])

    def inline(self, block: Any, operands: Values) -> list[Value]:
        """Record the operations of a block here, and give what it returns."""
        builder, known = current(), self._values
        outside = builder.source
        self._define(block.arguments, operands)
        *operations, last = block.operations
        for view in operations:
            mlir = view.operation
            builder.source = source_of(mlir.location, self.file) or outside
            try:
                self._read(mlir, [x for operand in mlir.operands for x in known[operand]])
            except StableHLOError:
                raise
            except Error as error:
                raise error_at(f"{mlir.name}: {error.message}", mlir.location, self.file) from None
        builder.source = outside
        return [x for operand in last.operands for x in known[operand]]

    def _read(self, mlir: Any, operands: Values) -> None:
        name, results = mlir.name, list(mlir.results)
        types = [type for result in results for type in self.arrays_in(result.type)]
        if name not in IMPORT_RULES:
            raise ArgumentError("plax cannot import this operation.")
        values = IMPORT_RULES[name](Operation(self, mlir, name, types, mlir.attributes), *operands)
        values = [values] if isinstance(values, Value) else values
        if [x.type for x in values] != types:
            raise ShapeError(f"gives {describe(x.type for x in values)}, not {describe(types)}.")
        self._define(results, values)

    def _define(self, names: Iterable[Any], values: Values) -> None:
        start = 0
        for name in names:
            stop = start + len(self.arrays_in(name.type))
            self._values[name], start = values[start:stop], stop


def free_values(tapes: Sequence[Tape]) -> list[Value]:
    """What `tapes` use and do not define."""
    free: dict[Value, None] = {}
    for tape in tapes:
        own = {x for op in tape.ops for x in op.results}.union(tape.inputs)
        used = (*(x for op in tape.ops for x in op.operands), *tape.outputs)
        free.update((x, None) for x in used if x not in own and not isinstance(x, Fixed))
    return list(free)


def closed(tape: Tape, free: Values) -> Tape:
    """`tape`, taking the values `free` before its own inputs."""
    return Tape(tape.name, [*free, *tape.inputs], tape.ops, tape.outputs)


def known(x: Value, role: str) -> Any:
    """The contents of an operand that says how large something is."""
    if not isinstance(x, Fixed):
        raise ShapeError(f"{role} must be a constant, as a tape's shapes are static.")
    return x.to_numpy()
