"""`plax launch`: run a script in a group of processes on this machine."""

import argparse
import contextlib
import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any

from lowering.runtime.distributed.group import ENDED_BY_PEER
from lowering.runtime.distributed.membership import LAUNCHER, VARIABLES
from plax.cli.errors import UsageError
from plax_startup import children

EXAMPLES = """
plax launch -n 2 train.py --steps 100
plax launch -n 2 --devices 4 train.py
plax launch -n 2 --as-jax train_with_flax.py
"""
# How long processes get to end by themselves, and then again after they have been asked to.
_GRACE_SECONDS = 3.0
_PR_SET_PDEATHSIG = 1
# What Gloo prints as each device meets new partners. It has no switch, and its threads mix words.
_GREETING = re.compile(
    rb"(\[Gloo\] Rank | is connected to | peer ranks\. |Expected number .*? is : |\d)*+\n"
)

_Process = subprocess.Popen[bytes]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--processes", type=_count, required=True, metavar="N", help="how many to start"
    )
    parser.add_argument(
        "--devices", type=_count, metavar="N", help="GPUs, or else CPU devices, for each process"
    )
    parser.add_argument("--as-jax", action="store_true", help="serve jax, as `plax python` does")
    parser.add_argument("script", help="a Python file")
    rest = parser.add_argument("args", nargs=argparse.REMAINDER, help="the script's own arguments")
    rest.required = False
    parser.set_defaults(prints=True)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    if os.name != "posix":
        raise UsageError("launch needs Linux or macOS.")
    if not os.path.exists(arguments.script):
        raise UsageError(f"there is no file {arguments.script}.")
    command, shared = [sys.executable, arguments.script, *arguments.args], _environment(arguments)
    processes: list[_Process] = []
    received: list[int] = []

    def pass_on(number: int, frame: Any) -> None:
        _signal(processes, signal.SIGKILL if received else number)
        received.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    heeded = [x for x in numbers if signal.getsignal(x) is not signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, pass_on) for number in heeded}
    relays = []
    try:
        for index in range(arguments.processes):
            own = _own_variables(index, arguments.devices or 1)
            processes.append(_start(command, shared | own))
        for index, process in enumerate(processes):
            for pair in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
                relays.append(threading.Thread(target=_relay, args=(index, *pair), daemon=True))
                relays[-1].start()
        failed = _supervise(processes, received)
    finally:
        _signal(processes, signal.SIGKILL)
        for process in processes:
            process.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
    for relay in relays:
        relay.join(_GRACE_SECONDS)
    if received:
        return 128 + received[0]
    return 0 if failed is None else _report(processes.index(failed), failed.returncode)


def _environment(arguments: argparse.Namespace) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return {
        **os.environ,
        **({"PLAX_CPU_DEVICES": str(arguments.devices)} if arguments.devices else {}),
        **(children.environment_with(children.SUBSTITUTE) if arguments.as_jax else {}),
        VARIABLES["coordinator_address"]: f"127.0.0.1:{port}",
        VARIABLES["num_processes"]: str(arguments.processes),
        LAUNCHER: str(os.getpid()),
        "PYTHONUNBUFFERED": "1",
    }


def _own_variables(index: int, gpu_count: int) -> dict[str, str]:
    """What sets one process apart: its number, and GPUs that no other has, if there are any."""
    gpus = ",".join(map(str, range(index * gpu_count, (index + 1) * gpu_count)))
    return {VARIABLES["process_id"]: str(index), VARIABLES["local_device_ids"]: gpus}


def _start(command: Sequence[str], environment: dict[str, str]) -> _Process:
    """Start a process in its own session, so that a signal reaches it and its children once."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # So that it does not outlive a launcher that is killed.
        preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))),
    )


_writing = threading.Lock()


def _relay(index: int, source: IO[bytes], target: IO[str]) -> None:
    """Copy lines, labelled with `index`. If `target` closes, so does the process's pipe."""
    with source, contextlib.suppress(BrokenPipeError):
        for line in _without_greetings(source):
            labelled = b"[%d] %s\n" % (index, line.removesuffix(b"\n"))
            with _writing:
                while labelled:
                    labelled = labelled[os.write(target.fileno(), labelled) :]


def _without_greetings(source: IO[bytes]) -> Iterator[bytes]:
    unfinished = 0
    for line in source:
        unfinished += line.count(b"[Gloo] Rank ")
        if unfinished and _GREETING.fullmatch(line):
            unfinished -= 1
        else:
            unfinished = 0
            yield line


def _signal(processes: Sequence[_Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def _supervise(processes: Sequence[_Process], received: Sequence[int]) -> _Process | None:
    """Wait for all processes, ending the rest if one fails. Return the one at fault, if any."""
    ended: list[_Process] = []

    def running() -> bool:
        time.sleep(0.02)
        ended.extend([x for x in processes if x not in ended and x.poll() is not None])
        return len(ended) < len(processes)

    def allow(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while running() and time.monotonic() < deadline:
            pass

    while running() and not received and not any(x.returncode for x in ended):
        pass
    allow(_GRACE_SECONDS)
    failed = [x for x in ended if x.returncode]
    _signal(processes, signal.SIGTERM)
    allow(_GRACE_SECONDS)
    return min(failed, key=lambda x: x.returncode == ENDED_BY_PEER, default=None)


def _report(index: int, code: int) -> int:
    how = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
    print(f"plax: process {index} {how}.", file=sys.stderr)
    return code if code > 0 else 128 - code
