"""Mapping a function of small arrays over larger ones, with `vmap` in the place of a loop."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from plax import lax
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.promotion import common_shape
from plax._core.static_arguments import as_axis, as_ints
from plax._transforms.vmap import vmap
from plax.errors import ArgumentError, ShapeError
from plax.numpy._creation import asarray
from plax.numpy._shapes import expand_dims, with_rank
from txpr.types import Shape

__all__ = ["apply_along_axis", "apply_over_axes", "vectorize"]

# The names of the core axes of one argument or result: the last ones, which the function sees.
_Core = tuple[str, ...]

_GROUP = r"\((?:\w+(?:,\w+)*)?\)"
_GROUPS = f"{_GROUP}(?:,{_GROUP})*"


def _parse(signature: str) -> list[list[_Core]]:
    """The core axes of each argument, and those of each result."""
    text = signature.replace(" ", "")
    if not re.fullmatch(f"{_GROUPS}->{_GROUPS}", text):
        raise ArgumentError(
            f"vectorize: cannot read {signature!r}.\nWrite one like '(m,n),(n)->(m)'."
        )
    return [
        [tuple(re.findall(r"\w+", group)) for group in re.findall(_GROUP, side)]
        for side in text.split("->")
    ]


def _outer_shape(x: Array, core: _Core, sizes: dict[str, int]) -> Shape:
    """The shape before the core axes, whose sizes must agree with `sizes` and are added to it."""
    outer = x.ndim - len(core)
    pairs = zip(core, x.shape[outer:], strict=False)
    if outer < 0 or any(sizes.setdefault(name, size) != size for name, size in pairs):
        known = "".join(
            f", {name} = {sizes[name]}" for name in dict.fromkeys(core) if name in sizes
        )
        raise ShapeError(f"vectorize: {x.type} does not end in the axes ({','.join(core)}){known}.")
    return x.shape[:outer]


def _checked(results: Any, cores: Sequence[_Core], sizes: dict[str, int]) -> Any:
    """`results`, once their shapes are known to be those that the signature gives them."""
    parts = results if isinstance(results, tuple) else (results,)
    if len(parts) != len(cores):
        raise ShapeError(f"vectorize: the signature has {len(cores)} results, got {len(parts)}.")
    for x, core in zip(as_arrays(parts, "vectorize"), cores, strict=True):
        if _outer_shape(x, core, sizes):
            raise ShapeError(
                f"vectorize: the result {x.type} has more axes than ({','.join(core)})."
            )
    return results


def _mapped(function: Callable[..., Any], arrays: Sequence[Array], outers: Sequence[Shape]) -> Any:
    """Map over the outer axes. An array is left unmapped along those on which it broadcasts."""
    shape = common_shape("vectorize", outers)
    operands, maps = [], []
    for x, outer in zip(arrays, outers, strict=True):
        is_mapped = [False] * (len(shape) - len(outer))
        is_mapped += [own == size for own, size in zip(outer, shape[len(is_mapped) :], strict=True)]
        thin = [axis for axis, flag in enumerate(is_mapped) if not flag]
        operands.append(lax.squeeze(with_rank(x, x.ndim + len(shape) - len(outer)), thin))
        maps.append(is_mapped)
    for flags in reversed(list(zip(*maps, strict=True))):
        function = vmap(function, tuple(0 if flag else None for flag in flags))
    return function(*operands)


@public
def vectorize(
    pyfunc: Callable[..., Any],
    *,
    excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
) -> Callable[..., Any]:
    """Turn a function of scalars, or of small arrays, into one that broadcasts over larger ones.

    It uses `vmap`, so the function is called once with traced values, not once for each element.

    Args:
        pyfunc: A function that plax can trace.
        excluded: The positions of arguments to pass on as they are. Keyword arguments and None
            always are.
        signature: The last axes of each argument and result that `pyfunc` handles itself, such as
            "(m,n),(n)->(m)". Axes with the same name must have one size. By default it takes
            scalars.

    Returns:
        A function that broadcasts the other, leading axes of its arguments together, and gives
        results with those axes in front.

    Examples:
        >>> import plax.numpy as np
        >>> cross_2d = np.vectorize(lambda u, v: u[0] * v[1] - u[1] * v[0], signature="(n),(n)->()")
        >>> cross_2d(np.array([[1, 0], [0, 1], [2, 2]]), np.array([0, 1]))
        Array([1, 0, 2], dtype=int32)
    """
    if not all(isinstance(x, str) or (isinstance(x, int) and x >= 0) for x in excluded):
        raise ArgumentError(
            f"vectorize: excluded takes positions from 0 and names, got {excluded}."
        )
    inputs, outputs = (None, None) if signature is None else _parse(signature)

    @public
    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        included = [i for i in range(len(args)) if i not in excluded]
        cores = [()] * len(included) if inputs is None else inputs
        if len(cores) != len(included):
            raise ArgumentError(
                f"vectorize: {signature!r} has {len(cores)} arguments, got {len(included)}."
            )
        core_at = {
            i: core for i, core in zip(included, cores, strict=True) if args[i] is not None or core
        }
        operands = [asarray(args[i]) if type(args[i]) is list else args[i] for i in core_at]
        arrays, sizes = as_arrays(operands, "vectorize"), dict[str, int]()
        outers = [_outer_shape(*pair, sizes) for pair in zip(arrays, core_at.values(), strict=True)]

        def on_cores(*parts: Array) -> Any:
            given = dict(zip(core_at, parts, strict=True))
            results = pyfunc(*(given.get(i, arg) for i, arg in enumerate(args)), **kwargs)
            return results if outputs is None else _checked(results, outputs, sizes)

        return _mapped(on_cores, arrays, outers)

    return vectorized


@public
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Any:
    """Apply a function to each vector that lies along an axis. It is mapped with `vmap`.

    Args:
        func1d: A traceable function of a vector.
        axis: The axis along which the vectors lie.
        arr: The array to take them from.
        *args, **kwargs: Further arguments of `func1d`, the same for every vector.

    Returns:
        The results, in the shape of `arr` with the axes of one result in place of `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> np.apply_along_axis(lambda v: v[-1] - v[0], 1, np.array([[1, 2, 4], [0, 5, 9]]))
        Array([3, 9], dtype=int32)
    """
    x = as_array(arr, "apply_along_axis")
    axis = as_axis(axis, x.ndim, "apply_along_axis")

    def mapped(part: Array, before: int) -> Any:
        if before:
            return vmap(lambda inner: mapped(inner, before - 1))(part)
        if part.ndim > 1:
            return vmap(lambda inner: mapped(inner, 0), -1, -1)(part)
        return func1d(part, *args, **kwargs)

    return mapped(x, axis)


@public
def apply_over_axes(func: Callable[..., Array], a: ArrayLike, axes: int | Sequence[int]) -> Array:
    """Apply a function such as `sum` over several axes, one after another.

    Args:
        func: A function called as `func(a, axis)`. It may keep that axis or drop it.
        a: The array to start from.
        axes: The axes, in the order in which to apply it.

    Returns:
        An array with as many axes as `a`. Each axis that `func` drops is put back with size 1.
    """
    x = as_array(a, "apply_over_axes")
    for axis in as_ints(axes, "apply_over_axes"):
        result = as_array(func(x, as_axis(axis, x.ndim, "apply_over_axes")), "apply_over_axes")
        if x.ndim - result.ndim not in (0, 1):
            raise ShapeError(
                f"apply_over_axes: the function may drop one axis of {x.type}, "
                f"but gives {result.type}."
            )
        x = result if result.ndim == x.ndim else expand_dims(result, axis)
    return x
