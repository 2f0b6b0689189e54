"""The strict primitives, a file per family. Importing this package registers them."""

from txpr.primitives import (  # noqa: F401
    arithmetic,
    casts,
    dot,
    dynamic_slice,
    effects,
    gather,
    logic,
    random,
    reduce,
    regions,
    scatter,
    shape,
    slicing,
    smooth,
)
