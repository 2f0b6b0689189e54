"""plax.save and plax.load."""

import collections
import dataclasses
import enum
import itertools
import json
import os
import pickle
import resource
import shutil
import tracemalloc
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import plax
import plax.numpy as xp
from plax import P, ShapeDtypeStruct
from plax._saving import tensors
from plax.errors import ArgumentError, CheckpointError, ShardingError
from tests.checkpoints import GRID, SAMPLES, contents, copy_sample, version1
from tests.support import assert_same, python
from txpr.types import DTYPES

MAIN = "checkpoint.safetensors"
Point = collections.namedtuple("Point", "y x")
Colour = enum.Enum("Colour", "RED")


@plax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    activation: object = dataclasses.field(default=abs, metadata={"static": True})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


def files_in(folder):
    return sorted(x.name for x in folder.rglob("*") if x.is_file())


def on_mesh(shape, *spec):
    return plax.NamedSharding(plax.make_mesh(shape, ("x", "y")), P(*spec))


TREES = {
    "everything": version1,
    "none": lambda: None,
    "no leaves": lambda: {"a": [], "b": ((), None)},
    "a bare array": lambda: xp.arange(3),
    "a bare key": lambda: plax.random.key(7),
    "a bare string": lambda: "value",
    "insertion order": lambda: {"z": 1, "a": {3: 1, -1: 2}},
    "awkward names": lambda: {"": 1, "value": 2, "value~2": 3, "\ud800": 4, 'a/"\n': 5, "é": {"": 6}},
    "keys that print alike": lambda: collections.OrderedDict([(1, 1), ("1", 2), (False, 3), ("False", 4)]),
    "views": lambda: [GRID.T, GRID[::-1, ::2], np.broadcast_to(GRID[0], (3, 8)), GRID[:, 0], GRID[:0]],
    "literals and buffers": lambda: [xp.ones((2, 3)), xp.full(2, 1.0), plax.jit(xp.transpose)(GRID), xp.zeros((0, 2))],
    "the most axes": lambda: [np.ones((1,) * 64), GRID.reshape(4, *[1] * 62, 8)],
    "edges of numbers": lambda: [float("nan"), -0.0, float("inf"), 2**63, -(10**300), np.uint64(2**64 - 1), np.True_],
    "scalars of each dtype": lambda: [plax.from_numpy(np.ones((), x)) for x in DTYPES.values() if not x.names],
}  # fmt: skip


@pytest.mark.parametrize("name", TREES)
def test_a_tree_comes_back_as_it_was(name, path):
    tree = TREES[name]()
    plax.save(path, tree)
    assert os.listdir(path.parent) == ["state"]
    assert contents(plax.load(path)) == contents(tree)
    assert contents(plax.load(path, like=tree)) == contents(plax.tree.map(lambda x: x, tree))
    safetensors.deserialize(path.read_bytes())


@pytest.mark.parametrize("layout", SAMPLES)
def test_version_1_still_loads(layout):
    tree = version1()
    assert contents(plax.load(SAMPLES[layout])) == contents(tree)
    assert contents(plax.load(SAMPLES[layout], tree)) == contents(plax.tree.map(lambda x: x, tree))


def test_a_checksum_covers_a_mebibyte(path):
    """Which the samples are too small to show."""
    plax.save(path, np.zeros(2**20 + 1, np.uint8))
    with safetensors.safe_open(path, "numpy") as file:
        sums = json.loads(file.metadata()["plax.record"])["checksums"]
    assert sums == {"value": [f"{zlib.crc32(bytes(size)):08x}" for size in (2**20, 1)]}


def test_other_nodes_come_back_through_like_or_else_plain(path):
    params = {
        "layer": Layer(xp.ones((2, 2)), Point(xp.zeros(2), None)),
        "by": {Colour.RED: xp.ones(1)},
    }
    state = params, plax.optim.adam(0.1).init(params), plax.tree_util.Partial(max, xp.ones(3))
    plax.save(path, state)
    loaded = plax.load(path, like=plax.eval_shape(lambda: state))
    assert plax.tree.structure(loaded) == plax.tree.structure(state)
    assert_same(loaded, state)
    plain = plax.load(path)
    assert_same(plain, state)
    assert list(plain[0]["layer"]["bias"]) == ["y", "x"]
    assert list(plain[0]["by"]) == ["RED"]
    plax.save(path, plain)
    assert_same(plax.load(path, like=state), state)


