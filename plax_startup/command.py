"""The entry point of the `plax` command, and all of `plax python`."""

import importlib
import itertools
import os
import sys
from collections.abc import Sequence

from plax_startup import children

_WRONG_CALL = 2
_OWN_OPTIONS = {"--compiler-only", "--dynamic-axes"}
# Python's own options after which the rest of the line is the program's, and those with a value.
_LAST_OPTIONS, _OPTIONS_WITH_A_VALUE = "cm", "WX"
_LONG_OPTION_WITH_A_VALUE = "--check-hash-based-pycs"


def main() -> int:
    if _is_for_python(sys.argv[1:]):
        return start_python(sys.argv[2:])
    return int(importlib.import_module("plax.cli").main())


def _is_for_python(words: Sequence[str]) -> bool:
    """Whether the command is `plax python`, whose arguments are for Python to parse."""
    return [*words[:1]] == ["python"] and [*words[1:2]] not in (["-h"], ["--help"])


def start_python(words: Sequence[str]) -> int:
    """Become Python, so that its arguments, signals, input and exit status are all its own."""
    own = set(itertools.takewhile(_OWN_OPTIONS.__contains__, words))
    words = list(itertools.dropwhile(_OWN_OPTIONS.__contains__, words))
    if own == _OWN_OPTIONS:
        print(
            "plax: --dynamic-axes needs plax to trace, which with --compiler-only it does not.\n"
            "Leave one of the two out.",
            file=sys.stderr,
        )
        return _WRONG_CALL
    folder, call = children.SUBSTITUTE, "plax.as_jax()"
    if "--compiler-only" in own:
        folder, call = children.COMPILER_ONLY, "plax.accelerate_jax()"
    if ignoring := {"I", "E"} & set(_flags(words)):
        print(
            f"plax: python -{min(ignoring)} ignores PYTHONPATH, through which plax reaches jax.\n"
            f"Leave the flag out, or call {call} at the top of the program.",
            file=sys.stderr,
        )
        return _WRONG_CALL
    command = [sys.executable, *words]
    environment = {**os.environ, **children.environment_with(folder)}
    if "--dynamic-axes" in own:
        environment["PLAX_DYNAMIC_AXES"] = "1"
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    import subprocess

    return subprocess.call(command, env=environment)


def _flags(words: Sequence[str]) -> str:
    """The letters of the options that Python itself reads from `words`."""
    flags, remaining = "", iter(words)
    for word in remaining:
        if not word.startswith("-") or word in ("-", "--"):
            break
        if word == _LONG_OPTION_WITH_A_VALUE:
            next(remaining, None)
        for position, letter in enumerate("" if word.startswith("--") else word[1:], start=2):
            if letter in _LAST_OPTIONS:
                return flags
            if letter in _OPTIONS_WITH_A_VALUE:
                if position == len(word):
                    next(remaining, None)
                break
            flags += letter
    return flags
