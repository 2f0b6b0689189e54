"""Finding `file.py:function` and `module:function`."""

import contextlib
import importlib
import pkgutil
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from plax.cli.errors import UsageError, did_you_mean, existing, users_code

FORMS = "file.py:function, module:function, a .txpr, .mlir or .mlirbc file, or -"


class Finder:
    """Finds functions by reference. It runs each file once, so that its classes stay the same."""

    def __init__(self) -> None:
        self._files: dict[Path, SimpleNamespace] = {}
        self._loaded_before = set(sys.modules)

    def leave_for(self, reference: str) -> None:
        """Forget the modules beside the files that have run, if `reference` is in another folder.

        Two checkouts of a project have modules of the same names, and each must get its own.
        """
        where, folders = reference.rpartition(":")[0], {path.parent for path in self._files}
        if not where.endswith(".py") or Path(where).resolve().parent in folders:
            return
        for name, module in list(sys.modules.items()):
            package, file = name.partition(".")[0], Path(getattr(module, "__file__", None) or "")
            homes = [folder / x for folder in folders for x in (package, f"{package}.py")]
            if package not in self._loaded_before and any(map(file.is_relative_to, homes)):
                del sys.modules[name]
        self._files.clear()

    def find(self, reference: str) -> Callable[..., Any]:
        where, _, name = reference.rpartition(":")
        is_module = all(part.isidentifier() for part in where.split("."))
        if not name or not (where.endswith(".py") or is_module):
            raise UsageError(f"{reference!r} must be {FORMS}.")
        with users_code():
            found = self._file(where) if where.endswith(".py") else _module(where)
        for part in name.split("."):
            if not hasattr(found, part):
                known = [x for x in dir(found) if not x.startswith("__")]
                raise UsageError(f"{where} has no function {name}.{did_you_mean(part, known)}")
            found = getattr(found, part)
        if not callable(found):
            raise UsageError(f"{reference} is not a function, but a {type(found).__name__}.")
        function: Callable[..., Any] = found
        return function

    def _file(self, name: str) -> Any:
        path = existing(name).resolve()
        if path not in self._files:
            sys.path.insert(0, str(path.parent))
            with _without_our_arguments():
                members = runpy.run_path(str(path), run_name=path.stem)
            self._files[path] = SimpleNamespace(**members)
        return self._files[path]


def _module(name: str) -> Any:
    sys.path.insert(0, "")
    try:
        with _without_our_arguments():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        parent = str(error.name).rpartition(".")[0]
        folders = getattr(sys.modules.get(parent), "__path__", []) if parent else None
        known = (x.name for x in pkgutil.iter_modules(folders, parent and f"{parent}."))
        raise UsageError(f"there is no module {name}.{did_you_mean(name, known)}") from None


@contextlib.contextmanager
def _without_our_arguments() -> Iterator[None]:
    """Hide the command's arguments from a script that parses `sys.argv` when it is imported."""
    before, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = before
