"""Tracing a function without running it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lowering.runtime.partition_spec import spec_of
from lowering.runtime.sharding import NamedSharding, replicated
from plax._array import Array
from plax._boundary import public
from plax._concrete import producer_of
from plax._entry import as_array
from plax._meshes import get_mesh
from plax._options import options
from plax._shape_types import ShapedArray, ShapeDtypeStruct
from plax._tracing import current_trace
from plax._transforms.arguments import (
    Selection,
    check_callable,
    name_of,
    placeholder,
    select_parameters,
    wrapping,
)
from plax._transforms.signature import Signature
from plax._transforms.traced import Traced


def shapes_of(traced: Traced) -> Any:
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
        return (traced.tape, shapes_of(traced)) if return_shape else traced.tape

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
    return shapes_of(call.trace())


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


@public
def named_call(fun: Callable[..., Any], *, name: str | None = None) -> Callable[..., Any]:
    """`fun`, inside a `named_scope` of `name` or of its own name."""
    check_callable(fun, "named_call")
    return wrapping(fun, named_scope(name_of(fun) if name is None else name)(fun))


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """A context in which work on arrays that are not traced is done at once, even under `jit`."""
    trace = current_trace()
    if trace is None:
        yield
        return
    stages, trace.stages = trace.stages, False
    try:
        yield
    finally:
        trace.stages = stages


def _known_layout(x: Array) -> NamedSharding | None:
    """The sharding of a concrete array, of an argument that stands for one, or of a constraint."""
    trace = x._trace
    if trace is None:
        return x._device if isinstance(x._device, NamedSharding) else None
    origin = trace.origins.get(x._data, trace.bound.get(x._data))
    if origin is not None and origin.shape == x.shape:
        trace.reads_layouts = True
        return _known_layout(origin) or (
            replicated(options.mesh) if options.mesh and origin._trace is None else None
        )
    op = producer_of(x)
    if (
        op
        and op.name == "sharding_constraint"
        and options.mesh
        and options.mesh._params["mesh"] == op.params["mesh"]
    ):
        return NamedSharding(options.mesh, spec_of(op.params["dims"]))
    return None


@public
def typeof(x: Any) -> ShapedArray:
    """The shape, dtype, weakness and sharding of an array or a number.

    Inside `jit` the compiler lays out most values, and their spec is `UNCONSTRAINED` throughout.
    """
    array = as_array(placeholder(x), "typeof")
    sharding = _known_layout(array)
    mesh, dims = (sharding.mesh, sharding.spec._dims) if sharding else (get_mesh(), ())
    rest = None if sharding is None and array._trace is not None and not mesh.empty else ()
    sharding = NamedSharding(mesh, spec_of((*dims, *[rest] * (array.ndim - len(dims)))))
    return ShapedArray(array.shape, array.dtype, sharding=sharding, weak_type=array._weak)
