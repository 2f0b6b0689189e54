"""The import machinery that answers for `jax` and all modules under it.

`jax.X` offers the names that `served/` registers for it, and then those of the public module
`plax.X`.
"""

import functools
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import plax
from plax._as_jax import served  # noqa: F401
from plax._as_jax.jax_itself import stepping_aside
from plax._as_jax.placeholders import WAY_OUT, NotServedError
from plax._as_jax.registry import IMPORTED, NAMES
from plax._base.absent import is_only_asking
from plax._base.options import set_for_process
from txpr.source import pass_over_installed_packages


class NotServedAttributeError(NotServedError, AttributeError):
    """What `hasattr` takes for a no."""


class NotServedModuleError(NotServedError, ModuleNotFoundError):
    """What a library's optional import takes for a no."""


def _not_served(path: str) -> str:
    return f"plax does not serve {path}.\nIf JAX has it, {WAY_OUT[0].lower()}{WAY_OUT[1:]}"


def _counterpart(name: str) -> ModuleType | None:
    """The public module of plax that the module `name` of JAX stands for, if there is one."""
    module: Any = plax
    for part in name.split(".")[1:]:
        if part.startswith("_") or not isinstance(inner := getattr(module, part, None), ModuleType):
            return None
        if inner.__name__.partition(".")[0] != "plax":  # such as a module that it has imported
            return None
        module = inner
    found: ModuleType = module
    return found


def _exists(name: str) -> bool:
    return name in NAMES or _counterpart(name) is not None


class _ServedModule(ModuleType):
    """A module of `jax`. It looks each name up on first use, as plax's own may load on demand."""

    def __getattr__(self, name: str) -> Any:
        path, ours = f"{self.__name__}.{name}", _counterpart(self.__name__)
        if name == "__all__":
            return [x for x in dir(self) if not x.startswith("_")]
        if name in NAMES.get(self.__name__, ()):
            value = NAMES[self.__name__][name]
        elif _exists(path):
            return importlib.import_module(path)
        elif ours is not None and not name.startswith("_") and hasattr(ours, name):
            value = getattr(ours, name)
            if name not in vars(ours):  # it may change, as an option does
                return value
        else:
            raise NotServedAttributeError(_not_served(path))
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        inherited = getattr(_counterpart(self.__name__), "__all__", ())
        return sorted({*vars(self), *NAMES.get(self.__name__, ()), *inherited})

    def __reduce__(self) -> Any:
        """By its name, as cloudpickle stores the plain modules that a function refers to."""
        return importlib.import_module, (self.__name__,)


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != "jax":
            return None
        if _exists(fullname):
            return ModuleSpec(fullname, self, is_package=True)
        if is_only_asking():
            return None
        raise NotServedModuleError(_not_served(fullname))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _ServedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        IMPORTED[module.__name__] = module


_FINDER = _Finder()


def install() -> ModuleType:
    """Answer for `jax` from now on. Returns that module, for `sys.modules`."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        pass_over_installed_packages()
        set_for_process("explicit_x64_dtypes", "narrow")
    if isinstance(present := sys.modules.get("jax"), _ServedModule):
        return present
    root = importlib.util.module_from_spec(ModuleSpec("jax", _FINDER, is_package=True))
    vars(root)["_stepping_aside"] = functools.partial(stepping_aside, _FINDER)
    return root
