"""Running an operation at once: by its NumPy rule if it is small, and otherwise through XLA."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from lowering.runtime.client import Device, default_device
from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import NamedSharding, replicated, sharding_on
from plax._base.caches import on_clear_caches
from plax._base.options import options, watching
from plax._core.array import (
    Array,
    alias,
    from_fixed,
    from_host,
    has_buffer,
    is_on_accelerator,
    placement_of,
)
from plax._core.buffers import beside, common_device_or_mesh, to_host, with_placement
from plax._core.overwriting import current_write, is_a_write
from plax._core.program import program_for
from plax._core.program_mesh import first_device
from txpr.builder import Builder
from txpr.compose import broadcast
from txpr.errors import Error, log
from txpr.factors import accept
from txpr.host import resolve
from txpr.interpret import evaluate, silent, walk
from txpr.passes.inline import inline
from txpr.passes.retype import retype
from txpr.passes.simplify import simplify
from txpr.primitive import PRIMITIVES, Primitive, Simple, Types
from txpr.primitives.regions.call import Call
from txpr.primitives.regions.cond import taken
from txpr.tangents import is_zero
from txpr.tape import Op, Params, Region, Tape, cached_on_tape
from txpr.types import ArrayType, DType, Flags, NDArray, describe
from txpr.values import Literal, Value

# Up to this many elements NumPy is about as quick as XLA, and there is nothing to compile.
SMALL = 2**18
# These read no more than they return, however large their operand.
_READS = frozenset({"slice", "dynamic_slice", "gather"})
# These put their result on a mesh, which NumPy cannot.
SHARDING = frozenset({"sharding_constraint", "reshard"})

_Sized: TypeAlias = Array | ArrayType


def try_numpy(name: str, operands: Sequence[Array], params: Params) -> Array | None:
    """The fast path of `execute`, for small host arrays without a placement; otherwise None."""
    arrays, types = [], []
    for x in operands:
        if x._placement is not None:
            return None
        if x._host is not None:
            arrays.append(x._host)
        elif x._literal is not None:
            arrays.append(x._literal.to_numpy())
        else:
            return None
        types.append(x.type)
    if (rule := _small_rule(name, *types, **params)) is None:
        return None
    compute, result = rule
    return Array(result, False, silent().run(_computed, compute, arrays, params, result.dtype))


def _computed(
    compute: Callable[..., Any], arrays: Sequence[NDArray], params: Params, dtype: DType
) -> NDArray:
    return np.asarray(compute(*arrays, **params), dtype)


@functools.lru_cache(maxsize=1024)
def _small_rule(
    name: str, /, *types: ArrayType, **params: Any
) -> tuple[Callable[..., Any], ArrayType] | None:
    """The NumPy rule and the type of the result, if that rule is the one to run on such types."""
    primitive = PRIMITIVES[name]
    if not isinstance(primitive, Simple) or not primitive.has_numpy_rule or name in SHARDING:
        return None
    result = primitive.infer(*[x.plain for x in types], **params)
    if any(type.size > SMALL for type in (*types, result)):
        return None
    if primitive.defaults:
        return functools.partial(primitive.compute, **primitive.defaults), result
    return primitive.compute, result


def execute(
    primitive: Primitive,
    operands: Sequence[Array],
    params: Params,
    regions: tuple[Region, ...] = (),
) -> list[Array]:
    """Run a primitive now, even while tracing."""
    if primitive.defaults:
        params = {**primitive.defaults, **params}
    types = [x.type for x in operands]
    if not primitive.has_typed_regions:
        results = primitive.infer_types([x.plain for x in types], regions, **params)
    else:
        values = Builder("").record(primitive, list(map(Value, types)), params, regions)
        results = [x.type for x in values]
    return _execute(primitive, operands, params, regions, results, options.checks_shardings)


def execute_op(op: Op, operands: Sequence[Array]) -> list[Array]:
    """Run an operation of a tape now, even while tracing."""
    try:
        return _execute(op.primitive, operands, op.params, op.regions, [x.type for x in op.results])
    except Error as error:
        error.locate(op.source)
        raise


def run_in_steps(tape: Tape, operands: Sequence[Array]) -> list[Array]:
    """Run the operations of `tape` one by one, without compiling it as a whole."""
    if not tape.has_plain_edges:
        return _run_on_mesh(tape, operands)
    # Each output is an array of its own, even one that is an input or occurs twice.
    return [alias(x) for x in walk(tape, operands, execute_op, from_fixed)]


def _run_on_mesh(tape: Tape, operands: Sequence[Array]) -> list[Array]:
    """As `run_in_steps`. A result that no sharded array has reached is put as its type says."""
    meshes = [x.mesh for x in map(placement_of, operands) if isinstance(x, NamedSharding)]
    mesh = meshes[0] if meshes else options.mesh
    if any(op.name == "transfer" for op in tape.ops):  # a type does not say on which devices
        mesh = None
    with options.changed(mesh=mesh):
        results = walk(tape, operands, execute_op, from_fixed)

    def placed(x: Array, type: ArrayType) -> Array:
        if mesh is None or type.is_plain or placement_of(x) is not None:
            return alias(x)
        x = from_host(to_host(x)) if has_buffer(x) else x
        return with_placement(x, sharding_on(mesh, type.sharding))

    return list(map(placed, results, tape.output_types))


def _execute(
    primitive: Primitive,
    operands: Sequence[Array],
    params: Params,
    regions: tuple[Region, ...],
    types: Types,
    is_checked: bool = False,
) -> list[Array]:
    """If `is_checked`, an ambiguous sharding is an error."""
    if primitive.name == "transfer":
        return [beside(*operands[:2])]
    device_or_mesh, names_mesh = common_device_or_mesh(operands), False
    if primitive.name in SHARDING:
        names_mesh = bool(params["devices"])
        device_or_mesh = device_or_mesh or (None if names_mesh else options.mesh)
        if device_or_mesh is None and not names_mesh:
            return [alias(operands[0], False)]
    if not regions:
        if primitive.is_on_host or (
            not names_mesh and _suits_numpy(primitive, operands, types, device_or_mesh)
        ):
            return _in_numpy(primitive, operands, params, types, device_or_mesh)
        return in_xla(*_as_program(primitive, operands, params, (), is_checked), device_or_mesh)
    tapes = tuple([x for x in regions if isinstance(x, Tape)])
    if type(primitive) is Call and can_compile(tapes[0]):
        return in_xla(retype(tapes[0], [x.type for x in operands]), operands, device_or_mesh)
    if primitive.name == "padded_call" and can_compile(tapes[0]):
        tape, run = retype(tapes[0], [x.type for x in operands]), resolve(params["runner"])
        return list(run(tape, operands, device_or_mesh, params["sizes"]))  # type: ignore[arg-type]
    if (body := primitive.decomposition(regions, params)) is not None:
        return run_in_steps(body, operands)  # as nobody has asked to compile it
    if primitive.name == "cond":
        return run_in_steps(taken(tapes, int(to_host(operands[0]))), operands[1:])
    assert len(tapes) == len(regions)  # what holds a derivative rule has a decomposition
    return in_xla(*_as_program(primitive, operands, params, tapes), device_or_mesh)


@cached_on_tape
def can_compile(tape: Tape) -> bool:
    """Whether each operation of `tape` has a way to XLA."""
    return all(op.primitive.has_lowering(op) for op in tape.ops if op.regions)


@functools.lru_cache(maxsize=4096)
def interned(tape: Tape) -> Tape:
    """One object for all tapes equal to `tape`, so that they share one compiled program."""
    return simplify(tape)


def runs_on_cpu(device_or_mesh: Device | Mesh | None) -> bool:
    """Whether a program runs on the CPU, if its operands have this placement in common."""
    device = first_device(device_or_mesh or options.default_device or default_device())
    return device.platform == "cpu"


def _suits_numpy(
    primitive: Primitive,
    operands: Sequence[Array],
    types: Types,
    device_or_mesh: Device | Mesh | None,
) -> bool:
    """Whether the work is small, and none of its operands belongs to an accelerator."""
    if type(device_or_mesh) is Mesh or not is_small(primitive, operands, types):
        return False
    return not (watching.has_accelerator and any(map(is_on_accelerator, operands)))


def is_small(primitive: Primitive, operands: Iterable[_Sized], results: Iterable[_Sized]) -> bool:
    """Whether NumPy can do this work, and is about as quick at it as XLA."""
    if not primitive.has_numpy_rule or primitive.name == "sharding_constraint":
        return False
    return all(x.size <= SMALL for x in (*(() if primitive.name in _READS else operands), *results))


def _in_numpy(
    primitive: Primitive,
    operands: Sequence[Array],
    params: Params,
    types: Types,
    device_or_mesh: Device | Mesh | None,
) -> list[Array]:
    results = evaluate(primitive, [to_host(x) for x in operands], params, (), types)
    for x in operands:
        if x.type.size > SMALL:  # a view would keep the whole operand alive
            results = [np.array(result) for result in results]
            break
    placement = replicated(device_or_mesh) if isinstance(device_or_mesh, Mesh) else device_or_mesh
    pairs = zip(types, results, strict=True)
    return [Array(type.plain, False, y, None, None, placement) for type, y in pairs]


def in_xla(
    tape: Tape,
    operands: Sequence[Array],
    device_or_mesh: Device | Mesh | None,
    weak: Flags | None = None,
) -> list[Array]:
    """Run `tape` as one program. By default none of its results is `weak`."""
    write = current_write.get()
    write = write if write and is_a_write(tape) else None
    program = program_for(
        tape, operands, device_or_mesh, write.donated(tape, operands) if write else ()
    )
    if options.log_compiles and not program.is_compiled:
        log(
            f"Compiling {tape.name}{describe(tape.input_types)} on its own, as it is not under jit."
        )
    results = program.run(operands, program.result_kinds(weak or (False,) * len(tape.outputs)))
    if write:
        (write.result,) = results
    return results


def _as_program(
    primitive: Primitive,
    operands: Sequence[Array],
    params: Params,
    regions: tuple[Tape, ...],
    is_checked: bool = False,
) -> tuple[Tape, list[Array]]:
    """A tape of this one operation, and its arguments."""
    # A literal goes in as a scalar argument, so that `x * rate` compiles once for every rate.
    arguments = [
        x
        if x._literal is None or isinstance(x._placement, NamedSharding)
        else from_host(x._literal.scalar)
        for x in operands
    ]
    is_literal = tuple([x is not y for x, y in zip(operands, arguments, strict=True)])
    types = tuple([x.type for x in operands])
    # A loop is traced anew at each call, and finds its program by being equal to an earlier one.
    # That must neither trace derivative rules nor keep captured arrays alive.
    regions = tuple(map(inline, regions))
    zeros: tuple[int, ...] = ()
    if any(type.sharding.unreduced for type in types):  # with which only a zero can be combined
        zeros = tuple(i for i, x in enumerate(operands) if x._literal and is_zero(x._literal))
    make = _tape_of_one.__wrapped__ if any(r.constants for r in regions) else _tape_of_one
    return make(
        primitive, tuple(params.items()), regions, types, is_literal, zeros, is_checked
    ), arguments


@functools.lru_cache(maxsize=1024)
def _tape_of_one(
    primitive: Primitive,
    params: tuple[tuple[str, Any], ...],
    regions: tuple[Region, ...],
    types: tuple[ArrayType, ...],
    is_literal: tuple[bool, ...],
    zeros: tuple[int, ...],
    is_checked: bool,
) -> Tape:
    with Builder(primitive.name) as builder:
        operands = [
            broadcast(builder.input(type.with_shape(())), type.shape, ())
            if literal
            else builder.input(type)
            for type, literal in zip(types, is_literal, strict=True)
        ]
        for position in zeros:
            operands[position] = Literal(types[position], 0)
        op = Op(primitive, tuple(operands), dict(params), regions, (), None)
        return builder.finish(builder.record_sharded(op, _raise if is_checked else accept))


def _raise(error: Error) -> NoReturn:
    raise error


on_clear_caches(_tape_of_one.cache_clear)
on_clear_caches(interned.cache_clear)
