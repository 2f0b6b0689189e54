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
from plax._interop.jax.calls import Flat
from plax._interop.jax.graphs import Graph, flatten, is_ref
from plax._interop.jax.leaves import in_class_of_jax
from plax._interop.jax.rules import staged, tape_of
from plax._interop.jax.signatures import Signatures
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
    """A function of JAX as one of plax, which works under every transform and keeps its pytrees.

    JAX traces `fun` once for each signature. Arrays and floats are traced; flags, strings and plain
    integers are passed as they are. Derivatives are plax's own, and respect `stop_gradient`,
    `custom_jvp` and `custom_vjp` inside `fun`.

    Given JAX's arrays and none of plax, it gives JAX's, copies none, and donates what `fun` does.
    What `fun` changes in its arguments is changed at every call, or else the call is refused.

    >>> import jax, plax
    >>> softplus = plax.from_jax(jax.nn.softplus)
    >>> print(plax.grad(softplus)(0.0))
    0.5
    """
    check_callable(fun, "from_jax")
    tracer = functools.partial(_imported, name_of(fun))
    is_jitted = isinstance(fun, jax.stages.Wrapped)
    signatures = Signatures(fun, "from_jax", jax.random.wrap_key_data, tracer, is_jitted)

    def converted(*args: Any, **kwargs: Any) -> Any:
        given = flatten((args, kwargs))
        theirs = [x for x in given.leaves if isinstance(x, jax.Array)]
        if not theirs or current_trace() is not None or Array in map(type, given.leaves):
            return _on_ours(signatures, given)
        if not jax_runtime.is_outside_transforms() or not (
            place := jax_runtime.sole_device(theirs)
        ):
            return fun(*args, **kwargs)
        traced, arrays = signatures.find(given, functools.partial(_as_theirs, place[0]))
        if mesh_of(traced.flat.tape):
            return fun(*args, **kwargs)
        outputs = jax_runtime.run(traced.flat, arrays, *place)
        return traced.finish(outputs, jax.random.wrap_key_data, given)

    return wrapping(fun, public(converted))


def _imported(name: str, flat: Callable[..., list[Any]], types: _Types) -> Flat:
    with jax.enable_x64(types.is_64):
        specs = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=weak) for t, weak in types.inputs]
        traced = staged(flat, specs)
        if any(map(is_ref, traced.jaxpr.consts)):
            raise ArgumentError(
                f"from_jax: {name} closes over a jax.Ref, whose later values it would not see.\n"
                "Pass the ref as an argument."
            )
        tape = tape_of(traced, name, types.platform)
    weak = tuple(x.weak_type for x in traced.jaxpr.out_avals)
    return Flat(tape, weak, jax_runtime.donated_inputs(traced.jaxpr.jaxpr))


def _types_of(arrays: list[Array], is_64: bool, device: Device) -> _Types:
    is_64 = is_64 or jax.enable_x64.value or any(is_wide(x.dtype) for x in arrays)
    inputs = tuple([(x.type, x.weak_type) for x in arrays])
    return _Types(inputs, bool(is_64), device.backend, jax_runtime.tracing_options())


def _as_theirs(device: Device, leaves: list[Any]) -> tuple[list[Array], _Types]:
    wide = INTEGER + INEXACT if jax.enable_x64.value else ""
    arrays = [jax_runtime.viewed(x, device, wide) for x in leaves]
    return arrays, _types_of(arrays, False, device)


def _as_ours(leaves: list[Any]) -> tuple[list[Array], _Types]:
    arrays = [
        with_weakness(x, leaf.weak_type) if isinstance(leaf, jax.Array) else x
        for x, leaf in zip(as_arrays(leaves, "from_jax"), leaves, strict=True)
    ]
    return arrays, _types_of(arrays, options.enable_x64, default_device())


def _on_ours(signatures: Signatures, given: Graph) -> Any:
    traced, arrays = signatures.find(given, _as_ours)
    is_eager = current_trace() is None and jax_runtime.is_outside_transforms()
    if not is_eager:
        traced.check_pure(given, "from_jax")
    outputs = list(map(with_weakness, call(traced.flat.tape, arrays), traced.flat.weak))
    if is_eager and traced.gives_class_of_jax and (place := _home_of_model(given)):
        outputs = [jax_runtime.handed_over(x, *place) for x in outputs]
        return traced.finish(outputs, jax.random.wrap_key_data, given)
    return traced.finish(outputs, random.wrap_key_data, given)


def _home_of_model(given: Graph) -> tuple[Device, bool] | None:
    """Where a model of one of JAX's libraries belongs, as that would overlook arrays of plax.

    None if the caller has arrays of plax, and no such model of JAX's arrays.
    """
    pairs = zip(given.leaves, given.ancestors, strict=True)
    weights = [x for x, around in pairs if isinstance(x, jax.Array) and in_class_of_jax(around)]
    if weights:
        return jax_runtime.sole_device(weights) or jax_runtime.first_device()
    return None if Array in map(type, given.leaves) else jax_runtime.first_device()
