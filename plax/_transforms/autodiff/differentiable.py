"""A function traced at a point, and the two sides between which its derivatives map."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._core.array import Array, moment, with_weakness
from plax._core.checks import watched
from plax._core.coercion import as_ints
from plax._core.dtypes import float0
from plax._core.named_axes import with_casts
from plax._core.promotion import adopt
from plax._core.trace import Trace
from plax._staging.arguments import (
    argument_names,
    check_callable,
    enter_leaves,
    leaf_names,
    name_of,
)
from plax._staging.traced import Traced, close, is_float0
from plax._staging.tree_errors import is_pair
from plax.errors import ArgumentError, DTypeError
from txpr.errors import mismatch
from txpr.lists import split_list
from txpr.tape import Tape
from txpr.types import ArrayType, Flags


class Side(NamedTuple):
    """The differentiated arguments of a function, or its differentiated result."""

    structure: Any
    types: tuple[ArrayType, ...]
    weak: Flags

    @property
    def inexact(self) -> Flags:
        return tuple(type.is_inexact for type in self.types)

    def take(self, tangents: Any, name: str, takes_integers: bool = False) -> list[Array]:
        """The user's `tangents` or cotangents for the inexact leaves here, checked.

        For any other leaf they have a float0 array or, if it `takes_integers`, one of its type.
        """
        leaves, structure = registry.flatten(tangents)
        if structure != self.structure:
            raise ArgumentError(
                f"{name} must have the structure {self.structure}, got {structure}."
            )
        taken = []
        for position, (leaf, type) in enumerate(zip(leaves, self.types, strict=True)):
            if not type.is_inexact and is_float0(leaf):
                continue
            x = adopt(leaf, type.dtype, name)
            if x.type is not type or not (type.is_inexact or takes_integers):
                expected = type if type.is_inexact else f"a float0 array, as {type} has no tangents"
                raise mismatch(x.shape, type.shape)(
                    f"{leaf_names([(name, tangents)])[position]} must be {expected}, "
                    f"got {x.type}.\n"
                    "Give it the shape and dtype of the value that it belongs to."
                )
            if type.is_inexact:
                taken.append(x)
        return taken

    def give(self, tangents: Sequence[Array]) -> Any:
        """Undo `take`."""
        remaining = iter(tangents)
        return self.structure.unflatten(
            [
                with_weakness(next(remaining), weak)
                if type.is_inexact
                else np.zeros(type.shape, float0)
                for type, weak in zip(self.types, self.weak, strict=True)
            ]
        )


class Differentiable(NamedTuple):
    """A function traced at a point. Its tape gives the result, and then any auxiliary arrays."""

    traced: Traced
    primals: list[Array]
    arguments: Side
    result: Side

    @property
    def perturbed(self) -> Flags:
        return (False,) * len(self.traced.captured) + self.arguments.inexact

    @property
    def differentiated(self) -> Flags:
        auxiliary = len(self.traced.tape.outputs) - len(self.result.types)
        return self.result.inexact + (False,) * auxiliary

    def run(self, tape: Tape, *more: Array) -> tuple[Any, Any, tuple[Array, ...]]:
        """The result, the auxiliary value, and what a transform of the tape gives after those."""
        outputs, rest = split_list(
            self.traced.apply(tape, [*self.primals, *more]), len(self.traced.tape.outputs)
        )
        result, aux = self.traced.outputs.rebuild(outputs)
        return result, aux, rest


def trace_at(
    transform: str,
    fun: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    has_aux: bool,
    check: Callable[[Array, str], None] = lambda x, name: None,
    stages: bool = False,
) -> Differentiable:
    """Trace `fun` at its arguments or, if it `stages`, for any of their types."""
    check_callable(fun, transform)
    all_names = argument_names(fun, len(args))
    names = leaf_names((all_names[i], args[i]) for i in positions)
    leaves, structure = registry.flatten(tuple(args[i] for i in positions))
    beside = registry.flatten((tuple(args), kwargs))[0]
    primals = enter_leaves(leaves, transform, lambda: names, beside=beside)
    for x, name in zip(primals, names, strict=True):
        check(x, name)

    with Trace(
        name_of(fun), transform, differentiates=not stages, stages=stages, keeps_constants=stages
    ) as trace:
        pairs = zip(primals, names, strict=True)
        tracers = structure.unflatten(
            [trace.argument_like(x, name, is_bound=not stages) for x, name in pairs]
        )
        if options.debug_nans and options.operation is None:  # where cotangents are last added up
            tracers = watched(tracers, transform, "operand")
            trace.start = moment()
        replaced = dict(zip(positions, tracers, strict=True))
        result = fun(*[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)
        if has_aux and not is_pair(result):
            raise ArgumentError(
                f"{trace}: with has_aux=True, the function must return a pair (result, aux), "
                f"got {result!r:.60}."
            )
        result, aux = result if has_aux else (result, None)
        result_structure = registry.flatten(result)[1]
        count = result_structure.num_leaves
        traced = close(trace, (result, aux), arrays=count)
    if options.axes:
        traced = traced._replace(tape=with_casts(traced.tape, [*traced.captured, *primals]))
    if any(position < count for position in traced.outputs.untraced):
        raise DTypeError(
            f"{trace}: the result holds a float0 array.\nReturn it as aux, or drop it."
        )
    arguments = Side(structure, tuple(x.type for x in primals), tuple(x.weak_type for x in primals))
    outputs = Side(result_structure, traced.tape.output_types[:count], traced.outputs.weak[:count])
    return Differentiable(traced, primals, arguments, outputs)


class Argnums(NamedTuple):
    """The arguments by which a transform differentiates, and the kinds of dtype they may have."""

    transform: str
    numbers: tuple[int, ...]
    is_one: bool
    kinds: str

    @staticmethod
    def of(transform: str, fun: Any, argnums: int | Sequence[int], kinds: str) -> "Argnums":
        check_callable(fun, transform)
        return Argnums(transform, as_ints(argnums, "argnums"), hasattr(argnums, "__index__"), kinds)

    def trace(
        self, fun: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], has_aux: bool
    ) -> Differentiable:
        positions = self._positions(len(args))
        return trace_at(self.transform, fun, args, kwargs, positions, has_aux, self._check)

    def shaped(self, derivatives: tuple[Any, ...]) -> Any:
        """One derivative for each argument, as a tuple unless a single number chose it."""
        return derivatives[0] if self.is_one else derivatives

    def _positions(self, count: int) -> list[int]:
        subject = f"{self.transform}: argnums={self.numbers}"
        if not all(-count <= i < count for i in self.numbers):
            raise ArgumentError(
                f"{subject} is out of range for {count} positional arguments.\n"
                "Pass the arguments to differentiate by position."
            )
        positions = [i % count for i in self.numbers]
        if len(set(positions)) < len(positions):
            raise ArgumentError(f"{subject} names an argument twice.")
        return positions

    def _check(self, x: Array, name: str) -> None:
        if x.type.kind not in self.kinds:
            wanted = {"c": "complex", "f": "a real float"}.get(self.kinds, "floating")
            way_out = "Convert it with astype (write 3.0, not 3), or leave it out of argnums."
            if x.type.kind == "c":
                way_out = "Pass holomorphic=True if the function is so, or use jacrev."
            raise DTypeError(
                f"{self.transform}: cannot differentiate with respect to {name}, which is "
                f"{x.dtype} ({x.type}) and not {wanted}.\n{way_out}"
            )
