"""The function through which JAX compiles. A library wraps it to be told of each compilation."""

from lowering.runtime.client import Backend, Device
from plax._as_jax.placeholders import serve_placeholders
from plax._as_jax.registry import IMPORTED, serve
from plax._core.program import before_compiling

_MODULE = "jax._src.compiler"

serve_placeholders(_MODULE, "compile_or_get_cached")


@serve(_MODULE)
def backend_compile_and_load(backend: Backend) -> None:
    """Called before plax compiles a program. A wrapper can forbid that, by raising an error."""


def _tell(device: Device) -> None:
    if (module := IMPORTED.get(_MODULE)) is not None:
        module.backend_compile_and_load(device.client)


before_compiling.append(_tell)
