"""What is stored of an exported function, and the bytes in which it is.

They are a ZIP archive, whose checksums show damage. `exported.json` describes the function and then
each of its derivatives, and `0.mlirbc`, `1.mlirbc` and so on are their StableHLO.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowering.runtime.pytrees import PyTreeDef
from plax._core.abstract import ShapedArray
from plax._core.dtypes import float0
from plax._interop.export.structures import from_json, to_json
from plax.errors import ArgumentError, Error, StableHLOError
from txpr.mesh import Dims, MeshAxes
from txpr.types import DTYPE_NAMES, DTYPES

_FORMAT, _VERSION = "plax.export", 1
_INDEX = "exported.json"
_DTYPES = {**DTYPES, "float0": float0}
_DTYPE_NAMES = {**DTYPE_NAMES, float0: "float0"}


class Leaf(NamedTuple):
    """An argument or a result. `dims` is None unless the program states its sharding."""

    type: ShapedArray
    dims: Dims | None = None

    @property
    def is_in_module(self) -> bool:
        """False for the tangent of an integer, which holds nothing."""
        return self.type.dtype != float0


class Record(NamedTuple):
    """An exported function, without its derivatives."""

    name: str
    in_tree: PyTreeDef
    inputs: tuple[Leaf, ...]
    out_tree: PyTreeDef
    outputs: tuple[Leaf, ...]
    mesh: MeshAxes
    platforms: tuple[str, ...]
    disabled_checks: tuple[str, ...]
    module: bytes


def write(records: Sequence[Record]) -> bytes:
    """The bytes of a function and its derivatives. Equal records give equal bytes."""
    index = {"format": _FORMAT, "version": _VERSION, "functions": list(map(_described, records))}
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index))
        for order, record in enumerate(records):
            archive.writestr(zipfile.ZipInfo(f"{order}.mlirbc"), record.module)
    return stream.getvalue()


def read(blob: bytes | bytearray) -> list[Record]:
    """The records that `write` was given."""
    if not isinstance(blob, bytes | bytearray | memoryview):
        raise ArgumentError(f"deserialize: expected bytes, got {blob!r:.60}.")
    if bytes(blob[:2]) != b"PK":
        raise StableHLOError(
            "deserialize: these bytes were not written by plax's Exported.serialize.\n"
            "Read StableHLO, such as JAX's mlir_module_serialized, with plax.stablehlo.load."
        )
    try:
        with zipfile.ZipFile(io.BytesIO(blob)) as archive:
            index = json.loads(archive.read(_INDEX))
            if (index["format"], index["version"]) != (_FORMAT, _VERSION):
                raise StableHLOError(
                    f"deserialize: this plax reads {_FORMAT} of version {_VERSION}, got "
                    f"{index['format']} of version {index['version']}.\nUpgrade plax."
                )
            first, *derivatives = (
                _restored(described, archive.read(f"{order}.mlirbc"))
                for order, described in enumerate(index["functions"])
            )
    except Error:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise StableHLOError(
            f"deserialize: the bytes are cut short or damaged: {error!r:.200}"
        ) from error
    return [first, *derivatives]


def _described(record: Record) -> dict[str, Any]:
    def of_leaf(leaf: Leaf) -> dict[str, Any]:
        shape, dtype = leaf.type.shape, _DTYPE_NAMES[leaf.type.dtype]
        return {"shape": shape, "dtype": dtype, "weak": leaf.type.weak_type, "sharding": leaf.dims}

    return {
        "name": record.name,
        "in_tree": to_json(record.in_tree),
        "inputs": list(map(of_leaf, record.inputs)),
        "out_tree": to_json(record.out_tree),
        "outputs": list(map(of_leaf, record.outputs)),
        "mesh": record.mesh,
        "platforms": record.platforms,
        "disabled_checks": record.disabled_checks,
    }


def _restored(described: dict[str, Any], module: bytes) -> Record:
    def as_leaf(own: dict[str, Any]) -> Leaf:
        type = ShapedArray(own["shape"], _DTYPES[own["dtype"]], own["weak"])
        return Leaf(type, None if own["sharding"] is None else tuple(map(tuple, own["sharding"])))

    return Record(
        described["name"],
        from_json(described["in_tree"]),
        tuple(map(as_leaf, described["inputs"])),
        from_json(described["out_tree"]),
        tuple(map(as_leaf, described["outputs"])),
        tuple(map(tuple, described["mesh"])),
        tuple(described["platforms"]),
        tuple(described["disabled_checks"]),
        module,
    )