@pytest.mark.parametrize(
    ("saved", "like", "want"),
    [
        (np.float64([1e-300]), ShapeDtypeStruct((1,), "float64"), plax.from_numpy(np.float64([1e-300]))),
        (xp.ones(2), np.zeros(2, np.float32), np.ones(2, np.float32)),
        (np.arange(2, dtype=">i4"), np.zeros(2, ">i4"), np.arange(2, dtype=np.int32)),
        (xp.int32(7), 0, xp.int32(7)),
        (7, xp.uint8(0), xp.uint8(7)),
        (0.5, plax.eval_shape(lambda x: x, 0.0), xp.asarray(0.5)),
        (0.5, 0, 0.5),
    ],
)  # fmt: skip
def test_like_chooses_the_sort_of_leaf(saved, like, want, path):
    plax.save(path, saved)
    assert contents(plax.load(path, like)) == contents(want)


@pytest.mark.parametrize("chunk", [2**20, 40, 12])
def test_any_cut_loads_as_any_other(chunk, path, monkeypatch):
    whole = np.arange(4 * 4 * 12, dtype=np.float32).reshape(4, 4, 12)
    specs = [(), ("x",), (None, "y"), ("y", "x"), (None, ("y", "x"))]
    shardings = [on_mesh(shape, *spec) for shape in [(2, 2), (1, 4)] for spec in specs]
    like = version1()
    for sharding in [*shardings, plax.devices()[1]]:
        like["cuts"] = [plax.device_put(xp.zeros((4, 8)), sharding)] * 5
        for x in plax.load(SAMPLES["folder"], like)["cuts"]:
            assert x.device == sharding
            assert_same(x, GRID)
    monkeypatch.setattr(tensors, "_CHUNK", chunk)
    plax.save(path, plax.device_put(whole, shardings[3]))
    for sharding in [*shardings, on_mesh((2, 2), "x", None, "y")]:
        x = plax.load(path, ShapeDtypeStruct(whole.shape, whole.dtype, sharding=sharding))
        assert x.sharding == sharding
        assert_same(x, whole)


def test_loading_holds_no_second_copy(path):
    plax.save(path, whole := np.arange(2**22, dtype=np.float32).reshape(4, -1))
    tracemalloc.start()
    loaded = plax.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * whole.nbytes
    assert np.array_equal(loaded, whole)


def test_like_may_have_been_donated_and_what_is_loaded_may_be(path):
    step = plax.jit(lambda x: x + 1, donate_argnums=0)
    x = step(plax.device_put(GRID, on_mesh((2, 2), "x")))
    plax.save(path, x)
    step(x)
    assert_same(step(plax.load(path, like=x)), GRID + 2)
    with pytest.raises(CheckpointError, match=r"save: 'w': this f32\[4@x,8\] has been deleted"):
        plax.save(path, {"w": x})


def test_other_tools_read_ours_and_we_read_theirs(path):
    plax.save(path, {"layers": [Layer(GRID.T, xp.ones(2))], "step": 3})
    theirs = safetensors.numpy.load_file(path)
    assert sorted(theirs) == ["layers.0.bias", "layers.0.weight", "step"]
    assert_same(theirs["layers.0.weight"], GRID.T)
    flat = {
        "a.0": GRID,
        "a.1": np.float64([0.1]),
        "b.weight": GRID.astype(xp.bfloat16),
        "b.bias": np.ones((), xp.float8_e4m3fn),
    }
    safetensors.numpy.save_file(flat, path, {"format": "pt"})
    assert contents(plax.load(path)) == contents(plax.tree.map(plax.from_numpy, flat))
    like = {"a": [flat["a.0"], flat["a.1"]], "b": Layer(flat["b.weight"], flat["b.bias"])}
    assert contents(plax.tree.leaves(plax.load(path, like))) == contents(plax.tree.leaves(like))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w": xp.ones((8, 4))}, r"'w' is f32\[4,8\] in .*state, but f32\[8,4\] in like"),
        ({"w": xp.ones((4, 8), "bfloat16")}, r"'w' is f32\[4,8\] in .*state, but bf16\[4,8\] in like"),
        ({"w": 1.0}, r"'w' is f32\[4,8\] in .*, but a Python float in like"),
        ({"w": None}, "only it has 'w'"),
        ({"w": [GRID] * 7}, r"only it has 'w'; only like has 'w.0', .* 'w.4' and 2 more"),
        ({"step": xp.ones(())}, r"'step' is a Python int in .*, but f32\[\] in like"),
        ({"step": xp.int8(0)}, "'step' does not fit like: the integer 300"),
        ({"name": GRID}, r"'name' is a Python str in .*, but f32\[4,8\] in like"),
    ],
)  # fmt: skip
def test_a_mismatch_names_the_leaf_and_both_sides(change, message, path):
    plax.save(path, tree := {"w": GRID, "step": 300, "name": "run"})
    with pytest.raises(CheckpointError, match=f"^load: .*{message}"):
        plax.load(path, tree | change)


