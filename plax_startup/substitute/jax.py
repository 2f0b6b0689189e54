"""What `import jax` finds first in a process that `plax python` or `plax.as_jax` has started."""

import sys

from plax._as_jax.finder import install

# Python returns whatever stands under this name when this file has run.
sys.modules["jax"] = install()
