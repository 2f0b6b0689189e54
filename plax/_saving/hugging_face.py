"""The folder of a model as Hugging Face stores it: one file, or shards and their index."""

import errno
import json
import os
import re
from collections.abc import Callable
from pathlib import Path, PurePath

from plax._saving.folders import MAIN
from plax._saving.tensors import TensorFile
from plax.errors import CheckpointError

_STEMS = ("model", "diffusion_pytorch_model", "adapter_model")
# In order of preference. Other files beside one of these are variants, or an optimiser's state.
_USUAL = [f"{stem}.safetensors{end}" for stem in _STEMS for end in ("", ".index.json")]
_INDEX = re.compile(r".*\.safetensors(\.\w+)?\.index(\.\w+)?\.json")
_SHARD = re.compile(r".*-\d+-of-(?!0*1\.)\d+(\.\w+)?\.safetensors")

Opener = Callable[[Path], TensorFile]


def is_index(path: Path) -> bool:
    return bool(_INDEX.fullmatch(path.name))


def entry_in(folder: Path, open_file: Opener) -> Path:
    """The file or index to read in a model's folder, which has no checkpoint of `plax.save`."""
    names = sorted(x for x in os.listdir(folder) if not x.startswith("."))
    if usual := [x for x in _USUAL if x in names]:
        return folder / usual[0]
    files = [x for x in names if x.endswith(".safetensors")]
    found = [x for x in names if _INDEX.fullmatch(x)]
    if not found and (shards := [x for x in files if _SHARD.fullmatch(x)]):
        raise CheckpointError(
            f"{folder} has shards, such as {shards[0]}, but not their index.\n"
            "Fetch its .safetensors.index.json too."
        )
    found += [x for x in files if not _SHARD.fullmatch(x)]
    # What `save` wrote under another name is some other checkpoint than this folder's.
    if len(found) == 1 and (is_index(path := folder / found[0]) or open_file(path).record is None):
        return path
    cause = f"there is no {MAIN} or {_USUAL[0]} in the folder"
    if found:
        cause += f" (to read one of {', '.join(found[:5])}, give its own path)"
    elif pickles := [x for x in names if x.endswith((".bin", ".pt", ".pth", ".ckpt"))]:
        cause += f" (plax never opens a pickle such as {pickles[0]})"
    raise FileNotFoundError(errno.ENOENT, f"load: {cause}", str(folder))


def holders(index: Path, open_file: Opener) -> dict[str, TensorFile]:
    """The shard that holds each tensor. The index settles which, if several do."""
    listed, shards = _weight_map(index), dict[str, TensorFile]()
    for name, shard in listed.items():
        if shard not in shards:
            if not (path := index.parent / shard).is_file():
                raise CheckpointError(f"{path} is missing, and holds {name!r}.")
            shards[shard] = open_file(path)
        if name not in shards[shard].tensors:
            raise CheckpointError(f"{index} puts {name!r} in {shard}, which does not have it.")
    found = {name: shards[shard] for name, shard in listed.items()}
    for file in shards.values():
        for name in file.tensors.keys() - listed.keys():
            if found.setdefault(name, file) is not file:
                raise CheckpointError(
                    f"{name!r} is in both {found[name].path} and {file.path.name}, "
                    f"and {index.name} does not say which to read."
                )
    return found


def _weight_map(index: Path) -> dict[str, str]:
    try:
        contents = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{index} is not JSON: {error}.") from None
    listed = contents.get("weight_map") if isinstance(contents, dict) else None
    if not listed or not isinstance(listed, dict):
        raise CheckpointError(f"{index} has no weight_map of tensors' names to their files.")
    for name, shard in listed.items():
        if not isinstance(shard, str) or PurePath(shard).anchor or ".." in PurePath(shard).parts:
            raise CheckpointError(f"{index} puts {name!r} in {shard!r}, not a file in its folder.")
    return listed
