"""Importing JAX itself for a moment, in a process where plax serves `jax`.

An accelerator's plugin imports JAX to register itself, and only JAX knows how to start it.
"""

import builtins
import contextlib
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.abc import MetaPathFinder
from types import ModuleType
from typing import Any

from plax_startup.children import path_to_jax_itself

# The modules of JAX itself, while they are out of `sys.modules`.
_hidden: dict[str, ModuleType] = {}
# Held by the thread for which they are in it.
_lock = threading.RLock()


def _is_of_jax(module: str) -> bool:
    return module.partition(".")[0] == "jax"


def _take_out_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in filter(_is_of_jax, list(sys.modules))}


def _waiting(do_import: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
    def import_in_turn(name: str, *args: Any, **kwargs: Any) -> ModuleType:
        if _is_of_jax(name):
            with _lock:  # only to wait: an import may itself wait for another thread's
                pass
        return do_import(name, *args, **kwargs)

    return import_in_turn


@contextlib.contextmanager
def _other_threads_waiting() -> Iterator[None]:
    """Make the imports of `jax` in other threads wait for the end of a block.

    All threads share `sys.modules`, and Python asks no finder about a module that is in there.
    """
    with _lock:
        statement, function = builtins.__import__, importlib.import_module
        builtins.__import__, importlib.import_module = _waiting(statement), _waiting(function)
        try:
            yield
        finally:
            builtins.__import__, importlib.import_module = statement, function


@contextlib.contextmanager
def stepping_aside(finder: MetaPathFinder) -> Iterator[None]:
    """Let `import jax` give JAX itself in this thread for a block, and not what `finder` serves."""
    with _other_threads_waiting(), path_to_jax_itself():
        ours = _take_out_modules()
        sys.modules.update(_hidden)
        sys.meta_path.remove(finder)
        try:
            yield
        finally:
            sys.meta_path.insert(0, finder)
            _hidden.update(_take_out_modules())
            sys.modules.update(ours)
