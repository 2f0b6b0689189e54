"""Writing the body of one function. A lowering rule turns one operation into lines of it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from lowering.emit.syntax import commas, dense, ints, tensor
from lowering.errors import PlatformError
from lowering.inspection.locations import Locations, is_located
from txpr.builder import build
from txpr.errors import Error
from txpr.mesh import MeshAxes, size_of
from txpr.registry import Registry
from txpr.tape import Op, Tape
from txpr.types import GENERATORS, KEY, SUB_BYTE, ArrayType, DType, NDArray
from txpr.values import Constant, Fixed, Literal, Value

# Deeper nests of regions overflow XLA's stack.
_MAX_NESTING = 64
# The platform of a module that is to run on all of them.
ANY_PLATFORM = "every platform"


class Ssa:
    """An MLIR value in the function being written: its name, such as `%v3`, and its type."""

    __slots__ = ("mlir_type", "name", "origin", "type")

    def __init__(self, name: str, type: ArrayType) -> None:
        self.name = name
        self.type = type
        self.mlir_type = tensor(type)
        # "pad", "dynamic_slice" or "rev", if XLA may see one here and merge it with what follows.
        self.origin = ""

    def with_origin(self, origin: str) -> Ssa:
        self.origin = origin
        return self

    def __str__(self) -> str:
        return self.name


class Place(NamedTuple):
    """The row of a loop's `stack` that belongs to one `step`."""

    stack: Ssa
    step: Ssa


# The token has no array type, and nothing asks for one.
TOKEN: Any = None

# (emitter, op, *operands, **params) -> the result, or a list of them
LoweringRule: TypeAlias = Callable[..., Ssa | Sequence[Ssa]]
LOWERING_RULES: Registry[LoweringRule] = Registry(
    "lowering.emit",
    on_demand="random cumulative sort conv reduce_window fft special linalg by_region"
    " grouped_dot rounded_dot composite wide_keys sub_byte fused_attention",
)

_LoweringRule = TypeVar("_LoweringRule", bound=LoweringRule)


def lowering_rule(*names: str) -> Callable[[_LoweringRule], _LoweringRule]:
    """Register the decorated function as the lowering rule of the primitives `names`."""

    def register(function: _LoweringRule) -> _LoweringRule:
        LOWERING_RULES.update(dict.fromkeys(names, function))
        return function

    return register


# The dtypes for which one rule serves all primitives, and its name among the lowering rules.
_RULES_FOR_DTYPES = {
    **dict.fromkeys(SUB_BYTE, "sub_byte"),
    **{dtype: "wide_keys" for dtype in GENERATORS if dtype != KEY},
}


def _rule_of(op: Op) -> LoweringRule:
    for x in (*op.operands, *op.results):
        if x.type.dtype in _RULES_FOR_DTYPES:
            return LOWERING_RULES[_RULES_FOR_DTYPES[x.type.dtype]]
    return LOWERING_RULES[op.primitive.name]


def types_of(values: Iterable[Ssa]) -> str:
    """The MLIR types of `values`, with commas between them."""
    return ", ".join(value.mlir_type for value in values)


def declared(values: Iterable[Ssa]) -> str:
    """`values` as the parameters of a function or a block: `%v0: tensor<f32>, ...`."""
    return ", ".join(f"{value}: {value.mlir_type}" for value in values)


@dataclass
class Unit:
    """The state that all functions of one module share."""

    platform: str
    mesh: MeshAxes = ()
    # Whether operations name their lines even if the program is not partitioned.
    is_located: bool = False
    # Whether the module is for another runtime, which may lack the kernels of jaxlib's GPU plugins.
    is_standalone: bool = False
    functions: list[str] = field(default_factory=list)
    callbacks: list[Callable[..., Any]] = field(default_factory=list)
    locations: Locations = field(default_factory=Locations)
    # The work of plax's own kernels, which XLA cannot count. As there, a loop's body counts once.
    kernel_flops: int = 0
    kernel_bytes: int = 0
    # How many loops are around what is being written.
    open_loops: int = 0
    # For the things that must differ throughout the module, such as channels.
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def is_partitioned(self) -> bool:
        return size_of(self.mesh) > 1

    @property
    def is_gpu(self) -> bool:
        return self.platform in ("cuda", "rocm")

    @property
    def is_accelerator(self) -> bool:
        return self.platform not in ("cpu", ANY_PLATFORM)


