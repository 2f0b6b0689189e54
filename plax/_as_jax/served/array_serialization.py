"""Writing sharded arrays to TensorStore's Zarr folders, and reading them, as JAX does.

This is for one process and for local folders. A write has finished when its call returns.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plax
from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import serve
from plax._core.array import Array

_MODULE = "jax.experimental.array_serialization.serialization"
_Spec = dict[str, Any]


@serve(_MODULE)
def get_tensorstore_spec(ckpt_path: str | os.PathLike[str], ocdbt: bool = False) -> _Spec:
    path = os.fspath(ckpt_path)
    if ocdbt or "://" in path:
        refuse(f"{_MODULE} with OCDBT or with remote storage")
    return {"driver": "zarr", "kvstore": {"driver": "file", "path": os.path.normpath(path)}}


def _opened(spec: _Spec, **options: Any) -> Any:
    import tensorstore

    return tensorstore.open(spec, open=True, **options).result()


def _write(x: Array, spec: _Spec) -> None:
    """Each shard is one chunk, and so one file."""
    chunks = [max(size, 1) for size in x.sharding.shard_shape(x.shape)]
    metadata = {"compressor": {"id": "zstd"}, "shape": x.shape, "chunks": chunks}
    store = _opened({"dtype": x.dtype.name, "metadata": metadata, **spec}, create=True)
    distinct = (shard for shard in x.addressable_shards if shard.replica_id == 0)
    for write in [store[shard.index].write(np.asarray(shard.data)) for shard in distinct]:
        write.result()


def _read(sharding: Any, spec: _Spec, shape: Sequence[int] | None, dtype: Any) -> Array:
    store = _opened(spec)
    if shape is not None and tuple(shape) != store.shape:
        refuse(f"{_MODULE} for reading an array of shape {store.shape} as one of {tuple(shape)}")
    return plax.make_array_from_callback(
        store.shape, sharding, lambda index: store[index].read().result(), dtype
    )


@serve(_MODULE)
class GlobalAsyncCheckpointManagerBase:
    """Libraries name this in their annotations."""


@serve(_MODULE)
class GlobalAsyncCheckpointManager(GlobalAsyncCheckpointManagerBase):
    def __init__(self, timeout_secs: float = 300) -> None:
        if plax.process_count() > 1:
            refuse(f"{_MODULE} in a group of processes")

    def serialize(
        self,
        arrays: Sequence[Array],
        tensorstore_specs: Sequence[_Spec],
        *,
        on_commit_callback: Callable[[], None] | None = None,
    ) -> None:
        for x, spec in zip(arrays, tensorstore_specs, strict=True):
            _write(x, spec)
        if on_commit_callback is not None:
            on_commit_callback()

    def serialize_with_paths(
        self, arrays: Sequence[Array], paths: Sequence[str], **options: Any
    ) -> None:
        self.serialize(arrays, list(map(get_tensorstore_spec, paths)), **options)

    def deserialize(
        self,
        shardings: Sequence[Any],
        tensorstore_specs: Sequence[_Spec],
        global_shapes: Sequence[Sequence[int]] | None = None,
        dtypes: Sequence[Any] | None = None,
        concurrent_gb: int = 32,
    ) -> list[Array]:
        unstated = [None] * len(shardings)
        columns = shardings, tensorstore_specs, global_shapes or unstated, dtypes or unstated
        return [_read(*row) for row in zip(*columns, strict=True)]

    def deserialize_with_paths(
        self, shardings: Sequence[Any], paths: Sequence[str], *args: Any, **options: Any
    ) -> list[Array]:
        return self.deserialize(shardings, list(map(get_tensorstore_spec, paths)), *args, **options)

    def wait_until_finished(self) -> None:
        """No write is ever under way."""

    def check_for_errors(self) -> None:
        """A write that fails has raised already."""
