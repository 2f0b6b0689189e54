"""Finding a traced array that the user's program has kept after its trace, and the way to it.

The search starts at the variables of the user's frames, and goes through the user's objects alone.
So what plax itself keeps of a trace, as for a rule that is traced later, is never taken for a leak.
"""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from plax._core.array import Array, tracer_of
from txpr.source import is_library_frame

if TYPE_CHECKING:
    from plax._core.trace import Trace

# The search takes the nearest objects first, and would take minutes for all of a large process.
_MAX_SEARCHED = 100_000
_OURS = frozenset({"plax", "lowering", "txpr"})
# Through these one would reach all of Python.
_NOT_ENTERED = (types.ModuleType, types.FrameType, types.CodeType, type)


def check_no_leak(trace: Trace) -> None:
    """Raise if the user's program can reach an array of `trace`, which has just ended."""
    pending = collections.deque(_variables())
    seen: dict[int, object] = {}  # which keeps them alive, so that no id is used twice
    while pending and len(seen) < _MAX_SEARCHED:
        path, x = pending.popleft()
        if type(x) is Array:
            if (tracer := tracer_of(x)) is not None and tracer.trace is trace:
                raise trace.escaped(tracer.value, f"{path:.200}")
        elif gc.is_tracked(x) and id(x) not in seen and not issubclass(type(x), _NOT_ENTERED):
            seen[id(x)] = x
            pending.extend((path + step, part) for step, part in _parts(x))


def _variables() -> Iterator[tuple[str, Any]]:
    """The local and global variables of each of the user's frames, from the innermost.

    Those of a test runner or a notebook, and a module's `__loader__`, would lead to all that the
    process holds.
    """
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        if not (is_library_frame(frame) or frame.f_code.co_filename.startswith(_installed())):
            for name, value in (*frame.f_locals.items(), *frame.f_globals.items()):
                if not str(name).startswith("__"):
                    yield name, value
        frame = frame.f_back


def _own_globals(namespace: dict[str, Any]) -> dict[str, Any]:
    """`namespace`, or nothing if it is that of an installed module, which leads to all others."""
    return {} if str(namespace.get("__file__")).startswith(_installed()) else namespace


@functools.cache
def _installed() -> tuple[str, ...]:
    import sysconfig  # which most programs can start without

    return tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] in _OURS


def _parts(x: Any) -> list[tuple[str, Any]]:
    """What `x` refers to, each with the text that leads there. It runs none of the code of `x`."""
    kind = type(x)
    if kind is dict:
        return [(f"[{_shown(key)}]", value) for key, value in x.copy().items()]
    if kind in (list, tuple):
        return [(f"[{i}]", value) for i, value in enumerate(x)]
    if kind is types.FunctionType and not _is_ours(x.__globals__.get("__name__")):
        cells = zip(x.__code__.co_freevars, x.__closure__ or (), strict=True)
        known = _own_globals(x.__globals__)
        read = [(name, known[name]) for name in x.__code__.co_names if name in known]
        captured = [(f" -> {name}", value) for name, value in (*cells, *read)]
        return [*captured, *_attributes(x), (".__defaults__", x.__defaults__)]
    if kind is types.FunctionType or _is_ours(kind.__module__):  # such as a jitted function
        return [("", value) for name, value in _attributes(x) if name == ".__wrapped__"]
    return [*_attributes(x), *(("", part) for part in gc.get_referents(x))]


def _attributes(x: Any) -> list[tuple[str, Any]]:
    try:
        return [
            (f".{name}", value) for name, value in object.__getattribute__(x, "__dict__").items()
        ]
    except (AttributeError, TypeError):
        return []


def _shown(key: object) -> str:
    return repr(key) if type(key) in (str, int) else "..."
