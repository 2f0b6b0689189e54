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
from plax._core.buffers import in_memory, is_unreduced, to_host
from plax._core.coercion import from_number
from plax._core.dtypes import PYTHON_KINDS, as_dtype
from plax._saving import folders, hugging_face, trees
from plax._saving.leaves import Leaf, corner_of, tile_name
from plax._saving.tensors import TensorFile, parsing
from plax._sharding.constraints import as_placement
from plax._sharding.memory import host_kind_of
from plax.errors import CheckpointError, Error
from txpr.mesh import block_type
from txpr.types import INTEGER, ArrayType, NDArray, Shape


@public
def load(path: str | os.PathLike[str], like: Any = None) -> Any:
    """Read the pytree that `save` wrote, or the tensors of any safetensors file as a dict.

    Nothing is unpickled or imported. docs/checkpoints.md has the details and the format.

    Args:
        path: A checkpoint, a safetensors file, or the folder or index of a model as Hugging Face
            stores it.
        like: A pytree of arrays or `ShapeDtypeStruct`s with the same leaves, which are matched by
            their paths. Shapes and dtypes must agree, as arrays are not converted. The result takes
            its classes and shardings from it, whatever mesh wrote the checkpoint.

    Returns:
        A tree like `like`. Without that, the saved tree with unsharded arrays, in which named
        tuples and registered classes have become `OrderedDict`s or tuples.

    Raises:
        FileNotFoundError: If there is no checkpoint at `path`.
        CheckpointError: If the file is corrupt or of another format, or does not match `like`.
    """
    try:
        with contextlib.ExitStack() as files:
            checkpoint = _Checkpoint(folders.as_unresolved_path(path, "load"), files)
            return checkpoint.load_as_saved() if like is None else checkpoint.load_like(like)
    except CheckpointError as error:
        raise CheckpointError(f"load: {error.message}") from None


