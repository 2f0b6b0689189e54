import importlib
import pkgutil

from tests.txpr.cases.table import CASES

__all__ = ["CASES"]

for family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{family.name}")
