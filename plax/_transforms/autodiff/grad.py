"""Derivatives: products with the Jacobian from either side, and gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.array import Array, alias
from plax._core.dispatch import apply_tape
from plax._sharding.constraints import sharded_like
from plax._staging.arguments import (
    placeholder,
)
from plax._transforms.autodiff.argnums import Argnums
from plax._transforms.autodiff.differentiable import Differentiable, trace_at
from plax._transforms.autodiff.tangent_space import TangentSpace
from plax._transforms.jit.jit import transform_of
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.tree_util import Partial
from txpr.lists import chosen
from txpr.passes import jvp as forward_mode
from txpr.passes import reverse as reverse_mode
from txpr.passes.linearity import check_linear
from txpr.passes.prune import prune, without_effects
from txpr.tape import Tape
from txpr.types import ANY, describe


def jvp_tape(point: Differentiable) -> Tape:
    """The tape that also takes tangents of the arguments, and also gives those of the result."""
    wanted = point.differentiated
    tape, has_tangent = forward_mode.jvp(point.traced.tape, point.perturbed, wanted)
    return prune(tape, (*[True] * len(wanted), *chosen(wanted, has_tangent)))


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
    point = trace_at("jvp", fun, primals, {}, range(len(primals)), has_aux)
    directions = point.arguments.flatten_tangents(tuple(tangents), "jvp: tangents")
    result, aux, out_tangents = point.run(jvp_tape(point), *directions)
    tangent = point.result.unflatten_tangents(out_tangents)
    return (result, tangent, aux) if has_aux else (result, tangent)


class _LinearMap:
    """The static part of what `linearize` and `vjp` return. Its tape first takes saved values."""

    def __init__(self, linear: Tape, arguments: TangentSpace, result: TangentSpace) -> None:
        self._linear = linear
        self._arguments = arguments
        self._result = result

    @functools.cached_property
    def _backward(self) -> Tape:
        saved = len(self._linear.inputs) - sum(self._arguments.inexact)
        return reverse_mode.backward(self._linear, saved)

    @public
    def push_forward(self, saved: Sequence[Array], *tangents: Any) -> Any:
        given = self._arguments.flatten_tangents(tangents, "linearize: tangents")
        return self._result.unflatten_tangents(apply_tape(self._linear, [*saved, *given]))

    @public
    def pull_back(self, saved: Sequence[Array], *cotangents: Any) -> Any:
        if len(cotangents) != 1:
            raise ArgumentError(
                f"vjp: the pullback takes one cotangent, got {len(cotangents)}.\n"
                "For a result that is a tuple, pass one tuple."
            )
        given = self._result.flatten_tangents(cotangents[0], "vjp: cotangent", takes_integers=True)
        return self._arguments.unflatten_tangents(apply_tape(self._backward, [*saved, *given]))


def _linearized(point: Differentiable) -> tuple[Any, Any, _LinearMap, list[Array]]:
    parts = reverse_mode.linearize(point.traced.tape, point.perturbed, point.differentiated)
    result, aux, residuals = point.run(prune(parts.forward))
    reread = chosen([*point.traced.captured, *point.primals], parts.reread)
    saved = [*residuals, *(alias(x) for x in reread)]  # safe from later assignments
    return result, aux, _LinearMap(parts.linear, point.arguments, point.result), saved


def push_forward_at(point: Differentiable) -> tuple[Any, Partial]:
    """The auxiliary value, and the derivative as a function of tangents."""
    _, aux, linear, saved = _linearized(point)
    return aux, Partial(linear.push_forward, saved)


def pull_back_at(point: Differentiable) -> tuple[Any, Any, Partial]:
    """The result, the auxiliary value, and the derivative as a function of a cotangent."""
    result, aux, linear, saved = _linearized(point)
    return result, aux, Partial(linear.pull_back, saved)


@public
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and its derivative there as a function of tangents.

    Unlike `jvp`, that function does not compute `fun` again, and keeps the values that it needs.
    """
    point = trace_at("linearize", fun, primals, {}, range(len(primals)), has_aux)
    result, aux, linear, saved = _linearized(point)
    derivative = Partial(linear.push_forward, saved)
    return (result, derivative, aux) if has_aux else (result, derivative)


