"""SciPy's linear algebra, for matrices in the last two axes.

No operand is overwritten or checked for NaN, whatever the options say. Where SciPy raises
`LinAlgError`, the result is NaN or infinite.
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand

if TYPE_CHECKING:
    from plax.scipy.linalg._decompositions import *
    from plax.scipy.linalg._functions import *
    from plax.scipy.linalg._schur_parlett import *
    from plax.scipy.linalg._solving import *
    from plax.scipy.linalg._special import *
else:
    __getattr__, __dir__ = on_demand(__name__)
