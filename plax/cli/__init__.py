"""The `plax` command. Its flags are public; this package is not."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence

from plax import __version__
from plax._boundary import hide_our_frames
from plax.cli import launch, show
from plax.cli.target import UsageError
from plax.errors import Error

__all__: list[str] = []

_FINE, _WRONG_PROGRAM, _WRONG_CALL = 0, 1, 2


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="plax", description="Inspect a program, or launch it.")
    parser.add_argument("--version", action="version", version=f"plax {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    show.declare(commands)
    launch.declare(commands)
    arguments, rest = parser.parse_known_args(argv)
    if unknown := [word for word in rest if word.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:  # argparse leaves the types that follow an option
        arguments.types += rest

    try:
        outcome: str | int = arguments.run(arguments)
        if isinstance(outcome, int):  # a status, from a command that prints as it goes
            return outcome
        sys.stdout.write(outcome)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough. Python must not try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UsageError as error:
        print(f"plax: {error}", file=sys.stderr)
        return _WRONG_CALL
    except Error as error:
        print(f"plax: {type(error).__name__}: {error}", file=sys.stderr)
        return _WRONG_PROGRAM
    except Exception as error:
        hide_our_frames(error)
        traceback.print_exception(error)
        return _WRONG_PROGRAM
    return _FINE
