"""A function of JAX as one of plax: JAX lowers it, and plax imports the StableHLO."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax

from lowering.partitioning.annotations import mesh_of
from lowering.runtime.client import Device, default_device
from plax import random
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, with_weakness
from plax._core.coercion import as_arrays
from plax._core.dtypes import is_wide
from plax._core.trace import current_trace
from plax._interop.imported import call
from plax._interop.jax import jax_runtime
from plax._interop.jax.custom_rules import tape_of, trace_in_jax
from plax._interop.jax.flat_functions import FlatFunction
from plax._interop.jax.graphs import Graph, flatten, is_ref
from plax._interop.jax.leaves import in_jax_only_class
from plax._interop.jax.trace_cache import TraceCache
from plax._staging.functions import check_callable, name_of, wrapping
from plax.errors import ArgumentError
from txpr.types import INEXACT, INTEGER, ArrayType


class _Types(NamedTuple):
    """What JAX's trace depends on, beside the structure of the arguments."""

    inputs: tuple[tuple[ArrayType, bool], ...]
    is_64: bool
    platform: str
    options: Hashable


@public
def from_jax(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Convert a function written in JAX to one of plax, which works under every transform.

    JAX traces `fun` once for each signature, and plax imports the program. Derivatives are plax's
    own, and respect `stop_gradient`, `custom_jvp` and `custom_vjp` inside `fun`. What `fun` mutates
    in its arguments is mutated at every call, or else the call is refused.

    Args:
        fun: A function of pytrees of either library, such as a Flax or Equinox model. Arrays and
            floats are traced. Flags, strings and plain integers are passed as they are.

    Returns:
        A function with the same arguments and results. Given JAX's arrays and none of plax, it
        returns JAX's, copies none, and donates what `fun` does.

    Examples:
        >>> import jax, plax
        >>> softplus = plax.from_jax(jax.nn.softplus)
        >>> print(plax.grad(softplus)(0.0))
        0.5
    """
    check_callable(fun, "from_jax")
    tracer = functools.partial(_imported, name_of(fun))
    is_jitted = isinstance(fun, jax.stages.Wrapped)
    cache = TraceCache(fun, "from_jax", jax.random.wrap_key_data, tracer, is_jitted)

    def converted(*args: Any, **kwargs: Any) -> Any:
        given = flatten((args, kwargs))
        jax_arrays = [x for x in given.leaves if isinstance(x, jax.Array)]
        if not jax_arrays or current_trace() is not None or Array in map(type, given.leaves):
            return _run_in_plax(cache, given)
        if not jax_runtime.is_outside_transforms() or not (
            target := jax_runtime.sole_device(jax_arrays)
        ):
            return fun(*args, **kwargs)
        traced, arrays = cache.find(given, functools.partial(_inputs_in_jax_client, target[0]))
        if mesh_of(traced.flat.tape):
            return fun(*args, **kwargs)
        outputs = jax_runtime.run(traced.flat, arrays, *target)
        return traced.finish(outputs, jax.random.wrap_key_data, given)

    return wrapping(fun, public(converted))


def _imported(name: str, flat: Callable[..., list[Any]], types: _Types) -> FlatFunction:
    """Have JAX trace and lower `flat` for these types, and import the result as a tape."""
    with jax.enable_x64(types.is_64):
        specs = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=weak) for t, weak in types.inputs]
        traced = trace_in_jax(flat, specs)
        if any(map(is_ref, traced.jaxpr.consts)):
            raise ArgumentError(
                f"from_jax: {name} closes over a jax.Ref, whose later values it would not see.\n"
                "Pass the ref as an argument."
            )
        tape = tape_of(traced, name, types.platform)
    weak = tuple(x.weak_type for x in traced.jaxpr.out_avals)
    return FlatFunction(tape, weak, jax_runtime.donated_inputs(traced.jaxpr.jaxpr))


def _types_of(arrays: list[Array], is_64: bool, device: Device) -> _Types:
    is_64 = is_64 or jax.enable_x64.value or any(is_wide(x.dtype) for x in arrays)
    inputs = tuple([(x.type, x.weak_type) for x in arrays])
    return _Types(inputs, bool(is_64), device.backend, jax_runtime.tracing_options())


def _inputs_in_jax_client(device: Device, leaves: list[Any]) -> tuple[list[Array], _Types]:
    """The leaves as inputs for a program that runs in JAX's own client, and their types."""
    wide = INTEGER + INEXACT if jax.enable_x64.value else ""
    arrays = [jax_runtime.as_plax_array(x, device, wide) for x in leaves]
    return arrays, _types_of(arrays, False, device)


def _inputs_in_plax(leaves: list[Any]) -> tuple[list[Array], _Types]:
    """The leaves as ordinary plax arrays, and their types."""
    arrays = [
        with_weakness(x, leaf.weak_type) if isinstance(leaf, jax.Array) else x
        for x, leaf in zip(as_arrays(leaves, "from_jax"), leaves, strict=True)
    ]
    return arrays, _types_of(arrays, options.enable_x64, default_device())


def _run_in_plax(cache: TraceCache, given: Graph) -> Any:
    """Call the imported tape as any plax function is called: recorded if traced, else run."""
    traced, arrays = cache.find(given, _inputs_in_plax)
    is_eager = current_trace() is None and jax_runtime.is_outside_transforms()
    if not is_eager:
        traced.check_pure(given, "from_jax")
    outputs = list(map(with_weakness, call(traced.flat.tape, arrays), traced.flat.weak))
    if is_eager and traced.returns_jax_only_class and (target := _device_of_jax_model(given)):
        outputs = [jax_runtime.as_jax_array(x, *target) for x in outputs]
        return traced.finish(outputs, jax.random.wrap_key_data, given)
    return traced.finish(outputs, random.wrap_key_data, given)


def _device_of_jax_model(given: Graph) -> tuple[Device, bool] | None:
    """The device on which to return results as JAX's arrays, as for `sole_device`.

    Libraries such as Flax would not recognise plax arrays inside their models. This is None if the
    caller passed plax arrays, and no such model that holds JAX's.
    """
    pairs = zip(given.leaves, given.ancestors, strict=True)
    weights = [x for x, around in pairs if isinstance(x, jax.Array) and in_jax_only_class(around)]
    if weights:
        return jax_runtime.sole_device(weights) or jax_runtime.first_device()
    return None if Array in map(type, given.leaves) else jax_runtime.first_device()
