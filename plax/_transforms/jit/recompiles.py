"""Saying why a jitted function is compiled again."""

import collections
import types
import weakref
from typing import Any, NamedTuple

from lowering.runtime.pytrees import PyTreeDef, registry
from plax._base.options import TRACED, for_tracing, options
from plax._staging.functions import argument_names, leaf_names, name_of
from plax._staging.signature import Signature
from plax._staging.tree_errors import Verbatim, difference
from plax.errors import RecompilationWarning
from txpr.errors import log, warn
from txpr.source import is_installed
from txpr.types import Shape

_TOO_OFTEN = 16
_REMEMBERED = 32
# From so many shapes on, `dynamic_axes` is suggested.
_MANY_SHAPES = 4

_seen: weakref.WeakSet[types.CodeType] = weakref.WeakSet()


class _Summary(NamedTuple):
    """A call without its arrays."""

    structure: PyTreeDef
    types: list[Verbatim]
    statics: dict[Any, Any]
    settings: dict[str, Any]
    shapes: list[Shape]

    @staticmethod
    def of(call: Signature) -> "_Summary":
        described = [Verbatim(f"weak {x.type}" if x.weak_type else x.type) for x in call.arrays]
        settings = dict(zip(TRACED, for_tracing(options), strict=True))
        shapes = [x.shape for x in call.arrays]
        return _Summary(call.structure, described, call.statics, settings, shapes)

    def arguments(self, fun: Any) -> dict[str, Any]:
        args, kwargs = self.structure.unflatten(self.types)
        args = [self._static(i, x) for i, x in enumerate(args)]
        kwargs = {name: self._static(name, x) for name, x in kwargs.items()}
        return {**dict(zip(argument_names(fun, len(args)), args, strict=True)), **kwargs}

    def _static(self, slot: Any, otherwise: Any) -> Any:
        return Verbatim(f"{self.statics[slot]!r:.80}") if slot in self.statics else otherwise


class History:
    """The latest signatures for which one function was compiled."""

    def __init__(self) -> None:
        self._earlier: collections.deque[_Summary] = collections.deque(maxlen=_REMEMBERED)
        self._count = 0

    def note(self, call: Signature, remark: str | None = None, is_expected: bool = False) -> None:
        """Note a compilation. With `dynamic_axes` it has a `remark`, and may be one to expect."""

        def explained() -> str:
            more = self._suggestion(call) if remark is None else remark
            return f"{self.explain(call)} {more}".rstrip()

        if options.log_compiles or options.explain_cache_misses:
            log(explained())
        # A library's function serves many callers, and the user cannot change it.
        module = str(getattr(call.fun, "__module__", ""))
        if not (is_expected or module.startswith("plax.")):
            self._count += 1
            if self._count == _TOO_OFTEN and not is_installed(module):
                warn(
                    f"{name_of(call.fun)} has been compiled {_TOO_OFTEN} times. {explained()}\n"
                    "Pad arrays to a few shapes, and pass values that vary as ordinary arguments. "
                    'plax.config.update("log_compiles", True) gives the reason each time.',
                    RecompilationWarning,
                )
        self._earlier.append(_Summary.of(call))
        if isinstance(code := getattr(call.fun, "__code__", None), types.CodeType):
            _seen.add(code)

    def explain(self, call: Signature) -> str:
        """Why `call` needs a tape of its own."""
        name, now = name_of(call.fun), _Summary.of(call)
        if self._earlier:
            # Against the nearest earlier call, and of those the latest.
            changes = min(
                (_changes(call.fun, old, now) for old in reversed(self._earlier.copy())), key=len
            )
            return f"Compiling {name} again: {'; '.join(changes[:5]) or 'its tape was not kept'}."
        listed = ", ".join(map("{}: {}".format, call.names(), now.types))
        is_wrapper = hasattr(call.fun, "__wrapped__")
        is_new_object = getattr(call.fun, "__code__", None) in _seen and not is_wrapper
        note = " It is a new function with the code of an earlier one: jit it once and keep it."
        return f"Compiling {name}({listed:.500}).{note if is_new_object else ''}"

    def _suggestion(self, call: Signature) -> str:
        """If many calls like `call` have had other sizes, how to have them share a program."""
        now = _Summary.of(call)
        ranks = list(map(len, now.shapes))
        alike = {
            tuple(x.shapes)
            for x in (*self._earlier.copy(), now)
            if x.structure == now.structure and list(map(len, x.shapes)) == ranks
        }
        if len(alike) < _MANY_SHAPES:
            return ""
        varying = [
            Verbatim(_spelt([len({*sizes}) > 1 for sizes in zip(*shapes, strict=True)]))
            for shapes in zip(*alike, strict=True)
        ]
        args, kwargs = now.structure.unflatten(varying)
        entries = [{*map(repr, registry.flatten(x)[0])} or {"None"} for x in args]
        is_simple = all(len(x) == 1 for x in entries) and not registry.flatten(kwargs)[0]
        axes = tuple(Verbatim(min(x)) for x in entries) if is_simple else "auto"
        return f"With jit(..., dynamic_axes={axes!r}), many sizes would share one program."


def _spelt(varies: list[bool]) -> object:
    """The entry of `dynamic_axes` for an array, given whether each of its axes `varies`."""
    axes = tuple(axis for axis, flag in enumerate(varies) if flag)
    return axes if len(axes) > 1 else axes[0] if axes else None


def _changes(fun: Any, old: _Summary, new: _Summary) -> list[str]:
    pairs = []
    before, after = old.arguments(fun), new.arguments(fun)
    for name in {**before, **after}:
        if name not in before or name not in after:
            pairs.append(
                (name, *(repr(x[name]) if name in x else "not given" for x in (before, after)))
            )
            continue
        (a, structure), (b, other) = (registry.flatten(x[name]) for x in (before, after))
        if structure != other:
            pairs.append(difference(name, before[name], after[name]))
        else:
            pairs += zip(leaf_names([(name, after[name])]), a, b, strict=True)
    changes = [f"{path} changed from {a} to {b}" for path, a, b in pairs if a != b]
    changes += [
        f"the option {name} changed from {old.settings[name]} to {value}"
        for name, value in new.settings.items()
        if old.settings[name] != value
    ]
    return changes
