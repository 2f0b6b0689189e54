"""Operations close to the primitives of a tape, with control flow and collectives.

These are stricter than `plax.numpy`. Operands must have one dtype, which a Python number takes from
the arrays beside it; an integer is not converted for a function of floats. In elementwise
operations, scalars are broadcast, and so are axes of size 1 between arrays of one rank. Arrays of
different ranks are refused: use `broadcast_in_dim`.

Shapes, sizes and axes must be static under `jit`. An axis is counted from 0, and may be negative
only where a function says so.
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.lax._accuracy import *
from plax.lax._dot import *
from plax.lax._elementwise import *
from plax.lax._indexing import *
from plax.lax._operands import *
from plax.lax._reductions import *
from plax.lax._shapes import *

if TYPE_CHECKING:
    from plax.lax import linalg as linalg
    from plax.lax._associative_scan import *
    from plax.lax._collectives import *
    from plax.lax._composite import *
    from plax.lax._cond import *
    from plax.lax._constraints import *
    from plax.lax._conv import *
    from plax.lax._conv_layout import *
    from plax.lax._conv_patches import *
    from plax.lax._cumulative import *
    from plax.lax._exchanges import *
    from plax.lax._fft import *
    from plax.lax._in_dim import *
    from plax.lax._padding import *
    from plax.lax._ragged_dot import *
    from plax.lax._random_bits import *
    from plax.lax._reduce_window import *
    from plax.lax._reducer import *
    from plax.lax._scaled_dot import *
    from plax.lax._scan import *
    from plax.lax._scatter_apply import *
    from plax.lax._solves import *
    from plax.lax._sort import *
    from plax.lax._special import *
    from plax.lax._staging import *
    from plax.lax._while import *
else:
    __getattr__, __dir__ = on_demand(__name__)
