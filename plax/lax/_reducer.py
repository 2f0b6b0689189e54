"""Reducing by a Python function. It is traced on scalars, and recognised if it is a primitive."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._core.array import Array, is_traced, with_weakness
from plax._core.buffers import to_host
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply, apply_composition
from plax._core.operation import operation
from plax._core.promotion import adopt, broadcast
from plax._core.static_arguments import as_ints
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._sharding.keywords import placed
from plax._staging.functions import check_callable, name_of
from plax._staging.traced import close
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.lax._operands import OutSharding
from plax.tree_util import tree_map
from txpr import compose
from txpr.lists import at, split_list, without
from txpr.passes.simplify import simplify
from txpr.primitive import Values
from txpr.primitives.checks import check_axes
from txpr.primitives.reduce_window import REDUCTIONS, reduction_of
from txpr.primitives.sliding import (
    Combine,
    fold_padded_windows,
    fold_windows,
    on_elements,
    uniform_window,
)
from txpr.types import describe
from txpr.values import Value

__all__ = ["reduce"]

# Initial values that change nothing, whatever their own dtype: pools of integers start from -inf.
_NEUTRAL = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf, "or": 0}


def _is_neutral(start: Any, combiner: str) -> bool:
    """Whether the initial value `start` is known to be the identity of `combiner`."""
    if type(start) is Array and not is_traced(start) and start.ndim == 0:
        start = to_host(start)
    is_known = isinstance(start, int | float | np.generic | np.ndarray) and np.ndim(start) == 0
    return is_known and np.asarray(start).item() == _NEUTRAL.get(combiner)


class Reducer:
    """The checked arguments of `reduce` or `reduce_window`, with the combining function traced.

    They are a pytree of arrays of one shape, and a pytree with an initial value for each.
    """

    def __init__(self, name: str, operands: Any, initial: Any, function: Callable[..., Any]):
        check_callable(function, name)
        self.name = name
        leaves, self.structure = registry.flatten(operands)
        self._initial, other = registry.flatten(initial)
        if other != self.structure or not leaves:
            raise ArgumentError(
                f"{name}: needs operands, and initial values of the same structure, "
                f"got {self.structure} and {other}."
            )
        self.arrays = as_arrays(leaves, name)
        self.shape = self.arrays[0].shape
        if any(x.shape != self.shape for x in self.arrays):
            types = describe(x.type for x in self.arrays)
            raise ShapeError(f"{name}: the operands must have one shape, got {types}.")
        self._trace(function)

    def _trace(self, function: Callable[..., Any]) -> None:
        """Record `function` as a tape from two pytrees of scalars to a third."""
        scalars = tuple(x.type.with_shape(()) for x in self.arrays)
        with Trace(name_of(function), self.name, Kind.REGION) as trace:
            a, b = ([trace.argument(type, False, side) for type in scalars] for side in "ab")
            results, structure = registry.flatten(function(*map(self.structure.unflatten, (a, b))))
            # A tuple may stand for a list, as a function of several operands often returns one.
            is_nested = self.structure.num_nodes > 1
            if len(results) != len(a) or (structure.num_nodes > 1) != is_nested:
                raise ArgumentError(
                    f"{self.name}: the computation must give the structure that it takes, "
                    f"{self.structure}, got {structure}."
                )
            results = [adopt(y, x.dtype, self.name) for x, y in zip(a, results, strict=True)]
            traced = close(trace, results)
        if tuple(traced.tape.output_types) != scalars:
            raise DTypeError(
                f"{self.name}: the computation must give {describe(scalars)}, as it takes, "
                f"got {describe(traced.tape.output_types)}."
            )
        self._tape, self._captured = simplify(traced.tape), traced.captured

    @property
    def combiner(self) -> str | None:
        """The one primitive that the function applies, if that has a built-in reduction."""
        tape = self._tape
        if len(tape.ops) != 1:
            return None
        (op,) = tape.ops
        is_plain = set(op.operands) == set(tape.inputs) and op.results == tuple(tape.outputs)
        if is_plain and op.name in REDUCTIONS:
            return op.name if self.arrays[0].type.kind in reduction_of(op.name).kinds else None
        return None

    @property
    def has_effects(self) -> bool:
        """Whether the function prints, checks or calls back, and so must see no padding."""
        return self._tape.has_effects

    def _starts(self) -> list[Array]:
        """The initial values, as scalars in the dtypes of the arrays."""
        starts = []
        for x, value in zip(self.arrays, self._initial, strict=True):
            starts.append(start := adopt(value, x.dtype, self.name))
            if start.ndim or start.dtype != x.dtype:
                raise (ShapeError if start.ndim else DTypeError)(
                    f"{self.name}: the initial value for {x.type} must be a scalar of its dtype, "
                    f"got {start.type}."
                )
        return starts

    def finish(self, reduced: Array, combiner: str) -> Any:
        """The user's result: the built-in reduction `reduced`, combined with the initial value."""
        if not _is_neutral(self._initial[0], combiner):
            reduced = apply(combiner, broadcast(self._starts()[0], reduced.shape), reduced)
        return self.structure.unflatten([with_weakness(reduced, self.arrays[0].weak_type)])

    def compose(self, function: Callable[[Combine, Values, Values], Values]) -> Any:
        """The user's result, for a combining function that has no built-in reduction.

        `function(combine, operands, starts)` builds it from elementwise applications of `combine`.
        """
        shared, count = len(self._captured), len(self.arrays)

        def composition(*values: Value) -> Values:
            captured, operands, starts = split_list(values, shared, count)

            def combine(earlier: Values, later: Values) -> Values:
                return on_elements(self._tape, captured, [*earlier, *later])

            return function(combine, operands, starts)

        results = apply_composition(composition, *self._captured, *self.arrays, *self._starts())
        return self.structure.unflatten(results)


