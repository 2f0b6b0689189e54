"""Run ordinary programs of JAX's libraries on plax, in both modes, and compare them with JAX.

    pip install -r benchmarks/libraries/requirements.txt
    python benchmarks/libraries/run.py [NAME ...] [--mode MODE] [--rounds N]
    python benchmarks/libraries/run.py --check [--jobs N]
    python benchmarks/libraries/run.py --record

Each program ends by printing a JSON list of numbers, which must be JAX's. Those in `programs/` run
under `plax python` and `plax python --compiler-only`; those in `compiler_only/` need the second.

A time is the wall time of a whole process, with no compilation cache on either side, and the least
of the rounds. Use at least two, as the first may write bytecode. A ratio is JAX's time over plax's.
`--check` neither runs JAX nor takes times: it compares with `numbers.json`, which `--record` renews
from JAX. Either way the exit status is 1 if a program fails or has other numbers.
"""

import argparse
import concurrent.futures
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
NUMBERS = HERE / "numbers.json"
PROGRAMS = {
    x.stem: x
    for x in (*sorted(HERE.glob("programs/*.py")), *sorted(HERE.glob("compiler_only/*.py")))
}
JAX = [sys.executable]
PLAX = [sys.executable, "-m", "plax_startup", "python"]  # which is what the command `plax` runs
MODES = {"served": PLAX, "compiler-only": [*PLAX, "--compiler-only"]}


class ProgramError(Exception):
    """A program has failed, or has printed other numbers than JAX."""


def run(command, name):
    """The numbers that a program prints, and the seconds that it takes."""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "PLAX_CACHE_DIR": ""}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # without bytecode, an import takes seconds
    began = time.perf_counter()
    try:
        done = subprocess.run(
            [*command, PROGRAMS[name]], env=environment, capture_output=True, text=True, timeout=600
        )
    except subprocess.TimeoutExpired as error:
        raise ProgramError(f"it did not end in {error.timeout} s") from None
    if done.returncode:
        raise ProgramError(f"exit status {done.returncode}\n{done.stderr[-1500:]}")
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - began


def compare(got, want):
    if len(got) != len(want) or not np.allclose(got, want, rtol=1e-3, atol=1e-5):
        raise ProgramError(f"it gives\n{got}\nand JAX\n{want}")


def modes_of(name, modes):
    return [x for x in modes if x == "compiler-only" or PROGRAMS[name].parent.name == "programs"]


def record(names):
    numbers = json.loads(NUMBERS.read_text("utf-8"))["numbers"] if NUMBERS.exists() else {}
    numbers |= {name: run(JAX, name)[0] for name in names}
    rows = ",\n".join(
        f"  {json.dumps(x)}: {json.dumps(numbers[x])}" for x in PROGRAMS if x in numbers
    )
    origin = f"jax {importlib.metadata.version('jax')}, by benchmarks/libraries/run.py --record"
    NUMBERS.write_text(f'{{"from": "{origin}", "numbers": {{\n{rows}\n}}}}\n', "utf-8")


def check(names, modes, jobs):
    """Print whether each program gives the recorded numbers, and return whether all do."""
    numbers = json.loads(NUMBERS.read_text("utf-8"))["numbers"]

    def agrees(name, mode):
        try:
            compare(run(MODES[mode], name)[0], numbers[name])
        except ProgramError as error:
            print(f"{name:24} {mode:14} FAILS: {error}", flush=True)
            return False
        print(f"{name:24} {mode:14} agrees", flush=True)
        return True

    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        outcomes = [pool.submit(agrees, x, mode) for x in names for mode in modes_of(x, modes)]
    return all(outcome.result() for outcome in outcomes)


def least_times(name, modes, rounds):
    """The seconds of a program on JAX and in each mode, which take turns."""
    times = {system: [] for system in ("jax", *modes)}
    for _ in range(rounds):
        want, seconds = run(JAX, name)
        times["jax"].append(seconds)
        for mode in modes:
            got, seconds = run(MODES[mode], name)
            compare(got, want)
            times[mode].append(seconds)
    return {system: min(seconds) for system, seconds in times.items()}


def measure(names, modes, rounds):
    """Print the times of each program, and return whether all give JAX's numbers."""
    ratios, all_agree = {mode: [] for mode in modes}, True
    for name in (x for x in names if modes_of(x, modes)):
        try:
            times = least_times(name, modes_of(name, modes), rounds)
        except ProgramError as error:
            print(f"{name:24} FAILS: {error}", flush=True)
            all_agree = False
            continue
        theirs = times.pop("jax")
        cells = [f"{mode} {ours:5.1f} s = {theirs / ours:.2f}x" for mode, ours in times.items()]
        print(f"{name:24} jax {theirs:5.1f} s", *cells, sep="   ", flush=True)
        if PROGRAMS[name].parent.name == "programs":  # so that the means can be compared
            for mode, ours in times.items():
                ratios[mode].append(theirs / ours)
    for mode, found in ratios.items():
        if found:
            mean = statistics.geometric_mean(found)
            print(f"{mode}: geometric mean of {len(found)} is {mean:.2f}x, least {min(found):.2f}x")
    return all_agree


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    parser.add_argument("--mode", choices=MODES, help="only this one")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1, help="processes at a time, for --check")
    task = parser.add_mutually_exclusive_group()
    task.add_argument("--check", action="store_true", help="compare with the recorded numbers")
    task.add_argument("--record", action="store_true", help="record the numbers of JAX")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - PROGRAMS.keys():
        parser.error(f"there is no program {min(unknown)}")
    names, modes = arguments.names or [*PROGRAMS], [arguments.mode] if arguments.mode else [*MODES]
    if arguments.record:
        record(names)
    elif arguments.check:
        sys.exit(0 if check(names, modes, arguments.jobs) else 1)
    else:
        sys.exit(0 if measure(names, modes, arguments.rounds) else 1)


if __name__ == "__main__":
    main()