class Emitter:
    """Collects the lines of one StableHLO function. Lowering rules write through its methods."""

    def __init__(self, unit: Unit, constants: Sequence[Constant]) -> None:
        self.unit = unit
        self.lines: list[str] = []
        self._numbers = itertools.count()
        self._indent = "    "
        self._fixed: dict[Hashable, Ssa] = {}
        # What follows each operation: in a partitioned program, the line that it comes from.
        self._location = ""
        # Arguments of the function, which stand for its large constants.
        self.constants = {constant: self.fresh(constant.type) for constant in constants}
        # What the next effect must wait for: empty, or one token.
        self.token: list[Ssa] = []
        # The address of the slab, as the last kernel that has arrays there has passed it on.
        self.slab: Ssa | None = None
        # The values of a loop's step that a kernel may write straight into their stacks.
        self.places: Mapping[Value, Place] = {}
        # The mesh axes of the `shard_map`s around what is being written.
        self.manual: tuple[str, ...] = ()

    @property
    def automatic_sizes(self) -> list[int]:
        """The sizes of the mesh axes over which XLA's partitioner may shard."""
        return [size for name, size in self.unit.mesh if size > 1 and name not in self.manual]

    @property
    def is_automatic(self) -> bool:
        """Whether XLA's partitioner may shard what is being written."""
        return bool(self.automatic_sizes)

    def fresh(self, type: ArrayType) -> Ssa:
        """A value with an unused name, for the caller to define."""
        return Ssa(f"%v{next(self._numbers)}", type)

    def first_token(self, tape: Tape) -> list[Ssa]:
        """Create the token that starts the chain of effects, if `tape` has any."""
        if not tape.has_effects:
            return []
        return [self.define("stablehlo.create_token : !stablehlo.token", TOKEN)]

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    def define(self, text: str, type: ArrayType) -> Ssa:
        """Write the operation `text`, which has one result, and return that."""
        result = self.fresh(type)
        self.lines.append(f"{self._indent}{result.name} = {text}{self._location}")
        return result

    def define_all(self, text: str, types: Iterable[ArrayType]) -> list[Ssa]:
        """Write the operation `text`, which has a result for each of `types`, and return those."""
        return self.begin(text + self._location, types)

    def begin(self, text: str, types: Iterable[ArrayType]) -> list[Ssa]:
        """As `define_all`, for the first line of an operation whose regions follow."""
        results = [self.fresh(type) for type in types]
        self.line(f"{commas(results)} = {text}" if results else text)
        return results

    def op(self, name: str, operands: Sequence[Ssa], type: ArrayType, attributes: str = "") -> Ssa:
        """A StableHLO operation in its usual form: operands, attributes, then a function type."""
        signature = f"({types_of(operands)}) -> {tensor(type)}"
        return self.define(f"stablehlo.{name} {commas(operands)}{attributes} : {signature}", type)

    def same(self, name: str, *operands: Ssa) -> Ssa:
        """A StableHLO operation whose operands and result have one type."""
        first = operands[0]
        return self.define(f"stablehlo.{name} {commas(operands)} : {first.mlir_type}", first.type)

    def convert(self, x: Ssa, dtype: DType) -> Ssa:
        return x if x.type.dtype == dtype else self.op("convert", [x], x.type.with_dtype(dtype))

    def filled(self, type: ArrayType, scalar: Any) -> Ssa:
        """An array that is `scalar` throughout."""
        scalar = np.asarray(scalar, type.dtype)
        key = (type, scalar.tobytes())
        if key not in self._fixed:
            if type.ndim == 0:
                self._fixed[key] = self._constant(scalar, type)
            else:
                element = self.filled(type.with_shape(()), scalar)
                self._fixed[key] = self.op(
                    "broadcast_in_dim", [element], type, f", dims = {ints(())}"
                )
        return self._fixed[key]

    def _constant(self, array: NDArray, type: ArrayType) -> Ssa:
        return self.define(f"stablehlo.constant {dense(array)} : {tensor(type)}", type)

    def _load(self, value: Value) -> Ssa:
        if isinstance(value, Literal):
            return self.filled(value.type, value.scalar)
        assert isinstance(value, Constant)
        if value in self.constants:
            return self.constants[value]
        if value not in self._fixed:
            self._fixed[value] = self._constant(value.to_numpy(), value.type)
        return self._fixed[value]

    @contextlib.contextmanager
    def region(self, opening: str, closing: str) -> Iterator[None]:
        """Write what follows between `opening` and `closing`. Its values are not seen outside."""
        if len(self._indent) // 2 - 2 > _MAX_NESTING:
            raise PlatformError(
                f"loops and branches are nested more than {_MAX_NESTING} deep, "
                "which XLA cannot compile.\n"
                "Merge some of them, or unroll the innermost in Python."
            )
        self.line(opening)
        outside = self._indent, self._fixed
        self._indent, self._fixed = self._indent + "  ", {}
        yield
        self._indent, self._fixed = outside
        # A signature comes at the end of an operation.
        self.line(closing + self._location if " -> " in closing else closing)

    def give(self, values: Sequence[Ssa], keyword: str = "stablehlo.return") -> None:
        """Write the operation that returns `values` from a region or a function."""
        self.line(f"{keyword} {commas(values)} : {types_of(values)}" if values else keyword)

    def tape(self, tape: Tape, operands: Sequence[Ssa]) -> list[Ssa]:
        """Write the operations of `tape` on `operands`, each by its lowering rule."""
        names = dict(zip(tape.inputs, operands, strict=True))

        def read(values: tuple[Value, ...]) -> list[Ssa]:
            return [self._load(x) if isinstance(x, Fixed) else names[x] for x in values]

        locates, outside = self.unit.is_located or self.unit.is_partitioned, self._location
        for op in tape.ops:
            if locates:
                self._location = self.unit.locations.of(op.source) if op.source else outside
                start = len(self.lines)
            try:
                results = _rule_of(op)(self, op, *read(op.operands), **op.params)
            except Error as error:
                error.locate(op.source)
                raise
            if locates and len(self.lines) > start and not is_located(self.lines[-1]):
                self.lines[-1] += self._location  # as after a loop's last brace
            if isinstance(results, Ssa):
                names[op.results[0]] = results
            else:
                names.update(zip(op.results, results, strict=True))
        self._location = outside
        return read(tape.outputs)

    def expand(self, function: Callable[..., Iterable[Value]], *operands: Ssa) -> list[Ssa]:
        """Write a composition of primitives, given as a function of values."""
        return self.tape(build("expansion", [x.type for x in operands], function), operands)
