"""Passing a choice of `jax` on to other Python processes.

Each folder beside this file holds one file, `jax.py`. With that folder first on `PYTHONPATH`, the
first `import jax` of any process runs the file, however the process was started. One that never
imports `jax` pays nothing.
"""

import contextlib
import os
import sys
from collections.abc import Iterator

_HERE = os.path.dirname(os.path.abspath(__file__))
SUBSTITUTE = os.path.join(_HERE, "substitute")
COMPILER_ONLY = os.path.join(_HERE, "compiler_only")


def _is_ours(entry: object) -> bool:
    return entry in (SUBSTITUTE, COMPILER_ONLY)


def environment_with(folder: str) -> dict[str, str]:
    """The variables to set, so that a new process takes its `jax` from `folder`."""
    path = os.environ.get("PYTHONPATH")
    others = [x for x in path.split(os.pathsep) if not _is_ours(x)] if path else []
    return {"PYTHONPATH": os.pathsep.join([folder, *others])}


def pass_on(folder: str) -> None:
    """Have the children of this process take their `jax` from `folder`."""
    os.environ.update(environment_with(folder))
    # `multiprocessing` replaces the path of its workers by this one. The script's folder stays
    # first, where programs look for it.
    sys.path[:] = [x for x in sys.path if not _is_ours(x)]
    sys.path.insert(1, folder)


@contextlib.contextmanager
def path_to_jax_itself() -> Iterator[None]:
    """Leave our folders off `sys.path`, so that an import finds the installed `jax`."""
    ours = [(position, x) for position, x in enumerate(sys.path) if _is_ours(x)]
    sys.path[:] = [x for x in sys.path if not _is_ours(x)]
    try:
        yield
    finally:
        for position, folder in ours:
            sys.path.insert(position, folder)
