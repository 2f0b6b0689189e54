"""Packages whose names are loaded on first use, so that `import plax` stays quick.

Such a package lists all that it offers in its `__init__`, as imports that only a type checker
runs. `tools/lazy_table.py` makes a table of them, from which the same names are found at run time.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from plax._base.absent import no_attribute
from plax._base.lazy_table import NAMES


def on_demand(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and the `__dir__` of `package`, which gets an `__all__` if it has none."""
    namespace = vars(sys.modules[package])
    homes = {
        entry.partition("=")[0]: (module, entry.rpartition("=")[2])
        for module, entries in NAMES[package].items()
        for entry in entries.split()
    }
    offered = namespace.setdefault("__all__", sorted(homes))

    def get(name: str) -> Any:
        if name not in homes:
            raise no_attribute(package, name)
        home, own_name = homes[name]
        if home == package:
            return importlib.import_module(f"{package}.{own_name}")
        namespace[name] = getattr(importlib.import_module(home), own_name)
        return namespace[name]

    return get, lambda: sorted(offered)
