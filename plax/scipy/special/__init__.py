"""Special functions. They promote to a floating dtype, broadcast, and have derivatives.

Arguments must be real unless a function says otherwise. Outside a function's domain the result is
NaN, and no error is raised.
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.scipy.special._gamma import *
from plax.scipy.special._logarithms import *
from plax.scipy.special._normal import *

if TYPE_CHECKING:
    from plax.scipy.special._bessel import *
    from plax.scipy.special._faddeeva import *
    from plax.scipy.special._integrals import *
    from plax.scipy.special._series import *
    from plax.scipy.special._spherical_harmonics import *
else:
    __getattr__, __dir__ = on_demand(__name__)
