"""The tree in the stored checkpoints, and what groups of processes do in test_checkpoints.py."""

import itertools
import json
import os
import resource
import shutil
import signal
import socket
import sys
import traceback
from collections import OrderedDict
from pathlib import Path

import numpy as np

import plax
from lowering.runtime.distributed.group import ENDED_BY_PEER
from plax import P
from txpr.types import DTYPES, KEY

SAMPLES = {
    "file": Path(__file__).parent / "samples/version1.safetensors",
    "folder": Path(__file__).parent / "samples/version1-shards",
}
GRID = np.arange(32, dtype=np.float32).reshape(4, 8)
NAMES = "bool i8 i16 i32 i64 u8 u16 u32 u64 f8e3m4 f8e4m3 f8e4m3fn f8e4m3fnuz f8e4m3b11fnuz f8e5m2"
NAMES += " f8e5m2fnuz bf16 f16 f32 f64 c64 c128"


def version1():
    """All that version 1 of the format can hold. The samples hold this, so it must not change."""
    mesh = plax.make_mesh((2, 2), ("x", "y"))

    def on_mesh(x, *spec):
        return plax.device_put(x, plax.NamedSharding(mesh, P(*spec)))

    def numbers(dtype):
        return plax.from_numpy((GRID[0] - (1j if dtype.kind == "c" else 0)).astype(dtype))

    keys = plax.random.wrap_key_data(np.arange(8, dtype=np.uint32).reshape(4, 2))
    specs = [(), ("x",), (None, "y"), ("y", "x"), (("y", "x"),)]
    return {
        "dtypes": {name: on_mesh(numbers(DTYPES[name]), "x") for name in NAMES.split()},
        "keys": on_mesh(keys, "x"),
        "cuts": [on_mesh(GRID, *spec) for spec in specs],
        "empty": on_mesh(np.zeros((4, 0), np.int32), "x"),
        "weak": plax.numpy.asarray(2.5),
        "numpy": (GRID.T.astype(np.float64), np.array(3), np.float16(1.5)),
        "python": [True, -(2**63), 0.1, 1 - 2j, 2**100, "naïve", b"\x00\xff"],
        "ordered": OrderedDict([(2, None), (1.5, ()), ((1, "a"), {}), (None, 1), (b"b", 2)]),
        "names": {"a.b": 1, "a": {"b": 2}},
        "__metadata__": 3,
    }  # fmt: skip


def contents(tree):
    """All about a tree that a checkpoint must keep, in a form that compares with ==."""
    if isinstance(tree, dict):
        return type(tree), [(repr(key), contents(x)) for key, x in tree.items()]
    if isinstance(tree, list | tuple):
        return type(tree), list(map(contents, tree))
    if not hasattr(tree, "dtype"):
        return type(tree), repr(tree)
    data = np.asarray(plax.random.key_data(tree) if tree.dtype == KEY else tree)
    return type(tree), tree.dtype, tree.shape, getattr(tree, "weak_type", None), data.tobytes()


def fork_group(count, work):
    """Run `work(index)` in forks, which start far sooner than Python. Whether one was killed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    children = set()
    for index in range(count):
        if pid := os.fork():
            children.add(pid)
            continue
        try:
            if count > 1:
                plax.distributed.initialize(address, count, index)
            work(index)
            plax.distributed.shutdown()
            sys.stdout.flush()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    status = 0
    # The end of one that was abandoned may be reported before its cause.
    while children and os.waitstatus_to_exitcode(status) in (0, ENDED_BY_PEER):
        pid, status = os.wait()
        children.remove(pid)
    for pid in children:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    assert not status or os.WIFSIGNALED(status)
    return bool(status)


def copy_sample(layout, path):
    path.parent.mkdir(exist_ok=True)
    if layout in SAMPLES:
        (shutil.copy if layout == "file" else shutil.copytree)(SAMPLES[layout], path)
    return path


def kill_at_each_step(folder, layout, count, victim):
    """Leave in `folder`/N what a save over a sample leaves when it is killed at its Nth step."""
    save, steps = plax.save, ("os.mkdir", "os.chmod", "os.rename", "os.remove", "os.rmdir")

    def work(index):
        seen = itertools.count(1)

        def before(event, args):
            if event in steps and next(seen) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        if index == int(victim):
            sys.addaudithook(before)
        if index == int(victim) and step == 0:  # in the middle of writing
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        save(path, [np.ones(1000), np.zeros(1000)])

    for step in itertools.count():
        path = copy_sample(layout, Path(folder, str(step), "state"))
        if not fork_group(int(count), work):
            break


def two_processes(folder):
    """Save and load on two processes of two devices, and print what each has seen."""

    def attempt(path, tree):
        try:
            plax.save(path, tree)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def work(index):
        tree, seen = version1(), {}
        plax.save(path := Path(folder, "state"), tree)
        for source in (path, *SAMPLES.values()):
            pairs = zip(*map(plax.tree.leaves, (plax.load(source, tree), tree)), strict=True)
            for got, want in (pair for pair in pairs if isinstance(pair[0], plax.Array)):
                assert got.sharding == want.sharding
                for a, b in zip(got.addressable_shards, want.addressable_shards, strict=True):
                    assert contents(a.data) == contents(b.data)

        rows = {"rows": tree["cuts"][1]}
        plax.save(halves := Path(folder, "halves"), rows)
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
        plax.load(halves, rows)
        seen["opened"] = [Path(x).name for x in opened if x.endswith(".safetensors")]

        seen["values"] = attempt(path, {"step": index})
        seen["leaves"] = attempt(path, [1] * (1 + index))
        seen["paths"] = attempt(f"{path}{index}", 1)
        seen["leaf"] = attempt(path, {"f": print if index else 1})
        if index:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        seen["full"] = attempt(path, [np.ones(1000)] * 2)
        os.write(1, f"{json.dumps([index, seen])}\n".encode())

    assert not fork_group(2, work)
