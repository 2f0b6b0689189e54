"""The helpers with which libraries write the rules of a `Primitive`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import plax
import plax.numpy as xp
from plax._as_jax.registry import AD, BATCHING, serve, serve_in
from plax._as_jax.served.primitives import Primitive
from plax._as_jax.served.rule_tables import (
    LoweringContext,
    UndefinedPrimal,
    Zero,
    primitive_batchers,
    primitive_jvps,
    primitive_transposes,
)
from plax._core.abstract import ShapedArray
from plax._core.coercion import as_arrays
from plax.tree_util import tree_leaves

_MLIR = "jax.interpreters.mlir", "jax._src.interpreters.mlir"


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

    primitive_jvps[primitive] = rule


@serve(*AD)
def deflinear2(primitive: Primitive, transpose_rule: Callable[..., Any]) -> None:
    """Give both rules of a primitive that is linear in all its operands together."""

    def rule(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        filled = map(instantiate_zeros, tangents)
        return primitive.bind(*primals, **params), primitive.bind(*filled, **params)

    primitive_jvps[primitive] = rule
    primitive_transposes[primitive] = transpose_rule


@serve(*AD)
def deflinear(primitive: Primitive, transpose_rule: Callable[..., Any]) -> None:
    """As `deflinear2`, for a rule that takes no operands."""
    deflinear2(primitive, lambda cotangent, *_, **params: transpose_rule(cotangent, **params))


serve_in(BATCHING, "not_mapped", None)
serve_in(BATCHING, "NotMapped", type(None))
serve_in(BATCHING, "moveaxis", xp.moveaxis)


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

    primitive_batchers[primitive] = rule


serve_in(BATCHING, "defbroadcasting", defvectorized)


serve_in(_MLIR, "LoweringRuleContext", LoweringContext)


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
