"""Whole derivatives: `jvp` or `vjp`, mapped over a basis."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.array import Array, from_host
from plax._core.dispatch import apply, apply_tape
from plax._core.promotion import cast
from plax._transforms.autodiff.argnums import Argnums
from plax._transforms.autodiff.differentiable import Differentiable
from plax._transforms.autodiff.grad import jvp_tape
from plax._transforms.autodiff.pullback import pull_back_at, push_forward_at
from plax._transforms.autodiff.tangent_space import TangentSpace
from plax._transforms.jit.jit import transform_of
from plax._transforms.vmap import as_chunk_size, vmap
from plax.errors import DTypeError
from txpr.passes.prune import prune
from txpr.types import ANY, ArrayType, counter_dtype


def _over_basis(
    linear: Callable[[Any], Any], space: TangentSpace, chunk_size: int | None
) -> list[list[Any]]:
    """For each leaf that `linear` gives, its values along the basis of each leaf of `space`."""
    starts = [0, *itertools.accumulate(type.size for type in space.types)]
    counter = counter_dtype(starts[-1])

    def along(index: Array) -> Any:
        # Made from its index, so that the whole basis is never in memory.
        def unit(type: ArrayType, start: int) -> Array:
            indices = apply("iota", shape=(type.size,), axis=0, dtype=counter)
            return apply("reshape", cast(indices == index - start, type.dtype), shape=type.shape)

        return registry.flatten(linear(space.structure.unflatten(map(unit, space.types, starts))))[
            0
        ]

    stacks = vmap(along, chunk_size=chunk_size)(from_host(np.arange(starts[-1], dtype=counter)))
    return [[x[a:b] for a, b in itertools.pairwise(starts)] for x in stacks]


def _check_results(point: Differentiable, transform: str, kinds: str) -> None:
    for type in point.result.types:
        if type.kind not in kinds:
            raise DTypeError(
                f"{transform}: the results of {point.traced.tape.name} must be "
                f"{'complex' if kinds == 'c' else 'real floats'}, got {type}.\n"
                "Return others with has_aux=True. Complex results go with holomorphic=True."
            )


def _jacobian(
    transform: str, fun: Callable[..., Any], argnums: Argnums, has_aux: bool, chunk_size: int | None
) -> Callable[..., Any]:
    chunk_size = as_chunk_size(chunk_size, transform)

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        point = argnums.trace(fun, args, kwargs, has_aux)
        ins, outs = point.arguments, point.result
        if transform == "jacfwd":
            _check_results(point, transform, "c" if argnums.kinds == "c" else "biufc")
            aux, blocks = _by_columns(point, has_aux, chunk_size)
        else:
            _check_results(point, transform, "c" if argnums.kinds == "c" else "f")
            _, aux, pullback = pull_back_at(point)
            blocks = _over_basis(pullback, outs, chunk_size)
            blocks = [[column[i] for column in blocks] for i in range(len(outs.types))]
        rows = [
            argnums.shaped(
                ins.structure.unflatten(
                    block.reshape(out.shape + x.shape)
                    for block, x in zip(row, ins.types, strict=True)
                )
            )
            for row, out in zip(blocks, outs.types, strict=True)
        ]
        result = outs.structure.unflatten(rows)
        return (result, aux) if has_aux else result

    return transform_of(fun, jacobian, (argnums, has_aux, chunk_size))


def _by_columns(
    point: Differentiable, has_aux: bool, chunk_size: int | None
) -> tuple[Any, list[list[Any]]]:
    # `linearize` runs the function just once, but keeps every step of a loop.
    if has_aux or point.traced.tape.has_effects or point.traced.writes:
        _, aux, push_forward = push_forward_at(point)
    else:
        aux, push_forward = None, _by_jvp(point)
    blocks = _over_basis(lambda tangents: push_forward(*tangents), point.arguments, chunk_size)

    def moved(x: Any) -> Any:
        order = (*range(1, x.ndim), 0)
        return apply("transpose", x, permutation=order) if type(x) is Array else x.transpose(order)

    return aux, [list(map(moved, row)) for row in blocks]


def _by_jvp(point: Differentiable) -> Callable[..., Any]:
    count, tape = len(point.traced.tape.outputs), jvp_tape(point)
    tape = prune(tape, tuple(i >= count for i in range(len(tape.outputs))))

    def push_forward(*tangents: Any) -> Any:
        operands = [*point.traced.captured, *point.primals, *registry.flatten(tangents)[0]]
        return point.result.unflatten_tangents(apply_tape(tape, operands))

    return push_forward


@public
def jacfwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The Jacobian of `fun` by forward mode, a column at a time: best where it has few inputs.

    Args:
        fun: A function of pytrees of arrays.
        argnums: The position of the argument to differentiate by, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is not differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and results must then be
            complex; otherwise the arguments must be real.
        chunk_size: How many columns are computed at once, which bounds the memory. None means all.

    Returns:
        A function with the parameters of `fun`. It gives a pytree like the result, of pytrees like
        the arguments. Each leaf has the axes of a result and then those of an argument. With
        `has_aux` it gives `(jacobian, aux)`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.jacfwd(lambda x: x * x[0])(np.array([2.0, 3.0])))
        [[4. 0.]
         [3. 2.]]
    """
    chosen = Argnums.of("jacfwd", fun, argnums, "c" if holomorphic else "f")
    return _jacobian("jacfwd", fun, chosen, has_aux, chunk_size)


@public
def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The Jacobian of `fun` by reverse mode, a row at a time: best where it has few outputs.

    Args:
        fun: A function of pytrees of arrays.
        argnums: The position of the argument to differentiate by, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is not differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and results must then be
            complex; otherwise the results must be real.
        allow_int: Whether an integer leaf is accepted, and gets a derivative of dtype `float0`.
        chunk_size: How many rows are computed at once, which bounds the memory. None means all.

    Returns:
        A function with the parameters of `fun`. It gives a pytree like the result, of pytrees like
        the arguments. Each leaf has the axes of a result and then those of an argument. With
        `has_aux` it gives `(jacobian, aux)`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.jacrev(lambda x: x[:2] * x[2])(np.array([2.0, 3.0, 5.0])))
        [[5. 0. 2.]
         [0. 5. 3.]]
    """
    chosen = Argnums.of("jacrev", fun, argnums, "c" if holomorphic else ANY if allow_int else "fc")
    return _jacobian("jacrev", fun, chosen, has_aux, chunk_size)


@public
def hessian(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The second derivatives of `fun`: `jacfwd` of `jacrev`.

    Args:
        fun: A function of pytrees of arrays.
        argnums: The position of the argument to differentiate by, or a tuple of positions.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is not differentiated.
        holomorphic: A promise that `fun` is holomorphic, with complex arguments and results.
        chunk_size: How many rows and columns are computed at once. None means all.

    Returns:
        A function with the parameters of `fun`. Each leaf that it gives has the axes of a result,
        and then twice those of an argument. With `has_aux` it gives `(hessian, aux)`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.hessian(lambda x: x[0] ** 2 * x[1])(np.array([3.0, 1.0])))
        [[2. 6.]
         [6. 0.]]
    """
    inner = jacrev(fun, argnums, has_aux, holomorphic, chunk_size=chunk_size)
    return jacfwd(inner, argnums, has_aux, holomorphic, chunk_size=chunk_size)
