"""Factorisations and solvers, for matrices in the last two axes.

Half precision is computed in float32. Where a factorisation fails, its results are NaN.
"""

from typing import TYPE_CHECKING

from plax._namespace import on_demand
from plax.lax.linalg._factorisations import *

if TYPE_CHECKING:
    from plax.lax.linalg._compositions import *
    from plax.lax.linalg._reflections import *
else:
    __getattr__, __dir__ = on_demand(__name__)
