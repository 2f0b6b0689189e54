"""`jax.make_jaxpr`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from plax._as_jax.registry import serve
from plax._as_jax.served.jaxpr import ClosedJaxpr
from plax._as_jax.served.jaxpr_view import TapeView
from plax._base.tracebacks import public
from plax._core.named_axes import axis_name_of, bind_axes
from plax._core.trace import current_trace
from plax._core.trace_state import Axis, Kind
from plax._staging.functions import check_callable, wrapping
from plax._staging.selection import select_parameters
from plax._staging.signature import Signature
from plax._transforms.jit.inspection import described_outputs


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
    axes = [Axis(axis_name_of(name), size, False, False) for name, size in axis_env or ()]

    def with_axes(*args: Any, **kwargs: Any) -> Any:
        trace = current_trace()
        assert trace is not None
        bind_axes(trace, axes)
        return fun(*args, **kwargs)

    @public
    def jaxpr_of(*args: Any, **kwargs: Any) -> Any:
        called = wrapping(fun, with_axes) if axes else fun
        call = Signature("make_jaxpr", called, static, args, kwargs, is_abstract=True)
        traced = call.trace(Kind.CLOSURE)
        weak = tuple(x.weak_type for x in (*traced.captured, *call.arrays))
        jaxpr = TapeView(traced.tape, len(traced.captured), weak, traced.outputs.weak)
        closed = ClosedJaxpr(jaxpr, traced.captured)
        return (closed, described_outputs(traced)) if return_shape else closed

    return wrapping(fun, jaxpr_of)
