"""Loops that end when a condition fails, or when a counter reaches its bound."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.concrete import is_staged, known_value
from plax._core.dispatch import apply, apply_tape
from plax._core.effects import check
from plax._core.promotion import promote
from plax._core.static_arguments import as_int
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.functions import check_callable, name_of, wrapping
from plax._staging.traced import Traced, close, share_captures
from plax._staging.tree_errors import described
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.lax._carry import Carry, enter_carry, run_loop, trace_body
from plax.lax._operands import check_index_dtypes
from plax.lax._scan import scan_from
from txpr.builder import build, current
from txpr.lists import split_list
from txpr.primitive import Values
from txpr.types import BOOL, INTEGER, REAL
from txpr.values import Value

__all__ = ["fori_loop", "while_loop"]


def _trace_condition(fun: Callable[[Any], Any], carry: Carry) -> Traced:
    """Trace the loop's condition `fun`, which must give a boolean scalar for the carry."""
    with Trace(name_of(fun), carry.loop, Kind.REGION) as trace:
        result = fun(carry.enter(trace))
        is_leaf = registry.flatten(result)[1] == registry.flatten(0)[1]
        go = as_array(result, f"{carry.loop}: the condition") if is_leaf else None
        if go is None or go.ndim or go.dtype != BOOL:
            raise (ShapeError if go is None or go.ndim else DTypeError)(
                f"{carry.loop}: the condition must give a bool[], got {described(result)}.\n"
                "Compare, and reduce with .any() or .all()."
            )
        return close(trace, go, may_write=True)


def _step_then_test(body: Traced, condition: Traced, go: Array) -> Traced:
    """The body of the `while` primitive: one step, and then the condition on its result.

    The condition's value, of which `go` is the first, is carried before the user's leaves.
    """
    body, condition = share_captures([body, condition])

    def step(*values: Value) -> Values:
        captured, _, carry = split_list(values, len(body.captured), 1)
        after, written = split_list(current().replay(body.tape, [*captured, *carry]), len(carry))
        now = list(captured)
        for use, x in zip(body.writes, written, strict=True):
            now[use.input] = x
        still, *last = current().replay(condition.tape, [*now, *after])
        return [still, *after, *last]

    types = [x.type for x in (*body.captured, go)]
    return body._replace(tape=build(body.tape.name, [*types, *body.result_types], step))


def _loop(
    cond_fun: Callable[[Any], Any],
    fun: Callable[[Any], Any],
    carry: Carry,
    max_steps: int | None,
    is_checked: bool = True,
) -> Any:
    """The last carry of a `while_loop`. If `is_checked`, needing over `max_steps` is an error."""
    steps_left = max_steps
    while options.disable_jit and steps_left != 0:  # for as long as the condition has a value
        state = carry.structure.unflatten(carry.arrays)
        known = known_value(as_array(cond_fun(state), carry.loop))
        if known is None or known.ndim:
            break
        if not known:
            return state
        carry = carry._replace(arrays=carry.following(fun(state)))
        steps_left = None if steps_left is None else steps_left - 1
    carry, body = trace_body(fun, carry, lambda trace, state: (fun(state), None))
    condition = _trace_condition(cond_fun, carry)
    (go,) = condition.written_back(apply_tape(condition.tape, [*condition.captured, *carry.arrays]))
    step = _step_then_test(body, condition, go)
    go, *final = run_loop("while", step, [go, *carry.arrays], max_steps=steps_left)
    if max_steps is not None and is_checked:
        check(
            apply("not", go),
            f"while_loop: the condition still holds after max_steps={max_steps} steps.\n"
            "Raise max_steps, or make the loop end sooner.",
        )
    return body.outputs.rebuild(final)[0]


def sure_to_end(
    cond_fun: Callable[[Any], Any], fun: Callable[[Any], Any], start: Any, max_steps: int
) -> Any:
    """A `while_loop` that is known to end within `max_steps`.

    It leaves out the check of that, which a TPU or an exported program cannot run.
    """
    return _loop(cond_fun, fun, enter_carry("while_loop", start), max_steps, is_checked=False)


