"""NumPy's linear algebra, for matrices in the last two axes.

Leading axes hold a stack of matrices. Factorisations, solvers and norms convert integers to floats,
and compute in float32 for narrower floats. Where NumPy raises `LinAlgError` for a matrix's values,
the result is NaN or infinite.
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.numpy.linalg._norms import *

if TYPE_CHECKING:
    from plax.numpy.linalg._decompositions import *
    from plax.numpy.linalg._determinants import *
    from plax.numpy.linalg._products import *
    from plax.numpy.linalg._rank import *
    from plax.numpy.linalg._solving import *
else:
    __getattr__, __dir__ = on_demand(__name__)
