"""Looking inside transformed functions."""

import string
from collections.abc import Sequence
from typing import Any

from plax._array import Array
from plax._boundary import public
from plax._concrete import value_of
from plax._dispatch import apply_all
from plax._tracing import current_trace
from plax.errors import ArgumentError
from plax.tree_util import tree_flatten
from txpr.primitive import PRIMITIVES

__all__ = ["print"]

# Marks an array's field in text that is still to have its braces escaped.
_OPEN, _CLOSE = "\0(", "\0)"


class _Field:
    """Stands for an array while the rest of a message is formatted."""

    def __init__(self, position: int) -> None:
        self._position = position

    def __format__(self, spec: str) -> str:
        return f"{_OPEN}{self._position}{':' * bool(spec)}{spec}{_CLOSE}"

    def __repr__(self) -> str:
        return format(self)


class _Formatter(string.Formatter):
    """Formats all but the arrays, and collects those."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def check_unused_args(self, used_args: Any, args: Sequence[Any], kwargs: Any) -> None:
        if unused := {*range(len(args)), *kwargs}.difference(used_args):
            raise ValueError(f"no field shows the argument {unused.pop()!r}")

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        leaves, structure = tree_flatten(value)
        if any(isinstance(leaf, Array) for leaf in leaves):
            value = structure.unflatten([self._stand_in(leaf) for leaf in leaves])
        return super().convert_field(value, conversion)

    def _stand_in(self, leaf: Any) -> Any:
        if not isinstance(leaf, Array):
            return leaf
        self.arrays.append(leaf)
        return _Field(len(self.arrays) - 1)


@public
def print(fmt: str, *args: Any, ordered: bool = True, **kwargs: Any) -> None:
    """Print `fmt.format(*args, **kwargs)` when the program runs, with the values that arrays have.

    Lines always come in program order, whatever `ordered` says, and under `vmap` once per element.

    >>> import plax
    >>> _ = plax.jit(lambda x: plax.debug.print("x is {x:.1f}", x=x))(2.0)
    x is 2.0
    """
    if not isinstance(fmt, str):
        raise ArgumentError(
            'debug.print: the first argument must be a format, as in print("{}", x).'
        )
    formatter = _Formatter()
    try:
        text = formatter.vformat(fmt, args, kwargs)
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise ArgumentError(
            f"debug.print: cannot fill in {fmt!r}: {error!r}.\nMatch fields and arguments."
        ) from None
    text = text.replace("{", "{{").replace("}", "}}").replace(_OPEN, "{").replace(_CLOSE, "}")
    trace = current_trace()
    if trace and all(outer.differentiates and not outer.has_effects for outer in trace.stack()):
        # The values can be had and nothing is waiting, so the line comes even if `grad` then fails.
        primitive, arrays = PRIMITIVES["print"], formatter.arrays
        primitive.infer_types([x._type for x in arrays], (), format=text)
        primitive.evaluate([value_of(x, "debug.print") for x in arrays], (), format=text)
    else:
        apply_all("print", formatter.arrays, (), {"format": text})
