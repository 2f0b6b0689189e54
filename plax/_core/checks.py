"""What `debug.checks` and `debug_infs` add to a program.

NaN is looked for in the results of the functions that the user calls, not in their primitives: many
make a NaN on purpose in a branch that they then drop.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._core.array import Array, is_traced
from plax._core.coercion import as_array
from plax._core.dispatch import apply, apply_composition
from txpr.builder import bind
from txpr.compose import broadcast, convert
from txpr.primitive import Values
from txpr.primitives.watch import FOUND, Fault, at_index, check_all, is_free_of, is_infinite
from txpr.types import BITS, I64, INTEGER
from txpr.values import Literal, Value

_DIVISIONS = {"div", "rem", "divide", "true_divide", "floor_divide", "remainder", "fmod", "divmod"}
_OPERAND = Array | np.ndarray | np.generic | int | float | complex
_INDEXING = set(
    "indexing assignment get set add subtract multiply divide power min max apply gather take "
    "take_along_axis put_along_axis index_select index_add".split()
)
# These only hold or move a NaN, which may be there on purpose.
_PASSING = set(
    "array asarray full full_like indexing assignment get set reshape ravel flatten transpose "
    "squeeze expand_dims broadcast_to concatenate stack pad where select copy dynamic_slice "
    "dynamic_update_slice".split()
)


def faults_sought() -> list[Fault]:
    """What the options ask to look for in floating results."""
    sought: dict[Fault, bool] = {"invalid": options.debug_nans, "infinite": options.debug_infs}
    return [fault for fault, is_on in sought.items() if is_on]


def watched(tree: Any, operation: str, side: str) -> Any:
    """`tree`, with its derivatives checked as they pass this `side` of `operation`."""

    def watch(x: Any) -> Any:
        for fault in faults_sought() if is_traced(x) and x.type.is_inexact else ():
            x = apply("watch", x, operation=operation, side=side, fault=fault)
        return x

    leaves, structure = registry.flatten(tree)
    return structure.unflatten(map(watch, leaves))


def call_checked(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a library function, and check its results, its divisor and its derivatives."""
    name = function.__name__
    operands, kwargs = watched((args, kwargs), name, "operand")
    result = function(*operands, **kwargs)
    results = [x for x in registry.flatten(result)[0] if type(x) is Array]
    # The first argument of `x.at[key].divide` is no array.
    is_division = name in _DIVISIONS and len(args) == 2 and isinstance(args[0], _OPERAND)
    if options.debug_nans and is_division:
        _check_divisor(name, results[0], *(as_array(x, name, INTEGER) for x in args))
    checked = [x for x in results if x.type.is_inexact and name not in _PASSING]
    for fault in faults_sought() if checked else ():
        is_excusable = fault == "infinite"
        excuse = _has_infinity(name, (args, kwargs)) if is_excusable else as_array(False, name)
        for x in checked:
            _check_result(name, x, args, fault, excuse)
    return watched(result, name, "result")


def with_results_checked(name: str, run: Callable[[], Any]) -> Any:
    """Call `run`, for a program `name` that was made without checks, and check what it gives."""
    result = run()
    for x in registry.flatten(result)[0]:
        for fault in faults_sought() if type(x) is Array and x.type.is_inexact else ():
            _check_result(name, x, (), fault, as_array(False, name))
    return result


def _spread(x: Value, like: Value) -> Value:
    return broadcast(x, like.shape, range(like.ndim - x.ndim, like.ndim))


def _has_infinity(name: str, arguments: Any) -> Array:
    """Whether a call was given an infinity, as a mask of attention is, and so has not made it."""
    leaves = registry.flatten(arguments)[0]
    arrays = [
        as_array(x, name)
        for x in leaves
        if isinstance(x, Array | np.ndarray | np.inexact | float | complex)
    ]

    def any_of(found: Value, *operands: Value) -> Values:
        for x in operands:
            found |= bind("reduce_or", is_infinite(x), axes=tuple(range(x.ndim)))
        return (found,)

    inexact = [x for x in arrays if x.type.is_inexact]
    return apply_composition(any_of, as_array(False, name), *inexact)[0]


def _check_result(
    name: str, result: Array, args: Sequence[Any], fault: Fault, excuse: Array
) -> None:
    """Raise if `result` has the `fault`, unless the scalar `excuse` holds.

    The error shows the elements of `args` at the same index.
    """
    arrays: list[Array] = []
    given = []
    for arg in args:
        if isinstance(arg, Array | np.ndarray | np.generic):
            x = as_array(arg, name)
            pairs = zip(x.shape[::-1], result.shape[::-1], strict=False)
            if x.ndim <= result.ndim and all(a in (1, b) for a, b in pairs):
                arrays.append(x)
            given.append(f"{{{len(arrays)}}}" if arrays and arrays[-1] is x else str(x.type.plain))
        elif isinstance(arg, int | float | complex):
            given.append(repr(arg))

    def check(x: Value, is_excused: Value, *beside: Value) -> Values:
        format = f"{name}: the result, {x.type.plain}, is {FOUND[fault]}{at_index(x)}"
        format += f", given {' and '.join(given)}." if given else "."
        ok = is_free_of(fault, x) | _spread(is_excused, x)
        check_all(ok, format, [_spread(y, x) for y in beside], fault)
        return ()

    apply_composition(check, result, excuse, *arrays)


def _check_divisor(name: str, result: Array, dividend: Array, divisor: Array) -> None:
    """Raise if an integer is divided by zero. For a float that is no fault, but to `checkify`."""
    kind, by = ("integer ", "check") if result.type.kind in BITS else ("", "dormant_check")

    def check(x: Value, y: Value) -> Values:
        like = Literal(y.type.with_shape(np.broadcast_shapes(x.shape, y.shape)), 0)
        format = f"{name}: {kind}division by zero: {{1}} is divided by 0{at_index(like)}."
        check_all(_spread(y, like).differs(like), format, [_spread(x, like)], "division", by)
        return ()

    apply_composition(check, dividend, divisor)


def checks_indices(mode: Any = None) -> bool:
    """Whether the indices at hand are the user's own, with no `mode` that excuses them."""
    if not options.debug_nans or mode not in (None, "promise_in_bounds"):
        return False
    name = options.operation or ""
    return name in _INDEXING or name.startswith(("scatter", "dynamic_"))


def check_in_range(indices: Array, least: int, greatest: int, size: int) -> None:
    """Raise unless each index, into an axis of `size`, is from `least` to `greatest`."""
    what = f"an axis of size {size}"
    if greatest != size - 1:
        what += f", where the last start is {greatest}"
    apply_composition(
        functools.partial(_in_range, options.operation, least, greatest, what), indices
    )


def _in_range(name: str | None, least: int, greatest: int, what: str, indices: Value) -> Values:
    wide = convert(indices, I64)
    ok = (wide >= (max(least, 0) if indices.type.kind == "u" else least)) & (wide <= greatest)
    format = (
        f"{name}: index {{1}} is out of range for {what}.\n"
        "Correct it, or give a mode that says what it means."
    )
    check_all(ok, format, [indices], "index")
    return ()
