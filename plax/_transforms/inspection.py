"""Tracing a function without running it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plax._boundary import public
from plax._tracing import current_trace
from plax._transforms.arguments import (
    Selection,
    ShapeDtypeStruct,
    check_callable,
    select_parameters,
    wrapping,
)
from plax._transforms.signature import Signature
from plax._transforms.traced import Traced


def _shapes(traced: Traced) -> Any:
    pairs = zip(traced.tape.output_types, traced.outputs.weak, strict=True)
    return traced.outputs.assemble(
        [ShapeDtypeStruct(t.shape, t.dtype, weak_type=w) for t, w in pairs]
    )


@public
def make_tape(
    fun: Callable[..., Any], static_argnums: int | Sequence[int] = (), *, return_shape: bool = False
) -> Callable[..., Any]:
    """A function that gives the `txpr.Tape` of `fun`, over the leaves of its arguments.

    With `return_shape`, it also gives what `eval_shape` would.

    >>> import plax
    >>> tape = plax.make_tape(lambda x: plax.numpy.sin(x) * 2)(1.0)
    >>> [op.name for op in tape.ops]
    ['sin', 'mul']
    """
    check_callable(fun, "make_tape")
    static = select_parameters(fun, "static", static_argnums, None)

    @public
    def tape_of(*args: Any, **kwargs: Any) -> Any:
        traced = Signature("make_tape", fun, static, args, kwargs, is_abstract=True).trace()
        return (traced.tape, _shapes(traced)) if return_shape else traced.tape

    return wrapping(fun, tape_of)


@public
def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of `fun` as a pytree of `ShapeDtypeStruct`s, which may also stand for arguments.

    >>> import plax
    >>> x = plax.ShapeDtypeStruct((10**6, 10**6), "float32")
    >>> plax.eval_shape(lambda x: x.sum(0), x).shape
    (1000000,)
    """
    check_callable(fun, "eval_shape")
    call = Signature("eval_shape", fun, Selection(), args, kwargs, is_abstract=True)
    return _shapes(call.trace())


@contextlib.contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Label the operations that are traced inside, as a context or as a decorator."""
    trace = current_trace()
    if trace is None:
        yield
        return
    outside = trace.scope
    trace.scope = f"{outside}/{name}" if outside else name
    try:
        yield
    finally:
        trace.scope = outside
