"""A function of plax as one of JAX: a primitive that holds a tape, with our passes as rules."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from lowering.export import standalone_text
from lowering.partitioning.annotations import mesh_of
from plax import random
from plax._base.tracebacks import public
from plax._core.abstract import ShapeDtypeStruct
from plax._core.coercion import as_arrays
from plax._core.dtypes import is_wide
from plax._interop.jax.flat_functions import FlatFunction
from plax._interop.jax.graphs import flatten, is_ref
from plax._interop.jax.jax_runtime import is_outside_transforms
from plax._interop.jax.trace_cache import TraceCache
from plax._staging.functions import check_callable, name_of, wrapping
from plax._transforms.jit.inspection import make_tape
from plax._transforms.jit.jit import Jitted
from plax.errors import ArgumentError, DTypeError, ShardingError
from txpr.builder import build, current
from txpr.lists import chosen, merge, others, split_list, spread
from txpr.passes.batch import batch
from txpr.passes.prune import prune
from txpr.passes.reverse import Linearized, backward, linearize
from txpr.primitive import Values
from txpr.tape import Tape, cached_on_tape
from txpr.types import Flags, storage_dtype
from txpr.values import Value

_call = Primitive("plax")
_call.multiple_results = True


@public
def to_jax(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Convert a function written in plax to one that `jax.jit`, `jax.vmap` and `jax.grad` take.

    plax traces `fun` once for each signature, and makes its derivatives and its batched forms. What
    `fun` mutates in its arguments is mutated at every call, which is refused under a transform.

    Args:
        fun: A function of pytrees, whose leaves are traced as by `from_jax`. It must not use a mesh
            of plax, and may return 64 bits only under `jax.enable_x64`.

    Returns:
        A function with the same arguments, which returns JAX's arrays.

    Examples:
        >>> import jax, plax
        >>> cube = plax.to_jax(lambda x: x**3)
        >>> print(jax.grad(jax.grad(cube))(2.0))
        12.0
    """
    check_callable(fun, "to_jax")

    def tracer(flat: Callable[..., list[Any]], specs: tuple[Any, ...]) -> FlatFunction:
        tape, results = make_tape(lambda *xs: as_arrays(flat(*xs), "to_jax"), return_shape=True)(
            *specs
        )
        if len(tape.inputs) > len(specs):
            raise ArgumentError(
                f"to_jax: {name_of(fun)} closes over a reference or a traced array of plax, which "
                "JAX cannot reach.\nPass the array, or the contents, as an argument."
            )
        if mesh_of(tape) or any(x.is_sharded for x in tape.constants):
            raise ShardingError(
                f"to_jax: {name_of(fun)} uses a mesh of plax, on which JAX cannot run.\n"
                "Convert the function for one device, and shard that with JAX."
            )
        named = Tape(name_of(fun), tape.inputs, tape.ops, tape.outputs)
        return FlatFunction(named, tuple(x.weak_type for x in results))

    cache = TraceCache(fun, "to_jax", random.wrap_key_data, tracer, isinstance(fun, Jitted))

    def converted(*args: Any, **kwargs: Any) -> Any:
        given = flatten((args, kwargs))
        if any(map(is_ref, given.objects)):
            raise ArgumentError(
                f"to_jax: {name_of(fun)} is given a jax.Ref, which plax does not have.\n"
                "Pass ref[...], and store the result."
            )
        traced, arrays = cache.find(given, _as_inputs)
        tape, weak, _ = traced.flat
        if not is_outside_transforms():
            traced.check_pure(given, "to_jax")
        if not jax.enable_x64.value and any(is_wide(x.dtype) for x in tape.outputs):
            raise DTypeError(
                f"to_jax: {tape.name} returns 64 bits, which JAX does not hold by default.\n"
                "Convert the result with astype, or call it under jax.enable_x64(True)."
            )
        outputs = _call.bind(*arrays, tape=tape)
        outputs = [_weakened(x) if flag else x for x, flag in zip(outputs, weak, strict=True)]
        return traced.finish(outputs, jax.random.wrap_key_data, given)

    return wrapping(fun, converted)


def _as_inputs(leaves: list[Any]) -> tuple[list[Any], Hashable]:
    arrays = list(map(jax.numpy.asarray, leaves))
    return arrays, tuple(ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in arrays)


