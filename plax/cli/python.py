"""`plax python`: run Python with `jax` served by plax."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence

from plax._as_jax import children
from plax.cli.errors import UsageError

EXAMPLES = """
plax python train.py --epochs 3
plax python -m pytest tests/
"""
# Python's own options after which the rest of the line is the program's, and those with a value.
_LAST_OPTIONS, _OPTIONS_WITH_A_VALUE = "cm", "WX"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "plax python [the arguments of python ...]"


def start(words: Sequence[str]) -> int:
    """Become Python, so that its arguments, signals, input and exit status are all its own."""
    if ignoring := {"I", "E"} & set(_flags(words)):
        raise UsageError(
            f"python -{ignoring.pop()} ignores PYTHONPATH, through which plax serves jax.\n"
            "Leave the flag out, or call plax.as_jax() at the top of the program."
        )
    command = [sys.executable, *words]
    environment = {**os.environ, **children.environment_with(children.SUBSTITUTE)}
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)


def _flags(words: Sequence[str]) -> str:
    """The letters of the options that Python itself reads from `words`."""
    flags, remaining = "", iter(words)
    for word in remaining:
        if not word.startswith("-") or word in ("-", "--"):
            break
        for position, letter in enumerate("" if word.startswith("--") else word[1:], start=2):
            if letter in _LAST_OPTIONS:
                return flags
            if letter in _OPTIONS_WITH_A_VALUE:
                if position == len(word):
                    next(remaining, None)
                break
            flags += letter
    return flags
