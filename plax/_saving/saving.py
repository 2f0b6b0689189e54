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
from plax.errors import CheckpointError, Error
from txpr.types import ArrayType, NDArray


@public
def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a pytree of arrays, numbers and strings to `path`, for `load` to read.

    One process writes one safetensors file. Several must all call this, and write a folder in
    which each has its own shards. Until the new checkpoint is whole and on the disk, the old stays.
    """
    job = _Save(path, tree)
    is_first = process_index() == 0
    _check_alike(_together(job.plan))
    try:
        shards = Path(_together(lambda: str(folders.begin(job.path)) if is_first else None)[0])
        _together(lambda: job.write_shards(shards))
        _together(lambda: job.commit(shards) if is_first else None)
    except BaseException:
        if is_first:
            with contextlib.suppress(OSError):
                folders.tidy(job.path)
        raise


def _together(step: Callable[[], Any]) -> list[Any]:
    """What `step` returns in each process. If it fails in one, it fails in all."""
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
    def __init__(self, path: Any, tree: Any) -> None:
        self._given, self._tree = path, tree
        self._record: dict[str, Any] = {"tree": None, "leaves": {}}
        self._arrays: dict[str, NDArray] = {}  # the tensors that this process writes
        self._loads = collections.Counter[int]()  # the bytes given to each process so far

    @functools.cached_property
    def path(self) -> Path:
        return folders.as_path(self._given, "save")

    def plan(self) -> dict[str, str]:
        """Decide who writes what, and return checksums of all in which the processes must agree."""
        agreed = {"the path": str(self.path)}
        self._record["tree"], leaves = trees.take_apart(self._tree)
        for name, x in leaves.items():
            try:
                entry, contents = self._add(name, x)
            except Error as error:
                raise CheckpointError(f"{name!r}: {error.message}") from None
            self._record["leaves"][name] = entry
            agreed[f"the leaf {name!r}"] = tensors.checksum(json.dumps(entry).encode()) + contents
        return agreed

    def _add(self, name: str, x: Any) -> tuple[Any, str]:
        """A leaf's entry in the record, and a checksum if every process has a value of its own."""
        if type(x) in (str, bytes) or (type(x) is int and not -(2**63) <= x < 2**63):
            return {"value": trees.encode_value(x)}, ""
        if is_traced(x):
            raise CheckpointError("a traced array has no contents.\nSave outside jit and grad.")
        place = placement_of(x)
        if isinstance(place, NamedSharding) and not place.is_fully_addressable:
            return self._add_tiles(name, x, place).encode(), ""
        array, form = _on_host(x)
        leaf = Leaf.whole(ArrayType(array.shape, array.dtype), form)
        if process_count() == 1:
            self._arrays[name] = array
            return leaf.encode(), ""
        leaf = self._assign(name, leaf, {0: dict.fromkeys(range(process_count()), array)})
        return leaf.encode(), tensors.checksum(tensors.bytes_of(array))

    def _add_tiles(self, name: str, x: Array, place: NamedSharding) -> Leaf:
        check_usable(x)
        leaf = Leaf.whole(x.type, "weak" if x.weak_type else "array")
        if x.size == 0:
            return self._assign(name, leaf, {0: {0: np.empty(x.shape, x.dtype)}})
        leaf = leaf._replace(grid=tuple(place.shard_counts(x.ndim)))
        blocks = iter(buffers.get_blocks(to_buffer(x, place), x.type))
        holders = collections.defaultdict[int, dict[int, Any]](dict)
        for device, index in place.devices_indices_map(x.shape).items():
            block = next(blocks) if device.is_local else None
            holders[leaf.number_at(corner_of(index))][device.process_index] = block
        return self._assign(name, leaf, holders)

    def _assign(self, name: str, leaf: Leaf, holders: dict[int, dict[int, Any]]) -> Leaf:
        """Give each tile to the one with the least to write, of the processes that hold it."""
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
        folders.tidy(self.path)

    def _write(self, file: Path, arrays: dict[str, NDArray], record: dict[str, Any]) -> None:
        tensors.write(file, arrays, record)
        folders.seal(file, self.path)


def _on_host(x: Any) -> tuple[NDArray, str]:
    """A leaf's contents in full precision, and its form."""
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
