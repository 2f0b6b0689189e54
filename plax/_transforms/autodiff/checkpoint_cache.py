"""Tracing a checkpointed function once for all the calls that its tape can serve.

Unlike `jit`, `checkpoint` lets its function see the values of its arguments and close over values
that change. A tape is used again only if neither made a difference.
"""

import contextlib
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lowering.runtime.pytrees import registry
from plax._base.caches import on_clear_caches
from plax._base.options import for_tracing, options
from plax._core.array import Array
from plax._core.trace import Trace, contents_key
from plax._core.trace_state import Kind
from plax._staging.functions import leaf_names, name_of, named_arguments
from plax._staging.static_keys import node_keys, static_key
from plax._staging.traced import Traced, close
from txpr.lists import chosen, merge, others

_MAX_SIGNATURES = 64
_IMMUTABLE = (int, float, complex, str)

_tapes: weakref.WeakKeyDictionary[Any, dict[Hashable, Traced]] = weakref.WeakKeyDictionary()
on_clear_caches(_tapes.clear)


def traced_call(
    fun: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Traced, list[Array]]:
    """The tape of a call, and its operands."""
    trace = Trace(name_of(fun), "checkpoint", Kind.CHECKPOINT)
    leaves, structure = registry.flatten((args, kwargs))
    is_array = [type(x) is Array for x in leaves]
    arrays, rest = chosen(leaves, is_array), others(leaves, is_array)
    if not _may_keep(fun, trace, arrays, rest):
        with trace:  # the arguments are captured like any other array
            traced = close(trace, fun(*args, **kwargs), may_write=True)
        return traced, traced.captured

    context = trace.context
    signature = (
        (structure, node_keys(structure), tuple(is_array), static_key(tuple(rest))),
        tuple((x.type, x.weak_type) for x in arrays),
        (for_tracing(options), context.is_staging, context.derivative_order, context.named_scope),
    )
    kept = _tapes.setdefault(fun, {})
    if known := kept.get((signature, _free_variables(fun))):
        return known, arrays
    names = chosen(leaf_names(named_arguments(fun, args, kwargs)), is_array)
    with trace:
        pairs = zip(arrays, names, strict=True)
        inputs = [trace.argument_equal_to(x, name) for x, name in pairs]
        args, by_name = structure.unflatten(merge(is_array, inputs, rest))
        result = fun(*args, **{name: by_name[name] for name in kwargs})
        traced = close(trace, result, may_write=True)
    found = trace.findings
    if not (traced.captured or found.is_value_dependent or found.reads_shardings or found.mesh):
        if len(kept) >= _MAX_SIGNATURES:
            kept.clear()
        kept[signature, _free_variables(fun)] = traced  # as the function has left them
    return traced, [*traced.captured, *arrays]


def _may_keep(fun: Any, trace: Trace, arrays: Sequence[Array], rest: Sequence[Any]) -> bool:
    """Whether the tape of this call may be cached.

    It may not if `fun` or an argument is an object, whose attributes could change, or if an
    argument is a weak integer, whose range must be checked at each call.
    """
    return (
        isinstance(fun, types.FunctionType)
        and all(isinstance(x, _IMMUTABLE) for x in rest)
        and not any(x.weak_type and not x.type.is_inexact for x in arrays)
        and not (trace.context.named_axes or options.operation or trace.context.enclosing_rule)
    )


def _free_variables(fun: Any) -> Hashable:
    """The numbers, strings and arrays that `fun` takes from around it, such as a rate or a mode."""
    values = [fun.__globals__.get(name) for name in fun.__code__.co_names]
    for cell in fun.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has not been assigned yet
            values.append(cell.cell_contents)
    return tuple(
        contents_key(x) if type(x) is Array else isinstance(x, _IMMUTABLE) and static_key(x)
        for x in values
    )
