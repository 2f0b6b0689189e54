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


def _inexact_arrays(tree: Any, name: str) -> Any:
    leaves, structure = registry.flatten(tree)
    arrays = as_arrays(leaves, name)
    if not all(x.type.is_inexact for x in arrays):
        raise DTypeError(f"{name} must be floating, got {described(structure.unflatten(arrays))}.")
    return structure.unflatten(arrays)


def _returning_like(
    model: Any, name: str, fun: Callable[..., Any], has_aux: bool = False
) -> Callable[..., Any]:
    """`fun`, checked to return the types of `model`, as the first of a pair if `has_aux`."""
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
            if x.type.plain is not y.type.plain:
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
    """Solve `matvec(x) == b` with your own solver, differentiating the equation instead of it.

    A derivative, by `b` or by what `matvec` closes over, is one more solve with the same matrix or
    its transpose. So the solver may use a `while_loop`, and none of its steps are stored.

    Args:
        matvec: A linear, invertible function from a pytree like `b` to another. It must be
            differentiable.
        b: The right-hand side: a pytree of floating or complex arrays.
        solve: A function `solve(matvec, b)` that returns the solution, with the types of `b`.
        transpose_solve: A function `transpose_solve(vecmat, b)` that solves the transposed system,
            whose linear function it is given. Reverse mode needs it, unless `symmetric`.
        symmetric: A promise that the matrix is its own transpose, so that `solve` serves for both.
        has_aux: Whether the solvers return a pair `(x, aux)`.

    Returns:
        The solution, a pytree like `b`, or with `has_aux` the pair `(x, aux)`.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> ones = np.ones(2)
        >>> def total(diagonal):
        ...     def solve(matvec, b):
        ...         return b / matvec(ones)
        ...     x = lax.custom_linear_solve(lambda x: diagonal * x, ones, solve, symmetric=True)
        ...     return x.sum()
        >>> print(*plax.value_and_grad(total)(np.array([1.0, 2.0])))
        1.5 [-1.   -0.25]
    """
    name = "custom_linear_solve"
    b = _inexact_arrays(b, f"{name}: b")
    product = _returning_like(b, f"{name}: matvec", matvec)

    def vecmat(y: Any) -> Any:
        return product(y) if symmetric else linear_transpose(product, b)(y)[0]

    functions = [
        product,
        lambda y: _returning_like(b, f"{name}: solve", solve, has_aux)(product, y),
    ]
    if other := transpose_solve or (solve if symmetric else None):
        functions.append(
            lambda y: _returning_like(b, f"{name}: transpose_solve", other, has_aux)(vecmat, y)
        )
    traced = [trace_closed(name, function, b).traced for function in functions]
    traced = share_captures(traced)
    shared, tapes = traced[0].captured, [function.tape for function in traced]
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
    """Solve `f(x) == 0` with your own solver, differentiating the equation instead of it.

    The derivative by what `f` closes over comes from the implicit function theorem, which assumes
    that the solver has found a root. That by `initial_guess` is zero.

    Args:
        f: A differentiable function from a pytree like `initial_guess` to another.
        initial_guess: Where the solver starts: a pytree of floating or complex arrays.
        solve: A function `solve(f, initial_guess)` that returns the root.
        tangent_solve: A function `tangent_solve(g, y)` that returns the `x` with `g(x) == y`, where
            `g` is `f` linearised at the root. For a scalar, `y / g(1.0)` does it.
        has_aux: Whether `solve` returns a pair `(x, aux)`.

    Returns:
        The root, a pytree like `initial_guess`, or with `has_aux` the pair `(x, aux)`.

    Examples:
        >>> import plax
        >>> from plax import lax
        >>> def newton(f, x):
        ...     return lax.fori_loop(0, 9, lambda _, x: x - f(x) / plax.grad(f)(x), x)
        >>> def root(a):
        ...     return lax.custom_root(lambda x: x * x - a, 1.0, newton, lambda g, y: y / g(1.0))
        >>> print(*plax.value_and_grad(root)(4.0))
        2.0 0.25
    """
    name = "custom_root"
    guess = _inexact_arrays(initial_guess, f"{name}: initial_guess")
    checked = _returning_like(guess, f"{name}: f", f)
    equation = trace_closed(name, checked, guess)
    solver = trace_closed(
        name, lambda x: _returning_like(guess, f"{name}: solve", solve, has_aux)(checked, x), guess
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
        step = _returning_like(guess, f"{name}: tangent_solve", tangent_solve)(by_root, by_values)
        return x, tree_map(neg, step)

    solution = root(found[0] if has_aux else found, equation.captured)
    return (solution, found[1]) if has_aux else solution
