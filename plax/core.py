"""The names of `jax.core` that programs use."""

from collections.abc import Callable, Sequence
from typing import Any

from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray
from plax._core.array import Array, is_traced
from plax._core.coercion import as_array
from plax._interop.imported import function_of
from plax._sharding.typeof import typeof
from plax._transforms.scopes import ensure_compile_time_eval
from plax.errors import ArgumentError, ConcretizationTypeError, Error
from txpr.tape import Tape

__all__ = [
    "AbstractValue", "ShapedArray", "Tracer", "concrete_or_error", "ensure_compile_time_eval",
    "eval_context", "eval_jaxpr", "get_aval", "is_concrete", "valid_jaxtype",
]  # fmt: skip

AbstractValue = ShapedArray
eval_context = ensure_compile_time_eval
get_aval = typeof


class _IsTraced(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return is_traced(instance)


class Tracer(metaclass=_IsTraced):
    """`isinstance(x, Tracer)` tells whether `x` is an array that a transform is tracing."""


def is_concrete(x: Any) -> bool:
    """Whether a value is known now, and is not a placeholder that a transform is tracing.

    Args:
        x: Any object. A pytree is not looked into.

    Returns:
        False for a traced array, and True for anything else.
    """
    return not isinstance(x, Tracer)


@public
def concrete_or_error(force: Callable[[Any], Any] | None, val: Any, context: str = "") -> Any:
    """Insist that a value is not traced, and convert it.

    Args:
        force: A conversion such as `int`, or None for none.
        val: The value. A traced array raises `ConcretizationTypeError`.
        context: A sentence for that error, on why the value is needed.

    Returns:
        `force(val)`, or `val` itself if `force` is None.
    """
    if isinstance(val, Tracer):
        raise ConcretizationTypeError(f"a value is needed, got a traced {typeof(val)}.\n{context}")
    return val if force is None else force(val)


@public
def eval_jaxpr(jaxpr: Tape, consts: Sequence[Any], *args: Any) -> list[Array]:
    """Apply a tape to arrays, by itself or under any transform.

    Args:
        jaxpr: A tape, as from `make_tape` or `txpr.parse`.
        consts: Its first inputs: the traced arrays that its function has closed over, if any. A
            tape holds its other constants itself.
        *args: Its other inputs, of exactly their types.

    Returns:
        A list of its outputs.

    Examples:
        >>> import plax
        >>> tape = plax.make_tape(lambda x: x * x)(1.0)
        >>> print(plax.grad(lambda x: plax.core.eval_jaxpr(tape, [], x)[0])(3.0))
        6.0
    """
    if not isinstance(jaxpr, Tape):
        raise ArgumentError(f"eval_jaxpr: needs a tape, got {jaxpr!r:.60}.\nUse plax.make_tape.")
    return list(function_of(jaxpr)(*consts, *args))


def valid_jaxtype(x: Any) -> bool:
    """Whether a value can be a leaf of a jitted function's arguments.

    Args:
        x: Any object.

    Returns:
        True for plax and NumPy arrays of a supported dtype, and for Python numbers that fit one.
        False for strings, lists and other objects.
    """
    try:
        as_array(x, "valid_jaxtype")
    except Error:
        return False
    return True


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
