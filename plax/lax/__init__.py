"""The strict operations: what they are given is what the tape records.

Operands have one dtype and one shape. Only Python numbers and arrays of rank 0 are broadcast.
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.lax._dot import *
from plax.lax._elementwise import *
from plax.lax._indexing import *
from plax.lax._reductions import *
from plax.lax._shapes import *

if TYPE_CHECKING:
    from plax.lax import linalg as linalg
    from plax.lax._along import *
    from plax.lax._apply import *
    from plax.lax._associative_scan import *
    from plax.lax._barrier import *
    from plax.lax._collectives import *
    from plax.lax._cond import *
    from plax.lax._conv import *
    from plax.lax._conv_layout import *
    from plax.lax._conv_patches import *
    from plax.lax._cumulative import *
    from plax.lax._fft import *
    from plax.lax._map import *
    from plax.lax._padding import *
    from plax.lax._queries import *
    from plax.lax._reduce_window import *
    from plax.lax._reducer import *
    from plax.lax._scan import *
    from plax.lax._sharding import *
    from plax.lax._solves import *
    from plax.lax._sort import *
    from plax.lax._special import *
    from plax.lax._while import *
else:
    __getattr__, __dir__ = on_demand(__name__)
