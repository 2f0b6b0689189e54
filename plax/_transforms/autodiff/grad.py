"""Derivatives: products with the Jacobian from either side, and gradients."""

from collections.abc import Callable, Sequence
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.array import Array, alias, from_literal
from plax._core.references import Ref, contents, store
from plax._sharding.constraints import sharded_like
from plax._staging.arguments import placeholder
from plax._transforms.autodiff.argnums import Argnums
from plax._transforms.autodiff.differentiable import Differentiable, trace_at
from plax._transforms.autodiff.pullback import Pullback, pull_back_at, pullback_of, push_forward_at
from plax._transforms.jit.jit import transform_of
from plax.errors import ArgumentError, DTypeError, ShapeError
from txpr.lists import chosen
from txpr.passes import jvp as forward_mode
from txpr.passes import reverse as reverse_mode
from txpr.passes.linearity import check_linear, check_linear_in_integers
from txpr.passes.prune import prune, without_effects
from txpr.tape import Tape
from txpr.types import ANY, INTEGER, describe


def jvp_tape(point: Differentiable) -> Tape:
    """The tape that also takes tangents of the arguments, and also gives those of the result."""
    wanted = point.differentiated
    tape, has_tangent = forward_mode.jvp(point.traced.tape, point.perturbed, wanted)
    return prune(tape, (*[True] * len(wanted), *chosen(wanted, has_tangent)))


@public
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """The result of `fun`, and its derivative along one direction: forward mode.

    Args:
        fun: A function of positional pytrees of arrays.
        primals: A tuple with each argument of `fun`: the point at which to differentiate.
        tangents: A tuple like `primals`, with the same shapes and dtypes: the direction. The
            tangent of an integer array is a NumPy array of dtype `float0`.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        `(result, tangent of the result)`, with `aux` as a third item if `has_aux`.

    Examples:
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
    point = point.with_state(backward=False)
    leaves, structure = registry.flatten(tuple(tangents))
    given = structure.unflatten([contents(x) if type(x) is Ref else x for x in leaves])
    directions = point.arguments.flatten_tangents(given, "jvp: tangents")
    result, aux, out_tangents = point.run(jvp_tape(point), *directions)
    for use, dx in zip(point.state, out_tangents[sum(point.result.has_tangent) :], strict=True):
        if type(ref := leaves[use.input - len(point.traced.captured)]) is Ref:
            store(ref, dx)
    tangent = point.result.unflatten_tangents(out_tangents)
    return (result, tangent, aux) if has_aux else (result, tangent)


@public
def linearize(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result of `fun`, and its derivative there as a function of tangents.

    That function gives what `jvp` would. It keeps the values that it needs, and so does not compute
    `fun` again for each direction.

    Args:
        fun: A function of positional pytrees of arrays.
        *primals: Its arguments: the point at which to differentiate.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is not differentiated.

    Returns:
        `(result, derivative)`, with `aux` as a third item if `has_aux`. `derivative` takes a
        tangent for each of `primals`, and gives that of the result.

    Examples:
        >>> import plax
        >>> y, derivative = plax.linearize(lambda x: x**3, 2.0)
        >>> print(y, derivative(1.0), derivative(0.5))
        8.0 12.0 6.0
    """
    point = trace_at("linearize", fun, primals, {}, range(len(primals)), has_aux)
    result, aux, derivative = push_forward_at(point)
    return (result, derivative, aux) if has_aux else (result, derivative)


@public
def linear_transpose(
    fun: Callable[..., Any], *primals: Any, reduce_axes: Sequence[Any] = ()
) -> Pullback:
    """The transpose of a linear function, found without calling it on any values.

    Args:
        fun: A function that is linear in all its arguments. Any other is refused.
        *primals: Floating or complex arguments, of which only the shapes and dtypes count; or
            integers, if the results are too. A `ShapeDtypeStruct` may stand for an array.
        reduce_axes: Must be empty. Sum over a named axis with `lax.psum`.

    Returns:
        A function from a pytree like the result of `fun` to a tuple like `primals`.

    Examples:
        >>> import plax
        >>> print(*plax.linear_transpose(lambda x, y: 2 * x - y, 0.0, 0.0)(1.0))
        2.0 -1.0
    """
    _check_no_axes("linear_transpose", reduce_axes)
    leaves, structure = registry.flatten(primals)
    described = structure.unflatten(map(placeholder, leaves))
    point = trace_at(
        "linear_transpose", fun, described, {}, range(len(primals)), False, is_abstract=True
    )
    types = (*point.arguments.types, *point.result.types)
    of_integers = all(type.kind in INTEGER for type in types)
    if of_integers:
        point = point._replace(
            arguments=point.arguments._replace(of_integers=True),
            result=point.result._replace(of_integers=True),
        )
    elif not all(point.arguments.has_tangent):
        raise DTypeError(
            "linear_transpose: the arguments must be floating, or integers as the results are, got "
            f"{describe(point.arguments.types)} for {describe(point.result.types)}.\n"
            "Close over the others."
        )
    tape = prune(point.traced.tape, point.differentiated)
    check = check_linear_in_integers if of_integers else check_linear
    check(prune(without_effects(tape)), point.perturbed)
    saved = [alias(x) for x in point.traced.captured]
    return pullback_of(tape, point, saved, (False,) * len(point.primals))


