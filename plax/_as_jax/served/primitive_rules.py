"""The helpers with which libraries write the rules of a `Primitive`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import plax
import plax.numpy as xp
from plax._as_jax.registry import serve, serve_as
from plax._as_jax.served import primitives
from plax._as_jax.served.primitives import (
    AD,
    BATCHING,
    LoweringContext,
    Primitive,
    UndefinedPrimal,
    Zero,
)
from plax._core.abstract import ShapedArray
from plax._core.coercion import as_arrays
from plax.tree_util import tree_leaves

_MLIR = "jax.interpreters.mlir", "jax._src.interpreters.mlir"
_CORE = "jax.core", "jax.extend.core", "jax._src.core"


@serve(*AD, "jax._src.ad_util")
def zeros_like_aval(aval: ShapedArray) -> Any:
    return xp.zeros(aval.shape, aval.dtype)


@serve(*AD)
def instantiate_zeros(tangent: Any) -> Any:
    return zeros_like_aval(tangent.aval) if type(tangent) is Zero else tangent


@serve(*AD)
def is_undefined_primal(x: Any) -> bool:
    return type(x) is UndefinedPrimal


@serve(*AD)
def add_tangents(x: Any, y: Any) -> Any:
    if type(x) is Zero:
        return y
    return x if type(y) is Zero else x + y


@serve(*AD)
def defjvp(primitive: Primitive, *terms: Callable[..., Any] | None) -> None:
    """Give a JVP as a sum, with a term `(tangent, *primals, **params)` for each operand."""
    with_result = [term and functools.partial(_without_result, term) for term in terms]
    defjvp2(primitive, *with_result)


def _without_result(
    term: Callable[..., Any], /, tangent: Any, result: Any, *primals: Any, **params: Any
) -> Any:
    return term(tangent, *primals, **params)


@serve(*AD)
def defjvp2(primitive: Primitive, *terms: Callable[..., Any] | None) -> None:
    """As `defjvp`, with terms `(tangent, result, *primals, **params)`."""

    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        result = primitive.bind(*primals, **params)
        parts = [
            term(tangent, result, *primals, **params)
            for term, tangent in zip(terms, tangents, strict=False)
            if term is not None and type(tangent) is not Zero
        ]
        return result, functools.reduce(add_tangents, parts, Zero.from_primal_value(result))

    primitives.primitive_jvps[primitive] = rule


@serve(*AD)
def deflinear2(primitive: Primitive, transpose_rule: Callable[..., Any]) -> None:
    """Give both rules of a primitive that is linear in all its operands together."""

    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        filled = map(instantiate_zeros, tangents)
        return primitive.bind(*primals, **params), primitive.bind(*filled, **params)

    primitives.primitive_jvps[primitive] = rule
    primitives.primitive_transposes[primitive] = transpose_rule


@serve(*AD)
def deflinear(primitive: Primitive, transpose_rule: Callable[..., Any]) -> None:
    """As `deflinear2`, for a rule that takes no operands."""
    deflinear2(primitive, lambda cotangent, *_, **params: transpose_rule(cotangent, **params))


serve_as(None, *(f"{module}.not_mapped" for module in BATCHING))
serve_as(type(None), *(f"{module}.NotMapped" for module in BATCHING))
serve_as(xp.moveaxis, *(f"{module}.moveaxis" for module in BATCHING))


@serve(*BATCHING)
def broadcast(x: Any, size: int, axis: int, mesh_axis: None = None) -> Any:
    shape = xp.shape(x)
    return xp.broadcast_to(xp.expand_dims(x, axis), (*shape[:axis], size, *shape[axis:]))


@serve(*BATCHING)
def bdim_at_front(x: Any, bdim: int | None, size: int, mesh_axis: None = None) -> Any:
    return broadcast(x, size, 0) if bdim is None else xp.moveaxis(x, bdim, 0)


@serve(*BATCHING)
def defvectorized(primitive: Primitive) -> None:
    """Batch an elementwise primitive by applying it to the whole batch."""

    def rule(args: Sequence[Any], axes: Sequence[int | None], **params: Any) -> tuple[Any, int]:
        size = next(x.shape[a] for x, a in zip(args, axes, strict=True) if a is not None)
        whole = [bdim_at_front(x, axis, size) for x, axis in zip(args, axes, strict=True)]
        # A scalar operand must still broadcast against the others.
        ndim = max(x.ndim for x in whole)
        whole = [x.reshape(size, *[1] * (ndim - x.ndim), *x.shape[1:]) for x in whole]
        return primitive.bind(*whole, **params), 0

    primitives.primitive_batchers[primitive] = rule


serve_as(defvectorized, *(f"{module}.defbroadcasting" for module in BATCHING))


@serve(*_CORE)
def mapped_aval(size: int, axis: int | None, aval: ShapedArray) -> ShapedArray:
    """The type of one slice along `axis`."""
    if axis is None:
        return aval
    return ShapedArray((*aval.shape[:axis], *aval.shape[axis + 1 :]), aval.dtype, aval.weak_type)


@serve(*_CORE)
def unmapped_aval(
    size: int, axis: int | None, aval: ShapedArray, explicit_mesh_axis: None = None
) -> ShapedArray:
    """The type of `size` arrays of type `aval`, stacked along `axis`."""
    if axis is None:
        return aval
    return ShapedArray((*aval.shape[:axis], size, *aval.shape[axis:]), aval.dtype, aval.weak_type)


serve_as(LoweringContext, *(f"{module}.LoweringRuleContext" for module in _MLIR))


@serve(*_MLIR)
def register_lowering(
    prim: Primitive,
    rule: Callable[..., Any],
    platform: str | None = None,
    inline: bool = True,
    cacheable: bool = True,
) -> Callable[..., Any]:
    """Set a rule `(context, *operands, **params)`. It is given traced arrays, not MLIR's values."""
    prim.check_definable()
    prim.lowerings["gpu" if platform in ("cuda", "rocm") else platform] = rule
    return rule


@serve(*_MLIR)
def lower_fun(fun: Callable[..., Any], multiple_results: bool = True) -> Callable[..., Any]:
    """The lowering rule that computes the results with `fun`."""
    return lambda context, /, *operands, **params: tree_leaves(fun(*operands, **params))


@serve(*_MLIR)
def emit_python_callback(
    ctx: LoweringContext,
    callback: Callable[..., Any],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[ShapedArray],
    result_avals: Sequence[ShapedArray],
    *,
    has_side_effect: bool,
    partitioned: bool = False,
    sharding: Any = None,
) -> tuple[Sequence[Any], Any, Any]:
    """In a lowering rule: call Python. Gives the results, the token, and what must stay alive."""
    call = plax.experimental.io_callback if has_side_effect else plax.pure_callback
    return call(callback, list(result_avals), *operands), token, callback


@serve("jax.interpreters.xla", "jax._src.dispatch")
def apply_primitive(prim: Primitive, /, *args: Any, **params: Any) -> Any:
    """An `impl` that runs the primitive's lowering."""
    return prim.apply(as_arrays(args, prim.name), params)
