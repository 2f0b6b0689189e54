"""Solvers that are differentiated by the equation that they solve, not by their steps."""

from collections.abc import Callable
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply_all
from plax._core.promotion import adopt
from plax._staging.functions import check_callable, leaf_names, wrapping
from plax._staging.traced import share_captures
from plax._staging.tree_errors import described, difference, is_pair
from plax._transforms.autodiff.grad import jvp, linear_transpose, linearize
from plax._transforms.custom.closures import trace_closed
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ArgumentError, DTypeError
from plax.lax._elementwise import neg, stop_gradient
from plax.tree_util import tree_map
from txpr.errors import mismatch

__all__ = ["custom_linear_solve", "custom_root"]


def _arrays(tree: Any, name: str) -> Any:
    leaves, structure = registry.flatten(tree)
    arrays = as_arrays(leaves, name)
    if not all(x.type.is_inexact for x in arrays):
        raise DTypeError(f"{name} must be floating, got {described(structure.unflatten(arrays))}.")
    return structure.unflatten(arrays)


def _like(
    model: Any, name: str, fun: Callable[..., Any], has_aux: bool = False
) -> Callable[..., Any]:
    """`fun`, checked to return the types of `model`, and then anything if it `has_aux`."""
    check_callable(fun, name)
    arrays, structure = registry.flatten(model)

    def checked(*args: Any) -> Any:
        whole = fun(*args)
        if has_aux and not is_pair(whole):
            raise ArgumentError(f"{name} must return (solution, aux), got {described(whole)}.")
        result = whole[0] if has_aux else whole
        leaves, returned = registry.flatten(result)
        if returned != structure:
            path, wanted, got = difference("result", model, result)
            raise ArgumentError(f"{name} must return {wanted} as {path}, got {got}.")
        leaves = [adopt(leaf, x.dtype, name) for leaf, x in zip(leaves, arrays, strict=True)]
        for x, y, path in zip(arrays, leaves, leaf_names([("result", model)]), strict=True):
            if x.type is not y.type:
                error = mismatch(x.shape, y.shape)
                raise error(f"{name} must return {x.type} as {path}, got {y.type}.")
        result = structure.unflatten(leaves)
        return (result, whole[1]) if has_aux else result

    return wrapping(fun, checked)


@public
def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    transpose_solve: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The `x` for which `matvec(x) == b`, found by `solve(matvec, b)`, which is not differentiated.

    Reverse mode needs `transpose_solve(vecmat, b)`, unless the matrix is `symmetric`. With
    `has_aux`, the solvers and the result are `(x, aux)`.
    """
    name = "custom_linear_solve"
    b = _arrays(b, f"{name}: b")
    product = _like(b, f"{name}: matvec", matvec)

    def vecmat(y: Any) -> Any:
        return product(y) if symmetric else linear_transpose(product, b)(y)[0]

    functions = [product, lambda y: _like(b, f"{name}: solve", solve, has_aux)(product, y)]
    if other := transpose_solve or (solve if symmetric else None):
        functions.append(lambda y: _like(b, f"{name}: transpose_solve", other, has_aux)(vecmat, y))
    traced = [trace_closed(name, function, b).traced for function in functions]
    shared, tapes = share_captures(traced)
    operands = [*shared, *registry.flatten(b)[0]]
    results = apply_all("linear_solve", operands, tuple(tapes), {"shared": len(shared)})
    return traced[1].outputs.rebuild(results)


@public
def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    tangent_solve: Callable[[Callable[[Any], Any], Any], Any],
    has_aux: bool = False,
) -> Any:
    """The `x` for which `f(x) == 0`, found by `solve(f, initial_guess)`.

    Its derivative by what `f` closes over comes from the implicit function theorem, for which
    `tangent_solve(g, y)` must give the `x` with `g(x) == y` for a linear `g`.

    >>> import plax
    >>> def newton(f, x):
    ...     return plax.lax.fori_loop(0, 9, lambda _, x: x - f(x) / plax.grad(f)(x), x)
    >>> def root(a):
    ...     return plax.lax.custom_root(lambda x: x * x - a, 1.0, newton, lambda g, y: y / g(1.0))
    >>> print(*plax.value_and_grad(root)(4.0))
    2.0 0.25
    """
    name = "custom_root"
    guess = _arrays(initial_guess, f"{name}: initial_guess")
    checked = _like(guess, f"{name}: f", f)
    equation = trace_closed(name, checked, guess)
    solver = trace_closed(
        name, lambda x: _like(guess, f"{name}: solve", solve, has_aux)(checked, x), guess
    )
    found = solver(stop_gradient(solver.captured), stop_gradient(guess))

    @custom_jvp
    def root(x: Any, values: list[Array]) -> Any:
        return x

    @root.defjvp
    def root_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
        x, values = root(*primals), primals[1]
        by_values = jvp(lambda v: equation(v, x), (values,), (tangents[1],))[1]
        by_root = linearize(lambda y: equation(values, y), x)[1]
        step = _like(guess, f"{name}: tangent_solve", tangent_solve)(by_root, by_values)
        return x, tree_map(neg, step)

    solution = root(found[0] if has_aux else found, equation.captured)
    return (solution, found[1]) if has_aux else solution
