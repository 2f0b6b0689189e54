"""Keep XLA from applying the algebra of real numbers where floats do not obey it.

| written | XLA's form | harm |
| --- | --- | --- |
| `1 - p + 1e-9` | `(1 + 1e-9) - p` | the epsilon is rounded away |
| `x * 1e30 * 1e30` | `x * inf` | overflow |
| `x / 41`, `x / x.max()` | `x * (1 / 41)` | a whole quotient comes out just too small |
| `a / b / c` | `a / (b * c)` | overflow |
| `log(x ** y)` | `y * log(abs(x))` | a number in place of NaN |
| `y - y.max()`, for a product `y` | a fused multiply-add | the greatest element is not 0 |
| `x + y.at[i].add(1)` | `(x + y).at[i].add(1)` | the ones are lost, one by one, in a large `x` |
| `y == y.max()`, in bfloat16 | only one side is rounded | no element is the greatest |

No flag turns these off alone, and a barrier would split the kernel. So a value is hidden behind a
`select` on its own NaN, which changes nothing, fuses, and matches none of XLA's patterns.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

from lowering.legalize.constants import large_constants
from txpr.builder import Builder, bind
from txpr.compose import convert, select
from txpr.lists import chosen
from txpr.tape import Op, Tape
from txpr.types import F32, Flags
from txpr.values import Fixed, Literal, Value

_SUMS = frozenset({"add", "sub"})
# XLA drops these where the other operand is a constant that changes nothing.
_HAVE_IDENTITY = frozenset("mul div pow max min select".split())
# And these, beside movements, where they do nothing, as for one element or next to their inverse.
_MAY_VANISH = frozenset(
    """
    convert_element_type dynamic_slice dynamic_update_slice gather real conj shard_like
    reduce_precision
    """.split()
)
# XLA merges each of these with the operation that made its first operand.
_MERGED_WITH = {"div": "div", "log": "pow"}
_MAY_MERGE = frozenset({*_SUMS, "mul", *_MERGED_WITH})
_RUN_ON_OPERANDS = frozenset("cond scan while shard_map checkpoint call".split())
_MAX_SEARCH = 24


def as_written(tape: Tape, constant_inputs: Flags | None = None, is_for_cuda: bool = False) -> Tape:
    """`tape`, hiding from XLA the values on which its algebra would change more than rounding.

    For a region, `constant_inputs` says which of its inputs XLA may find to be constants.
    """
    view = _View(tape, constant_inputs, is_for_cuda)
    arithmetic = [op for op in tape.ops if op.primitive.name in _MAY_MERGE and _is_inexact(op)]
    hidden = {x for op in arithmetic for x in view.at_risk(op)}
    matching = filter(_is_matching, tape.ops) if view.has_bfloat16 else ()
    rounded = {x for op in matching for x in view.unrounded(op)}
    new: dict[Value, Value] = {}
    with Builder(tape.name, tape.inputs) as builder:
        for old in tape.ops:
            op, name, builder.source = old, old.primitive.name, old.source
            if not new.keys().isdisjoint(op.operands):
                op = op._replace(operands=tuple([new.get(x, x) for x in op.operands]))
            if op.regions and not op.primitive.is_sealed:
                op = op._replace(regions=tuple(view.guarded_regions(old)))
            elif name == "div" and _is_inexact(op) and view.would_invert(old.operands[1]):
                x, y = op.operands
                op = op._replace(operands=(x, select(x.differs(x), x, y)))
            elif name in _SUMS and _is_inexact(op) and view.would_merge_constants(old):
                pairs = zip(old.operands, op.operands, strict=True)
                terms = [y if view.is_constant(x) else _hidden(y) for x, y in pairs]
                op = op._replace(operands=tuple(terms))
            builder.ops.append(op)
            for x in op.results:
                if x in hidden:
                    new[x] = _hidden(x)
                if x in rounded:
                    new[x] = _rounded(new.get(x, x))
        return builder.finish([new.get(x, x) for x in tape.outputs])


def _hidden(x: Value) -> Value:
    return select(x.differs(x), math.nan, x)


def _rounded(x: Value) -> Value:
    """`x`, with no more digits than bfloat16 has. XLA would drop a mere conversion."""
    wide = bind("reduce_precision", convert(x, F32), exponent_bits=8, mantissa_bits=7)
    return convert(wide, x.dtype)


def _is_inexact(op: Op) -> bool:
    return len(op.results) == 1 and op.results[0].type.is_inexact


def _is_transparent(op: Op) -> bool:
    """Whether XLA's patterns see through `op`, or it moves `op` out of their way."""
    return op.primitive.is_view or op.primitive.name in ("rev", "slice", "neg")


