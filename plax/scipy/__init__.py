"""SciPy's functions on plax arrays, a module for each of SciPy's."""

from typing import TYPE_CHECKING

from plax._namespace import on_demand

if not TYPE_CHECKING:
    __getattr__, __dir__ = on_demand(__name__)
