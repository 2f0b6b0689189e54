"""What `import jax` finds first after `plax python --compiler-only` or `plax.accelerate_jax`."""

import importlib
import sys

# Python returns whatever stands under this name when this file has run, which will be JAX itself.
del sys.modules["jax"]
importlib.import_module("plax._as_jax.compiler").install()
