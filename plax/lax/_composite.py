"""Naming a function as one operation in StableHLO."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from plax._base.tracebacks import public
from plax._core.array import Array, is_traced
from plax._core.dispatch import apply_all
from plax._core.static_arguments import as_int
from plax._staging.functions import check_callable, wrapping
from plax._staging.signature import Signature
from plax.errors import ArgumentError, UnexpectedTracerError
from txpr.text.parameters import as_parameter

__all__ = ["composite"]

_NAMESPACED = re.compile(r"[A-Za-z_]\w*(\.[\w$]+)+", re.ASCII)


@public
def composite(decomposition: Callable[..., Any], name: str, version: int = 0) -> Callable[..., Any]:
    """Make a function one named operation in StableHLO, for a compiler that has a kernel for it.

    The operation is a `stablehlo.composite`, in what `jit` lowers and in what is exported. XLA runs
    its decomposition. Derivatives and `vmap` go by the decomposition too, and keep no name.

    Args:
        decomposition: A function of arrays, which may not close over traced ones.
        name: The name of the operation, with a namespace, as in "mine.gelu".
        version: A number that tells apart the meanings which the name has had.

    Returns:
        A function whose positional arguments are the operands. Its keywords are static, and become
        attributes: numbers, strings, dtypes, tuples of those, and arrays. None is left out.

    Examples:
        >>> import plax
        >>> scale = plax.lax.composite(lambda x, *, by: x * by, "mine.scale")
        >>> print(scale(2.0, by=3))
        6.0
        >>> 'composite "mine.scale"' in plax.jit(lambda x: scale(x, by=3)).lower(2.0).as_text()
        True
    """
    check_callable(decomposition, "composite")
    if not (isinstance(name, str) and _NAMESPACED.fullmatch(name)):
        raise ArgumentError(f'composite: a name has the form "namespace.op", got {name!r:.60}.')
    if not 0 <= (version := as_int(version, "composite")) < 2**31:
        raise ArgumentError(f"composite: a version is from 0 to 2**31 - 1, got {version}.")

    def named(*args: Any, **kwargs: Any) -> Any:
        params = {"label": name, "version": version, **_attributes(name, kwargs)}
        body = wrapping(decomposition, lambda *operands: decomposition(*operands, **kwargs))
        call = Signature("composite", body, None, args, {})
        traced = call.trace()
        if traced.captured:
            raise UnexpectedTracerError(
                f"composite: {name} closes over a traced {traced.captured[0].type}.\n"
                "Pass it by position, which makes it an operand."
            )
        traced.check_integers(call.arrays)
        operands = traced.operands(call.arrays)
        return traced.outputs.rebuild(apply_all("composite", operands, (traced.tape,), params))

    return wrapping(decomposition, public(named))


def _attributes(name: str, keywords: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    """The parameters `attributes` and `tensors` of the primitive."""
    attributes, tensors = [], []
    for key, value in sorted(keywords.items()):
        subject = f"composite: the attribute {key} of {name}"
        if isinstance(value, Array) and is_traced(value):
            raise UnexpectedTracerError(f"{subject} is traced.\nPass it by position.")
        if isinstance(value, Array | np.ndarray):
            elements = as_parameter(subject, np.ravel(np.asarray(value)).tolist())
            tensors.append((key, as_parameter(subject, value.dtype), value.shape, elements))
        elif value is not None:
            value = np.dtype(value) if isinstance(value, type) else value
            attributes.append((key, as_parameter(subject, value)))
    return {"attributes": tuple(attributes), "tensors": tuple(tensors)}
