"""Tracing a function without running it."""

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import SingleDeviceSharding
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import abstract_array, from_literal
from plax._core.named_axes import axes_in_scope, axis_name_of, bind_axes
from plax._core.trace import current_trace
from plax._core.trace_state import Axis
from plax._sharding.inference import mesh_count, result_shardings
from plax._sharding.typeof import typeof
from plax._staging.functions import check_callable, wrapping
from plax._staging.selection import select_parameters
from plax._staging.signature import Signature
from plax._staging.traced import Traced
from plax.tree_util import tree_map
from txpr.types import ArrayType


class _Result(ShapeDtypeStruct):
    """A description of a result, whose sharding is worked out only if it is asked for."""

    def __init__(self, type: ArrayType, weak: bool, find: Callable[[], Any]) -> None:
        super().__init__(type.shape, type.dtype, weak_type=weak)
        del self.__dict__["sharding"]
        self.__dict__["_find"] = find

    @functools.cached_property
    def sharding(self) -> Any:
        return self.__dict__["_find"]()

    def update(self, **changes: Any) -> Any:
        known = ShapeDtypeStruct(self.shape, self.dtype, weak_type=self.weak_type)
        return known.update(**{"sharding": self.sharding, **changes})

    def __reduce__(self) -> Any:
        return copy.copy, (self.update(),)


def described_outputs(traced: Traced) -> Any:
    """The function's result, with a `ShapeDtypeStruct` for each array."""
    pairs = zip(traced.result_types, traced.outputs.weak, strict=True)
    return traced.outputs.assemble([_described(type, weak) for type, weak in pairs])


def _described(type: ArrayType, weak: bool) -> ShapeDtypeStruct:
    if type.is_plain:
        return ShapeDtypeStruct(type.shape, type.dtype, weak_type=weak)
    return ShapeDtypeStruct.like(typeof(abstract_array(type, weak, None)))


def shapes_of(traced: Traced, call: Signature, device: Device | None = None) -> Any:
    """As `described_outputs`, with shardings where the call is on a mesh or a given `device`."""
    is_on_mesh = options.mesh or type(call.device_or_mesh) is Mesh or mesh_count(traced.tape)
    if device is None and (traced.captured or traced.uses or axes_in_scope() or not is_on_mesh):
        return described_outputs(traced)
    pairs = zip(traced.result_types, traced.outputs.weak, strict=True)
    on_mesh = None if device else result_shardings(traced.tape, call.arrays)

    def sharding_at(position: int) -> Any:
        found = on_mesh(position) if on_mesh else device and SingleDeviceSharding(device)
        return found and traced.outputs.sharding_at(position, found)

    return traced.outputs.assemble(
        [_Result(*pair, functools.partial(sharding_at, i)) for i, pair in enumerate(pairs)]
    )


def with_axes(
    fun: Callable[..., Any], sizes: Sequence[tuple[Hashable, int]] | None
) -> Callable[..., Any]:
    """`fun`, for a trace in which axes of these names and sizes are to be in scope."""

    def in_scope(*args: Any, **kwargs: Any) -> Any:
        trace = current_trace()
        assert trace is not None
        bind_axes(
            trace, [Axis(axis_name_of(name), size, False, False) for name, size in sizes or ()]
        )
        return fun(*args, **kwargs)

    return wrapping(fun, in_scope) if sizes else fun


@public
def make_tape(
    fun: Callable[..., Any],
    static_argnums: int | Sequence[int] = (),
    *,
    return_shape: bool = False,
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
) -> Callable[..., Any]:
    """Record what a function does as a tape of primitives, without running it.

    Args:
        fun: A function of pytrees of arrays and numbers.
        static_argnums: The positions of arguments that stay ordinary Python values, as in `jit`.
        return_shape: Whether to give the shapes of the result too, as `eval_shape` does.
        axis_env: The name and the size of each axis that collectives in `fun` may refer to.

    Returns:
        A function with the parameters of `fun`, where a `ShapeDtypeStruct` may stand for an array.
        It gives a `txpr.Tape` over the leaves of the arguments, which `print` shows; or with
        `return_shape`, `(tape, shapes)`.

    Examples:
        >>> import plax
        >>> tape = plax.make_tape(lambda x: plax.numpy.sin(x) * 2)(1.0)
        >>> [op.name for op in tape.ops]
        ['sin', 'mul']
    """
    check_callable(fun, "make_tape")
    static = select_parameters(fun, "static", static_argnums, None)

    @public
    def tape_of(*args: Any, **kwargs: Any) -> Any:
        call = Signature(
            "make_tape", with_axes(fun, axis_env), static, args, kwargs, is_abstract=True
        )
        traced = call.trace(may_write=True)
        return (traced.tape, shapes_of(traced, call)) if return_shape else traced.tape

    return wrapping(fun, tape_of)


@public
def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The shapes and dtypes of a function's result, found without computing anything.

    On a mesh, each also has the `sharding` that `fun` gives it. Where `fun` states none and the
    mesh is explicit, asking for it compiles `fun`.

    Args:
        fun: A function of pytrees of arrays and numbers.
        *args, **kwargs: Its arguments. A `ShapeDtypeStruct` may stand for an array.

    Returns:
        The result of `fun`, with a `ShapeDtypeStruct` for each array.

    Examples:
        >>> import plax
        >>> x = plax.ShapeDtypeStruct((10**6, 10**6), "float32")
        >>> plax.eval_shape(lambda x: x.sum(0), x).shape
        (1000000,)
    """
    check_callable(fun, "eval_shape")

    def as_zeros(leaf: Any) -> Any:
        if not isinstance(leaf, ShapeDtypeStruct):
            return leaf
        return from_literal(ArrayType(leaf.shape, leaf.dtype), 0, leaf.weak_type)

    # A library may return one in the place of an array, having no values to give.
    shaped = wrapping(fun, lambda *args, **kwargs: tree_map(as_zeros, fun(*args, **kwargs)))
    call = Signature("eval_shape", shaped, None, args, kwargs, is_abstract=True)
    return shapes_of(call.trace(may_write=True), call)
