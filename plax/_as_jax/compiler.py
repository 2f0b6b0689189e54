"""Compiling for JAX itself: each of its modules passes through plax on the way to XLA.

JAX has one private function through which every compilation goes, and this takes its place. The
executable is made by JAX's own client, with JAX's options, so JAX runs it as it would any other.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from lowering.errors import PlatformError
from lowering.retune import name_of, retuned_text
from lowering.runtime.client import Device
from lowering.runtime.compile.executable import load
from lowering.runtime.compile.options import with_cpu_flags
from plax._base.options import options
from plax_startup.children import path_to_jax_itself
from txpr.errors import Error, log


@functools.cache
def install() -> None:
    """Import JAX itself, and stand between it and XLA."""
    with path_to_jax_itself():
        jax = importlib.import_module("jax")
    compiler: Any = importlib.import_module("jax._src.compiler")
    compiler.compile_or_get_cached = functools.partial(
        _compile, jax.config, compiler.compile_or_get_cached
    )


def _compile(
    jax_config: Any,
    compile_as_jax: Callable[..., Any],
    backend: Any,
    module: Any,
    devices: Any,
    compile_options: Any,
    callbacks: Sequence[Any],
    *rest: Any,
) -> Any:
    """XLA's executable for `module`: by way of plax if that works, or else as JAX would make it."""
    is_logged = options.log_compiles or jax_config.jax_log_compiles
    try:
        executable = _through_plax(module, list(devices.flat), compile_options, tuple(callbacks))
    except Exception as error:  # if the module itself is at fault, JAX will raise its own error
        if is_logged:
            log(f"Compiling {name_of(module)} as JAX wrote it: {_reason(error)}")
    else:
        if is_logged:
            log(f"Compiled {name_of(module)} through plax.")
        return executable
    return compile_as_jax(backend, module, devices, compile_options, callbacks, *rest)


def _through_plax(
    module: Any, handles: Sequence[Any], compile_options: Any, callbacks: tuple[Any, ...]
) -> Any:
    if len(handles) > 1:
        raise PlatformError(f"it runs on {len(handles)} devices.")
    if handles[0].platform != "cpu":
        raise PlatformError(f"it runs on a {handles[0].platform}, and not on the CPU.")
    text = retuned_text(module, options.tuning)
    return load(text, callbacks, [Device("cpu", handles[0])], with_cpu_flags(compile_options))


def _reason(error: Exception) -> str:
    """The cause of `error`, without the advice that follows it, which is for other callers."""
    text = error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return text.partition("\n")[0][:300]
