"""Packages whose names are loaded on first use.

Such a package offers its public modules, and whatever its private modules list in `__all__`.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from plax._absent import no_attribute


def on_demand(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and the `__dir__` of `package`."""
    namespace = vars(sys.modules[package])

    def modules() -> list[str]:
        import pkgutil  # which a program that stays with the common names never needs

        return [module.name for module in pkgutil.iter_modules(namespace["__path__"])]

    def public_names() -> list[str]:
        if "__all__" not in namespace:
            names = [name for name in modules() if not name.startswith("_")]
            for private in sorted(set(modules()) - set(names)):
                module = importlib.import_module(f"{package}.{private}")
                offered = {name: getattr(module, name) for name in vars(module).get("__all__", ())}
                namespace.update(offered)
                names += offered
            namespace["__all__"] = sorted(names)
        return list(namespace["__all__"])

    def get(name: str) -> Any:
        if name == "__all__":
            return public_names()
        if not name.startswith("_"):
            if name in modules():
                return importlib.import_module(f"{package}.{name}")
            if name in public_names():
                return namespace[name]
        raise no_attribute(package, name)

    return get, public_names
