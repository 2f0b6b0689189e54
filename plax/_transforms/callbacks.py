"""Calling ordinary Python from a transformed function, when it runs."""

import contextlib
import contextvars
import typing
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from lowering.runtime.client import local_devices
from lowering.runtime.pytrees import PyTreeDef, registry
from plax._base.options import options, watching
from plax._base.tracebacks import public
from plax._core.array import Array, from_host
from plax._core.buffers import to_host
from plax._core.coercion import as_array, as_arrays
from plax._core.dispatch import apply_all
from plax._core.dtypes import PYTHON_KINDS, as_dtype, is_wide, of_kind
from plax._core.effects import apply_effect
from plax._core.operation import operation
from plax._core.promotion import adopt, converted
from plax._staging.functions import check_callable, leaf_names, name_of
from plax._staging.static_keys import is_hashable, static_key
from plax._staging.tree_errors import described
from plax.errors import ArgumentError
from txpr.errors import mismatch
from txpr.host import HostObject
from txpr.lists import chosen, merge, others
from txpr.primitives.foreign import VmapMethod
from txpr.types import ANY, GENERATORS, ArrayType, NDArray

_ARRAYS = Array | np.ndarray | np.generic
_ARRAYS_AND_NUMBERS = _ARRAYS | int | float | complex
# A loop that is traced again finds its program only if its callbacks have the same names.
_same_calls: weakref.WeakValueDictionary[Hashable, HostObject] = weakref.WeakValueDictionary()


class _Call:
    """A call of a Python function. Leaves of the types `data` become `operands`; the rest stay."""

    def __init__(
        self, kind: str, fun: Callable[..., Any], args: Any, kwargs: Any, data: Any = _ARRAYS
    ) -> None:
        check_callable(fun, kind)
        self._fun, self._title = fun, f"{kind}: {name_of(fun)}"
        leaves, self._structure = registry.flatten((args, kwargs))
        self._is_array = [isinstance(x, data) for x in leaves]
        self._rest = others(leaves, self._is_array)
        self.operands = as_arrays(chosen(leaves, self._is_array), kind)

    def host_function(self, returns: PyTreeDef | None) -> str:
        """The name by which a tape refers to this call.

        `returns` is the structure of the result, or None if the result is dropped.
        """
        # Not through `self`, which would keep the operands alive for as long as the tape.
        fun, title, structure = self._fun, self._title, self._structure
        is_array, rest = self._is_array, self._rest

        def call(types: Sequence[ArrayType], *arrays: NDArray) -> Sequence[NDArray]:
            given = [from_host(x) if x.dtype in GENERATORS else np.array(x) for x in arrays]
            args, kwargs = structure.unflatten(merge(is_array, given, rest))
            with _on_the_cpu():
                result = fun(*args, **kwargs)
            return () if returns is None else _checked(title, returns, result, types)

        # In a context of its own, as a trace may be open around it.
        new = HostObject(name_of(fun), lambda *args: contextvars.Context().run(call, *args))
        key = _identity(fun), title, structure, tuple(is_array), static_key(tuple(rest)), returns
        return _same_calls.setdefault(key, new) if is_hashable(key) else new


def _identity(fun: Callable[..., Any]) -> Hashable:
    """Equal for the functions that one `lambda` or `def` makes anew, over the same variables."""
    if type(fun) is not FunctionType or fun.__defaults__ or fun.__kwdefaults__ or vars(fun):
        return fun
    # Whoever keeps this keeps the first such function too, and so these ids stay its own.
    return tuple(map(id, (fun.__code__, fun.__globals__, *(fun.__closure__ or ()))))


def _on_the_cpu() -> contextlib.AbstractContextManager[None]:
    """Keep a callback's own work off an accelerator, which waits for the callback to return."""
    if not watching.has_accelerator:
        return contextlib.nullcontext()
    return options.changed(default_device=local_devices("cpu")[0])


def _as_declared(leaf: Any, type_: ArrayType, subject: str) -> NDArray:
    x = (
        adopt(leaf, type_.dtype, subject)
        if type(leaf) in PYTHON_KINDS
        else as_array(leaf, subject, ANY)
    )
    if x is not leaf and is_wide(x.dtype) and of_kind(x.type.kind, False) == type_.dtype:
        x = converted(leaf, type_.dtype, subject)  # NumPy's 64 bits narrow, here as anywhere
    if x.type is not type_.plain:
        raise mismatch(x.shape, type_.shape)(
            f"{subject} is {x.type}, but was declared as {type_}.\n"
            "Convert or reshape it in the callback, or correct result_shape_dtypes."
        )
    return np.ascontiguousarray(to_host(x)).reshape(x.shape)


def _checked(
    title: str, structure: PyTreeDef, result: Any, types: Sequence[ArrayType]
) -> list[NDArray]:
    if result is None and not types:
        return []
    leaves, returned = registry.flatten(result)
    names = leaf_names([("result", result)])
    wanted = structure.unflatten(types)
    # As in JAX, a list may stand for a tuple.
    are_alike = _is_flat(result) and _is_flat(wanted) and len(leaves) == len(types)
    if returned != structure and not are_alike:
        raise ArgumentError(
            f"{title} returned {described(result)}, but was declared to return {wanted}."
        )
    triples = zip(leaves, types, names, strict=True)
    return [_as_declared(leaf, type, f"{title}: {name}") for leaf, type, name in triples]


