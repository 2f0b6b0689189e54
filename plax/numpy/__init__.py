"""NumPy's functions on plax arrays. They promote and broadcast, and work under every transform."""

from typing import TYPE_CHECKING

from plax._namespace import on_demand
from plax.numpy import _methods
from plax.numpy._arithmetic import *
from plax.numpy._array_api import *
from plax.numpy._constants import *
from plax.numpy._creation import *
from plax.numpy._dtypes import *
from plax.numpy._einsum import *
from plax.numpy._indexing import *
from plax.numpy._logic import *
from plax.numpy._products import *
from plax.numpy._reductions import *
from plax.numpy._shapes import *

if TYPE_CHECKING:
    from plax.numpy._cumulative import *
    from plax.numpy._padding import *
    from plax.numpy._quantiles import *
    from plax.numpy._searching import *
    from plax.numpy._sorting import *
else:
    __getattr__, __dir__ = on_demand(__name__)

_methods.install()
