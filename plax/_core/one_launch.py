"""Running an eager call of a library function on an accelerator as one program.

A launch costs a GPU more than a small operation does, and every intermediate array goes through its
memory. So the function is traced, as under `jit`, and its program is kept for later calls. Python
numbers are static while it is traced, but are inputs of the program: a new one compiles nothing.

Whatever a tape cannot do as the function would, such as checking a value, is left to the function
itself, and so is every error. The functions that it calls then each get their own chance.
"""

import enum
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.lift import lift_constants, lift_literals
from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.pytrees import PyTreeDef, PyTreeRegistry, registry
from lowering.runtime.sharding import NamedSharding
from plax._base.caches import on_clear_caches
from plax._base.options import for_running, options
from plax._core.array import Array, alias, from_fixed, from_host, is_on_accelerator
from plax._core.buffers import common_device_or_mesh, to_host
from plax._core.checks import faults_sought
from plax._core.coercion import from_number
from plax._core.eager import SMALL, can_compile, in_xla, interned, is_small, runs_on_cpu
from plax._core.trace import Trace, current_context
from plax._core.trace_state import Context, Kind
from plax._core.weak import remember_tape
from txpr.passes.inline import inline
from txpr.passes.prune import prune, used_inputs
from txpr.tape import Tape
from txpr.types import FLOAT, INTEGER, MAX_RANK, DType, Flags, bounds

_MAX_PLANS = 4096
# A plan that has more numbers than this is made again for each call.
_MAX_KEPT_BYTES = 2**14
_NUMBERS = (int, float, complex, np.generic, np.ndarray)
# These do the same whatever a number is, so a new one needs no new trace either.
_ARITHMETIC = frozenset(
    "add subtract multiply divide maximum minimum "
    "equal not_equal less less_equal greater greater_equal".split()
)

# The containers in which a library function takes arrays and numbers. Unlike in the user's pytrees,
# anything else is a leaf.
containers = PyTreeRegistry()
containers.register_node(
    slice, lambda x: ((x.start, x.stop, x.step), None), lambda _, parts: slice(*parts)
)


class _Plan(NamedTuple):
    """A call as a tape, which takes the arguments that are inputs and then the `numbers`."""

    tape: Tape
    numbers: list[Array]
    where: Device | Mesh | None
    structure: PyTreeDef
    weak: Flags
    # If a result is a weak float: the tape with the numbers as they were written, for its recipe.
    written: Tape | None

    def run(self, inputs: Sequence[Array]) -> Any:
        results = in_xla(self.tape, [*inputs, *self.numbers], self.where, self.weak)
        if self.written is not None:
            remember_tape(results, self.written, inputs)
        return self.structure.unflatten(results)


# None for a call that is left to the function.
_plans: dict[Hashable, _Plan | None] = {}
on_clear_caches(_plans.clear)