def _weakened(x: Any) -> Any:
    return jax.lax.convert_element_type_p.bind(x, new_dtype=x.dtype, weak_type=True, sharding=None)


@cached_on_tape
def _jitted(tape: Tape) -> Any:
    return jax.jit(lambda *arrays: _call.bind(*arrays, tape=tape))


def _run(*arrays: Any, tape: Tape) -> Any:
    with jax.disable_jit(False):
        return _jitted(tape)(*arrays)


def _types(*avals: Any, tape: Tape) -> list[Any]:
    return [jax.core.ShapedArray(x.shape, x.dtype) for x in tape.outputs]


def _lower(context: Any, *operands: Any, tape: Tape) -> Any:
    """JAX's lowering rule: add the StableHLO of `tape` to JAX's module, and call it."""
    outer = context.module_context
    platforms = context.platforms or outer.platforms
    module = mlir.ir.Module.parse(
        standalone_text(tape, platforms[0] if len(platforms) == 1 else None)
    )
    name = mlir.merge_mlir_modules(outer.module, "plax", module, outer.symbol_table)
    return mlir.ir.Operation.create(
        "func.call",
        results=outer.symbol_table[name].type.results,
        operands=operands,
        attributes={"callee": mlir.ir.FlatSymbolRefAttr.get(name)},
    ).results


@cached_on_tape
def _linearized(tape: Tape, perturbed: Flags) -> Linearized:
    """The forward and linear halves of `tape`, with only such residuals as JAX can hold."""
    parts = linearize(tape, perturbed, tuple(x.is_inexact for x in tape.output_types))
    count = len(tape.outputs)
    if not any(is_wide(storage_dtype(x.dtype)) for x in parts.forward.outputs[count:]):
        return parts

    # JAX may not hold a key of ours, or 64 bits, so they are computed again where they are needed.
    def whole(*values: Value) -> Values:
        primals, tangents = split_list(values, len(tape.inputs))
        residuals = current().replay(parts.forward, primals)[count:]
        return current().replay(
            parts.linear, [*residuals, *chosen(primals, parts.reread), *tangents]
        )

    types = [*tape.input_types, *chosen(tape.input_types, perturbed)]
    return Linearized(tape, build(parts.linear.name, types, whole), (True,) * len(tape.inputs))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, tape: Tape) -> tuple[Any, Any]:
    pairs = zip(tape.input_types, tangents, strict=True)
    perturbed = tuple(x.is_inexact and type(tangent) is not ad.Zero for x, tangent in pairs)
    forward, linear, reread = _linearized(tape, perturbed)
    results, residuals = split_list(_call.bind(*primals, tape=forward), len(tape.outputs))
    given = _call.bind(
        *residuals, *chosen(primals, reread), *chosen(tangents, perturbed), tape=linear
    )
    has_tangent = [x.is_inexact for x in tape.output_types]
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in others(results, has_tangent)]
    return list(results), merge(has_tangent, given, zeros)


@cached_on_tape
def _transposed(tape: Tape, linear: Flags) -> Tape:
    known = others(tape.inputs, linear)
    inputs = [*known, *chosen(tape.inputs, linear)]
    return backward(prune(Tape(tape.name, inputs, tape.ops, tape.outputs)), len(known))


def _transpose(cotangents: Sequence[Any], *operands: Any, tape: Tape) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, operands))
    given = [*others(operands, linear), *map(ad.instantiate_zeros, cotangents)]
    return spread(linear, _call.bind(*given, tape=_transposed(tape, linear)), None)


def _batch(
    axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, tape: Tape
) -> tuple[Any, Any]:
    batched = tuple(dim is not None for dim in dims)
    pairs = zip(operands, dims, strict=True)
    arrays = [x if dim is None else jax.numpy.moveaxis(x, dim, 0) for x, dim in pairs]
    tape, flags = batch(tape, axis.size, batched)
    return _call.bind(*arrays, tape=tape), [0 if flag else None for flag in flags]


_call.def_impl(_run)
_call.def_abstract_eval(_types)
mlir.register_lowering(_call, _lower)
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.fancy_primitive_batchers[_call] = _batch