@public
def vjp(
    fun: Callable[..., Any], *primals: Any, has_aux: bool = False, reduce_axes: Sequence[Any] = ()
) -> tuple[Any, ...]:
    """The result of `fun`, and its derivative from the result back to the arguments: reverse mode.

    Args:
        fun: A function of positional pytrees of arrays.
        *primals: Its arguments: the point at which to differentiate.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is not differentiated.
        reduce_axes: Must be empty. Sum over a named axis with `lax.psum`.

    Returns:
        `(result, pullback)`, with `aux` as a third item if `has_aux`. `pullback` takes a cotangent
        like the result, and gives a tuple with one for each of `primals`. It is a pytree of the
        values that it keeps, so it can pass through `jit` and `vmap`. Its method `with_refs` adds
        the cotangents to references instead.

    Examples:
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
    """Raise unless `reduce_axes` is empty. The keyword exists because libraries pass it on."""
    if reduce_axes:
        raise ArgumentError(f"{transform}: reduce_axes must be empty.\nSum with lax.psum.")


def _check_scalar(point: Differentiable, transform: str, holomorphic: bool) -> None:
    structure, types = point.result.structure, point.result.types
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


def _value_and_gradient(point: Differentiable) -> tuple[Any, Any, Sequence[Array]]:
    """The result, the auxiliary value, and the gradient of each inexact argument."""
    if not any(use.is_backward for use in point.traced.uses):
        return point.run(reverse_mode.value_and_gradient(point.tape_to_reverse, point.perturbed))
    value, aux, pullback = pull_back_at(point)
    gradients = registry.flatten(pullback(from_literal(value.type, 1)))[0]
    return value, aux, chosen(gradients, point.arguments.has_tangent)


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
        value, aux, arrays = _value_and_gradient(point)
        gradients = wrt.shaped(
            point.arguments.unflatten_tangents(
                sharded_like(arrays, chosen(point.primals, point.arguments.has_tangent))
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
    """The gradient of a function that returns one scalar.

    Outside `jit`, `fun` may branch and loop on its values in plain Python. If `fun` is jitted, so
    is its gradient.

    Args:
        fun: A function that returns a real floating scalar.
        argnums: The position of the argument to differentiate by, or a tuple of positions. Each
            such argument is a pytree of floating or complex arrays.
        has_aux: Whether `fun` returns a pair `(scalar, aux)`, of which `aux` is not differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and its result must then be
            complex.
        allow_int: Whether an integer leaf is accepted, and gets a gradient of dtype `float0`.
        reduce_axes: Must be empty. Sum over a named axis with `lax.psum`.

    Returns:
        A function with the parameters of `fun`. It gives a gradient with the structure, shapes and
        dtypes of the argument; or a tuple of them, if `argnums` is one. With `has_aux` it gives
        `(gradient, aux)`.

    Examples:
        >>> import plax
        >>> print(plax.grad(lambda x: x**2 if x > 0 else -x)(3.0))
        6.0
        >>> loss = lambda params, x: (params["w"] * x - 1) ** 2
        >>> print(plax.grad(loss)({"w": 2.0}, 3.0)["w"])
        30.0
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
    """A function that returns one scalar, together with its gradient, for the cost of `grad`.

    Args:
        fun: A function that returns a real floating scalar.
        argnums: The position of the argument to differentiate by, or a tuple of positions. Each
            such argument is a pytree of floating or complex arrays.
        has_aux: Whether `fun` returns a pair `(scalar, aux)`, of which `aux` is not differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and its result must then be
            complex.
        allow_int: Whether an integer leaf is accepted, and gets a gradient of dtype `float0`.
        reduce_axes: Must be empty. Sum over a named axis with `lax.psum`.

    Returns:
        A function with the parameters of `fun` that gives `(value, gradient)`, or with `has_aux`
        `((value, aux), gradient)`. The gradient is that of `grad`.

    Examples:
        >>> import plax
        >>> print(*plax.value_and_grad(lambda x: x**2)(3.0))
        9.0 6.0
    """
    _check_no_axes("value_and_grad", reduce_axes)
    return _gradient("value_and_grad", fun, argnums, has_aux, holomorphic, allow_int)
