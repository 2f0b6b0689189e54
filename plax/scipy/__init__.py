"""SciPy's functions on plax arrays, a module for each of SciPy's."""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand

if TYPE_CHECKING:
    from plax.scipy import cluster as cluster
    from plax.scipy import fft as fft
    from plax.scipy import integrate as integrate
    from plax.scipy import interpolate as interpolate
    from plax.scipy import linalg as linalg
    from plax.scipy import ndimage as ndimage
    from plax.scipy import optimize as optimize
    from plax.scipy import signal as signal
    from plax.scipy import sparse as sparse
    from plax.scipy import spatial as spatial
    from plax.scipy import special as special
    from plax.scipy import stats as stats
else:
    __getattr__, __dir__ = on_demand(__name__)
