"""`plax.as_jax` and `plax.accelerate_jax`. Each loads only the way that it turns on."""

import importlib
import sys

from plax._base.tracebacks import public
from plax._core.array import Array
from plax.errors import PlatformError
from plax_startup import children


def _is_served() -> bool:
    """Whether `jax` has been imported, and is plax."""
    return getattr(sys.modules.get("jax"), "Array", None) is Array


@public
def as_jax() -> None:
    """Have `import jax` give plax from now on, in this process and in those that it starts.

    Programs and libraries that were written for JAX then run on plax unchanged, and `jax.Array` is
    `plax.Array`. Call it before anything imports JAX itself, or it raises a `PlatformError`. A
    second call does nothing. `plax python` does the same for a script.
    """
    if sys.modules.get("jax") is not None and not _is_served():
        raise PlatformError(
            "as_jax: JAX itself has been imported already, and its importers would keep it.\n"
            "Call plax.as_jax() before any import of jax or of its libraries, and without "
            "accelerate_jax(), in a notebook after restarting the kernel; or start the program "
            "with `plax python`."
        )
    children.pass_on(children.SUBSTITUTE)
    sys.modules["jax"] = importlib.import_module("plax._as_jax.finder").install()


@public
def accelerate_jax() -> None:
    """Have JAX compile through plax from now on, in this process and in those that it starts.

    JAX itself traces, so every part of it works, and each program passes through plax's rewrites
    and disk cache on its way to XLA. One that plax cannot take goes to XLA as it came, and
    `log_compiles` says why. It imports `jax`, or may follow that import; what JAX has compiled by
    then stays as it is. Where plax is serving `jax`, it raises a `PlatformError`. A second call
    does nothing. `plax python --compiler-only` does the same for a script.
    """
    if _is_served():
        raise PlatformError(
            "accelerate_jax: plax is serving jax already, so JAX itself cannot be imported.\n"
            "Use only one of as_jax() and accelerate_jax(), or start the program with "
            "`plax python --compiler-only`."
        )
    children.pass_on(children.COMPILER_ONLY)
    importlib.import_module("plax._as_jax.compiler").install()
