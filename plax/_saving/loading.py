"""Reading a checkpoint, each process only the parts that its devices will hold."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from lowering.runtime import buffers
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding, Placement, as_sharding
from plax._base.tracebacks import public
from plax._core.array import Array, from_buffer, from_host, placement_of
from plax._core.buffers import to_host
from plax._core.coercion import from_number
from plax._core.dtypes import PYTHON_KINDS, as_dtype
from plax._saving import folders, models, trees
from plax._saving.leaves import Leaf, corner_of, tile_name
from plax._saving.tensors import TensorFile, parsing
from plax._sharding.constraints import as_placement
from plax.errors import CheckpointError, Error
from txpr.mesh import block_type
from txpr.types import INTEGER, ArrayType, NDArray, Shape


@public
def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read the pytree that `save` wrote, or the tensors of any safetensors file as a dict.

    `path` may also be the folder of a model as Hugging Face stores it, or its index of shards.

    `like` is a pytree of arrays or of `ShapeDtypeStruct`s with the same leaves. The result has its
    containers and its shardings, whichever mesh and however many processes wrote the checkpoint.
    """
    try:
        with contextlib.ExitStack() as files:
            checkpoint = _Checkpoint(folders.as_given(path, "load"), files)
            return checkpoint.as_saved() if like is None else checkpoint.shaped(like)
    except CheckpointError as error:
        raise CheckpointError(f"load: {error.message}") from None


