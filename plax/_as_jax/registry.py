"""The names of JAX that this package adds to plax's public ones, by module.

Each file in `served/` registers its own, with `@serve` or `serve_as`.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

NAMES: defaultdict[str, dict[str, object]] = defaultdict(dict)


def serve_as(value: object, *paths: str) -> None:
    """Offer `value` under each of `paths`, such as "jax.extend.core.Primitive"."""
    for path in paths:
        module, _, name = path.rpartition(".")
        if name in NAMES[module]:
            raise ValueError(f"{path} is served twice.")
        NAMES[module][name] = value
        while module := module.rpartition(".")[0]:
            NAMES.setdefault(module, {})


def serve(*modules: str) -> Callable[[T], T]:
    """Offer the decorated function or class under its own name, in each of `modules`."""

    def decorate(value: T) -> T:
        serve_as(value, *(f"{module}.{value.__name__}" for module in modules))  # type: ignore[attr-defined]
        return value

    return decorate
