"""The strict primitives, a file per family.

Importing this package registers the common ones. `PRIMITIVES` loads the other families on demand.
"""

from txpr.primitives import (  # noqa: F401
    arithmetic,
    callbacks,
    casts,
    collectives,
    custom_call,
    dot,
    dynamic_slice,
    effects,
    gather,
    logic,
    norm,
    piecewise,
    polar,
    reduce,
    regions,
    scatter,
    shape,
    sharding,
    slicing,
    smooth,
    store,
    watch,
)
