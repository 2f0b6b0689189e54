"""`plax.as_jax`."""

import sys

from plax._as_jax import children, finder
from plax._base.tracebacks import public
from plax.errors import PlatformError


@public
def as_jax() -> None:
    """Have `import jax` give plax from now on, in this process and in those that it starts.

    Programs and libraries that were written for JAX then run on plax unchanged, and `jax.Array` is
    `plax.Array`. Call it before anything imports `jax`. `plax python` does the same for a script.
    """
    present = sys.modules.get("jax")
    if present is not None and not finder.is_served(present):
        raise PlatformError(
            "as_jax: JAX itself has been imported already, and its importers would keep it.\n"
            "Call plax.as_jax() before any import of jax or of its libraries, in a notebook after "
            "restarting the kernel; or start the program with `plax python`."
        )
    children.pass_on(children.SUBSTITUTE)
    sys.modules["jax"] = finder.install()