def _is_flat(tree: Any) -> bool:
    return isinstance(tree, tuple | list) and registry.flatten(tree)[1].num_nodes == len(tree) + 1


def declared(kind: str, descriptions: Any) -> tuple[PyTreeDef, dict[str, Any]]:
    """The structure of `result_shape_dtypes`, and the parameters that hold its types."""
    leaves, structure = registry.flatten(descriptions)
    for leaf in leaves:
        if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise ArgumentError(
                f"{kind}: result_shape_dtypes must hold arrays or ShapeDtypeStructs, "
                f"got {leaf!r:.60}."
            )
    types = [ArrayType(tuple(x.shape), as_dtype(x.dtype)) for x in leaves]
    return structure, {
        "shapes": tuple(x.shape for x in types),
        "dtypes": tuple(x.dtype for x in types),
    }


def as_vmap_method(kind: str, method: str | None) -> str:
    method = "sequential" if method in (None, "sequential_unrolled") else method
    if method not in typing.get_args(VmapMethod):
        raise ArgumentError(
            f"{kind}: {method!r} is not a vmap_method.\nUse one of {typing.get_args(VmapMethod)}."
        )
    return str(method)


@operation
def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    /,
    *args: Any,
    vmap_method: str | None = None,
    sharding: None = None,
    **kwargs: Any,
) -> Any:
    """Call a pure Python function on NumPy arrays when the program runs.

    The call may be skipped or repeated. It has no derivative but from a `custom_jvp` or a
    `custom_vjp` around it.

    Args:
        callback: The function. It gets a NumPy array for each array or number among its arguments.
        result_shape_dtypes: A pytree like its result, of `ShapeDtypeStruct`s or arrays. What it
            returns is checked against this.
        *args, **kwargs: Its arguments, as pytrees.
        vmap_method: How `vmap` calls it. "sequential", the default, calls it for each element.
            "expand_dims" calls it once, with a first axis of size 1 on each argument that is not
            mapped, and "broadcast_all" with those broadcast along the batch.
        sharding: Changes nothing.

    Returns:
        The result of `callback`, as plax arrays.

    Examples:
        >>> import numpy, plax
        >>> print(plax.jit(lambda x: plax.pure_callback(numpy.cbrt, x, x))(8.0))
        2.0
    """
    call = _Call("pure_callback", callback, args, kwargs, _ARRAYS_AND_NUMBERS)
    return _apply_pure(call, result_shape_dtypes, vmap_method)


def call_on_host(callback: Callable[..., Any], result_shape_dtypes: Any, *args: Any) -> Any:
    """As `pure_callback`, but Python numbers among the arguments stay what they are."""
    return _apply_pure(_Call("pure_callback", callback, args, {}), result_shape_dtypes, None)


def _apply_pure(call: _Call, result_shape_dtypes: Any, vmap_method: str | None) -> Any:
    structure, params = declared("pure_callback", result_shape_dtypes)
    params["function"] = call.host_function(structure)
    params["vmap_method"] = as_vmap_method("pure_callback", vmap_method)
    return structure.unflatten(apply_all("pure_callback", call.operands, (), params))


@public
def io_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Any,
    /,
    *args: Any,
    ordered: bool = True,
    sharding: None = None,
    **kwargs: Any,
) -> Any:
    """Call a Python function that has effects when the program runs: once, and in program order.

    It has no derivative. Under `vmap` it is called for each element.

    Args:
        callback: The function. It gets a NumPy array for each array or number among its arguments.
        result_shape_dtypes: A pytree like its result, of `ShapeDtypeStruct`s or arrays; or None.
        *args, **kwargs: Its arguments, as pytrees.
        ordered, sharding: These change nothing: calls are always in order.

    Returns:
        The result of `callback`, as plax arrays.
    """
    call = _Call("io_callback", callback, args, kwargs, _ARRAYS_AND_NUMBERS)
    structure, params = declared("io_callback", result_shape_dtypes)
    function = call.host_function(structure)
    return structure.unflatten(
        apply_effect("io_callback", call.operands, function=function, **params)
    )


@public
def debug_callback(
    callback: Callable[..., Any],
    /,
    *args: Any,
    ordered: bool = True,
    partitioned: bool = False,
    **kwargs: Any,
) -> None:
    """Call a Python function on NumPy arrays when the program runs, under any transform.

    Calls come once each and in program order, and under `vmap` once for each element.

    Args:
        callback: The function. Its result is dropped.
        *args, **kwargs: Its arguments, as pytrees. Leaves that are no arrays arrive as they are.
        ordered, partitioned: These change nothing.
    """
    call = _Call("debug.callback", callback, args, kwargs)
    apply_effect("debug_callback", call.operands, function=call.host_function(None))