@public
def linear_transpose(fun: Callable[..., Any], *primals: Any) -> Partial:
    """The transpose of the linear function `fun`. Only the types of `primals` count.

    >>> import plax
    >>> print(*plax.linear_transpose(lambda x, y: 2 * x - y, 0.0, 0.0)(1.0))
    2.0 -1.0
    """
    leaves, structure = registry.flatten(primals)
    described = structure.unflatten(map(placeholder, leaves))
    point = trace_at(
        "linear_transpose", fun, described, {}, range(len(primals)), False, is_abstract=True
    )
    if not all(point.arguments.inexact):
        raise DTypeError(
            "linear_transpose: the arguments must be floating, "
            f"got {describe(point.arguments.types)}.\nClose over the others."
        )
    tape = prune(point.traced.tape, point.differentiated)
    check_linear(prune(without_effects(tape)), point.perturbed)
    saved = [alias(x) for x in point.traced.captured]
    return Partial(_LinearMap(tape, point.arguments, point.result).pull_back, saved)


@public
def vjp(
    fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Sequence[Any] = ()
) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from its cotangent to a cotangent for each of `primals`.

    That function is a pytree of the values that it needs, so it can pass through `jit` and `vmap`.

    >>> import plax
    >>> y, pullback = plax.vjp(lambda a, b: a * b, 2.0, 3.0)
    >>> print(*pullback(1.0))
    3.0 2.0
    """
    _check_no_axes("vjp", reduce_axes)
    point = trace_at("vjp", fun, primals, {}, range(len(primals)), has_aux)
    result, aux, pullback = pull_back_at(point)
    return (result, pullback, aux) if has_aux else (result, pullback)


def _check_no_axes(transform: str, reduce_axes: Sequence[Any]) -> None:
    """Libraries still pass the keyword on, empty, which is all that JAX takes too."""
    if reduce_axes:
        raise ArgumentError(f"{transform}: reduce_axes must be empty.\nSum with lax.psum.")


def _check_scalar(point: Differentiable, transform: str, holomorphic: bool) -> None:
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
    wrt = Argnums.of(transform, fun, argnums, "c" if holomorphic else ANY if allow_int else "fc")
    with_value = transform == "value_and_grad"

    def gradient(*args: Any, **kwargs: Any) -> Any:
        point = wrt.trace(fun, args, kwargs, has_aux)
        _check_scalar(point, transform, holomorphic)
        tape = reverse_mode.value_and_gradient(point.traced.tape, point.perturbed)
        value, aux, arrays = point.run(tape)
        gradients = wrt.shaped(
            point.arguments.unflatten_tangents(
                sharded_like(arrays, chosen(point.primals, point.arguments.inexact))
            )
        )
        if with_value:
            return ((value, aux) if has_aux else value), gradients
        return (gradients, aux) if has_aux else gradients

    return transform_of(fun, gradient, (wrt, has_aux))


@public
def grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[..., Any]:
    """The gradient of the scalar function `fun`, with respect to the arguments at `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)` and the result is `(gradient, aux)`. `holomorphic`
    promises that a complex function is so. `allow_int` gives integer leaves a `float0` gradient.

    >>> import plax
    >>> print(plax.grad(lambda x: x**2 if x > 0 else -x)(3.0))
    6.0
    """
    _check_no_axes("grad", reduce_axes)
    return _gradient("grad", fun, argnums, has_aux, holomorphic, allow_int)


@public
def value_and_grad(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Sequence[Any] = (),
) -> Callable[..., Any]:
    """As `grad`, giving `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    _check_no_axes("value_and_grad", reduce_axes)
    return _gradient("value_and_grad", fun, argnums, has_aux, holomorphic, allow_int)
