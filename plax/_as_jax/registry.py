"""The names of JAX that this package adds to plax's public ones, by module.

Each file in `served/` registers its own, with `@serve`, `serve_in` or `serve_as`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")

NAMES: defaultdict[str, dict[str, object]] = defaultdict(dict)
# The modules that have been imported, in which a library may have replaced a name.
IMPORTED: dict[str, ModuleType] = {}

# The modules, public and private, under which JAX offers one set of names.
CORE = "jax.core", "jax.extend.core", "jax._src.core"
AD = "jax.interpreters.ad", "jax._src.interpreters.ad"
BATCHING = "jax.interpreters.batching", "jax._src.interpreters.batching"
PARTIAL_EVAL = "jax.interpreters.partial_eval", "jax._src.interpreters.partial_eval"
EXTEND_PRIMITIVES = "jax.extend.core.primitives"


def serve_as(value: object, *paths: str) -> None:
    """Offer `value` under each of `paths`, such as "jax.extend.core.Primitive"."""
    for path in paths:
        module, _, name = path.rpartition(".")
        if name in NAMES[module]:
            raise ValueError(f"{path} is served twice.")
        NAMES[module][name] = value
        while module := module.rpartition(".")[0]:
            NAMES.setdefault(module, {})


def serve_in(modules: Iterable[str], name: str, value: object) -> None:
    """Offer `value` as `name` in each of `modules`."""
    serve_as(value, *(f"{module}.{name}" for module in modules))


def serve(*modules: str) -> Callable[[T], T]:
    """Offer the decorated function or class under its own name, in each of `modules`."""

    def decorate(value: T) -> T:
        serve_in(modules, value.__name__, value)  # type: ignore[attr-defined]
        return value

    return decorate
