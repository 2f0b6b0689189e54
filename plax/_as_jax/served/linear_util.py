"""`linear_util` and `api_util`: wrapping a function in layers, as for flattening pytrees."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from plax import tree_util
from plax._as_jax.registry import serve
from plax._staging.functions import name_of
from plax.tree_util import PyTreeDef
from txpr.errors import Error

_LINEAR_UTIL = "jax.extend.linear_util", "jax._src.linear_util"
_API_UTIL = "jax.api_util", "jax._src.api_util"

Function = Callable[..., Any]
# It yields the arguments for the function inside, is sent the result, and yields its own.
Layer = Callable[..., Generator[Any, Any, None]]


class DebugInfo(NamedTuple):
    traced_for: str
    func_name: str


@serve(*_API_UTIL)
def debug_info(traced_for: str, fun: Function, *arguments: Any, **selections: Any) -> DebugInfo:
    return DebugInfo(traced_for, name_of(fun))


@serve(*_LINEAR_UTIL)
class StoreException(Error):  # noqa: N818
    """A layer's second result was read before the function had run."""


class Store:
    """Where a layer leaves a second result, such as the structure of what it has flattened."""

    def store(self, value: Any) -> None:
        self._value = value

    def read(self) -> Any:
        if not hasattr(self, "_value"):
            raise StoreException("this result is known only once the function has been called.")
        return self._value


@serve(*_LINEAR_UTIL)
@dataclasses.dataclass(frozen=True)
class WrappedFun:
    """The function `f`, which `call_wrapped` calls through all the layers around it."""

    f: Function
    call_wrapped: Function
    debug_info: DebugInfo | None

    @property
    def __name__(self) -> str:
        return name_of(self.f)

    def inside(self, layer: Function, *static: Any) -> "WrappedFun":
        """With one more layer, which is called with the function inside it and then `static`."""
        call = functools.partial(layer, self.call_wrapped, *static)
        return dataclasses.replace(self, call_wrapped=call)


@serve(*_LINEAR_UTIL)
def wrap_init(
    f: Function, params: Mapping[str, Any] | None = None, *, debug_info: DebugInfo | None = None
) -> WrappedFun:
    return WrappedFun(f, functools.partial(f, **params) if params else f, debug_info)


@serve(*_LINEAR_UTIL)
def transformation2(layer: Function) -> Callable[..., WrappedFun]:
    @functools.wraps(layer)
    def wrap(fun: WrappedFun, *static: Any) -> WrappedFun:
        return fun.inside(layer, *static)

    return wrap


@serve(*_LINEAR_UTIL)
def transformation_with_aux2(
    layer: Function,
) -> Callable[..., tuple[WrappedFun, Callable[[], Any]]]:
    @functools.wraps(layer)
    def wrap(fun: WrappedFun, *static: Any) -> tuple[WrappedFun, Callable[[], Any]]:
        store = Store()
        return fun.inside(layer, store, *static), store.read

    return wrap


def _run(steps: Generator[Any, Any, None], inner: Function) -> Any:
    args, kwargs = next(steps)
    try:
        return steps.send(inner(*args, **kwargs))
    finally:
        steps.close()  # which ends any `with` that it has open


@serve(*_LINEAR_UTIL)
def transformation(layer: Layer) -> Callable[..., WrappedFun]:
    @functools.wraps(layer)
    def call(inner: Function, /, *args: Any, **kwargs: Any) -> Any:
        return _run(layer(*args, **kwargs), inner)

    return transformation2(call)


@serve(*_LINEAR_UTIL)
def transformation_with_aux(layer: Layer) -> Callable[..., tuple[WrappedFun, Callable[[], Any]]]:
    @functools.wraps(layer)
    def call(inner: Function, store: Store, /, *args: Any, **kwargs: Any) -> Any:
        result, aux = _run(layer(*args, **kwargs), inner)
        store.store(aux)
        return result

    return transformation_with_aux2(call)


def _flattened(result: Any, store: Store) -> list[Any]:
    leaves, structure = tree_util.tree_flatten(result)
    store.store(structure)
    return leaves


@serve(*_API_UTIL)
@transformation_with_aux2
def flatten_fun(inner: Function, store: Store, structure: PyTreeDef, *leaves: Any) -> list[Any]:
    args, kwargs = tree_util.tree_unflatten(structure, leaves)
    return _flattened(inner(*args, **kwargs), store)


@serve(*_API_UTIL)
@transformation_with_aux2
def flatten_fun_nokwargs(
    inner: Function, store: Store, structure: PyTreeDef, *leaves: Any
) -> list[Any]:
    return _flattened(inner(*tree_util.tree_unflatten(structure, leaves)), store)


@serve(*_API_UTIL)
def argnums_partial(
    fun: WrappedFun,
    dyn_argnums: int | Sequence[int],
    args: Sequence[Any],
    require_static_args_hashable: bool = True,
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """`fun` as a function of the arguments at `dyn_argnums` alone, and those arguments."""
    positions = [dyn_argnums] if isinstance(dyn_argnums, int) else dyn_argnums

    def fill_in(inner: Function, /, *given: Any, **kwargs: Any) -> Any:
        merged = list(args)
        for position, x in zip(positions, given, strict=True):
            merged[position] = x
        return inner(*merged, **kwargs)

    return fun.inside(fill_in), tuple(args[i] for i in positions)


@serve(*_API_UTIL)
def flatten_axes(name: str, treedef: PyTreeDef, axis_tree: Any, **options: bool) -> list[Any]:
    """For each leaf of `treedef`, the entry of the prefix `axis_tree` that covers it."""
    full = tree_util.tree_unflatten(treedef, [0] * treedef.num_leaves)
    axes: list[Any] = []

    def spread(axis: Any, part: Any) -> None:
        axes.extend([axis] * len(tree_util.tree_leaves(part)))

    tree_util.tree_map(spread, axis_tree, full, is_leaf=lambda x: x is None)
    return axes


@serve(*_API_UTIL, "jax._src.util")
def safe_map(f: Function, *iterables: Iterable[Any]) -> list[Any]:
    return [f(*xs) for xs in zip(*iterables, strict=True)]


@serve("jax._src.util")
def safe_zip(*iterables: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*iterables, strict=True))
