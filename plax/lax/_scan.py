"""A loop that is traced once, however long it runs."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.coercion import as_int
from plax._core.promotion import promote
from plax._core.trace import Trace
from plax._staging.arguments import enter_leaves
from plax._staging.functions import check_callable, leaf_names
from plax._staging.tree_errors import is_pair
from plax._transforms.mapped_axes import first_axis_size
from plax.errors import ArgumentError
from plax.lax._carry import Carry, enter_carry, run_loop, trace_body
from plax.lax._shapes import concatenate
from plax.tree_util import tree_map

__all__ = ["scan"]


@public
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,  # a hint to JAX, which libraries pass on
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; give the last carry and the `y`s.

    All three may be pytrees. `unroll` is how many steps XLA sees at once, or True for all.

    >>> import plax
    >>> total, sums = plax.lax.scan(lambda c, x: (c + x, c + x), 0, plax.numpy.arange(4))
    >>> print(total, sums)
    6 [0 1 3 6]
    """
    check_callable(f, "scan")
    return scan_from(f, enter_carry("scan", init, xs), xs, length, reverse, unroll)


def scan_from(
    f: Callable[[Any, Any], Any],
    carry: Carry,
    xs: Any,
    length: int | None,
    reverse: bool,
    unroll: int | bool,
) -> tuple[Any, Any]:
    leaves, structure = registry.flatten(xs)
    names = leaf_names([("xs", xs)])
    rows = enter_leaves(leaves, "scan", lambda: names, beside=carry.arrays)
    steps = first_axis_size("scan", rows, names, "length", length)
    at_once = (steps if unroll is True else as_int(unroll, f"{carry.loop}: unroll")) or 1
    if min(steps, at_once) < 0:
        raise ArgumentError(
            f"{carry.loop}: length and unroll cannot be negative, got {length}, {unroll}."
        )

    if options.disable_jit and steps:
        return _in_python(
            f, carry, structure.unflatten(rows), range(steps)[:: -1 if reverse else 1]
        )

    def step(trace: Trace, state: Any) -> tuple[Any, Any]:
        row = [
            trace.argument_like(x, name, x.type.with_shape(x.shape[1:]))
            for x, name in zip(rows, names, strict=True)
        ]
        result = f(state, structure.unflatten(row))
        if not is_pair(result):
            raise ArgumentError(
                f"scan: the function must return a pair (carry, y), got {result!r:.60}.\n"
                "Return (carry, None) if there is nothing to stack."
            )
        return result[0], result[1]

    carry, body = trace_body(f, carry, step)
    params = {"length": steps, "reverse": bool(reverse), "unroll": at_once}
    wide_rows = body.operands([*carry.arrays, *rows])[len(carry.arrays) :]
    results = run_loop("scan", body.tape, body.captured, carry.arrays, wide_rows, **params)
    final, ys = body.outputs.rebuild(results)
    return final, ys


def _in_python(
    f: Callable[[Any, Any], Any], carry: Carry, xs: Any, order: range
) -> tuple[Any, Any]:
    ys = {}
    for i in order:
        state, ys[i] = f(carry.structure.unflatten(carry.arrays), tree_map(itemgetter(i), xs))
        carry = carry._replace(arrays=carry.following(state))

    def stack(*rows: Any) -> Array:
        return concatenate([x[None] for x in promote("scan", rows)], 0)

    return carry.structure.unflatten(carry.arrays), tree_map(stack, *map(ys.get, sorted(ys)))
