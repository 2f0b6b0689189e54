"""Random numbers as pure functions of a key, with the same values as JAX's for the same seed.

The same key always gives the same numbers. So use each key once, and `split` it to get more. Every
function takes a typed key, from `key`, or a raw one of uint32 words, from `PRNGKey`. A sampler
takes one key: use `vmap` for an array of them. Shapes and dtypes are static under `jit`, and the
default dtypes are 64 bits wide under `enable_x64`.

The values differ from JAX's where its distribution is off by more than one part in a thousand.
Above all, floats of fewer than 32 bits are drawn in float32 and then rounded.

>>> from plax import random
>>> first, second = random.split(random.key(0))
>>> print(random.bits(first), random.bits(second))
3617712097 31327077
"""

from typing import TYPE_CHECKING

from plax._base.lazy import on_demand
from plax.random._continuous import *
from plax.random._discrete import *
from plax.random._keys import *

if TYPE_CHECKING:
    from plax.random._choices import *
    from plax.random._counts import *
    from plax.random._gamma import *
    from plax.random._multivariate import *
    from plax.random._truncated import *
else:
    __getattr__, __dir__ = on_demand(__name__)
