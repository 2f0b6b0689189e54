"""The values of the options that `plax.config` sets."""

import os
from dataclasses import dataclass


def _flag(name: str, default: bool) -> bool:
    """An option's first value, from PLAX_<NAME> or JAX_<NAME> in the environment."""
    text = os.environ.get(f"PLAX_{name.upper()}") or os.environ.get(f"JAX_{name.upper()}")
    return text.strip().lower() not in ("0", "false", "no", "off") if text else default


@dataclass(slots=True)
class Options:
    enable_x64: bool = _flag("enable_x64", False)
    tuning: bool = _flag("tuning", True)


options = Options()