def test_a_sharding_must_divide_its_leaf(path):
    plax.save(path, {"w": xp.ones(3)})
    with pytest.raises(ShardingError, match="load: w"):
        plax.load(path, {"w": ShapeDtypeStruct((3,), "float32", sharding=on_mesh((2, 2), "x"))})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda path: plax.save(path, {"a": [abs]}), CheckpointError, "save: 'a.0': .* cannot be saved"),
        (lambda path: plax.save(path, {"a": np.array([{}])}), CheckpointError, "'a': dtype object"),
        (lambda path: plax.save(path, {"a": np.ma.ones(2)}), CheckpointError, "MaskedArray, cannot be saved"),
        (lambda path: plax.save(path, {object(): 1}), CheckpointError, "another name in the next run"),
        (lambda path: plax.save(path, {frozenset("ab"): 1}), CheckpointError, "another name in the next run"),
        (lambda path: plax.jit(lambda x: plax.save(path, [x]))(1), CheckpointError, "'0': a traced array"),
        (lambda path: plax.save({"w": 1}, path), ArgumentError, "first argument must be a path"),
        (lambda path: plax.save("", 1), ArgumentError, "first argument must be a path"),
        (lambda path: plax.save("gs://bucket/state", 1), ArgumentError, "is a URL"),
        (plax.load, FileNotFoundError, "state"),
        (lambda path: plax.load(path.parent), FileNotFoundError, MAIN),
        (lambda path: plax.load(next(SAMPLES["folder"].glob("*/*"))), CheckpointError, "Load .*version1-shards"),
    ],
)  # fmt: skip
def test_mistakes(call, error, message, path):
    with pytest.raises(error, match=message):
        call(path)
    assert os.listdir(path.parent) == []