@operation
def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: OutSharding = None,
) -> Any:
    """Reduce axes of an array, or of several arrays together, by a function of your own.

    Elements are combined in row-major order, after the initial value, which is used once. So
    `computation` need not be commutative, nor the initial value its identity. The result can be
    differentiated if `computation` can.

    Args:
        operands: An array, or a pytree of arrays of one shape.
        init_values: A scalar for each array, in its dtype and in the same structure.
        computation: An associative function of two scalars, or of two pytrees of them, that returns
            the same types. One such as `lax.add` or `lax.max` is recognised, and becomes one
            primitive.
        dimensions: The axes to reduce, counted from 0.
        out_sharding: A `NamedSharding` for each array of the result, or a `PartitionSpec` on the
            current mesh. None asks for no particular sharding.

    Returns:
        A pytree like `operands`, whose arrays lack `dimensions`. Over no elements they hold the
        initial values.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.reduce(np.array([1, 3, 4]), 0, lax.bitwise_xor, [0]))
        6

        The greatest element and its index together:

        >>> def better(a, b):
        ...     return lax.max(a[0], b[0]), lax.select(a[0] >= b[0], a[1], b[1])
        >>> print(*lax.reduce((np.array([2, 9, 4]), np.arange(3)), (0, -1), better, [0]))
        9 1
    """
    reducer = Reducer("reduce", operands, init_values, computation)
    shape, axes = reducer.shape, tuple(sorted(as_ints(dimensions, "reduce")))
    check_axes("reduce", "dimensions", axes, len(shape))

    def whole_axes(combine: Combine, arrays: Values, starts: Values) -> Values:
        kept, ones = without(shape, axes), (1,) * len(shape)
        firsts = [compose.broadcast(start, kept, ()) for start in starts]
        if 0 in at(shape, axes):
            return firsts
        window = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
        if options.has_varying_sizes and not reducer.has_effects:
            uniform = tuple(uniform_window(size) if size > 1 else 1 for size in window)
            padding = tuple((0, new - old, 0) for old, new in zip(window, uniform, strict=True))
            folded = fold_padded_windows(combine, arrays, starts, padding, uniform, ones, ones)
            return [compose.reshape(x, kept) for x in folded]
        folded = fold_windows(combine, arrays, window, ones, ones)
        return combine(firsts, [compose.reshape(x, kept) for x in folded])

    if combiner := reducer.combiner:
        result = reducer.finish(apply(REDUCTIONS[combiner], *reducer.arrays, axes=axes), combiner)
    else:
        result = reducer.compose(whole_axes)
    return tree_map(lambda x: placed(x, "reduce", out_sharding=out_sharding), result)