class _Checkpoint:
    """An open checkpoint. Its headers are read at once, and its tensors when they are asked for."""

    def __init__(self, path: Path, files: contextlib.ExitStack) -> None:
        self._files = files
        # In Hugging Face's cache an index is a link, and its shards are beside the link.
        self._path = path = path if hugging_face.is_index(path) else folders.as_path(path, "load")
        entry = folders.main_file(path)
        if path.is_dir() and not os.path.lexists(entry):
            entry = hugging_face.entry_in(path, self._open)
        self._shards: dict[int, TensorFile] = {}
        self._leaves: dict[str, Any] = {}  # a `Leaf`, or the value itself if it has no tensor
        self._record: Any = None
        self._holders: dict[str, TensorFile] = {}  # by tensor, if another tool wrote them
        if hugging_face.is_index(entry):
            self._holders = hugging_face.holders(entry, self._open)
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
        """Read and validate the tree and the leaves that `save` recorded in the main file."""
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
            trees.unflatten_named(main.record["tree"], self._leaves)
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

    def load_as_saved(self) -> Any:
        leaves = {name: self._leaf_as_saved(name) for name in self._leaves}
        record = self._record
        return leaves if record is None else trees.unflatten_named(record["tree"], leaves)

    def load_like(self, like: Any) -> Any:
        wanted = trees.flatten_named(like)[1]
        sides = [
            f"only {side} has {_listed([name for name in own if name not in other])}"
            for side, own, other in [("it", self._leaves, wanted), ("like", wanted, self._leaves)]
            if own.keys() - other.keys()
        ]
        if sides:
            raise CheckpointError(f"{self._path} has other leaves than like: {'; '.join(sides)}.")
        for name, template in wanted.items():  # all of them, before anything is read
            self._check(name, template)
        leaves = [self._leaf_like(name, template) for name, template in wanted.items()]
        return registry.flatten(like)[1].unflatten(leaves)

    def _check(self, name: str, template: Any) -> None:
        """Raise unless the saved leaf `name` can be loaded as `template`, its leaf in `like`."""
        leaf, wanted = self._leaves[name], _type_of(template, name)
        if not isinstance(leaf, Leaf):
            fits = type(leaf) is type(template)
        elif wanted is None:
            fits = _is_scalar(leaf.type, PYTHON_KINDS.get(type(template))) or (
                leaf.form == "python" and type(template) in PYTHON_KINDS
            )
        else:
            fits = wanted.plain is leaf.type or (
                leaf.form == "python" and _is_scalar(wanted, leaf.type.kind)
            )
        if not fits:
            raise CheckpointError(
                f"{name!r} is {_described(leaf)} in {self._path}, but "
                f"{wanted or _described(template)} in like."
            )
        if wanted and isinstance(placement := _placement_for(template, name), NamedSharding):
            block_type(f"load: {name}", wanted, placement.dims, placement.mesh.shape_tuple)

    def _leaf_as_saved(self, name: str) -> Any:
        leaf = self._leaves[name]
        if not isinstance(leaf, Leaf):
            return leaf
        array = self._read(name, (0,) * leaf.type.ndim, leaf.type.shape)
        if leaf.form in ("array", "weak"):
            return from_host(array, leaf.form == "weak")
        if leaf.form == "numpy":
            return array
        return array.item() if leaf.form == "python" else array[()]

    def _leaf_like(self, name: str, template: Any) -> Any:
        """The leaf `name`, sharded as `template` is. Only this process's shards are read."""
        leaf, type = self._leaves[name], _type_of(template, name)
        if type is None:
            return self._leaf_as_saved(name)
        placement = _placement_for(template, name)

        def part(corner: Shape, shape: Shape) -> NDArray:
            if leaf.form != "python":
                return self._read(name, corner, shape)
            try:
                return np.array(to_host(from_number(self._leaf_as_saved(name), type.dtype, False)))
            except OverflowError as error:
                raise CheckpointError(f"{name!r} does not fit like: {error.args[0]}") from None

        is_weak = leaf.form == "weak" or (
            leaf.form == "python" and getattr(template, "weak_type", False)
        )
        if placement is None:
            array = part((0,) * type.ndim, type.shape)
            if isinstance(template, np.ndarray | np.generic):
                return array if isinstance(template, np.ndarray) else array[()]
            return from_host(array, is_weak)
        sharding = as_sharding(placement)
        host_kind = host_kind_of(getattr(template, "sharding", None))
        # The host holds an offloaded array whole, and the shards of an unreduced one are terms.
        if host_kind or is_unreduced(placement):
            whole = from_host(part((0,) * type.ndim, type.shape), is_weak, placement)
            return in_memory(whole, host_kind)
        corners = list(
            map(corner_of, sharding.addressable_devices_indices_map(type.shape).values())
        )
        blocks = {x: part(x, sharding.shard_shape(type.shape)) for x in dict.fromkeys(corners)}
        buffer = buffers.put_blocks([blocks[x] for x in corners], type, placement)
        return from_buffer(buffer, type, is_weak, placement)

    def _read(self, name: str, start: Shape, shape: Shape) -> NDArray:
        """The block of the leaf `name` that has this `start` and `shape`, from whichever tiles."""
        leaf: Leaf = self._leaves[name]
        out = np.empty(shape, leaf.type.dtype)
        for number, corner in leaf.tiles_in(start, shape) if out.size else ():
            if leaf.writers:
                file, tensor = self._shard_file(leaf.writers[number], name), tile_name(name, number)
            else:
                file, tensor = self._holders.get(name) or self._main, name
            # Where the tile lies, seen from the box.
            shifts = [x - y for x, y in zip(corner, start, strict=True)]
            slices = [slice(max(x, 0), x + n) for x, n in zip(shifts, leaf.tile.shape, strict=True)]
            file.read(tensor, leaf.tile, [max(-x, 0) for x in shifts], buffers.part_of(out, slices))
        return out


def _type_of(template: Any, name: str) -> ArrayType | None:
    if not (hasattr(template, "shape") and hasattr(template, "dtype")):
        return None
    try:
        return ArrayType(tuple(template.shape), as_dtype(template.dtype))
    except Error as error:
        raise CheckpointError(f"{name!r} in like: {error.message}") from None


def _placement_for(template: Any, name: str) -> Placement | None:
    if type(template) is Array:
        return placement_of(template)
    where = getattr(template, "sharding", None)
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
    shown = ", ".join(map(repr, names[:5]))
    return f"{shown} and {len(names) - 5} more" if len(names) > 5 else shown
