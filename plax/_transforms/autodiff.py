"""Derivatives: `jvp`, `vjp`, `grad` and `value_and_grad`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import registry
from plax._array import Array, with_weakness
from plax._boundary import public
from plax._dispatch import apply_tape
from plax._dtypes import float0
from plax._entry import as_ints
from plax._promotion import adopt
from plax._tracing import Trace
from plax._transforms.arguments import (
    argument_names,
    check_callable,
    enter_leaves,
    leaf_names,
    name_of,
)
from plax._transforms.jit import transform_of
from plax._transforms.traced import Traced, close, is_float0
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.tree_util import Partial
from txpr.lists import chosen, cut
from txpr.passes import jvp as forward_mode
from txpr.passes import reverse as reverse_mode
from txpr.passes.prune import prune
from txpr.tape import Tape
from txpr.types import ArrayType, Flags, describe


class Side(NamedTuple):
    """The differentiated arguments of a function, or its differentiated result."""

    structure: Any
    types: tuple[ArrayType, ...]
    weak: Flags

    @property
    def inexact(self) -> Flags:
        return tuple(type.is_inexact for type in self.types)

    def take(self, tangents: Any, name: str) -> list[Array]:
        """The user's `tangents` or cotangents for the inexact leaves here, checked."""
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
            if x._type is not type or not type.is_inexact:
                expected = type if type.is_inexact else f"a float0 array, as {type} has no tangents"
                raise (DTypeError if x.shape == type.shape else ShapeError)(
                    f"{leaf_names([(name, tangents)])[position]} must be {expected}, "
                    f"got {x._type}.\n"
                    "Give it the shape and dtype of the value that it belongs to."
                )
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


class _Differentiable(NamedTuple):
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
        return self.result.inexact + (False,) * (
            len(self.traced.tape.outputs) - len(self.result.types)
        )

    def run(self, tape: Tape, *more: Array) -> tuple[Any, Any, tuple[Array, ...]]:
        """The result, the auxiliary value, and what a transform of the tape gives after those."""
        outputs, rest = cut(
            self.traced.apply(tape, [*self.primals, *more]), len(self.traced.tape.outputs)
        )
        result, aux = self.traced.outputs.rebuild(outputs)
        return result, aux, rest


