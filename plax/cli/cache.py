"""`plax cache`: the compiled programs that are kept on disk."""

import argparse

from lowering.runtime.compile import cache
from plax.cli.errors import UsageError
from plax.cli.output import Report, declare_json, in_bytes, plural
from txpr.errors import ArgumentError

EXAMPLES = """
plax cache
plax cache --clear
PLAX_CACHE_DIR=/scratch/plax plax cache --json
"""


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every compiled program")
    declare_json(parser)


def run(arguments: argparse.Namespace) -> Report:
    try:
        folder, limit = cache.folder(), cache.limit()
        removed = cache.clear() if arguments.clear else None
    except ArgumentError as error:
        raise UsageError(error.message) from None
    except OSError as error:
        raise UsageError(f"cannot remove {error.filename}: {error.strerror}.") from None
    usage, problem = cache.usage(), cache.problem(folder) if folder else None
    data = {
        "folder": folder and str(folder),
        **usage._asdict(),
        "limit_bytes": limit if limit >= 0 else None,
        "removed": removed and removed._asdict(),
        "problem": problem,
    }
    if folder is None:
        return Report("The cache is off. Set PLAX_CACHE_DIR to a folder to turn it on.", data)
    most = f" of at most {in_bytes(limit)}" if limit >= 0 else ""
    lines = [f"{folder}: {plural(usage.entries, 'program')}, {in_bytes(usage.bytes)}{most}"]
    if removed:
        lines.insert(0, f"Removed {plural(removed.entries, 'program')}, {in_bytes(removed.bytes)}.")
    return Report("\n".join([*lines, *filter(None, [problem])]), data)
