"""`jax.make_jaxpr`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from plax._as_jax.registry import serve
from plax._as_jax.served.jaxpr import ClosedJaxpr
from plax._as_jax.served.jaxpr_view import TapeView
from plax._base.tracebacks import public
from plax._core.trace_state import Kind
from plax._staging.functions import check_callable, wrapping
from plax._staging.selection import select_parameters
from plax._staging.signature import Signature
from plax._transforms.jit.inspection import described_outputs, with_axes


@serve("jax")
@public
def make_jaxpr(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
) -> Callable[..., Any]:
    """A function that traces `fun` to a `ClosedJaxpr`, whose `consts` are all it closes over."""
    check_callable(fun, "make_jaxpr")
    static = select_parameters(fun, "static", static_argnums, None)

    @public
    def jaxpr_of(*args: Any, **kwargs: Any) -> Any:
        called = with_axes(fun, axis_env)
        call = Signature("make_jaxpr", called, static, args, kwargs, is_abstract=True)
        traced = call.trace(Kind.CLOSURE, may_write=True)
        weak = tuple(x.weak_type for x in (*traced.captured, *call.arrays))
        weak_results = traced.outputs.weak + (False,) * len(traced.writes)
        jaxpr = TapeView(traced.tape, len(traced.captured), weak, weak_results)
        closed = ClosedJaxpr(jaxpr, traced.captured)
        return (closed, described_outputs(traced)) if return_shape else closed

    return wrapping(fun, jaxpr_of)
