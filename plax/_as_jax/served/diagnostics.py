"""JAX's version, and the hooks by which libraries tidy tracebacks and report events."""

import plax
from plax._as_jax.registry import serve_as

serve_as(plax.__version_info__, "jax.__version_info__", "jax.version.__version_info__")
serve_as(".".join(map(str, plax.__version_info__)), "jax.__version__", "jax.version.__version__")