def _converts_or_moves(op: Op) -> bool:
    return _is_transparent(op) or op.name == "convert_element_type"


def _carries(op: Op) -> bool:
    """Whether the very bits of an element may reach another place through `op`."""
    return _converts_or_moves(op) or op.name in _SUMS or op.name == "select"


def _carries_or_selects(op: Op) -> bool:
    return _carries(op) or op.primitive.is_selection


def _is_matching(op: Op) -> bool:
    """Whether `op` tells if two values are the same."""
    return op.primitive.is_comparison or op.name == "sub"


class _View:
    """What XLA can see of a tape: how each value is made, and which ones it can fold."""

    def __init__(self, tape: Tape, constant_inputs: Flags | None, is_for_cuda: bool) -> None:
        self._is_for_cuda = is_for_cuda
        self._producers = {x: op for op in tape.ops for x in op.results}
        self._arguments = set(large_constants(tape))
        types = {x.type for x in self._producers}
        self.has_bfloat16 = any(type.dtype == ml_dtypes.bfloat16 for type in types)
        self._is_region = constant_inputs is not None
        self._folded = set(chosen(tape.inputs, constant_inputs) if constant_inputs else ())
        for op in tape.ops:
            if not op.regions and op.operands and all(map(self.is_constant, op.operands)):
                self._folded.update(op.results)

    def is_constant(self, x: Value) -> bool:
        return x in self._folded or (isinstance(x, Fixed) and x not in self._arguments)

    def _maker(self, x: Value) -> Op | None:
        while (op := self._producers.get(x)) is not None and _is_transparent(op):
            x = op.operands[0]
        return op

    def guarded_regions(self, op: Op) -> Iterator[Tape]:
        """XLA moves a constant into a branch, and into a loop that does not change it."""
        for region in op.tapes:
            if op.name not in _RUN_ON_OPERANDS:
                yield as_written(region, None, self._is_for_cuda)
                continue
            operands = op.operands[len(op.operands) - len(region.inputs) :]
            unchanged = op.params.get("shared", len(operands))
            is_one_step = op.params.get("length") == 1
            flags = [
                self.is_constant(x) and (i < unchanged or is_one_step)
                for i, x in enumerate(operands)
            ]
            yield as_written(region, tuple(flags), self._is_for_cuda)

    def would_merge_constants(self, op: Op) -> bool:
        """Whether the sum `op` adds a constant to what may be another such sum."""
        pending = [x for x in op.operands if not self.is_constant(x)]
        if len(pending) != 1:
            return False
        for _ in range(_MAX_SEARCH):
            if not pending:
                return False
            maker = self._producers.get(x := pending.pop())
            if maker is None:  # XLA may inline a region, and unroll a loop
                if self._is_region and not self.is_constant(x):
                    return True
            elif maker.regions or (maker.name in _SUMS and self._has_constant(maker)):
                return True
            elif self._may_vanish(maker):
                pending += (y for y in maker.operands if y.type.is_inexact)
        return True

    def _has_constant(self, op: Op) -> bool:
        return any(map(self.is_constant, op.operands))

    def _may_vanish(self, op: Op) -> bool:
        if op.name not in _HAVE_IDENTITY:
            is_lone_movement = op.primitive.is_movement and len(op.results) == 1
            return _is_transparent(op) or is_lone_movement or op.name in _MAY_VANISH
        return any(
            abs(x.scalar) in (1, math.inf) if isinstance(x, Literal) else self.is_constant(x)
            for x in op.operands
        )

    def would_invert(self, divisor: Value) -> bool:
        """Whether XLA would multiply by a reciprocal of `divisor` that is not exact."""
        if isinstance(divisor, Literal):
            return not _has_exact_reciprocal(divisor)
        direct, maker = self._producers.get(divisor), self._maker(divisor)
        # For CUDA, XLA divides by a broadcast as written, and fuses a softmax only in that form.
        while direct is not maker and direct is not None and not self._is_for_cuda:
            if direct.name == "broadcast_in_dim":
                return True
            direct = self._producers.get(direct.operands[0])
        return self.is_constant(divisor) or (
            maker is not None and maker.name in ("div", "exp", "pow")
        )

    def at_risk(self, op: Op) -> Iterator[Value]:
        """The values whose making XLA might merge with `op`, to its harm."""
        name = op.primitive.name
        if name in _SUMS:
            for x, other in (op.operands, op.operands[::-1]):
                is_difference = name == "sub" or self._is_negated(other)
                if is_difference and self._is_taken_from(other, x):
                    yield from self._products_in(x)
                if (maker := self._maker(x)) and _is_scattered_sum(maker):
                    yield from maker.results
        if name in ("mul", "div"):
            for x, other in (op.operands, op.operands[::-1]):
                maker = self._maker(x)
                if maker is None or maker.name != "mul" or not self._has_constant(maker):
                    continue
                if any(map(self._is_extreme, (other, *maker.operands))):
                    yield from maker.results
        if name in _MERGED_WITH:
            maker = self._maker(op.operands[0])
            if maker and maker.name == _MERGED_WITH[name]:
                yield from maker.results

    def unrounded(self, op: Op) -> Iterator[Value]:
        """The bfloat16 values that `op` matches against their own elements.

        A library kernel may hand one on with the digits of the float32 that it was computed in.
        """
        for x, other in (op.operands, op.operands[::-1]):
            for value in self._behind(x, _converts_or_moves):
                if value.dtype == ml_dtypes.bfloat16 and self._is_taken_from(other, value):
                    yield value

    def _is_extreme(self, x: Value) -> bool:
        """Whether `x` may be a constant that takes a product out of range if it is moved."""
        if not isinstance(x, Literal):
            return self.is_constant(x)
        exponent = math.frexp(abs(complex(x.scalar)))[1]
        return 8 * abs(exponent) > int(ml_dtypes.finfo(x.dtype).maxexp)

    def _is_negated(self, x: Value) -> bool:
        while (op := self._producers.get(x)) is not None and _is_transparent(op):
            if op.name == "neg":
                return True
            x = op.operands[0]
        return False

    def _behind(self, x: Value, passes: Callable[[Op], bool]) -> Iterator[Value]:
        """`x` and the nearest values that reach it through operations that `passes` accepts."""
        pending = deque([x])
        for _ in range(_MAX_SEARCH):
            if not pending:
                return
            yield (value := pending.popleft())
            if (op := self._producers.get(value)) is not None and passes(op):
                pending += (y for y in op.operands if y.type.is_inexact)

    def _is_taken_from(self, part: Value, whole: Value) -> bool:
        """Whether `part` may hold elements of `whole`, which must then cancel exactly."""
        same = set(self._behind(whole, _is_transparent))
        return not same.isdisjoint(self._behind(part, _carries_or_selects))

    def _products_in(self, x: Value) -> Iterator[Value]:
        for value in self._behind(x, _carries):
            op = self._producers.get(value)
            if op is not None and op.name in ("mul", "integer_pow"):
                yield value


def _is_scattered_sum(op: Op) -> bool:
    return op.name == "scatter" and op.params["update"] == "add" and not op.params["unique"]


def _has_exact_reciprocal(x: Literal) -> bool:
    if x.type.kind == "c":
        return False
    fraction, exponent = np.frexp(abs(float(x.scalar)))
    return bool(fraction == 0.5 and abs(exponent) < -ml_dtypes.finfo(x.dtype).minexp)
