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

_TOO_OFTEN = 16
_REMEMBERED = 32

_seen: weakref.WeakSet[types.CodeType] = weakref.WeakSet()


class _Summary(NamedTuple):
    """A call without its arrays."""

    structure: PyTreeDef
    types: list[Verbatim]
    statics: dict[Any, Any]
    settings: dict[str, Any]

    @staticmethod
    def of(call: Signature) -> "_Summary":
        described = [Verbatim(f"weak {x.type}" if x.weak_type else x.type) for x in call.arrays]
        settings = dict(zip(TRACED, for_tracing(options), strict=True))
        return _Summary(call.structure, described, call.statics, settings)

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

    def note(self, call: Signature) -> None:
        self._count += 1
        if options.log_compiles or options.explain_cache_misses:
            log(self.explain(call))
        # A library's function serves many callers, and the user cannot change it.
        module = str(getattr(call.fun, "__module__", ""))
        if self._count == _TOO_OFTEN and not (module.startswith("plax.") or is_installed(module)):
            warn(
                f"{name_of(call.fun)} has been compiled {_TOO_OFTEN} times. "
                f"{self.explain(call)}\n"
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
                (_changes(call.fun, old, now) for old in reversed(self._earlier)), key=len
            )
            return f"Compiling {name} again: {'; '.join(changes[:5]) or 'its tape was not kept'}."
        listed = ", ".join(map("{}: {}".format, call.names(), now.types))
        is_wrapper = hasattr(call.fun, "__wrapped__")
        is_new_object = getattr(call.fun, "__code__", None) in _seen and not is_wrapper
        note = " It is a new function with the code of an earlier one: jit it once and keep it."
        return f"Compiling {name}({listed:.500}).{note if is_new_object else ''}"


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
