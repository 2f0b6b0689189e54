"""Tables that modules fill as they are imported."""

import importlib
from typing import TypeVar

T = TypeVar("T")


class Registry(dict[str, T]):
    """A table that imports the modules `on_demand`, which few programs need, for a missing name."""

    def __init__(self, package: str, on_demand: str) -> None:
        super().__init__()
        self._modules = [f"{package}.{name}" for name in on_demand.split()]

    def __missing__(self, name: str) -> T:
        # A module of that name is the likeliest, and spares loading those listed before it.
        for module in sorted(self._modules, key=lambda module: not module.endswith(f".{name}")):
            importlib.import_module(module)
            if name in self:
                return self[name]
        raise KeyError(name)

    def complete(self) -> dict[str, T]:
        """The whole table, for whoever lists its names or asks whether one is among them."""
        for module in self._modules:
            importlib.import_module(module)
        return self
