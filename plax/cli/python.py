"""`plax python`, for its help. A command line reaches `start_python` without loading plax."""

import argparse

from plax_startup.command import start_python

EXAMPLES = """
plax python train.py --epochs 3
plax python -m pytest tests/
plax python --compiler-only uses_pallas.py
plax python --dynamic-axes train_on_sentences.py
"""


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "plax python [--compiler-only | --dynamic-axes] [the arguments of python ...]"
    parser.add_argument(
        "--compiler-only",
        action="store_true",
        help="let JAX itself trace, and pass its programs through plax's rewrites and cache",
    )
    parser.add_argument(
        "--dynamic-axes",
        action="store_true",
        help="pad the axes whose size changes from call to call, so that few programs are compiled",
    )
    parser.add_argument("for_python", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    mode = ["--compiler-only"] if arguments.compiler_only else []
    mode += ["--dynamic-axes"] if arguments.dynamic_axes else []
    return start_python([*mode, *arguments.for_python])
