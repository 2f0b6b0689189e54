"""The functions of neural networks."""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.nn._activations import *
from plax.nn._softmax import *

if TYPE_CHECKING:
    from plax.nn import initializers as initializers
    from plax.nn._attention import *
    from plax.nn._averages import *
    from plax.nn._microscaling import *
else:
    __getattr__, __dir__ = on_demand(__name__)
