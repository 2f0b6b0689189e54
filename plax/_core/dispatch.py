"""The one place that chooses between recording an operation, running it in NumPy, and XLA."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import NamedSharding, replicated
from plax._base.caches import on_clear_caches
from plax._base.options import options
from plax._core.array import Array, alias, from_host, load
from plax._core.buffers import common_site, to_host
from plax._core.program import program_for
from plax._core.recipes import are_weak, remember
from plax._core.trace import current_trace
from txpr.builder import Builder, bind_all, build
from txpr.compose import broadcast
from txpr.errors import Error, log
from txpr.interpret import evaluate, silent, walk
from txpr.passes.inline import inline
from txpr.passes.widen import WIDER, has_twin, wide_params, widen
from txpr.primitive import PRIMITIVES, Primitive, Simple, Types
from txpr.primitives.regions.call import Call
from txpr.primitives.regions.cond import taken
from txpr.tape import Op, Params, Region, Tape, has_effects
from txpr.types import ArrayType, DType, NDArray, describe
from txpr.values import Fixed, Literal, Value

# Up to this many elements NumPy is about as quick as XLA, and there is nothing to compile.
SMALL = 2**18
# These read no more than they return, however large their operand.
_READS = frozenset({"slice", "dynamic_slice", "gather"})
# This puts its result on a mesh, which NumPy cannot.
_PLACES = "sharding_constraint"


def apply(name: str, /, *operands: Array, **params: Any) -> Array:
    """Apply a primitive that has one result, which is weak if the operands of its dtype are."""
    if current_trace() is not None or (result := _in_numpy(name, operands, params)) is None:
        (result,) = apply_all(name, operands, (), params)
    for x in operands:
        if x._type.dtype is result._type.dtype:
            result._weak = x._weak
            if not x._weak:
                break
    for x in operands:
        if x._weak or x._recipe:
            if result._trace is None and are_weak(operands):
                remember_operation(result, PRIMITIVES[name], operands, params)
            break
    return result


def remember_operation(
    result: Array, primitive: Primitive, operands: Sequence[Array], params: Params
) -> None:
    """Give a concrete `result` the recipe for its 64 bits."""
    if result._trace is None and result._type.dtype in WIDER and has_twin(primitive):
        is_cheap = result._buffer is None  # NumPy has computed it
        remember(result, functools.partial(_wide_operation, primitive, params), operands, is_cheap)


def _wide_operation(primitive: Primitive, params: Params, operands: list[Array]) -> Array:
    return execute(primitive, list(map(in_64_bits, operands)), wide_params(params))[0]


def remember_tape(results: Sequence[Array], tape: Tape, operands: Sequence[Array]) -> None:
    """As `remember_operation`, for the `results` of a tape."""
    for position, result in enumerate(results):
        if result._type.dtype in WIDER and not tape.has_effects:
            remember(result, functools.partial(wide_output, tape, position), operands, False)


def wide_output(tape: Tape, position: int, operands: list[Array]) -> Array:
    return _run_in_steps(widen(tape, position), list(map(in_64_bits, operands)))[0]


def in_64_bits(x: Array) -> Array:
    """The concrete `x`, converted now if it is float32 or complex64."""
    if (dtype := WIDER.get(x._type.dtype)) is None:
        return x
    return execute(PRIMITIVES["convert_element_type"], [x], {"dtype": dtype})[0]


def _in_numpy(name: str, operands: Sequence[Array], params: Params) -> Array | None:
    """The short way to what `execute` gives, for host arrays that were not put anywhere."""
    arrays, types = [], []
    for x in operands:
        data = x._data
        if x._device is not None:
            return None
        if type(data) is not np.ndarray:
            if type(data) is not Literal or x._trace is not None:
                return None
            data = data.to_numpy()
        arrays.append(data)
        types.append(x._type)
    if (rule := _small_rule(name, *types, **params)) is None:
        return None
    compute, made = rule
    return Array(made, False, silent().run(_rounded, compute, arrays, params, made.dtype))


def _rounded(
    compute: Callable[..., Any], arrays: Sequence[NDArray], params: Params, dtype: DType
) -> NDArray:
    return np.asarray(compute(*arrays, **params), dtype)


@functools.lru_cache(maxsize=1024)
def _small_rule(
    name: str, /, *types: ArrayType, **params: Any
) -> tuple[Callable[..., Any], ArrayType] | None:
    """The NumPy rule and the type of the result, if that rule is the one to run on such types."""
    primitive = PRIMITIVES[name]
    if not isinstance(primitive, Simple) or not primitive.has_numpy_rule or name == _PLACES:
        return None
    made = primitive.infer(*types, **params)
    if any(type.size > SMALL for type in (*types, made)):
        return None
    defaults = primitive.defaults
    return functools.partial(primitive.compute, **defaults) if defaults else primitive.compute, made


def apply_all(
    name: str, operands: Sequence[Array], regions: tuple[Region, ...], params: Params
) -> list[Array]:
    primitive = PRIMITIVES[name]
    trace = current_trace()
    if trace is not None and trace.records(operands, has_effects(primitive, regions)):
        trace.mark_line()
        values = trace.record(primitive, [trace.read(x) for x in operands], params, regions)
        return [trace.wrap(value) for value in values]
    results = execute(primitive, operands, params, regions)
    if (regions or not isinstance(primitive, Simple)) and are_weak(operands):
        types = [x._type for x in operands]
        tape = build(name, types, lambda *values: bind_all(name, values, regions, **params))
        remember_tape(results, tape, operands)
    return results


def apply_tape(tape: Tape, operands: Sequence[Array]) -> list[Array]:
    """Record the operations of `tape`, or run them."""
    trace = current_trace()
    if trace is not None and trace.records(operands, tape.has_effects):
        outputs = trace.replay(tape, [trace.read(x) for x in operands])
        return [load(x) if isinstance(x, Fixed) else trace.wrap(x) for x in outputs]
    results = _run_in_steps(tape, operands)
    if are_weak(operands):
        remember_tape(results, tape, operands)
    return results


def apply_composition(function: Callable[..., Iterable[Value]], *operands: Array) -> list[Array]:
    """Apply a composition of primitives that is written as a function of values."""
    trace = current_trace()
    source = None
    if trace is not None:
        trace.mark_line()
        source = trace.source
    return apply_tape(build("composition", [x._type for x in operands], function, source), operands)


def execute(
    primitive: Primitive,
    operands: Sequence[Array],
    params: Params,
    regions: tuple[Region, ...] = (),
) -> list[Array]:
    """Run a primitive now, even while tracing."""
    if primitive.defaults:
        params = {**primitive.defaults, **params}
    types = primitive.infer_types([x._type for x in operands], regions, **params)
    return _execute(primitive, operands, params, regions, types)


def execute_op(op: Op, operands: Sequence[Array]) -> list[Array]:
    """Run an operation of a tape now, even while tracing."""
    try:
        return _execute(op.primitive, operands, op.params, op.regions, [x.type for x in op.results])
    except Error as error:
        error.locate(op.source)
        raise


def _execute(
    primitive: Primitive,
    operands: Sequence[Array],
    params: Params,
    regions: tuple[Any, ...],
    types: Types,
) -> list[Array]:
    device: Any = None
    is_small, is_near = True, True
    for x in operands:
        if x._device is not None and device is None:
            device = common_site(operands)
        if x._type.size > SMALL:
            is_small = False
        if x._data is None and x.device.platform != "cpu":
            is_near = False

    if type(device) is Mesh or primitive.name == _PLACES:
        is_near = False

    if not regions:
        is_quick = is_near and (is_small or primitive.name in _READS)
        is_quick = is_quick and primitive.has_numpy_rule and all(t.size <= SMALL for t in types)
        if primitive.is_on_host or is_quick:
            results = evaluate(primitive, [to_host(x) for x in operands], params, (), types)
            if not is_small:  # a view would keep the whole operand alive
                results = [np.array(result) for result in results]
            place = replicated(device) if type(device) is Mesh else device
            return [Array(t, False, x, None, place) for t, x in zip(types, results, strict=True)]
    elif type(primitive) is Call:
        return _run(regions[0], operands, device)
    elif (body := primitive.body(regions, params)) is not None:  # which nobody jitted
        return _run_in_steps(body, operands)
    elif primitive.name == "cond":
        return _run_in_steps(taken(regions, int(to_host(operands[0]))), operands[1:])

    # A literal goes in as a scalar argument, so that `x * rate` compiles once for every rate.
    is_literal = tuple(
        type(x._data) is Literal and x._trace is None and not isinstance(x._device, NamedSharding)
        for x in operands
    )
    signature = tuple(x._type for x in operands), is_literal
    # A loop is traced anew at each call, and finds its program by being equal to an earlier one.
    # That must neither trace derivative rules nor keep captured arrays alive.
    regions = tuple(map(inline, regions))
    make = tape_of_one.__wrapped__ if any(r.constants for r in regions) else tape_of_one
    tape = make(primitive, tuple(params.items()), regions, *signature)
    arguments = [
        from_host(x._data.scalar) if literal else x
        for x, literal in zip(operands, is_literal, strict=True)
    ]
    return _run(tape, arguments, device)


def _run_in_steps(tape: Tape, operands: Sequence[Array]) -> list[Array]:
    # Each output is an array of its own, even one that is an input or occurs twice.
    return [alias(x) for x in walk(tape, operands, execute_op, load)]


def _run(tape: Tape, operands: Sequence[Array], site: Device | Mesh | None) -> list[Array]:
    program = program_for(tape, operands, site)
    if options.log_compiles and not program.is_compiled:
        log(
            f"Compiling {tape.name}{describe(tape.input_types)} on its own, as it is not under jit."
        )
    return program.run(operands, (False,) * len(tape.outputs))


@functools.lru_cache(maxsize=1024)
def tape_of_one(
    primitive: Primitive,
    params: tuple[tuple[str, Any], ...],
    regions: tuple[Region, ...],
    types: tuple[ArrayType, ...],
    is_literal: tuple[bool, ...],
) -> Tape:
    with Builder(primitive.name) as builder:
        operands = [
            broadcast(builder.input(type.with_shape(())), type.shape, ())
            if literal
            else builder.input(type)
            for type, literal in zip(types, is_literal, strict=True)
        ]
        return builder.finish(builder.record(primitive, operands, dict(params), regions))


on_clear_caches(tape_of_one.cache_clear)