class _Checkpoint:
    def __init__(self, path: Path, files: contextlib.ExitStack) -> None:
        self._files = files
        # In Hugging Face's cache an index is a link, and its shards are beside the link.
        self._path = path = path if models.is_index(path) else folders.as_path(path, "load")
        entry = folders.main_file(path)
        if path.is_dir() and not os.path.lexists(entry):
            entry = models.entry_in(path, self._open)
        self._shards: dict[int, TensorFile] = {}
        self._leaves: dict[str, Any] = {}  # a `Leaf`, or the value itself if it has no tensor
        self._record: Any = None
        self._holders: dict[str, TensorFile] = {}  # of each tensor that another tool wrote
        if models.is_index(entry):
            self._holders = models.holders(entry, self._open)
        else:
            self._main = self._open(entry)
            self._record = self._main.record
            if self._record is not None:
                self._read_record(self._main)
                return
            self._holders = dict.fromkeys(self._main.tensors, self._main)
        for name, file in sorted(self._holders.items()):
            self._leaves[name] = Leaf.whole(file.tensors[name].type, "array")

    def _read_record(self, main: TensorFile) -> None:
        with parsing(main.path):
            if "process" in main.record:
                raise CheckpointError(
                    f"{main.path} is one process's part of a checkpoint.\n"
                    f"Load {main.path.parent.parent}."
                )
            for name, x in main.record["leaves"].items():
                self._leaves[name] = (
                    trees.decode_value(x["value"]) if "value" in x else Leaf.decode(x)
                )
            trees.put_together(main.record["tree"], self._leaves)
            has_shards = any(isinstance(x, Leaf) and x.writers for x in self._leaves.values())
            if has_shards and not re.fullmatch(folders.SHARDS, main.record["shards"]):
                raise ValueError(f"no folder of shards is called {main.record['shards']}")

    def _open(self, path: Path) -> TensorFile:
        return TensorFile(path, self._files.enter_context(path.open("rb")))

    def _shard_file(self, process: int, name: str) -> TensorFile:
        if process not in self._shards:
            shards = self._main.record["shards"]
            path = folders.shard_file(self._main.path.with_name(shards), process)
            if not path.is_file():
                raise CheckpointError(f"{path} is missing, and holds part of {name!r}.")
            file = self._shards[process] = self._open(path)
            with parsing(path):
                if (file.record["shards"], file.record["process"]) != (shards, process):
                    raise CheckpointError(f"{path} has been replaced by another file of shards.")
        return self._shards[process]

    def as_saved(self) -> Any:
        leaves = {name: self._as_saved(name) for name in self._leaves}
        record = self._record
        return leaves if record is None else trees.put_together(record["tree"], leaves)

    def shaped(self, like: Any) -> Any:
        wanted = trees.take_apart(like)[1]
        sides = [
            f"only {side} has {_listed([name for name in own if name not in other])}"
            for side, own, other in [("it", self._leaves, wanted), ("like", wanted, self._leaves)]
            if own.keys() - other.keys()
        ]
        if sides:
            raise CheckpointError(f"{self._path} has other leaves than like: {'; '.join(sides)}.")
        for name, model in wanted.items():  # all of them, before anything is read
            self._check(name, model)
        leaves = [self._like(name, model) for name, model in wanted.items()]
        return registry.flatten(like)[1].unflatten(leaves)

    def _check(self, name: str, model: Any) -> None:
        leaf, wanted = self._leaves[name], _type_of(model, name)
        if not isinstance(leaf, Leaf):
            fits = type(leaf) is type(model)
        elif wanted is None:
            fits = _is_scalar(leaf.type, PYTHON_KINDS.get(type(model))) or (
                leaf.form == "python" and type(model) in PYTHON_KINDS
            )
        else:
            fits = wanted is leaf.type or (
                leaf.form == "python" and _is_scalar(wanted, leaf.type.kind)
            )
        if not fits:
            raise CheckpointError(
                f"{name!r} is {_described(leaf)} in {self._path}, but "
                f"{wanted or _described(model)} in like."
            )
        if wanted and isinstance(place := _place_of(model, name), NamedSharding):
            block_type(f"load: {name}", wanted, place.dims, place.mesh.shape_tuple)

    def _as_saved(self, name: str) -> Any:
        leaf = self._leaves[name]
        if not isinstance(leaf, Leaf):
            return leaf
        array = self._read(name, (0,) * leaf.type.ndim, leaf.type.shape)
        if leaf.form in ("array", "weak"):
            return from_host(array, leaf.form == "weak")
        return (
            array if leaf.form == "numpy" else array.item() if leaf.form == "python" else array[()]
        )

    def _like(self, name: str, model: Any) -> Any:
        leaf, type = self._leaves[name], _type_of(model, name)
        if type is None:
            return self._as_saved(name)
        place = _place_of(model, name)

        def part(corner: Shape, shape: Shape) -> NDArray:
            if leaf.form != "python":
                return self._read(name, corner, shape)
            try:
                return np.array(to_host(from_number(self._as_saved(name), type.dtype, False)))
            except OverflowError as error:
                raise CheckpointError(f"{name!r} does not fit like: {error.args[0]}") from None

        is_weak = leaf.form == "weak" or (
            leaf.form == "python" and getattr(model, "weak_type", False)
        )
        if place is None:
            array = part((0,) * type.ndim, type.shape)
            if isinstance(model, np.ndarray | np.generic):
                return array if isinstance(model, np.ndarray) else array[()]
            return from_host(array, is_weak)
        sharding = as_sharding(place)
        corners = list(
            map(corner_of, sharding.addressable_devices_indices_map(type.shape).values())
        )
        blocks = {x: part(x, sharding.shard_shape(type.shape)) for x in dict.fromkeys(corners)}
        buffer = buffers.put_blocks([blocks[x] for x in corners], type, place)
        return from_buffer(buffer, type, is_weak, place)

    def _read(self, name: str, start: Shape, shape: Shape) -> NDArray:
        """The box of a leaf that has this `start` and `shape`."""
        leaf: Leaf = self._leaves[name]
        out = np.empty(shape, leaf.type.dtype)
        for number, corner in leaf.tiles_in(start, shape) if out.size else ():
            if leaf.writers:
                file, tensor = self._shard_file(leaf.writers[number], name), tile_name(name, number)
            else:
                file, tensor = self._holders.get(name) or self._main, name
            # Where the tile lies, seen from the box.
            shifts = [x - y for x, y in zip(corner, start, strict=True)]
            cuts = [slice(max(x, 0), x + n) for x, n in zip(shifts, leaf.tile.shape, strict=True)]
            file.read(tensor, leaf.tile, [max(-x, 0) for x in shifts], buffers.part_of(out, cuts))
        return out


def _type_of(model: Any, name: str) -> ArrayType | None:
    if not (hasattr(model, "shape") and hasattr(model, "dtype")):
        return None
    try:
        return ArrayType(tuple(model.shape), as_dtype(model.dtype))
    except Error as error:
        raise CheckpointError(f"{name!r} in like: {error.message}") from None


def _place_of(model: Any, name: str) -> Placement | None:
    if type(model) is Array:
        return placement_of(model)
    where = getattr(model, "sharding", None)
    if where is None or (isinstance(where, NamedSharding) and where.mesh.empty):
        return None
    return as_placement(where, f"load: the sharding of {name}")


def _is_scalar(type: ArrayType, kind: str | None) -> bool:
    return type.ndim == 0 and (type.kind == kind or {type.kind, kind} == set(INTEGER))


def _described(leaf: Any) -> str:
    if not isinstance(leaf, Leaf):
        return f"a Python {type(leaf).__name__}"
    return _described(leaf.type.dtype.type().item()) if leaf.form == "python" else str(leaf.type)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)
