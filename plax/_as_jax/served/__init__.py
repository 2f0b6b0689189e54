"""What libraries take from JAX besides the names that plax has too, a file for each subject."""

from plax._as_jax.served import diagnostics, jaxpr, pytrees, trace_state  # noqa: F401
