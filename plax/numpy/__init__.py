"""NumPy's functions on plax arrays. They promote and broadcast, and work under every transform."""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.numpy import _methods
from plax.numpy._arithmetic import *
from plax.numpy._array_api import *
from plax.numpy._constants import *
from plax.numpy._creation import *
from plax.numpy._dtypes import *
from plax.numpy._einsum import *
from plax.numpy._filled import *
from plax.numpy._indexing import *
from plax.numpy._integers import *
from plax.numpy._joining import *
from plax.numpy._logic import *
from plax.numpy._products import *
from plax.numpy._ranges import *
from plax.numpy._reductions import *
from plax.numpy._scalar_types import *
from plax.numpy._shapes import *
from plax.numpy._transcendental import *
from plax.numpy._triangles import *

if TYPE_CHECKING:
    from plax.numpy import fft as fft
    from plax.numpy import linalg as linalg
    from plax.numpy._bessel import *
    from plax.numpy._calculus import *
    from plax.numpy._choosing import *
    from plax.numpy._convolve import *
    from plax.numpy._cumulative import *
    from plax.numpy._diagonals import *
    from plax.numpy._editing import *
    from plax.numpy._exchange import *
    from plax.numpy._flat_indices import *
    from plax.numpy._floats import *
    from plax.numpy._from_slices import *
    from plax.numpy._grids import *
    from plax.numpy._histograms import *
    from plax.numpy._nan import *
    from plax.numpy._nonzero import *
    from plax.numpy._packing import *
    from plax.numpy._padding import *
    from plax.numpy._polynomials import *
    from plax.numpy._quantiles import *
    from plax.numpy._rearranging import *
    from plax.numpy._searching import *
    from plax.numpy._sets import *
    from plax.numpy._sorting import *
    from plax.numpy._splitting import *
    from plax.numpy._statistics import *
    from plax.numpy._ufunc import *
    from plax.numpy._vectorize import *
    from plax.numpy._windows import *
    from plax.numpy.linalg._polynomials import *
else:
    __getattr__, __dir__ = on_demand(__name__)

_methods.install()
