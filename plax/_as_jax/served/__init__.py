"""What libraries take from JAX besides the names that plax has too, a file for each subject."""

from plax._as_jax.served import (  # noqa: F401
    diagnostics,
    jaxpr,
    linear_util,
    monitoring,
    partial_eval,
    private_names,
    pytrees,
    references,
    trace_state,
)