def in_one_launch(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a library function; as one program, if it has work for an accelerator."""
    is_watched = faults_sought() or options.strict_operation is not None
    if not (current_context().is_staging or is_watched or options.disable_jit):
        leaves, structure = containers.flatten((args, kwargs))
        given = *args, *kwargs.values()
        has_work = any(map(_is_for_device, leaves)) or any(map(_is_large_shape, given))
        if has_work and function.__name__ in _ARITHMETIC and len(args) == len(given) == 2:
            leaves = containers.flatten(tuple(map(_as_operand, args, args[::-1])))[0]
        if has_work and (plan := _plan_for(function, structure, leaves)) is not None:
            return plan.run(list(filter(_is_input, leaves)))
    return function(*args, **kwargs)


def _is_for_device(x: Any) -> bool:
    return type(x) is Array and (x.type.size > SMALL or is_on_accelerator(x))


def _is_large_shape(x: Any) -> bool:
    is_shape = type(x) in (tuple, list) and len(x) <= MAX_RANK and all(type(n) is int for n in x)
    return is_shape and math.prod(x) > SMALL


def _as_operand(x: Any, other: Any) -> Any:
    """`x` as an array, if it is a Python number that takes the dtype of the `other` operand."""
    if type(x) not in (int, float) or type(other) is not Array or other._weak:
        return x
    dtype, kind, placement = other.type.dtype, other.type.kind, other._placement
    is_in_range = kind in INTEGER and type(x) is int and bounds(dtype)[0] <= x <= bounds(dtype)[1]
    if kind != FLOAT and not is_in_range:
        return x
    return _scalar(x, repr(x), dtype, placement if isinstance(placement, Device) else None)


@functools.lru_cache(maxsize=256)
def _scalar(number: float, digits: str, dtype: DType, device: Device | None) -> Array:
    """It is kept so that it is sent only once. The `digits` tell -0.0 from 0.0."""
    return from_host(to_host(from_number(number, dtype, False)), False, device)


def _is_input(x: Any) -> bool:
    """Whether an argument is traced. An array that is one number throughout counts as a number."""
    return type(x) is Array and (x._literal is None or isinstance(x._placement, NamedSharding))


def _key_of(x: Any) -> Hashable:
    """What calls must have in common at this argument to share a plan. None if none would serve."""
    if type(x) is Array:
        if x._tracer is not None or (x._recipe and not (x._weak and _is_input(x))):
            return None
        number = None if _is_input(x) else x._literal
        digits = number and (number.key, repr(number.written))
        where = x._placement.cache_key if x._placement else is_on_accelerator(x)
        return x.type, x._weak, where, digits
    if isinstance(x, np.generic):
        return x.dtype, x.tobytes()
    if isinstance(x, float | complex):
        return repr(x)  # which tells -0.0 from 0.0, and takes NaN for itself
    if x is Ellipsis or isinstance(x, int | str | type | np.dtype | enum.Enum):
        return type(x), x
    return np.ndarray if type(x) is np.ndarray and x.size <= SMALL else None


def _plan_for(
    function: Callable[..., Any], structure: PyTreeDef, leaves: Sequence[Any]
) -> _Plan | None:
    parts = list(map(_key_of, leaves))
    if None in parts:
        return None
    key = function, for_running(), structure, *parts
    try:
        return _plans[key]
    except KeyError:
        pass
    try:
        plan = _planned(function, structure, leaves)
    except Exception:  # it needs a value, or the call is wrong and the function will say how
        plan = None
    is_light = plan is None or sum(x.nbytes for x in plan.numbers) <= _MAX_KEPT_BYTES
    if is_light and np.ndarray not in parts:  # a NumPy array may have changed by the next call
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = plan
    return plan


def _planned(
    function: Callable[..., Any], structure: PyTreeDef, leaves: Sequence[Any]
) -> _Plan | None:
    where = common_device_or_mesh(x for x in leaves if type(x) is Array)
    if runs_on_cpu(where):
        return None
    with Trace(function.__name__, "jit", Kind.JIT, Context()) as trace:
        given = [trace.argument_like(x, "") if _is_input(x) else x for x in leaves]
        # New arrays, as the caller's could no longer be assigned to once the trace has read them.
        args, kwargs = structure.unflatten([alias(x) if type(x) is Array else x for x in given])
        results, returned = registry.flatten(function(*args, **kwargs))
        if any(type(x) is not Array for x in results):
            return None
        written = prune(inline(trace.finish([trace.read(x) for x in results])))
    findings = trace.findings
    if findings.narrowed or findings.widened or findings.has_skipped_values:
        return None
    if not _suits_device(written, list(filter(_is_input, leaves)), where):
        return None
    tape, constants = lift_constants(written)
    numbers = list(map(from_fixed, constants))
    if any(map(_is_number, leaves)):
        tape, vectors = lift_literals(tape)
        device = where if isinstance(where, Device) else None
        numbers += [from_host(x, False, device) for x in vectors]
    tape = interned(tape)
    if all(op.name == "stop_gradient" for op in tape.ops):  # there is nothing to launch
        return None
    weak = tuple(x._weak for x in results)
    has_recipe = any(x._weak and x.type.is_inexact for x in results)
    return _Plan(tape, numbers, where, returned, weak, written if has_recipe else None)


def _is_number(x: Any) -> bool:
    return not _is_input(x) if type(x) is Array else isinstance(x, _NUMBERS) and type(x) is not bool


def _suits_device(tape: Tape, inputs: Sequence[Array], where: Device | Mesh | None) -> bool:
    """Whether XLA can run all of `tape`, and would be given some of it in any case."""
    if tape.has_effects or not can_compile(tape) or any(op.primitive.is_on_host for op in tape.ops):
        return False
    pairs = zip(inputs, used_inputs(tape), strict=True)
    if where is not None or any(is_used and is_on_accelerator(x) for x, is_used in pairs):
        return True
    return not all(
        is_small(op.primitive, [x.type for x in op.operands], [x.type for x in op.results])
        for op in tape.ops
    )


on_clear_caches(_scalar.cache_clear)