def with_header(data, old, new):
    """`data`, with a change to its header that its length and its checksum allow for."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end].decode().replace(old, new))
    metadata = header["__metadata__"]
    metadata["plax.checksum"] = f"{zlib.crc32(metadata['plax.record'].encode()):08x}"
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: b"", "truncated: it ends within its header"),
        (lambda x: x[:50], "truncated: it ends within its header"),
        (lambda x: x[:-1], "truncated: .* 'b' ends at"),
        (lambda x: x[:-129], "truncated: .* 'a' ends at"),
        (lambda x: x + b"\n", "1 bytes follow its last tensor"),
        (lambda x: x[:-1] + b"\0", "'b' fails its checksum"),
        (lambda x: x.replace(b"numpy", b"array"), "header fails its checksum"),
        (lambda x: x.replace(b"F32", b"I32"), r"'a' should be f32\[4,8\], but is i32\[4,8\]"),
        (lambda x: x.replace(b"F32", b"F64"), r"'a' is f64\[4,8\], which does not fit"),
        (lambda x: x.replace(b'"shape":', b'"shape";'), "header is malformed"),
        (lambda x: with_header(x, "F32", "F6_E2M3"), "'a' .* has the dtype F6_E2M3"),
        (lambda x: with_header(x, 'version":"1', 'version":"2'), "version 2, .* up to version 1.\nUpgrade"),
        (lambda x: with_header(x, "numpy", "os.system"), "header is malformed"),
        (lambda x: with_header(x, "dict", "set"), "header is malformed"),
        (lambda x: pickle.dumps(GRID), "not a safetensors file: it looks like a pickle"),
        (lambda x: b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (lambda x: b"step,loss\n1,0.5\n", "not a safetensors file."),
    ],
)  # fmt: skip
def test_damage_is_named(damage, message, path):
    plax.save(path, {"a": GRID, "b": GRID})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CheckpointError, match=f"^load: .*{message}"):
        plax.load(path)


def test_no_flipped_bit_goes_unnoticed(path):
    plax.save(path, tree := {"a": xp.arange(3), "b": "text"})
    good = path.read_bytes()
    for i, bit in itertools.product(range(len(good)), (1, 16)):
        path.write_bytes(good[:i] + bytes([good[i] ^ bit]) + good[i + 1 :])
        try:
            loaded = plax.load(path)
        except CheckpointError:
            continue
        assert contents(loaded) == contents(tree)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: x.unlink(), r"process-1.safetensors is missing, and holds part of '\w+"),
        (lambda x: os.truncate(x, x.stat().st_size - 1), r"process-1.safetensors is truncated: .* 'dtypes"),
        (lambda x: shutil.copy(x.with_stem("process-0"), x), "has been replaced"),
    ],
)  # fmt: skip
def test_damage_to_a_shard_is_named(damage, message, path):
    damage(next(copy_sample("folder", path).glob("*/process-1.safetensors")))
    with pytest.raises(CheckpointError, match=message):
        plax.load(path)


def test_only_checkpoints_are_replaced(path):
    path.write_text("notes that took a long time to write")
    with pytest.raises(CheckpointError, match="exists and is not a safetensors file"):
        plax.save(path, 1)
    assert path.read_text().startswith("notes")
    path.unlink()
    copy_sample("folder", path)
    for other in (
        path / "plax-shards-notes",
        path / "a.safetensors",
        path.with_name(".state.plax-notes"),
    ):
        other.touch()
    plax.save(path, 1)
    assert plax.load(path) == 1
    assert files_in(path.parent) == [
        ".state.plax-notes",
        "a.safetensors",
        MAIN,
        "plax-shards-notes",
    ]


def test_folders_are_made_and_links_and_permissions_kept(path):
    real = path / "runs" / "[1]"
    plax.save(str(real), 1)
    (link := path / "latest").touch()
    assert real.stat().st_mode == link.stat().st_mode
    link.unlink()
    link.symlink_to(real)
    real.chmod(0o640)
    plax.save(link, 2)
    assert (plax.load(real), real.stat().st_mode & 0o777, link.is_symlink()) == (2, 0o640, True)


def test_a_save_is_on_the_disk_before_and_after_its_rename(path, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda file: events.append(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: (events.append("rename"), replace(*paths)))
    plax.save(path, 1)
    at = events.index("rename")
    assert path.stat().st_ino in events[:at]
    assert path.parent.stat().st_ino in events[at:]


@pytest.mark.parametrize("layout", SAMPLES)
def test_a_write_that_fails_leaves_all_as_it_was(layout, path):
    before = sorted(copy_sample(layout, path).parent.rglob("*"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            plax.save(path, np.zeros(2**20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.parent.rglob("*")) == before
    assert contents(plax.load(path)) == contents(version1())


def run(function, *args, devices):
    code = f"import sys; from tests.checkpoints import *; {function}(*sys.argv[1:])"
    done = python(
        code, *map(str, args), PLAX_CPU_DEVICES=str(devices), PLAX_PLATFORM="cpu", XLA_FLAGS=None
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "count", "victim"),
    [("file", 1, 0), ("folder", 1, 0), ("nothing", 2, 0), ("file", 2, 0), ("folder", 2, 0), ("folder", 2, 1)],
)  # fmt: skip
def test_a_kill_at_any_step_leaves_the_old_or_the_new(layout, count, victim, tmp_path):
    run("kill_at_each_step", tmp_path, layout, count, victim, devices=1)
    old, new = contents(version1()), contents([np.ones(1000), np.zeros(1000)])
    outcomes = []
    for step in range(len(os.listdir(tmp_path))):
        path = tmp_path / str(step) / "state"
        try:
            outcomes.append({repr(old): "old", repr(new): "new"}[repr(contents(plax.load(path)))])
        except FileNotFoundError:
            outcomes.append("nothing")
        plax.save(path, 1)
        assert [x.name for x in path.parent.rglob("*")] in (["state"], ["state", MAIN])
    assert len(outcomes) > 2
    assert [x for x, _ in itertools.groupby(outcomes)] == [
        "old" if layout in SAMPLES else layout,
        "new",
    ]


def test_two_processes(path):
    seen = dict(map(json.loads, run("two_processes", path.parent, devices=2).splitlines()[-2:]))
    for index in (0, 1):
        assert seen[index]["opened"] == [MAIN, f"process-{index}.safetensors"]
        assert "processes 0 and 1 differ in the leaf 'step'" in seen[index]["values"]
        assert "processes 0 and 1 differ in the leaf '1'" in seen[index]["leaves"]
        assert "processes 0 and 1 differ in the path" in seen[index]["paths"]
        assert seen[index]["leaf"].startswith("CheckpointError") and "'f'" in seen[index]["leaf"]
        assert seen[index]["full"].startswith("OSError") and "File too large" in seen[index]["full"]
    assert contents(plax.load(path)) == contents(version1())
    assert sorted(os.listdir(path.parent)) == ["halves", "state"]
    assert files_in(path) == [MAIN, "process-0.safetensors", "process-1.safetensors"]
    written = [x for file in path.glob("*/*") for x in safetensors.deserialize(file.read_bytes())]
    assert sum(len(x["data"]) for name, x in written if name.startswith("cuts")) == 5 * GRID.nbytes
