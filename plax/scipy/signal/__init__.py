"""Convolution of signals, and their spectra over time."""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.scipy.signal._convolution import *
from plax.scipy.signal._detrend import *
from plax.scipy.signal._spectra import *

if not TYPE_CHECKING:
    __getattr__, __dir__ = on_demand(__name__)
