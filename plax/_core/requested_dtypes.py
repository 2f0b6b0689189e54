"""What `explicit_x64_dtypes="narrow"` does to the 64-bit dtypes that a user asks for.

Programs for JAX count on getting 32 bits unless `enable_x64` is set. plax's own functions still
compute in 64 bits where they need to.
"""

import sys
from typing import Any

import numpy as np

from plax._base.options import options
from plax._core.dtypes import WIDE, of_kind
from plax._core.strict_promotion import is_users_frame
from txpr.types import KINDS

# A scalar type of `plax.numpy` is equal to NumPy's, and so finds its entry too.
_NARROW = {
    form: of_kind(KINDS[dtype], False) for dtype in WIDE for form in (dtype, dtype.type, dtype.name)
}
_DTYPE_FORMS = type, np.dtype, str


def narrows() -> bool:
    return options.explicit_x64_dtypes == "narrow" and not options.enable_x64


def narrows_for_caller(depth: int) -> bool:
    """Whether dtypes are narrowed, and the frame `depth` above the one that asks is the user's."""
    return narrows() and is_users_frame(sys._getframe(depth + 1))


def narrow(argument: Any) -> Any:
    """The 32-bit dtype if `argument` names one of 64 bits, and otherwise `argument`."""
    return _NARROW.get(argument, argument) if isinstance(argument, _DTYPE_FORMS) else argument
