"""Loops that stop when a condition says so."""

import math
from collections.abc import Callable
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_int
from plax._core.concrete import is_staged, known_value
from plax._core.dispatch import apply, apply_tape
from plax._core.effects import check
from plax._core.promotion import promote
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.functions import check_callable, name_of, wrapping
from plax._staging.traced import Traced, close
from plax._staging.tree_errors import described
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.lax._carry import Carry, enter_carry, run_loop, trace_body
from plax.lax._scan import scan_from
from txpr.builder import build, current
from txpr.lists import split_list
from txpr.primitive import Values
from txpr.tape import Tape
from txpr.types import BOOL, INTEGER, REAL
from txpr.values import Value

__all__ = ["fori_loop", "while_loop"]


def _trace_condition(fun: Callable[[Any], Any], carry: Carry) -> Traced:
    with Trace(name_of(fun), carry.loop, Kind.REGION) as trace:
        result = fun(carry.enter(trace))
        is_leaf = registry.flatten(result)[1] == registry.flatten(0)[1]
        go = as_array(result, f"{carry.loop}: the condition") if is_leaf else None
        if go is None or go.ndim or go.dtype != BOOL:
            raise (ShapeError if go is None or go.ndim else DTypeError)(
                f"{carry.loop}: the condition must give a bool[], got {described(result)}.\n"
                "Compare, and reduce with .any() or .all()."
            )
        return close(trace, go)


def _step_then_test(body: Traced, condition: Traced, go: Array) -> Tape:
    counts = len(body.captured), len(condition.captured), 1

    def step(*values: Value) -> Values:
        for_body, for_condition, _, carry = split_list(values, *counts)
        after = current().replay(body.tape, [*for_body, *carry])
        return [*current().replay(condition.tape, [*for_condition, *after]), *after]

    types = [x.type for x in (*body.captured, *condition.captured, go)]
    return build(body.tape.name, [*types, *body.tape.output_types], step)


def _loop(
    goes_on: Callable[[Any], Any],
    fun: Callable[[Any], Any],
    carry: Carry,
    max_steps: int | None,
    is_checked: bool = True,
) -> Any:
    left = max_steps
    while options.disable_jit and left != 0:  # for as long as the condition has a value
        state = carry.structure.unflatten(carry.arrays)
        known = known_value(as_array(goes_on(state), carry.loop))
        if known is None or known.ndim:
            break
        if not known:
            return state
        carry, left = carry._replace(arrays=carry.following(fun(state))), left and left - 1
    carry, body = trace_body(fun, carry, lambda trace, state: (fun(state), None))
    condition = _trace_condition(goes_on, carry)
    (go,) = apply_tape(condition.tape, [*condition.captured, *carry.arrays])
    shared = [*body.captured, *condition.captured]
    tape = _step_then_test(body, condition, go)
    go, *final = run_loop("while", tape, shared, [go, *carry.arrays], max_steps=left)
    if max_steps is not None and is_checked:
        check(
            apply("not", go),
            f"while_loop: the condition still holds after max_steps={max_steps} steps.\n"
            "Raise max_steps, or make the loop end sooner.",
        )
    return body.outputs.rebuild(final)[0]


def sure_to_end(
    goes_on: Callable[[Any], Any], fun: Callable[[Any], Any], start: Any, max_steps: int
) -> Any:
    """A bounded `while_loop` without its check, which a TPU or an exported program cannot run."""
    return _loop(goes_on, fun, enter_carry("while_loop", start), max_steps, is_checked=False)


@public
def while_loop(
    cond_fun: Callable[[Any], Any],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    max_steps: int | None = None,
) -> Any:
    """Run `value = body_fun(value)` while `cond_fun(value)`, from the pytree `init_val`.

    Reverse mode needs `max_steps`, and keeps values for that many. Needing more is an error.

    >>> import plax
    >>> def double_up(x):
    ...     return plax.lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x, max_steps=8)
    >>> print(*plax.value_and_grad(double_up)(1.5))
    12.0 8.0
    """
    check_callable(cond_fun, "while_loop")
    check_callable(body_fun, "while_loop")
    if max_steps is not None and (max_steps := as_int(max_steps, "while_loop: max_steps")) < 0:
        raise ArgumentError(f"while_loop: max_steps cannot be negative, got {max_steps}.")
    return _loop(cond_fun, body_fun, enter_carry("while_loop", init_val), max_steps)


def _known(bound: ArrayLike) -> Any:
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
    """Run `value = body_fun(i, value)` for `i` in `range(lower, upper)`.

    Unless a bound is traced, this is a `scan`, and has reverse mode.
    """
    check_callable(body_fun, "fori_loop")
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

    low, high = _known(lower), _known(upper)
    if low is not None and high is not None:
        scanned = wrapping(body_fun, lambda state, _: (step(state), None))
        steps = max(math.ceil(high - low), 0)
        return scan_from(scanned, carry, None, steps, False, unroll or 1)[0][1]
    if unroll not in (None, False, 1) or unroll is True:
        raise ArgumentError("fori_loop: only a loop whose bounds are not traced can be unrolled.")
    return _loop(lambda state: state[0] < stop, wrapping(body_fun, step), carry, None)[1]
