"""Process-wide options.

`enable_x64` makes 64 bits the default width; it is off. `tuning` rewrites programs for the platform
before XLA sees them; it is on. `PLAX_ENABLE_X64` and `PLAX_TUNING` set their first values.
"""

import dataclasses

from plax._boundary import public
from plax._options import options
from plax.errors import ArgumentError

__all__ = ["read", "update"]

_NAMES = [field.name for field in dataclasses.fields(options)]


def _resolve(name: str) -> str:
    if name.removeprefix("jax_") not in _NAMES:
        raise ArgumentError(
            f"config: there is no option {name!r}.\nUse one of {', '.join(_NAMES)}."
        )
    return name.removeprefix("jax_")


@public
def update(name: str, value: bool) -> None:
    """Set an option. The name may have JAX's prefix `jax_`."""
    name = _resolve(name)
    if value not in (True, False):
        raise ArgumentError(f"config: {name} must be True or False, got {value!r}.")
    setattr(options, name, bool(value))


@public
def read(name: str) -> bool:
    """The value of an option."""
    return bool(getattr(options, _resolve(name)))
