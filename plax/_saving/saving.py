"""Writing a checkpoint, in steps that every process finishes before any starts the next."""

import collections
import contextlib
import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from lowering.runtime import buffers
from lowering.runtime.processes import process_count, process_index, share
from lowering.runtime.sharding import NamedSharding
from plax._base.tracebacks import public
from plax._core.array import Array, is_traced, placement_of
from plax._core.buffers import check_usable, peek, to_buffer
from plax._core.dtypes import PYTHON_KINDS, as_dtype, of_kind
from plax._saving import folders, tensors, trees
from plax._saving.leaves import Leaf, corner_of, tile_name
from plax._sharding.constraints import moved
from plax.errors import CheckpointError, Error
from txpr.types import ArrayType, NDArray


@public
def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a pytree to disk in the safetensors format, for `load` to read.

    A checkpoint that is already at `path` stays until the new one is whole and on the disk. In a
    group of processes all must call this, and each writes its own shards.

    Args:
        path: Where to write, on a file system that all processes share. One process writes one
            file, and several write a folder. Missing parent folders are made.
        tree: A pytree of arrays, random keys, Python numbers, strings and bytes. Classes and their
            static data are not stored: `load` takes them from its `like`.

    Raises:
        CheckpointError: If a leaf is traced or of another type, if the processes disagree, or if
            `path` is a file of another format.
        OSError: If writing fails, in every process.

    Examples:
        >>> import tempfile
        >>> import plax, plax.numpy as np
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     plax.save(f"{folder}/state", {"w": np.ones(2), "step": 7})
        ...     plax.load(f"{folder}/state")
        {'w': Array([1., 1.], dtype=float32), 'step': 7}
    """
    job = _Save(path, tree)
    is_first = process_index() == 0
    _check_alike(_in_all_processes(job.plan))
    try:
        shards = Path(
            _in_all_processes(lambda: str(folders.begin(job.path)) if is_first else None)[0]
        )
        _in_all_processes(lambda: job.write_shards(shards))
        _in_all_processes(lambda: job.commit(shards) if is_first else None)
    except BaseException:
        if is_first:
            with contextlib.suppress(OSError):
                folders.remove_leftovers(job.path)
        raise


def _in_all_processes(step: Callable[[], Any]) -> list[Any]:
    """Run `step`, and list what it returns in each process. If it fails in one, it fails in all."""
    failure, report = None, dict[str, Any]()
    try:
        report["result"] = step()
    except Exception as error:
        failure = error
        report["error"] = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
        report["errno"] = getattr(error, "errno", None)
    reports = list(map(json.loads, share("plax.save", json.dumps(report))))
    if isinstance(failure, CheckpointError):
        raise CheckpointError(f"save: {failure.message}") from None
    if failure is not None:
        raise failure
    for process, other in enumerate(reports):
        if "error" in other:
            message = f"save: process {process} failed: {other['error']}"
            raise OSError(other["errno"], message) if other["errno"] else CheckpointError(message)
    return [other["result"] for other in reports]


def _check_alike(plans: list[dict[str, str]]) -> None:
    for process, plan in enumerate(plans):
        for subject in {**plans[0], **plan}:
            if plan.get(subject) != plans[0].get(subject):
                raise CheckpointError(
                    f"save: processes 0 and {process} differ in {subject}.\nAll must save the same "
                    "tree to the same path. What differs between them belongs in a sharded array."
                )


class _Save:
    """One process's part in a save: `plan`, `write_shards`, and in process 0 `commit`."""

    def __init__(self, path: Any, tree: Any) -> None:
        self._given, self._tree = path, tree
        self._record: dict[str, Any] = {"tree": None, "leaves": {}}
        self._arrays: dict[str, NDArray] = {}  # the tensors that this process writes
        self._loads = collections.Counter[int]()  # the bytes given to each process so far

    @functools.cached_property
    def path(self) -> Path:
        return folders.as_path(self._given, "save")

    def plan(self) -> dict[str, str]:
        """Decide who writes what. Returns checksums of everything that must be equal everywhere."""
        agreed = {"the path": str(self.path)}
        self._record["tree"], leaves = trees.flatten_named(self._tree)
        for name, x in leaves.items():
            try:
                entry, contents = self._add(name, x)
            except Error as error:
                raise CheckpointError(f"{name!r}: {error.message}") from None
            self._record["leaves"][name] = entry
            agreed[f"the leaf {name!r}"] = tensors.checksum(json.dumps(entry).encode()) + contents
        return agreed

    def _add(self, name: str, x: Any) -> tuple[Any, str]:
        """Plan one leaf. Returns its entry in the record, and a checksum of its contents.

        The checksum is empty unless several processes each hold a copy, which must then be equal.
        """
        if type(x) in (str, bytes) or (type(x) is int and not -(2**63) <= x < 2**63):
            return {"value": trees.encode_value(x)}, ""
        if is_traced(x):
            raise CheckpointError("a traced array has no contents.\nSave outside jit and grad.")
        placement = placement_of(x)
        if isinstance(placement, NamedSharding) and not placement.is_fully_addressable:
            return self._add_tiles(name, x, placement).encode(), ""
        array, form = _on_host(x)
        leaf = Leaf.whole(ArrayType(array.shape, array.dtype), form)
        if process_count() == 1:
            self._arrays[name] = array
            return leaf.encode(), ""
        leaf = self._assign(name, leaf, {0: dict.fromkeys(range(process_count()), array)})
        return leaf.encode(), tensors.checksum(tensors.bytes_of(array))

    def _add_tiles(self, name: str, x: Array, placement: NamedSharding) -> Leaf:
        """Plan a leaf that is sharded over several processes, with a tile for each shard."""
        check_usable(x)
        if placement.spec.unreduced:  # whose shards are only terms
            placement = placement.update(spec=placement.spec.update(unreduced=()))
            x = moved(x, placement)
        leaf = Leaf.whole(x.type, "weak" if x.weak_type else "array")
        if x.size == 0:
            return self._assign(name, leaf, {0: {0: np.empty(x.shape, x.dtype)}})
        leaf = leaf._replace(grid=tuple(placement.shard_counts(x.ndim)))
        blocks = iter(buffers.get_blocks(to_buffer(x, placement), x.type))
        holders = collections.defaultdict[int, dict[int, Any]](dict)
        for device, index in placement.devices_indices_map(x.shape).items():
            block = next(blocks) if device.is_local else None
            holders[leaf.number_at(corner_of(index))][device.process_index] = block
        return self._assign(name, leaf, holders)

    def _assign(self, name: str, leaf: Leaf, holders: dict[int, dict[int, Any]]) -> Leaf:
        """Give each tile to the process with the least to write, among those that hold it."""
        writers = []
        for number, copies in sorted(holders.items()):
            writers.append(writer := min(copies, key=self._loads.__getitem__))
            self._loads[writer] += leaf.tile.nbytes
            if writer == process_index():
                self._arrays[tile_name(name, number)] = copies[writer]
        return leaf._replace(writers=tuple(writers))

    def write_shards(self, shards: Path) -> None:
        if process_count() == 1:
            return
        if not shards.is_dir():
            raise CheckpointError(
                f"process {process_index()} does not see {shards}, which process 0 has made.\n"
                "Save to a file system that all of them share."
            )
        record = {"shards": shards.name, "process": process_index()}
        self._write(folders.shard_file(shards, process_index()), self._arrays, record)

    def commit(self, shards: Path) -> None:
        if is_alone := process_count() == 1:
            self._write(shards / folders.MAIN, self._arrays, self._record)
        else:
            self._write(shards / folders.MAIN, {}, {**self._record, "shards": shards.name})
        folders.commit(self.path, shards, is_alone)
        folders.remove_leftovers(self.path)

    def _write(self, file: Path, arrays: dict[str, NDArray], record: dict[str, Any]) -> None:
        tensors.write(file, arrays, record)
        folders.sync_file(file, self.path)


def _on_host(x: Any) -> tuple[NDArray, str]:
    """A leaf as a NumPy array in full precision, and its `Leaf.form`."""
    if type(x) is Array:
        check_usable(x)
        return peek(x), "weak" if x.weak_type else "array"
    if type(x) in PYTHON_KINDS:
        return np.array(x, of_kind(PYTHON_KINDS[type(x)], True)), "python"
    if not hasattr(x, "__array__") or hasattr(x, "mask"):
        raise CheckpointError(
            f"{x!r:.60}, of type {type(x).__name__}, cannot be saved.\n"
            "Leaves must be arrays, numbers, strings or bytes. Leave out the rest, or convert it."
        )
    array = np.asarray(x)
    form = "numpy_scalar" if isinstance(x, np.generic) else "numpy"
    return array.astype(as_dtype(array.dtype), copy=False), form
