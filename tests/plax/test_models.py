"""`plax.load` on what other tools write: models' folders, and the corners of safetensors."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import plax
from plax._saving import tensors
from plax.errors import CheckpointError
from tests.support import assert_same

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))
MODEL = {"a.bias": np.ones(2, "f2"), "a.weight": np.arange(8, dtype="f4").reshape(4, 2), "b": np.int32([3])}  # fmt: skip
OTHER = {"b": np.int32([4])}
SHARDS = {FIRST: {x: MODEL[x] for x in ("b", "a.bias")}, SECOND: {"a.weight": MODEL["a.weight"]}}
PLACES = {name: file for file, held in SHARDS.items() for name in held}


def index(places=PLACES):
    return json.dumps({"metadata": {"total_size": 40}, "weight_map": places}, indent=2).encode()


def folder_of(path, files):
    for name, x in files.items():
        data = x if isinstance(x, bytes) else safetensors.numpy.save(x, {"format": "pt"})
        (path / name).write_bytes(data)
    return path


FOLDERS = {
    "one file": {"model.safetensors": MODEL, "optimizer.safetensors": OTHER, "config.json": b"{}"},
    "shards": {**SHARDS, INDEX: index(), "consolidated.safetensors": OTHER},
    "an index from Windows": {**SHARDS, INDEX: b"\xef\xbb\xbf" + index().replace(b"\n", b"\r\n")},
    "a tensor that is not listed": {**SHARDS, INDEX: index({"b": FIRST, "a.weight": SECOND})},
    "a tensor in two shards": {**SHARDS, SECOND: SHARDS[SECOND] | OTHER, INDEX: index()},
    "beside a variant": {"diffusion_pytorch_model.safetensors": MODEL, "diffusion_pytorch_model.fp16.safetensors": OTHER},
    "only a variant": {**SHARDS, "model.safetensors.index.fp16.json": index()},
    "another name": {"weights.safetensors": MODEL, "._weights.safetensors": b"of macOS"},
    "one shard of one": {"model-00001-of-00001.safetensors": MODEL},
}  # fmt: skip


@pytest.mark.parametrize("files", FOLDERS.values(), ids=FOLDERS)
def test_a_folder_loads_as_one_dict(files, tmp_path):
    loaded = plax.load(folder_of(tmp_path, files))
    assert list(loaded) == list(MODEL)
    assert_same(loaded, MODEL)


def test_links_into_a_cache_and_like(tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, (name, x) in enumerate(FOLDERS["shards"].items()):
        (snapshot / name).symlink_to(folder_of(tmp_path, {str(number): x}) / str(number))
    rows = plax.NamedSharding(plax.make_mesh((plax.device_count(),), ("x",)), plax.P("x"))
    weight = plax.ShapeDtypeStruct((4, 2), "float32", sharding=rows)
    like = {"a": {"bias": MODEL["a.bias"], "weight": weight}, "b": MODEL["b"]}
    for path in (snapshot, snapshot / INDEX):
        loaded = plax.load(path, like)
        assert loaded["a"]["weight"].sharding == rows
        assert_same(plax.tree.leaves(loaded), list(MODEL.values()))


def test_a_folders_own_checkpoint_comes_first_and_no_other_stands_in(tmp_path):
    plax.save(tmp_path / "best.safetensors", 1)
    with pytest.raises(FileNotFoundError, match=r"best\.safetensors, give its own path"):
        plax.load(tmp_path)
    plax.save(folder_of(tmp_path, FOLDERS["one file"]), 2)
    assert plax.load(tmp_path) == 2


BAD = {
    "no index": (SHARDS, CheckpointError, "but not their index"),
    "one shard and no index": ({FIRST: MODEL}, CheckpointError, "but not their index"),
    "a missing shard": ({FIRST: SHARDS[FIRST], INDEX: index()}, CheckpointError, f"{SECOND} is missing, and holds 'a.weight'"),
    "a missing tensor": ({**SHARDS, INDEX: index(PLACES | {"c": FIRST})}, CheckpointError, "puts 'c' in .* does not have it"),
    "a pointer": ({**SHARDS, FIRST: b"version https://git-lfs.github.com", INDEX: index()}, CheckpointError, "Git LFS"),
    "an unlisted tensor twice": ({FIRST: MODEL, SECOND: MODEL, INDEX: index({"a.bias": FIRST, "b": SECOND})}, CheckpointError, "'a.weight' is in both"),
    "outside": ({INDEX: index({"b": "../b.safetensors"})}, CheckpointError, "not a file in its folder"),
    "absolute": ({INDEX: index({"b": "/b.safetensors"})}, CheckpointError, "not a file in its folder"),
    "not a name": ({INDEX: index({"b": 1})}, CheckpointError, "not a file in its folder"),
    "a cut index": ({INDEX: index()[:-9]}, CheckpointError, "is not JSON"),
    "no map": ({INDEX: b"[]"}, CheckpointError, "no weight_map"),
    "two models": ({"a.safetensors": MODEL, "b.safetensors": OTHER}, FileNotFoundError, "one of a.safetensors, b.safetensors"),
    "a pickle": ({"pytorch_model.bin": b""}, FileNotFoundError, "never opens a pickle"),
}  # fmt: skip


@pytest.mark.parametrize(("files", "error", "message"), BAD.values(), ids=BAD)
def test_no_part_of_a_model_passes_for_the_whole(files, error, message, tmp_path):
    with pytest.raises(error, match=message):
        plax.load(folder_of(tmp_path, files))


def written(path, code, shape, data, space=""):
    entry = {"dtype": code, "shape": shape, "data_offsets": [0, len(data)]}
    header = (space + json.dumps({"x": entry}) + space).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    safetensors.deserialize(path.read_bytes())  # so the library takes it
    return path


@pytest.mark.parametrize("space", [" ", "\n", "\t", "\r\n"])
def test_a_header_may_start_with_space(space, tmp_path):
    assert plax.load(written(tmp_path / "x", "U8", [1], b"\7", space))["x"] == 7


def test_too_many_axes_are_named(tmp_path):
    with pytest.raises(CheckpointError, match=r"'x' in .* has 65 axes"):
        plax.load(written(tmp_path / "x", "U8", [1] * 65, b"\7"))


def test_every_scale_is_widened_exactly(tmp_path):
    (scales,) = plax.load(written(tmp_path / "x", "F8_E8M0", [256], bytes(range(256)))).values()
    wanted = np.float32([*(2.0 ** np.arange(-127, 128)), np.nan])
    np.testing.assert_array_equal(np.asarray(scales), wanted, strict=True)


@pytest.mark.parametrize("chunk", [2**20, 12, 4])
def test_elements_of_four_bits_are_unpacked(chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "_CHUNK", chunk)
    codes = np.arange(36, dtype="u1") % 16
    path = written(tmp_path / "x", "F4", [12, 3], (codes[::2] | codes[1::2] << 4).tobytes())
    sizes = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    wanted = np.concatenate([sizes, -sizes])[codes].reshape(12, 3)
    rows = plax.NamedSharding(plax.make_mesh((plax.device_count(),), ("x",)), plax.P("x"))
    for like in (None, {"x": plax.ShapeDtypeStruct((12, 3), "float32", sharding=rows)}):
        assert_same(plax.load(path, like)["x"], wanted)
