"""Packages whose names are loaded on first use.

Such a package offers its public modules, and whatever its private modules list in `__all__`.
"""

import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from plax._absent import no_attribute

_LISTING = re.compile(r"^__all__ = \[([^]]*)]", re.MULTILINE)


def _listing(path: str) -> str:
    """The text of a module's `__all__`, read without running the module, if its source is there."""
    try:
        with open(path, encoding="utf-8") as source:
            found = _LISTING.search(source.read())
    except OSError:
        return ""
    return found[1] if found else ""


def on_demand(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and the `__dir__` of `package`."""
    namespace = vars(sys.modules[package])
    (folder,) = namespace["__path__"]

    @functools.cache
    def modules() -> list[str]:
        import pkgutil  # which a program that stays with the common names never needs

        return [module.name for module in pkgutil.iter_modules([folder])]

    def private_modules() -> list[str]:
        return [name for name in modules() if name.startswith("_")]

    @functools.cache
    def listing(private: str) -> str:
        return _listing(os.path.join(folder, f"{private}.py"))

    def load(private: str) -> list[str]:
        module = importlib.import_module(f"{package}.{private}")
        names = list(vars(module).get("__all__", ()))
        namespace.update({name: getattr(module, name) for name in names if name not in namespace})
        return names

    def public_names() -> list[str]:
        if "__all__" not in namespace:
            names = [name for private in private_modules() for name in load(private)]
            namespace["__all__"] = sorted({*modules(), *names} - {*private_modules()})
        return list(namespace["__all__"])

    def get(name: str) -> Any:
        if name == "__all__":
            return public_names()
        if not name.startswith("_"):
            if name in modules():
                return importlib.import_module(f"{package}.{name}")
            likely = (private for private in private_modules() if f'"{name}"' in listing(private))
            if any(name in load(private) for private in likely) or name in public_names():
                return namespace[name]
        raise no_attribute(package, name)

    return get, public_names
