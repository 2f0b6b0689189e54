"""What `--as-jax` does for a function of a model, as Flax NNX and Equinox write one.

Such a model is a pytree of modules, each of which is called. Some of its leaves are no arrays, such
as an activation function, and its modules name no scopes, or only their classes. A step of NNX
changes the model in place, and need not return it.
"""

import contextlib
import sys
from collections.abc import Iterator
from numbers import Number
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

import plax
from lowering.runtime.pytrees import registry
from plax._core.trace import current_trace
from plax._core.trace_state import Context
from plax._staging.functions import wrapping
from plax.cli.tracing import WithChanges
from plax.cli.transforms import Call

_ARRAYS = plax.Array, plax.ShapeDtypeStruct, np.ndarray, np.generic


def for_models(call: Call, keeps_changes: bool) -> Call:
    """`call`, with a scope for each module, and with leaves that are no arrays held static.

    A number that is an argument by itself is traced, as it is without `--as-jax`. If it
    `keeps_changes`, the function also gives the arrays that it has put into its arguments.
    """

    def function(*args: Any) -> Any:
        before = call._replace(args=args).named_leaves()
        with _naming_modules():
            result = plax.tree.map(_unless_static, call.function(*args))
        after = call._replace(args=args).named_leaves()
        changes = {
            name: x
            for name, x in after.items()
            if isinstance(x, plax.Array) and x is not before.get(name)
        }
        return WithChanges(result, changes) if keeps_changes and changes else result

    is_static = [
        not isinstance(leaf, _ARRAYS) and not (leaf is arg and isinstance(leaf, int | float))
        for arg in call.args
        for leaf in plax.tree.leaves(arg)
    ]
    return Call(wrapping(call.function, function), call.args).closing_over(is_static)


def _unless_static(leaf: Any) -> Any:
    return leaf if isinstance(leaf, (*_ARRAYS, Number)) else None


class _Running(NamedTuple):
    """A call of a module, and the scope to go back to after it."""

    frame: FrameType
    module: Any
    context: Context
    outside: str


@contextlib.contextmanager
def _naming_modules() -> Iterator[None]:
    """Open a named scope around each call of a pytree, which Python's profiling hook reports."""
    running: list[_Running] = []

    def follow(frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and running and running[-1].frame is frame:
            ended = running.pop()
            ended.context.named_scope = ended.outside
        elif event == "call" and frame.f_code.co_name == "__call__" and frame.f_code.co_argcount:
            module = frame.f_locals[frame.f_code.co_varnames[0]]
            parent, trace = running[-1].module if running else None, current_trace()
            if trace is not None and module is not parent and _is_module(module):
                outside = trace.context.named_scope
                running.append(_Running(frame, module, trace.context, outside))
                trace.context.named_scope = _scope_of(module, parent, outside)

    before = sys.getprofile()
    sys.setprofile(follow)
    try:
        yield
    finally:
        sys.setprofile(before)


def _is_module(x: Any) -> bool:
    """A private class is a library's own wrapper, such as that of a jitted function."""
    kind = type(x)
    is_wrapper = kind.__name__.startswith("_") or kind is plax.tree_util.Partial
    return bool(registry.is_node(kind)) and not is_wrapper


def _scope_of(module: Any, parent: Any, outside: str) -> str:
    """The scope inside `outside` for `module`: its path within `parent`, or else its class."""
    kind = type(module).__name__
    above, _, last = outside.rpartition("/")
    if last.endswith(f".{kind}"):  # its library has just opened one, such as "eqx.nn.Linear"
        outside = above
    return "/".join(filter(None, [outside, _path_in(parent, module) or kind]))


def _path_in(parent: Any, module: Any) -> str:
    pairs = plax.tree.leaves_with_path(parent, is_leaf=lambda x: x is module)
    paths = (path for path, x in pairs if x is module)
    return plax.tree_util.keystr(next(paths, ()), simple=True, separator=".")
