"""Check many random programs on meshes of up to eight devices, and list those that fail.

    python -m tests.sharded_sweep 0 20000 --log sweep.log

The log has a line for each seed, and a run skips the seeds that are there, so it can be resumed.
The programs run in a worker process, which is replaced when XLA aborts or hangs.
"""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
from pathlib import Path

SEEDS_PER_WORKER = 500
SECONDS_PER_SEED = 60


def _work(seeds, step_names, log, with_kernels):
    # Only now, as jaxlib reads its flags when it loads.
    from tests import random_steps
    from tests.kernels import kernels_everywhere
    from tests.sharded_programs import RandomProgram, check_on_a_mesh

    steps = [getattr(random_steps, name) for name in step_names] or random_steps.STEPS
    for seed in seeds:
        signal.alarm(SECONDS_PER_SEED)
        try:
            with kernels_everywhere() if with_kernels else contextlib.nullcontext():
                check_on_a_mesh(RandomProgram(seed, steps))
        except Exception as error:
            _record(log, seed, f"{type(error).__name__}: {' '.join(str(error).split()):.300}")
        else:
            _record(log, seed, "ok")


def _record(log, seed, outcome):
    with log.open("a") as file:
        print(seed, outcome, file=file)


def _outcomes(log):
    lines = log.read_text().splitlines() if log.exists() else []
    return {int(seed): outcome for seed, outcome in (line.split(" ", 1) for line in lines)}


def sweep(seeds, step_names, log, with_kernels=False):
    """The outcome of each seed that fails."""
    while left := sorted(set(seeds) - _outcomes(log).keys())[:SEEDS_PER_WORKER]:
        worker = multiprocessing.get_context("spawn").Process(
            target=_work, args=(left, step_names, log, with_kernels)
        )
        worker.start()
        worker.join()
        if unfinished := set(left) - _outcomes(log).keys():
            _record(log, min(unfinished), f"the process ended with status {worker.exitcode}")
    return {seed: x for seed, x in _outcomes(log).items() if seed in seeds and x != "ok"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="one past the last seed")
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--steps", nargs="+", default=[], help="only these of tests.random_steps")
    parser.add_argument(
        "--kernels", action="store_true", help="use kernels, however small the work"
    )
    options = parser.parse_args()
    flags = f"--xla_force_host_platform_device_count=8 {os.environ.get('XLA_FLAGS', '')}"
    os.environ.update(XLA_FLAGS=flags, PLAX_PLATFORM="cpu", PLAX_CACHE_DIR="")

    seeds = range(options.start, options.stop)
    failures = sweep(seeds, options.steps, options.log, options.kernels)
    for seed, outcome in failures.items():
        print(seed, outcome)
    print(f"{len(seeds) - len(failures)} passed, {len(failures)} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
