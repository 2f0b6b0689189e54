"""Reading the processor, and the choices that follow from it."""

import dataclasses

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering import target as targets
from lowering.target import Target, read_machine, target_for
from plax import lax
from tests.tuning import rewritten

ODD = Target("cpu", cores=1, vector_bytes=16, cache_bytes=2**21)


@pytest.mark.parametrize(
    ("features", "size", "vector_bytes", "cache_bytes"),
    [
        ("flags : sse2 avx avx2", "512K", 32, 2**19),
        ("flags : sse2 avx avx2 avx512f", "1280K", 64, 1280 * 1024),
        ("Features : fp asimd", "1024K", 16, 2**20),
        ("flags : sse2\n\nflags : avx512f", "16384K", 16, 2**21),
        ("isa : rv64", "0K", 32, 2**18),
        ("", "unknown", 32, 2**19),
    ],
)
def test_a_machine_is_read_from_its_files(tmp_path, features, size, vector_bytes, cache_bytes):
    files = {"proc/cpuinfo": f"processor : 0\n{features}"}
    for index, (level, own) in enumerate([(1, "32K"), (2, size), (3, "32768K")]):
        cache = f"sys/devices/system/cpu/cpu0/cache/index{index}"
        files |= {f"{cache}/level": level, f"{cache}/size": own}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert read_machine(tmp_path, 8) == Target("cpu", False, 8, vector_bytes, cache_bytes)


def test_a_machine_without_such_files_is_the_reference(tmp_path):
    assert read_machine(tmp_path, 2) == Target("cpu")


def test_the_processes_of_a_group_choose_alike(monkeypatch):
    monkeypatch.setattr(targets, "_this_machine", lambda: ODD)
    assert target_for("cpu", True) == dataclasses.replace(ODD, is_partitioned=True)
    monkeypatch.setattr(targets, "process_count", lambda: 2)
    assert target_for("cpu", True) == Target("cpu", True)
    assert target_for("cpu") == Target("cpu")


def conv(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


def messages(x, edges):
    return pnp.zeros_like(x).at[edges[0]].add(x[edges[1]])


def ones(*shape):
    return np.ones(shape, "f4")


CHOICES = {
    "edge_loop": (messages, ones(100, 64), np.ones((2, 4096), "i4")),
    "thin_conv": (conv, ones(8, 16, 16, 3), ones(3, 3, 3, 4)),
}


@pytest.mark.parametrize(
    ("name", "fitting", "other"),
    [
        ("edge_loop", {"cache_bytes": 2**20}, {"cache_bytes": 2**21}),
        ("thin_conv", {"vector_bytes": 16}, {"vector_bytes": 64}),
    ],
)
def test_a_rewrite_follows_the_hardware(name, fitting, other):
    function, *args = CHOICES[name]
    tape = plax.make_tape(function)(*args)
    assert name in rewritten(tape, Target("cpu", **fitting))[0]
    assert name not in rewritten(tape, Target("cpu", **other))[0]


@pytest.mark.parametrize("platform", [None, "cpu"])
def test_an_exported_program_is_the_same_from_every_machine(platform, monkeypatch):
    function, *args = CHOICES["edge_loop"]
    exported = []
    for machine in (Target("cpu"), ODD):
        monkeypatch.setattr(targets, "_this_machine", lambda machine=machine: machine)
        exported.append(plax.stablehlo.export(function, *args, platform=platform))
    assert exported[0] == exported[1]
