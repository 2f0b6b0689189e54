"""A loop that is traced once, however long it runs."""

from collections.abc import Callable, Sequence
from typing import Any

from lowering.runtime.pytrees import registry
from plax._array import Array
from plax._boundary import public
from plax._dispatch import apply_all
from plax._entry import as_int
from plax._promotion import adopt, cast, check_narrowing, result_dtype
from plax._tracing import Trace
from plax._transforms.arguments import (
    check_callable,
    enter_leaves,
    first_axis_size,
    leaf_names,
    name_of,
)
from plax._transforms.traced import close
from plax.errors import ArgumentError, DTypeError, ShapeError
from txpr.lists import cut

__all__ = ["scan"]


def _next_carry(result: Any, structure: Any, carry: Sequence[Array]) -> list[Array]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError(
            f"scan: the function must return a pair (carry, y), got {result!r:.60}.\n"
            "Return (carry, None) if there is nothing to stack."
        )
    leaves, returned = registry.flatten(result[0])
    if returned != structure:
        raise ArgumentError(
            f"scan: the carry must keep its structure, but {structure} becomes {returned}."
        )
    return [adopt(leaf, x.dtype, "scan: the carry") for leaf, x in zip(leaves, carry, strict=True)]


def _strengthened(start: Array, after: Array, name: str) -> Array:
    """The initial carry in the dtype that a step gives it, which only a weak one may change to."""
    if start._type is after._type:
        return start
    if start._weak and start.shape == after.shape:
        dtype, weak = result_dtype("scan", (start, after))
        if dtype != start.dtype:
            check_narrowing(start, dtype)
            return cast(start, dtype, weak)
    raise (DTypeError if start.shape == after.shape else ShapeError)(
        f"scan: the carry must keep its type, but {name} is {start._type} "
        f"and becomes {after._type}.\n"
        "Start it with the shape and dtype that the function returns."
    )


@public
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; give the last carry and the `y`s.

    All three may be pytrees. `unroll` is how many steps XLA sees at once, or True for all.

    >>> import plax
    >>> total, sums = plax.lax.scan(lambda c, x: (c + x, c + x), 0, plax.numpy.arange(4))
    >>> print(total, sums)
    6 [0 1 3 6]
    """
    check_callable(f, "scan")
    leaves, structure = registry.flatten((init, xs))
    carry_structure = structure.children()[0]
    count = carry_structure.num_leaves
    names = leaf_names([("carry", init), ("xs", xs)])
    carry, rows = cut(enter_leaves(leaves, "scan", lambda: names), count)
    steps = first_axis_size("scan", rows, names[count:], "length", length)
    at_once = (steps if unroll is True else as_int(unroll, "scan: unroll")) or 1
    if min(steps, at_once) < 0:
        raise ArgumentError(f"scan: length and unroll cannot be negative, got {length}, {unroll}.")

    while True:
        with Trace(name_of(f), "scan", stages=True) as trace:
            types = [*(x._type for x in carry), *(x._type.with_shape(x.shape[1:]) for x in rows)]
            inputs = zip(types, (x._weak for x in (*carry, *rows)), names, strict=True)
            result = f(*structure.unflatten([trace.argument(*entry) for entry in inputs]))
            after = _next_carry(result, carry_structure, carry)
            traced = close(trace, (carry_structure.unflatten(after), result[1]))
        if all(x._type is y._type for x, y in zip(carry, after, strict=True)):
            break
        # A Python number takes its dtype from the first step, and may pass it on in the next.
        carry = tuple(map(_strengthened, carry, after, names))

    params = {
        "length": steps,
        "shared": len(traced.captured),
        "carried": count,
        "reverse": bool(reverse),
        "unroll": at_once,
    }
    results = apply_all("scan", [*traced.captured, *carry, *rows], (traced.tape,), params)
    weak = [x._weak and y._weak for x, y in zip(carry, after, strict=True)]
    outputs = traced.outputs._replace(weak=(*weak, *traced.outputs.weak[count:]))
    final, ys = outputs.rebuild(results)
    return final, ys
