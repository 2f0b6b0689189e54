"""Passing a choice of `jax` on to other Python processes.

A folder in `startup/` holds one file, `jax.py`. With that folder first on `PYTHONPATH`, the first
`import jax` of any process runs the file, however the process was started. One that never imports
`jax` pays nothing.
"""

import os
import sys
from pathlib import Path

_STARTUP = Path(__file__).with_name("startup")
SUBSTITUTE = str(_STARTUP / "substitute")


def _with_only(folder: str, path: list[str]) -> list[str]:
    return [folder, *(x for x in path if Path(x).parent != _STARTUP)]


def environment_with(folder: str) -> dict[str, str]:
    """The variables to set, so that a new process takes its `jax` from `folder`."""
    path = os.environ.get("PYTHONPATH")
    return {
        "PYTHONPATH": os.pathsep.join(_with_only(folder, path.split(os.pathsep) if path else []))
    }


def pass_on(folder: str) -> None:
    """Have the children of this process take their `jax` from `folder`."""
    os.environ.update(environment_with(folder))
    if folder not in sys.path:  # which `multiprocessing` copies to its workers
        sys.path[:] = _with_only(folder, sys.path)
