"""Where a checkpoint's files are, and how a new checkpoint replaces the old atomically.

Everything is written to a draft folder and flushed, and then one rename makes it the checkpoint.
"""

import contextlib
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

from plax._saving.tensors import TensorFile, may_be_safetensors
from plax.errors import ArgumentError, CheckpointError

MAIN = "checkpoint.safetensors"
_TOKEN = "[0-9a-f]{16}"
SHARDS = f"plax-shards-{_TOKEN}"


def as_path(path: Any, name: str) -> Path:
    """The user's `path`, checked, made absolute, and with its symbolic links followed."""
    return Path(os.path.realpath(as_unresolved_path(path, name)))


def as_unresolved_path(path: Any, name: str) -> Path:
    """The user's `path`, checked and with `~` expanded, but with its symbolic links kept."""
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
        raise ArgumentError(f"{name}: the first argument must be a path, got {path!r:.60}.")
    if re.match(r"\w\w+://", text := os.fsdecode(path)):
        raise ArgumentError(f"{name}: {text} is a URL.\nGive a path on a mounted file system.")
    return Path(os.path.expanduser(text))


def shard_file(shards: Path, process: int) -> Path:
    return shards / f"process-{process}.safetensors"


def _matching(folder: Path, pattern: str) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else []
    return [folder / name for name in names if re.fullmatch(pattern, name)]


def _drafts(path: Path) -> list[Path]:
    """The hidden folders beside `path` that saves to it are writing, or have left behind."""
    return _matching(path.parent, re.escape(f".{path.name}.plax-") + _TOKEN)


def _interrupted_commit(path: Path) -> Path | None:
    """The finished draft, if `commit` was killed between removing the old file and its rename."""
    return None if path.exists() else next((x for x in _drafts(path) if (x / MAIN).exists()), None)


def main_file(path: Path) -> Path:
    """The file that holds the tree of the checkpoint at `path`, which is a file or a folder."""
    path = _interrupted_commit(path) or path
    return path / MAIN if path.is_dir() else path


def begin(path: Path) -> Path:
    """A new folder for a save's files: inside `path` if that is a folder, or else beside it."""
    if (old := main_file(path)).exists() and not _may_be_replaced(old):
        raise CheckpointError(f"{old} exists and is not a safetensors file.\nChoose another path.")
    remove_leftovers(path)
    token = secrets.token_hex(8)
    root = path if path.is_dir() else path.with_name(f".{path.name}.plax-{token}")
    shards = root / f"plax-shards-{token}"
    new = [x for x in (shards, *shards.parents) if not x.exists()]
    shards.mkdir(parents=True)
    for folder in new:
        _fsync(folder.parent)
    return shards


def _may_be_replaced(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return may_be_safetensors(file.read(9))


def sync_file(file: Path, path: Path) -> None:
    """Flush a new file to the disk, with the permissions of the checkpoint that it replaces."""
    old = main_file(path)
    _fsync(file)
    file.chmod((old if old.exists() else file.parent).stat().st_mode & 0o666)
    _fsync(file.parent)


def commit(path: Path, shards: Path, is_one_file: bool) -> None:
    """Make the main file in `shards` the checkpoint at `path`."""
    root = shards.parent
    target = path if is_one_file and root != path else root / MAIN
    os.replace(shards / MAIN, target)
    _fsync(target.parent)
    if path not in (root, target):
        path.unlink(missing_ok=True)
        os.replace(root, path)
        _fsync(path.parent)


def remove_leftovers(path: Path) -> None:
    """Finish an interrupted commit to `path`, and delete the drafts and shards no longer needed."""
    if stranded := _interrupted_commit(path):
        os.replace(stranded, path)
    leftovers = _drafts(path)
    with contextlib.suppress(CheckpointError):  # a file that we cannot read may need any of them
        needed = _shards_in_use(path)
        leftovers += [x for x in _matching(path, SHARDS) if x.name != needed]
    for folder in leftovers:
        shutil.rmtree(folder, ignore_errors=True)


def _shards_in_use(path: Path) -> object:
    """The name of the folder of shards that the checkpoint at `path` refers to, if any."""
    if not (path / MAIN).exists():
        return None
    with (path / MAIN).open("rb") as file:
        return (TensorFile(path / MAIN, file).record or {}).get("shards")


def _fsync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # which Windows cannot open
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
