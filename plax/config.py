"""Options. `update` sets one for the process; docs/differences.md lists them.

Those that `plax` has as functions, such as `plax.enable_x64()`, set one for a block of one thread.
"""

from typing import Any

from lowering.runtime import client
from lowering.runtime.compile import cache
from plax._base.absent import no_attribute
from plax._base.options import options, set_for_process
from plax._base.settings import CHECKS, FIXED, IGNORED, one_of
from plax._base.tracebacks import public
from plax.errors import UnknownOptionError

__all__ = ["config_with_absl", "parse_flags_with_absl", "read", "update"]


# Options of the runtime, which must be set before it starts.
_AT_START = {"platforms": "platform", "platform_name": "platform", "num_cpu_devices": "cpu_devices"}
_OF_CACHE = {
    "enable_compilation_cache": "is_on",
    "compilation_cache_dir": "folder",
    "compilation_cache_max_size": "limit",
}
_TABLES = CHECKS, _AT_START, _OF_CACHE, FIXED, IGNORED


def _resolve(name: str) -> str:
    short = str(name).removeprefix("jax_")
    if not any(short in table for table in _TABLES):
        known = ", ".join([*CHECKS, *_AT_START, *_OF_CACHE])
        raise UnknownOptionError(f"config: there is no option {name!r}.\nUse one of {known}.")
    return short


@public
def update(name: str, value: Any) -> None:
    """Set an option for the whole process. The name may have JAX's prefix `jax_`."""
    name = _resolve(name)
    if name in CHECKS:
        set_for_process(name, CHECKS[name](name, value))
    elif name in _AT_START:
        client.configure(_AT_START[name], value)
    elif name in _OF_CACHE:
        value = one_of(True, False)(name, value) if _OF_CACHE[name] == "is_on" else value
        cache.configure(_OF_CACHE[name], value, name)
    elif name in FIXED:
        one_of(FIXED[name])(name, value)
    else:
        IGNORED[name] = value


@public
def read(name: str) -> Any:
    """The value of an option. It is also an attribute, as in `config.jax_enable_x64`."""
    name = _resolve(name)
    if name in _AT_START:
        return client.settings[_AT_START[name]]
    if name in _OF_CACHE:
        return cache.settings[_OF_CACHE[name]]
    return getattr(options, name) if name in CHECKS else {**FIXED, **IGNORED}[name]


def parse_flags_with_absl() -> None:
    """Does nothing: plax takes its options from `update` and the environment, never from flags."""


config_with_absl = parse_flags_with_absl


def __getattr__(name: str) -> Any:
    if name == "values":
        return {f"jax_{key}": read(key) for table in _TABLES for key in table}
    try:
        return read("enable_x64" if name == "x64_enabled" else name)
    except UnknownOptionError:
        raise no_attribute(__name__, name) from None
