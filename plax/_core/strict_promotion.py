"""What `numpy_dtype_promotion("strict")` refuses.

It acts on the user's calls alone: plax's own functions mix dtypes as they need to.
"""

import sys
from collections.abc import Collection
from types import FrameType
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._core.array import Array
from plax._core.dtypes import PYTHON_KINDS, is_wide
from plax.errors import DTypeError
from txpr.types import BOOL, DTYPE_NAMES, KINDS, DType

# A dtype, and whether it is weak.
_Operand = tuple[DType, bool]
# The kinds of dtype that a weak value of each kind may take.
_TAKES = {"i": "iufc", "u": "iufc", "f": "fc", "c": "c"}
# These parts of plax call a function for the user, as in `tree.map(add, xs, ys)`.
_CALLING_FOR_USER = ("plax.tree_util.", "plax._staging.", "plax._transforms.")


def is_strict_for_caller(depth: int) -> bool:
    """Whether promotion is strict, and the frame `depth` above the one that asks is the user's."""
    return options.numpy_dtype_promotion == "strict" and is_users_frame(sys._getframe(depth + 1))


def is_users_call(frame: FrameType) -> bool:
    """Whether the user has called the function of `frame`, through whichever of our wrappers."""
    caller = frame.f_back
    while caller and str(caller.f_globals.get("__name__")).startswith(("plax._core", "plax._base")):
        caller = caller.f_back
    return caller is not None and is_users_frame(caller)


def is_users_frame(frame: FrameType) -> bool:
    """Whether a call from `frame` is the user's, and not one by which plax does its own work."""
    module = str(frame.f_globals.get("__name__"))
    return not module.startswith("plax.") or module.startswith(_CALLING_FOR_USER)


def _may_meet(operands: Collection[_Operand]) -> bool:
    """Whether the dtypes that are not weak are all one, which the weak ones can take."""
    strong = {dtype for dtype, weak in operands if not weak}
    return len(strong) <= 1 and all(
        KINDS[taken] in _TAKES[KINDS[dtype]] for taken in strong for dtype, weak in operands if weak
    )


def check_strictly(name: str, operands: Collection[_Operand]) -> None:
    """Raise if strict promotion has no dtype for the `operands`."""
    if not _may_meet(operands):
        names = (f"weak {DTYPE_NAMES[x]}" if weak else DTYPE_NAMES[x] for x, weak in operands)
        raise DTypeError(
            f"{name}: there is no implicit promotion of {' and '.join(dict.fromkeys(names))}, as "
            "the option numpy_dtype_promotion is 'strict'.\nConvert one of them with astype."
        )


def _is_like(argument: Any, dtype: DType, weak: bool) -> bool:
    """Whether `argument` may have become an operand of this dtype and weakness."""
    if type(argument) in PYTHON_KINDS:
        return PYTHON_KINDS[type(argument)] == KINDS[dtype] and weak is (dtype != BOOL)
    if type(argument) is Array:
        return (argument.dtype, argument.weak_type) == (dtype, weak)
    own: Any = getattr(argument, "dtype", None)
    return (
        not weak
        and isinstance(own, np.dtype)
        and (own == dtype or (is_wide(own) and KINDS[own] == KINDS[dtype]))
    )


def check_users_operands(name: str, operands: Collection[_Operand]) -> None:
    """`check_strictly`, without the operands that the function `name` has added to the user's."""
    if not _may_meet(operands):
        given = registry.flatten(options.strict_arguments)[0]
        check_strictly(name, [x for x in operands if any(_is_like(y, *x) for y in given)])
