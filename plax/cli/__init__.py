"""The `plax` command. Its flags are public; this package is not.

A command is a module with `EXAMPLES`, `declare(parser)` and `run(arguments)`.
"""

import argparse
import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from plax import __version__
from plax.cli.errors import UsageError, did_you_mean, explain
from plax.cli.output import FINE, WRONG_CALL, WRONG_PROGRAM, Report, write

__all__: list[str] = []

_COMMANDS = {
    "show": "print a program at one stage of its way to XLA",
    "check": "verify a program, and with --numerics its numbers and derivatives",
    "cost": "count FLOPs, bytes, peak memory, saved values and collectives",
    "diff": "compare two programs, or two stages of one",
    "run": "run a program on files or on random inputs, and time it",
    "profile": "run a program, and rank its lines and scopes by their measured time",
    "view": "write a page on which to explore a program",
    "devices": "list the devices and versions that are found",
    "cache": "show or clear the cache of compiled programs",
    "python": "run Python with jax served by plax, so that a JAX program runs as it is",
    "launch": "run a script in a group of processes on this machine",
}
_EXAMPLES = """
plax show model.py:loss 'f32[4,2]' 'f32[8,4]' --transform grad
plax check model.py:loss --args model.py:make_args --numerics
plax cost saved.txpr --by primitive
plax view exported.mlir -o page.html
"""
_STATUS = "exit status: 0 fine, 1 the program is wrong or the two differ, 2 the call is wrong"
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a user's names need not fit its encoding
            stream.reconfigure(errors="backslashreplace")
    status = FINE
    try:
        try:
            arguments = _parse(sys.argv[1:] if argv is None else list(argv))
            with contextlib.ExitStack() as arguments.cleanup:
                if not arguments.prints or getattr(arguments, "json", False):
                    # What the user's code prints must not get into the report.
                    arguments.cleanup.enter_context(contextlib.redirect_stdout(sys.stderr))
                outcome: Report | int = arguments.run(arguments)
            if isinstance(outcome, int):  # a status, from a command that prints as it goes
                return outcome
            status = outcome.status
            write(outcome, getattr(arguments, "json", False))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Python must not try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return _INTERRUPTED
    except UsageError as error:
        print(f"plax: {error}", file=sys.stderr)
        return WRONG_CALL
    except Exception as error:
        print(f"plax: {explain(error).text}", file=sys.stderr)
        return WRONG_PROGRAM
    return status


def _epilog(examples: str) -> str:
    return "\n  ".join(["examples:", *examples.strip().splitlines()])


def _parse(words: list[str]) -> argparse.Namespace:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="plax",
        description="See what each transform does to a program, and what the result costs.",
        epilog=f"{_epilog(_EXAMPLES)}\n\n{_STATUS}",
        formatter_class=raw,
    )
    parser.add_argument("--version", action="version", version=f"plax {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    name = next((word for word in words if not word.startswith("-")), None)
    if name is not None and name not in _COMMANDS:
        hint = did_you_mean(name, _COMMANDS) or f" Use one of {', '.join(_COMMANDS)}."
        raise UsageError(f"there is no command {name}.{hint}")
    own = parser
    for command, summary in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        inner = commands.add_parser(
            command, help=summary, description=description, formatter_class=raw
        )
        if command == name:  # the others are not loaded, so that this one starts sooner
            own, module = inner, importlib.import_module(f"{__name__}.{command}")
            own.epilog = _epilog(module.EXAMPLES)
            own.set_defaults(run=module.run, prints=False)
            module.declare(own)
    arguments, rest = parser.parse_known_args(words)
    # argparse leaves the positional words that follow an option.
    unknown = [x for x in rest if not hasattr(arguments, "words") or _is_option(x)]
    if unknown:
        own.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:
        arguments.words += rest
    return arguments


def _is_option(word: str) -> bool:
    return word.startswith("-") and word[1:2] not in ("", ".", *"0123456789")
