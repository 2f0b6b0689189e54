"""Probability distributions, each a module of functions, and a few statistics of samples.

>>> from plax.scipy.stats import norm
>>> print(f"{norm.logpdf(1.0, loc=1.0, scale=2.0):.4f}")
-1.6121
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.scipy.stats._continuous import *
from plax.scipy.stats._discrete import *
from plax.scipy.stats._multivariate import *

if TYPE_CHECKING:
    from plax.scipy.stats._kde import *
    from plax.scipy.stats._samples import *
else:
    __getattr__, __dir__ = on_demand(__name__)