@public
def while_loop(
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    max_steps: int | None = None,
) -> Any:
    """Repeat `value = body_fun(value)` for as long as `cond_fun(value)` holds.

    Unlike Python's `while`, it works under `jit` when the condition depends on traced values: the
    functions are traced, and the loop runs in the compiled program. Under `vmap` it goes on until
    every element is done, and those that are done keep their values. Forward mode always works, and
    reverse mode needs `max_steps`.

    Args:
        cond_fun: A function of the value that returns a boolean scalar. It is tested before each
            step.
        body_fun: A function from the value to the next, which must keep its structure, shapes and
            dtypes.
        init_val: The first value: an array or a pytree. A Python number takes the dtype that
            `body_fun` gives it.
        max_steps: A static bound on the number of steps. Reverse mode keeps room for the values of
            that many. If the condition still holds after them, a `CheckError` is raised. None sets
            no bound.

    Returns:
        The first value for which `cond_fun` is false, which may be `init_val` itself.

    Examples:
        >>> import plax
        >>> from plax import lax
        >>> def euclid(pair):
        ...     a, b = pair
        ...     return b, a % b
        >>> print(lax.while_loop(lambda pair: pair[1] != 0, euclid, (84, 30))[0])
        6

        With a bound, it has a gradient:

        >>> def double_up(x):
        ...     return lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x, max_steps=8)
        >>> print(*plax.value_and_grad(double_up)(1.5))
        12.0 8.0
    """
    check_callable(cond_fun, "while_loop")
    check_callable(body_fun, "while_loop")
    if max_steps is not None and (max_steps := as_int(max_steps, "while_loop: max_steps")) < 0:
        raise ArgumentError(f"while_loop: max_steps cannot be negative, got {max_steps}.")
    return _loop(cond_fun, body_fun, enter_carry("while_loop", init_val), max_steps)


def _static_value(bound: ArrayLike) -> float | None:
    """A bound of a `fori_loop` as a Python number, or None if it is not known while tracing."""
    x = as_array(bound, "fori_loop", INTEGER)
    value = None if is_staged(x) else known_value(x)
    return None if value is None else value.item()


@public
def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Repeat `value = body_fun(i, value)` for each `i` in `range(lower, upper)`.

    If the bounds are known while tracing, this is a `scan`, and every transform works. If one is
    traced by `jit` or mapped by `vmap`, it is a `while_loop`, and has no reverse mode.

    Args:
        lower: The first `i`: a real scalar, usually an integer.
        upper: The bound that `i` stays below. If it is not above `lower`, no step runs.
        body_fun: A function of `i` and the value that returns the next value, with the same
            structure, shapes and dtypes. `i` is traced, so it can index an array but not a Python
            list.
        init_val: The first value: an array or a pytree. A Python number takes the dtype that
            `body_fun` gives it.
        unroll: How many steps XLA sees in one turn of its loop, or True for all. None means 1, and
            more needs bounds that are known.

    Returns:
        The value after the last step.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> print(lax.fori_loop(1, 6, lambda i, product: product * i, 1))
        120

        With a traced bound, one compiled program serves any number of steps:

        >>> x = np.array([3, 1, 4, 1, 5])
        >>> sum_of_first = plax.jit(lambda n: lax.fori_loop(0, n, lambda i, s: s + x[i], 0))
        >>> print(sum_of_first(2), sum_of_first(5))
        4 14
    """
    check_callable(body_fun, "fori_loop")
    check_index_dtypes("fori_loop", "the bounds", (lower, upper))
    first, stop = promote("fori_loop", (lower, upper))
    if first.ndim or stop.ndim or first.type.kind not in REAL:
        raise (ShapeError if first.ndim or stop.ndim else DTypeError)(
            f"fori_loop: the bounds must be real scalars, got {first.type} and {stop.type}."
        )
    value = enter_carry("fori_loop", init_val)
    structure = registry.flatten((0, init_val))[1]
    carry = Carry("fori_loop", structure, ["i", *value.names], [first, *value.arrays])

    def step(state: tuple[Array, Any]) -> tuple[Array, Any]:
        i, before = state
        return i + 1, value.structure.unflatten(value.following(body_fun(i, before)))

    low, high = _static_value(lower), _static_value(upper)
    if low is not None and high is not None:
        scanned = wrapping(body_fun, lambda state, _: (step(state), None))
        steps = max(math.ceil(high - low), 0)
        return scan_from(scanned, carry, None, steps, False, unroll or 1)[0][1]
    if unroll not in (None, False, 1) or unroll is True:
        raise ArgumentError("fori_loop: only a loop whose bounds are not traced can be unrolled.")
    return _loop(lambda state: state[0] < stop, wrapping(body_fun, step), carry, None)[1]