def _trace(
    transform: str,
    fun: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    has_aux: bool,
    check: Callable[[Array, str], None] = lambda x, name: None,
) -> _Differentiable:
    check_callable(fun, transform)
    all_names = argument_names(fun, len(args))
    names = leaf_names((all_names[i], args[i]) for i in positions)
    leaves, structure = registry.flatten(tuple(args[i] for i in positions))
    beside = registry.flatten((tuple(args), kwargs))[0]
    primals = enter_leaves(leaves, transform, lambda: names, beside=beside)
    for x, name in zip(primals, names, strict=True):
        check(x, name)

    with Trace(name_of(fun), transform, differentiates=True) as trace:
        pairs = zip(primals, names, strict=True)
        tracers = structure.unflatten(
            [trace.argument(x._type, x._weak, name, x) for x, name in pairs]
        )
        replaced = dict(zip(positions, tracers, strict=True))
        result = fun(*[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise ArgumentError(
                f"{trace}: with has_aux=True, the function must return a pair (result, aux), "
                f"got {result!r:.60}."
            )
        result, aux = result if has_aux else (result, None)
        result_structure = registry.flatten(result)[1]
        count = result_structure.num_leaves
        traced = close(trace, (result, aux), arrays=count)
    if any(position < count for position in traced.outputs.untraced):
        raise DTypeError(
            f"{trace}: the result holds a float0 array.\nReturn it as aux, or drop it."
        )
    arguments = Side(structure, tuple(x._type for x in primals), tuple(x._weak for x in primals))
    outputs = Side(result_structure, traced.tape.output_types[:count], traced.outputs.weak[:count])
    return _Differentiable(traced, primals, arguments, outputs)


@public
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative along `tangents`; with `has_aux`, also the second result.

    >>> import plax
    >>> print(*plax.jvp(lambda x: x**3, (2.0,), (1.0,)))
    8.0 12.0
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError(
            "jvp: primals and tangents must be tuples, with an entry for each argument.\n"
            "Write jvp(f, (x,), (dx,))."
        )
    point = _trace("jvp", fun, primals, {}, range(len(primals)), has_aux)
    directions = point.arguments.take(tuple(tangents), "jvp: tangents")
    wanted = point.differentiated
    tape, has_tangent = forward_mode.jvp(point.traced.tape, point.perturbed, wanted)
    tape = prune(tape, (*[True] * len(wanted), *chosen(wanted, has_tangent)))
    result, aux, out_tangents = point.run(tape, *directions)
    return (result, point.result.give(out_tangents), aux)[: 2 + has_aux]


class _Pullback:
    """The static part of what `vjp` returns."""

    def __init__(self, linear: Tape, arguments: Side, result: Side) -> None:
        self._linear = linear
        self._arguments = arguments
        self._result = result

    @functools.cached_property
    def _backward(self) -> Tape:
        saved = len(self._linear.inputs) - sum(self._arguments.inexact)
        return reverse_mode.backward(self._linear, saved)

    @public
    def __call__(self, saved: Sequence[Array], *cotangents: Any) -> Any:
        if len(cotangents) != 1:
            raise ArgumentError(
                f"vjp: the pullback takes one cotangent, got {len(cotangents)}.\n"
                "For a result that is a tuple, pass one tuple."
            )
        given = self._result.take(cotangents[0], "vjp: cotangent")
        return self._arguments.give(apply_tape(self._backward, [*saved, *given]))


@public
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from its cotangent to a cotangent for each of `primals`.

    That function is a pytree of the values that it needs, so it can pass through `jit` and `vmap`.

    >>> import plax
    >>> y, pullback = plax.vjp(lambda a, b: a * b, 2.0, 3.0)
    >>> print(*pullback(1.0))
    3.0 2.0
    """
    point = _trace("vjp", fun, primals, {}, range(len(primals)), has_aux)
    parts = reverse_mode.linearize(point.traced.tape, point.perturbed, point.differentiated)
    result, aux, residuals = point.run(prune(parts.forward))
    saved = [*residuals, *chosen([*point.traced.captured, *point.primals], parts.reread)]
    pullback = Partial(_Pullback(parts.linear, point.arguments, point.result), saved)
    return (result, pullback, aux)[: 2 + has_aux]


def _positions(argnums: tuple[int, ...], count: int, transform: str) -> list[int]:
    if not all(-count <= i < count for i in argnums):
        raise ArgumentError(
            f"{transform}: argnums={argnums} is out of range for {count} positional arguments.\n"
            "Pass the arguments to differentiate by position."
        )
    positions = [i % count for i in argnums]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"{transform}: argnums={argnums} names an argument twice.")
    return positions


def _check_scalar(point: _Differentiable, transform: str, holomorphic: bool) -> None:
    structure, types, _ = point.result
    subject = f"{transform}: the result of {point.traced.tape.name} must be"
    if structure.num_nodes != 1 or not types:
        raise ShapeError(
            f"{subject} one scalar, got {describe(types)} in {structure}.\n"
            "Return the loss alone, or (loss, aux) with has_aux=True."
        )
    if types[0].ndim:
        raise ShapeError(
            f"{subject} a scalar, got {types[0]}.\nReduce it with sum or mean, or use plax.vjp."
        )
    if types[0].kind != ("c" if holomorphic else "f"):
        raise DTypeError(
            f"{subject} {'complex' if holomorphic else 'a real float'}, got {types[0]}.\n"
            "Convert it with astype. A complex result goes with holomorphic=True."
        )


def _gradient(
    transform: str,
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    holomorphic: bool,
    allow_int: bool,
) -> Callable[..., Any]:
    check_callable(fun, transform)
    numbers = as_ints(argnums, "argnums")
    is_one = hasattr(argnums, "__index__")
    with_value = transform == "value_and_grad"

    def check(x: Array, name: str) -> None:
        if x._type.kind not in ("c" if holomorphic else "biufc" if allow_int else "fc"):
            raise DTypeError(
                f"{transform}: cannot differentiate with respect to {name}, which is {x.dtype} "
                f"({x._type}) and not {'complex' if holomorphic else 'floating'}.\n"
                "Convert it with astype (write 3.0, not 3), or leave it out of argnums."
            )

    def gradient(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(numbers, len(args), transform)
        point = _trace(transform, fun, args, kwargs, positions, has_aux, check)
        _check_scalar(point, transform, holomorphic)
        tape = reverse_mode.value_and_gradient(point.traced.tape, point.perturbed)
        value, aux, arrays = point.run(tape)
        gradients = point.arguments.give(arrays)
        gradients = gradients[0] if is_one else gradients
        if with_value:
            return ((value, aux) if has_aux else value), gradients
        return (gradients, aux) if has_aux else gradients

    return transform_of(
        fun, gradient, (transform, numbers, is_one, has_aux, holomorphic, allow_int)
    )


@public
def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """The gradient of the scalar function `fun`, with respect to the arguments at `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)` and the result is `(gradient, aux)`. `holomorphic`
    promises that a complex function is so. `allow_int` gives integer leaves a `float0` gradient.

    >>> import plax
    >>> print(plax.grad(lambda x: x**2 if x > 0 else -x)(3.0))
    6.0
    """
    return _gradient("grad", fun, argnums, has_aux, holomorphic, allow_int)


@public
def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., Any]:
    """As `grad`, giving `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    return _gradient("value_and_grad", fun, argnums, has_aux, holomorphic, allow_int)
