"""Factorisations and solvers, for matrices in the last two axes.

Any axes before those hold a stack of matrices. Integers become floats, and half precision is
computed in float32 and rounded back. Where a factorisation fails, its results are NaN.
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand

if TYPE_CHECKING:
    from plax._linalg.compositions import *
    from plax._linalg.factorisations import *
    from plax._linalg.polar import *
    from plax._linalg.reflections import *
else:
    __getattr__, __dir__ = on_demand(__name__)
