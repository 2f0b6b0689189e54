"""Groups of processes, all on the loopback interface."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import plax
from plax.errors import ArgumentError, ProcessError
from plax.experimental import multihost_utils
from tests.support import ROOT, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes in /proc")

ENVIRONMENT = {**os.environ, "PLAX_PLATFORM": "cpu", "PYTHONPATH": str(ROOT)}
ENVIRONMENT |= {"PLAX_CPU_DEVICES": "2"}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def start():
    """Start Python. Whatever still runs after the test is killed."""
    with contextlib.ExitStack() as stack:
        # A shell has its background jobs ignore Ctrl-C, and children inherit that, but no handler.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, before)

        def start(*args, **environment):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen(
                [sys.executable, *map(str, args)], env=ENVIRONMENT | environment, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def launch(start, tmp_path):
    def launch(code, *args):
        script = tmp_path / "script.py"
        script.write_text("import os, sys, time, plax\n" + textwrap.dedent(code))
        return start("-m", "plax", "launch", "-n", 2, script, *args)

    return launch


def outcome(process):
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, errors


def test_arrays_and_exchanges_on_two_processes_of_two_devices(start):
    script = ROOT / "tests" / "processes.py"
    status, output, errors = outcome(
        start("-m", "plax", "launch", "-n2", "--devices", 2, script, PLAX_CPU_DEVICES="1")
    )
    assert (status, errors) == (0, "")
    names = re.findall(r"def (check_\w+)", script.read_text("utf-8"))
    assert sorted(output.splitlines()) == sorted(f"[{i}] {x}" for i in (0, 1) for x in names)


@pytest.mark.slow
def test_no_process_uses_kernels_unless_all_have_them(start):
    code = """if True:
        import plax, numpy
        plax.distributed.initialize({!r}, 2, {})
        rows = plax.NamedSharding(plax.make_mesh((4,), ("d",)), plax.P("d"))
        x, gram = plax.device_put(numpy.ones((512, 64), "f"), rows), plax.jit(lambda x: x.T @ x)
        print("@plax_" in gram.lower(x).as_text(), gram(x).addressable_shards[0].data[0, 0])
    """
    address = free_address()
    both = [start("-c", code.format(address, i), PLAX_KERNELS=x) for i, x in enumerate(["", "0"])]
    for status, output, errors in map(outcome, both):
        assert (status, output.splitlines()[-1]) == (0, "False 512.0"), errors


def test_a_lone_process_is_a_group():
    assert (plax.process_index(), plax.process_count()) == (0, 1)
    assert not plax.distributed.is_initialized()
    plax.distributed.shutdown()
    multihost_utils.sync_global_devices("anywhere")
    assert multihost_utils.process_allgather(np.arange(2)).tolist() == [[0, 1]]
    assert multihost_utils.broadcast_one_to_all({"a": 3}) == {"a": 3}


GOOD = {"coordinator_address": "127.0.0.1:1", "num_processes": 2, "process_id": 0}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coordinator_address": None}, "coordinator_address is not given"),
        ({"process_id": None}, "set PLAX_PROCESS_ID"),
        ({"coordinator_address": "127.0.0.1"}, "is not a host and a port"),
        ({"coordinator_address": ":80"}, "is not a host and a port"),
        ({"coordinator_address": "::1:80"}, "is not a host and a port"),
        ({"coordinator_bind_address": "127.0.0.1:65536"}, "is not a host and a port"),
        ({"process_id": 2}, "less than num_processes, got 2 and 2"),
        ({"num_processes": 2.0}, "num_processes: expected an integer"),
        ({"heartbeat_timeout_seconds": 0}, "must be from 1 to"),
        ({"cluster_detection_method": "slurm"}, "cannot be 'slurm'"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ArgumentError, match=message):
        plax.distributed.initialize(**GOOD | change)


def test_too_late():
    plax.devices()
    with pytest.raises(ProcessError, match="XLA has started already"):
        plax.distributed.initialize(**GOOD)


def test_port_in_use():
    # Even by one who would share it, as another coordinator does.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        code = f"import plax; plax.distributed.initialize({address!r}, 1, 0)"
        result = python(code, PLAX_PLATFORM="cpu")
    assert result.returncode == 1
    assert f"cannot listen on {address}: Address already in use" in result.stderr


def test_a_process_that_never_joins(start):
    code = "import plax; plax.distributed.initialize({!r}, 2, {}, initialization_timeout=1)"
    messages = ["not all of the 2 processes came", "process 0 did not answer"]
    processes = [start("-c", code.format(free_address(), i)) for i in (0, 1)]
    for (status, _, errors), message in zip(map(outcome, processes), messages, strict=True):
        assert status == 1
        assert re.search(f"ProcessError: distributed.initialize: {message} .* within 1 s", errors)


PAIR = """
import os, signal, sys, time, plax
from plax.experimental.multihost_utils import sync_global_devices as wait
me = int(sys.argv[2])
plax.distributed.initialize(sys.argv[1], 2, me, heartbeat_timeout_seconds=2)
x = plax.device_put(plax.numpy.ones(4), plax.NamedSharding(plax.make_mesh([4], "d"), plax.P("d")))
float(x.sum())
wait("ready")
exec(sys.argv[3 + me])
"""
KILL, FREEZE = (f"os.kill(os.getpid(), signal.{name})" for name in ("SIGKILL", "SIGSTOP"))
SUM, IDLE = "float(x.sum())", "time.sleep(60)"
# Who fails, how, with what status, what the other does meanwhile, and what it says.
FAILURES = {
    "exception": (1, "1 / 0", 1, IDLE, "process 1 failed with ZeroDivisionError: division by zero"),
    "exception in a collective": (0, "x.sum(); 1 / 0", 1, IDLE, "process 0 failed with Zero"),
    "exit before a collective": (1, "sys.exit(3)", 3, SUM, "process 1 finished while"),
    "killed": (1, KILL, -9, "wait('more')", "process 1 has given no sign of life for 2 s"),
    "coordinator killed": (0, f"time.sleep(0.5); {KILL}", -9, IDLE, "process 0 is gone"),
    "coordinator frozen": (0, FREEZE, None, SUM, "process 0 has given no sign of life for 2 s"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_ends_the_other_process(start, name):
    culprit, fault, own_status, meanwhile, message = FAILURES[name]
    address, deeds = free_address(), [meanwhile, fault] if culprit else [fault, meanwhile]
    processes = [start("-c", PAIR, address, i, *deeds) for i in (0, 1)]
    status, _, errors = outcome(processes[1 - culprit])
    assert status == 75
    assert f"plax: process {1 - culprit} ends, as {message}" in errors
    assert own_status is None or outcome(processes[culprit])[0] == own_status


def listening(pid):
    """The addresses on which a process listens, as the kernel writes them."""
    sockets = set()
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(os.readlink(entry))
    tables = [path.read_text().splitlines()[1:] for path in Path(f"/proc/{pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    return {x[1].partition(":")[0] for x in rows if x[3] == "0A" and f"socket:[{x[9]}]" in sockets}


def test_loopback_stays_loopback_and_one_may_finish_long_before_another(start):
    loopback = {"0100007F", "0000000000000000FFFF00000100007F"}
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        variables = dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), url)
        variables |= {"no_proxy": "", "no_grpc_proxy": ""}
        address, deeds = free_address(), ["print('up', flush=True); time.sleep(3); x + 1", "pass"]
        processes = [start("-c", PAIR, address, i, *deeds, **variables) for i in (0, 1)]
        assert "up\n" in processes[0].stdout
        for process in processes:
            assert set() < listening(process.pid) <= loopback
        assert [outcome(process)[::2] for process in processes] == [(0, "")] * 2
        assert select.select([proxy], [], [], 0)[0] == []


def test_launch_passes_arguments_and_labels_both_streams(launch):
    code = """
        plax.distributed.initialize()
        print(plax.process_index(), *sys.argv[1:], end="")
        print("and", file=sys.stderr)
    """
    status, output, errors = outcome(launch(code, "-n", 3, "--help"))
    assert status == 0
    assert sorted(output.splitlines()) == ["[0] 0 -n 3 --help", "[1] 1 -n 3 --help"]
    assert sorted(errors.splitlines()) == ["[0] and", "[1] and"]


def test_launch_has_the_status_of_the_cause(launch):
    code = """
        if plax.process_index() == 1:
            sys.exit(7)
        plax.experimental.multihost_utils.sync_global_devices("never")
    """
    status, _, errors = outcome(launch(code))
    assert (status, errors.splitlines()[-1]) == (7, "plax: process 1 exited with status 7.")


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "number", "status"),
    [("launcher", signal.SIGINT, 130), ("launcher", signal.SIGKILL, -9), ("one", 9, 137)],
)
def test_launch_leaves_no_orphans(launch, target, number, status):
    launcher = launch("print(os.getpid()); time.sleep(100)")
    pids = [int(launcher.stdout.readline().split()[1]) for _ in range(2)]
    os.kill(launcher.pid if target == "launcher" else pids[0], number)
    got, _, errors = outcome(launcher)
    assert got == status
    assert errors.count("KeyboardInterrupt") == (2 if number == signal.SIGINT else 0)
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
