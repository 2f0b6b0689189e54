"""Options for the whole process, which `update` sets and `read` returns.

Most can also be set for a block of one thread, as in `with plax.enable_x64():`.
"""

import itertools
import sys
from typing import Any

from lowering.runtime import client
from lowering.runtime.compile import cache
from plax._base.absent import no_attribute
from plax._base.flags import define_flags, parse_flags
from plax._base.options import options, set_for_process
from plax._base.settings import CHECKS, FIXED, IGNORED, one_of
from plax._base.tracebacks import public
from plax.errors import UnknownOptionError

__all__ = ["config_with_absl", "parse_flags_with_absl", "read", "update"]


# Options of the runtime, which must be set before it starts.
_STARTUP_OPTIONS = {
    "platforms": "platform",
    "platform_name": "platform",
    "num_cpu_devices": "cpu_devices",
}
_CACHE_OPTIONS = {
    "enable_compilation_cache": "is_on",
    "compilation_cache_dir": "folder",
    "compilation_cache_max_size": "limit",
}
_TABLES = CHECKS, _STARTUP_OPTIONS, _CACHE_OPTIONS, FIXED, IGNORED


def _resolve(name: str) -> str:
    short = str(name).removeprefix("jax_")
    if not any(short in table for table in _TABLES):
        known = ", ".join([*CHECKS, *_STARTUP_OPTIONS, *_CACHE_OPTIONS])
        raise UnknownOptionError(f"config: there is no option {name!r}.\nUse one of {known}.")
    return short


@public
def update(name: str, value: Any) -> None:
    """Set an option for the whole process.

    - `enable_x64`: whether the default dtypes have 64 bits.
    - `debug_nans`: whether the checks of `debug.checks` are made.
    - `debug_infs`: whether an operation that makes an infinity raises.
    - `check_tracer_leaks`: whether a transform raises if a traced array has been kept.
    - `no_tracing`, `no_execution`: whether tracing a jitted function, or computing, is an error.
    - `disable_jit`: whether jitted functions, branches and loops run as plain Python.
    - `log_compiles`, `explain_cache_misses`: whether each compilation is logged with its reason.
    - `dynamic_axes`: whether functions that are jitted from now on have `dynamic_axes="auto"`.
    - `tuning`: whether programs are rewritten for speed before XLA compiles them.
    - `numpy_rank_promotion`: "allow", "warn" or "raise", for broadcasting that adds axes.
    - `explicit_x64_dtypes`: "allow", or "narrow" for 32 bits where 64 are asked for without
      `enable_x64`.
    - `numpy_dtype_promotion`: "standard", or "strict" to refuse operands of different dtypes.
    - `legacy_prng_key`: "allow", "warn" or "error", for raw keys.
    - `default_prng_impl`: "threefry2x32", "rbg" or "unsafe_rbg", the generator of keys.
    - `threefry_partitionable`: False gives the random bits of JAX before 0.5.
    - `auto_pcast`, `remove_size_one_mesh_axis_from_type`: what types on a mesh allow and name.
    - `default_matmul_precision`: the `precision` of products and convolutions.
    - `default_device`: the device, or platform, for work on arrays that are committed to none.
    - `platforms`, `num_cpu_devices`: the devices to use. Set them before anything is computed.
    - `enable_compilation_cache`, `compilation_cache_dir`, `compilation_cache_max_size`: whether
      compiled programs are kept on disk, where, and in how many bytes.

    Of JAX's other options, those that change no result are accepted and ignored, and those such as
    `debug_key_reuse` take only their default.

    Args:
        name: The option, with or without JAX's prefix `jax_`. An unknown one is an error.
        value: Its value from now on, except inside a context that sets the same option.

    Examples:
        >>> import plax, plax.numpy as np
        >>> plax.config.update("enable_x64", True)
        >>> print(np.ones(2).dtype)
        float64
        >>> plax.config.update("enable_x64", False)
    """
    name = _resolve(name)
    if name in CHECKS:
        set_for_process(name, CHECKS[name](name, value))
    elif name in _STARTUP_OPTIONS:
        client.configure(_STARTUP_OPTIONS[name], value)
    elif name in _CACHE_OPTIONS:
        value = one_of(True, False)(name, value) if _CACHE_OPTIONS[name] == "is_on" else value
        cache.configure(_CACHE_OPTIONS[name], value, name)
    elif name in FIXED:
        one_of(FIXED[name])(name, value)
    else:
        IGNORED[name] = value


@public
def read(name: str) -> Any:
    """The value of an option. Each is also an attribute, as in `config.jax_enable_x64`.

    Args:
        name: One of the options of `update`, with or without JAX's prefix `jax_`.

    Returns:
        The value in effect on this thread: that of the innermost context that sets it, or else that
        of the process.
    """
    name = _resolve(name)
    if name in _STARTUP_OPTIONS:
        return client.settings[_STARTUP_OPTIONS[name]]
    if name in _CACHE_OPTIONS:
        return cache.settings[_CACHE_OPTIONS[name]]
    return getattr(options, name) if name in CHECKS else {**FIXED, **IGNORED}[name]


def _values() -> dict[str, Any]:
    return {f"jax_{key}": read(key) for table in _TABLES for key in table}


@public
def config_with_absl() -> None:
    """Give absl a flag for each option, such as `--jax_enable_x64`, which sets it when parsed."""
    define_flags(_values(), update)


@public
def parse_flags_with_absl() -> None:
    """Set the options that the command line has flags for, and have absl accept those flags."""
    arguments = list(itertools.takewhile("--".__ne__, sys.argv))
    if "absl.flags" in sys.modules or any(x.startswith(("--jax_", "--nojax_")) for x in arguments):
        config_with_absl()
        parse_flags(_values(), arguments)


def __getattr__(name: str) -> Any:
    if name == "values":
        return _values()
    try:
        return read("enable_x64" if name == "x64_enabled" else name)
    except UnknownOptionError:
        raise no_attribute(__name__, name) from None
