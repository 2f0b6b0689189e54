"""The help of `plax python`. The command itself is `plax_startup.command.start_python`."""

import argparse

EXAMPLES = """
plax python train.py --epochs 3
plax python -m pytest tests/
plax python --compiler-only uses_pallas.py
"""


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "plax python [--compiler-only] [the arguments of python ...]"
    parser.add_argument(
        "--compiler-only",
        action="store_true",
        help="let JAX itself trace, and pass its programs through plax's rewrites and cache",
    )
