"""What libraries take from JAX besides the names that plax has too, a file for each subject."""

from plax._as_jax.served import (  # noqa: F401
    callbacks,
    diagnostics,
    jaxpr,
    jaxpr_primitives,
    jaxpr_regions,
    jaxpr_tracing,
    jaxpr_view,
    left_out,
    linear_util,
    monitoring,
    partial_eval,
    pickles,
    primitive_rules,
    primitives,
    private_names,
    pytrees,
    references,
    runtime,
    trace_state,
    tracers,
)
