"""A jaxpr, as a view of a tape.

Its variables and equations are made when first asked for. Until then it is evaluated as the tape
that it is. After that a program may have changed them, so they are what is evaluated.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from plax._as_jax.registry import serve, serve_as
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray
from plax._core.array import Array, with_weakness
from plax._core.dispatch import apply_tape
from plax._core.named_axes import axis_name_of, bind_axes
from plax._core.promotion import adopt
from plax._core.trace import current_trace
from plax._core.trace_state import Axis, Kind
from plax._staging.functions import check_callable, wrapping
from plax._staging.selection import select_parameters
from plax._staging.signature import Signature
from plax._transforms.jit.inspection import described_outputs
from plax.errors import ArgumentError
from txpr.tape import Tape
from txpr.types import Flags, describe

CORE = "jax.core", "jax.extend.core", "jax._src.core"


@serve(*CORE)
class Var:
    """An input of a jaxpr, or a result of one of its equations."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var(id={id(self)}):{self.aval.str_short()}"


@serve(*CORE)
class DropVar(Var):
    """A result that nothing reads."""

    def __repr__(self) -> str:
        return "_"


@serve(*CORE)
class Literal:
    """An operand whose value `val` is written in the jaxpr."""

    def __init__(self, val: Any, aval: ShapedArray) -> None:
        self.val, self.aval = val, aval

    def __repr__(self) -> str:
        return f"Literal({self.val})"


Atom = Var | Literal
serve_as(Atom, *(f"{module}.Atom" for module in CORE))


@serve(*CORE)
@dataclasses.dataclass(eq=False)
class JaxprEqn:
    """One use of a primitive."""

    invars: list[Atom]
    outvars: list[Var]
    primitive: Any
    params: dict[str, Any]


@serve(*CORE)
class Jaxpr:
    """A function of `constvars` and `invars`, which is a view of `tape`."""

    def __init__(self, tape: Tape, const_count: int, weak_inputs: Flags, weak_outputs: Flags):
        self.tape, self.const_count = tape, const_count
        self.weak_inputs, self.weak_outputs = weak_inputs, weak_outputs

    def __repr__(self) -> str:
        return str(self.tape)


@serve(*CORE)
@dataclasses.dataclass(eq=False)
class ClosedJaxpr:
    """A jaxpr with the values of its `constvars`."""

    jaxpr: Jaxpr
    consts: list[Any]


@serve(*CORE)
@public
def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[Any], *args: Any, propagate_source_info: bool = True
) -> list[Array]:
    """The outputs of `jaxpr`, given values for its `constvars` and its `invars`."""
    tape, given = jaxpr.tape, [*consts, *args]
    arrays = [
        adopt(x, t.dtype, "eval_jaxpr") for x, t in zip(given, tape.input_types, strict=False)
    ]
    if len(given) != len(tape.inputs) or tuple(x.type for x in arrays) != tape.input_types:
        raise ArgumentError(
            f"eval_jaxpr: {tape.name} takes {describe(tape.input_types)}, "
            f"got {len(given)} values: {describe([x.type for x in arrays])}."
        )
    return list(map(with_weakness, apply_tape(tape, arrays), jaxpr.weak_outputs))


@serve(*CORE)
def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Callable[..., list[Array]]:
    """The function from the inputs of `closed_jaxpr` to the list of its outputs."""
    return functools.partial(eval_jaxpr, closed_jaxpr.jaxpr, closed_jaxpr.consts)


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
        jaxpr = Jaxpr(traced.tape, len(traced.captured), weak, traced.outputs.weak)
        closed = ClosedJaxpr(jaxpr, traced.captured)
        return (closed, described_outputs(traced)) if return_shape else closed

    return wrapping(fun, jaxpr_of)
