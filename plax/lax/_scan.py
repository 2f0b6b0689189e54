"""Loops along the first axis of arrays, whose body is traced once however long they run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.concrete import value_of
from plax._core.promotion import promote
from plax._core.references import Ref
from plax._core.static_arguments import as_int
from plax._core.trace import Trace
from plax._staging.arguments import enter_leaves
from plax._staging.float0 import bool_as_float0, float0_as_bool
from plax._staging.functions import check_callable, leaf_names, wrapping
from plax._staging.references import are_references, sliced_argument
from plax._staging.traced import is_float0
from plax._staging.tree_errors import is_pair
from plax._transforms.mapped_axes import first_axis_size
from plax._transforms.vmap import vmap
from plax.errors import ArgumentError, ShardingTypeError
from plax.lax._carry import Carry, enter_carry, run_loop, trace_body
from plax.lax._shapes import concatenate
from plax.tree_util import tree_map
from txpr.lists import chosen, merge, others
from txpr.mesh import size_of

__all__ = ["map", "scan"]


@public
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Any, Any]:
    """Loop over the first axis of `xs`, carrying a state and stacking an output from each step.

    It computes what this Python does, for pytrees too:

        carry, ys = init, []
        for x in xs:
            carry, y = f(carry, x)
            ys.append(y)
        return carry, np.stack(ys)

    But `f` is traced and compiled once, not once for each step, so a long loop compiles as quickly
    as a short one. It sees traced values, and its Python side effects happen only while it is
    traced. Every transform works; reverse mode stores values from each step, and fewer if `f` is a
    `plax.checkpoint`.

    Args:
        f: A function `f(carry, x)` that returns a pair `(carry, y)`. The carry must keep its
            structure, shapes and dtypes. `y` is any pytree, or None if there is nothing to stack.
        init: The first carry: an array or a pytree. A Python number takes the dtype that `f` gives
            it.
        xs: An array, or a pytree of arrays whose first axes have one size. With None, `f` gets None
            at each step, and `length` is needed.
        length: The number of steps, static under `jit`. If there are `xs`, it must agree with them.
        reverse: Whether to go from the last slice to the first. Each `y` still stands at the index
            of its `x`.
        unroll: How many steps XLA sees in one turn of its loop, or True for all. More can run
            faster, and take longer to compile.
        _split_transpose: Ignored. It is a hint to JAX, which libraries pass on.

    Returns:
        `(carry, ys)`: the last carry, and a pytree like `y` in which each array has a new first
        axis for the steps.

    Examples:
        >>> from plax import lax, numpy as np
        >>> total, sums = lax.scan(lambda c, x: (c + x, c + x), 0, np.arange(4))
        >>> print(total, sums)
        6 [0 1 3 6]

        A pair as the carry, and no `xs`:

        >>> def fibonacci(pair, _):
        ...     a, b = pair
        ...     return (b, a + b), a
        >>> print(lax.scan(fibonacci, (0, 1), length=8)[1])
        [ 0  1  1  2  3  5  8 13]
    """
    check_callable(f, "scan")
    return scan_from(f, enter_carry("scan", init, xs), xs, length, reverse, unroll)


@public
def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Apply `f` to each slice along the first axis of `xs` in a loop, and stack the results.

    It gives what `vmap(f)(xs)` does, but holds the intermediates of only one slice or batch at a
    time.

    Args:
        f: A function of one slice, which returns any pytree of arrays.
        xs: An array, or a pytree of arrays whose first axes have one size.
        batch_size: How many slices each step takes together, through `vmap`. It need not divide
            their number. None takes one at a time, and 0 takes all at once.

    Returns:
        A pytree like the result of `f`, in which each array has a new first axis for the slices.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.map(np.sum, np.arange(6).reshape(3, 2), batch_size=2))
        [1 5 9]
    """
    check_callable(f, "map")
    if batch_size is None:
        return scan(wrapping(f, lambda _, x: (None, f(x))), None, xs)[1]
    return vmap(f, chunk_size=batch_size or None)(xs)


def scan_from(
    f: Callable[[Any, Any], Any],
    carry: Carry,
    xs: Any,
    length: int | None,
    reverse: bool,
    unroll: int | bool,
) -> tuple[Any, Any]:
    """`scan`, from a `Carry` that is already made, whose `loop` is the name that errors give."""
    given, structure = registry.flatten(xs)
    leaves = float0_as_bool(given)
    names = leaf_names([("xs", xs)])
    is_ref = are_references(leaves, "scan", lambda: names)
    refs, row_names = chosen(leaves, is_ref), others(names, is_ref)
    rows = enter_leaves(others(leaves, is_ref), "scan", lambda: row_names, beside=carry.arrays)
    leaves = merge(is_ref, refs, rows)
    steps = first_axis_size("scan", [x.type for x in leaves], names, "length", length)
    if isinstance(unroll, Array):
        unroll = value_of(
            unroll, f"{carry.loop}: unroll", remedy="Give a Python int or bool"
        ).item()
    at_once = (steps if unroll is True else as_int(unroll, f"{carry.loop}: unroll")) or 1
    if min(steps, at_once) < 0:
        raise ArgumentError(
            f"{carry.loop}: length and unroll cannot be negative, got {length}, {unroll}."
        )

    for x, name in zip(leaves, names, strict=True) if options.checks_shardings else ():
        if size_of(x.type.dims[0]) > 1:
            raise ShardingTypeError(
                f"scan: goes along the first dimension of {name}, which is sharded: {x.type}.\n"
                "Use plax.reshard on it, or vmap, which keeps each slice on its device."
            )
    if options.disable_jit and steps:
        order = range(steps)[::-1] if reverse else range(steps)
        return _in_python(f, carry, structure.unflatten(bool_as_float0(leaves, given)), order)

    def step(trace: Trace, state: Any) -> tuple[Any, Any]:
        row = [
            sliced_argument(trace, x, name, x.type.row)
            for x, name in zip(leaves, names, strict=True)
        ]
        result = f(state, structure.unflatten(bool_as_float0(row, given)))
        if not is_pair(result):
            raise ArgumentError(
                f"scan: the function must return a pair (carry, y), got {result!r:.60}.\n"
                "Return (carry, None) if there is nothing to stack."
            )
        return result[0], result[1]

    carry, body = trace_body(f, carry, step)
    params = {"length": steps, "reverse": bool(reverse), "unroll": at_once}
    wide_rows = body.operands([*carry.arrays, *rows])[len(carry.arrays) :]
    results = run_loop("scan", body, carry.arrays, wide_rows, **params)
    empty = {i: np.zeros((steps, *y.shape), y.dtype) for i, y in body.outputs.untraced.items()}
    final, ys = body.outputs._replace(untraced=empty).rebuild(results)
    return final, ys


def _in_python(
    f: Callable[[Any, Any], Any], carry: Carry, xs: Any, order: range
) -> tuple[Any, Any]:
    """`scan` as a Python loop over the indices in `order`, for `disable_jit`."""
    ys = {}
    for i in order:
        row = tree_map(lambda x, i=i: x.at[i] if type(x) is Ref else x[i], xs)
        state, ys[i] = f(carry.structure.unflatten(carry.arrays), row)
        carry = carry._replace(arrays=carry.following(state))

    def stack(*rows: Any) -> Any:
        if is_float0(rows[0]):
            return np.stack(rows)
        return concatenate([x[None] for x in promote("scan", rows)], 0)

    return carry.structure.unflatten(carry.arrays), tree_map(stack, *(ys[i] for i in sorted(ys)))
