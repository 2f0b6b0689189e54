"""One safetensors file, with our own record and checksums in its metadata.

The library writes it. We read it, as the library cannot slice float8, and refuses a truncated
file without saying which tensor is incomplete.
"""

import contextlib
import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from plax.errors import CheckpointError
from txpr.types import DTYPES, F32, KEY, MAX_RANK, ArrayType, NDArray, Shape

VERSION = 1
# A checksum covers this many bytes, so that part of a tensor can be checked without the rest.
_CHUNK = 2**20
_MAX_HEADER = 100_000_000  # as in the library

_CODES = {
    "BOOL": DTYPES["bool"],
    **{x.upper(): DTYPES[x] for x in "i8 i16 i32 i64 u8 u16 u32 u64 bf16 f16 f32 f64 c64".split()},
    "F8_E4M3": DTYPES["f8e4m3fn"],
    "F8_E4M3FNUZ": DTYPES["f8e4m3fnuz"],
    "F8_E5M2": DTYPES["f8e5m2"],
    "F8_E5M2FNUZ": DTYPES["f8e5m2fnuz"],
}
# The formats of microscaled models: the bits of an element, and the type whose values are widened
# to float32.
_WIDENED = {"F8_E8M0": (8, ml_dtypes.float8_e8m0fnu), "F4": (4, ml_dtypes.float4_e2m1fn)}
# What other formats start with.
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, as NumPy's .npz and PyTorch's .pt are",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x80": "a pickle, which plax never opens",
    b"version https://git-lfs": "a Git LFS pointer, whose contents git lfs pull fetches",
}


def _storage_type(type: ArrayType) -> ArrayType:
    """The type of the tensor that has the same bytes, in a dtype that safetensors knows."""
    if type.dtype in _CODES.values():
        return type
    if type.kind == "c":
        return ArrayType((*type.shape, 2), DTYPES["f64"])
    if type.kind == "k":
        return ArrayType(type.shape if type.dtype == KEY else (*type.shape, 2), DTYPES["u64"])
    return type.with_dtype(DTYPES["u8"])


def bytes_of(array: NDArray) -> NDArray:
    """The bytes of `array` as a uint8 vector, which is a view if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checksum(data: Any) -> str:
    return f"{zlib.crc32(data):08x}"


def write(path: Path, arrays: Mapping[str, NDArray], record: Mapping[str, Any]) -> None:
    """Write `arrays` as a safetensors file, with `record` and checksums in its metadata."""
    contents = {name: bytes_of(array) for name, array in arrays.items()}
    specs, sums = {}, {}
    for name, data in contents.items():
        type = _storage_type(ArrayType(arrays[name].shape, arrays[name].dtype))
        specs[name] = safetensors.TensorSpec(
            dtype=type.dtype.name, shape=type.shape, data_ptr=data.ctypes.data, data_len=data.size
        )
        sums[name] = [checksum(data[i : i + _CHUNK]) for i in range(0, data.size, _CHUNK)]
    text = json.dumps({**record, "checksums": sums}, separators=(",", ":"))
    metadata = {"version": str(VERSION), "record": text, "checksum": checksum(text.encode())}
    try:
        safetensors.serialize_file(specs, path, {f"plax.{x}": y for x, y in metadata.items()})
    except safetensors.SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from None
        raise CheckpointError(f"cannot write {path}: {error}.") from None


def may_be_safetensors(start: bytes) -> bool:
    """Whether a file with these first bytes is a safetensors file, perhaps a truncated one."""
    return start[8:9] in b"{ \t\n\r" and not any(start[4:8])


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn the Python errors of reading a malformed header into a `CheckpointError`."""
    try:
        yield
    except CheckpointError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as e:
        cause = getattr(e, "message", None) or f"{type(e).__name__}: {e}"
        raise CheckpointError(
            f"{path} is corrupt: its header is malformed ({cause:.200})."
        ) from None


def as_counts(data: Any) -> Shape:
    if type(data) is not list or not all(type(x) is int and x >= 0 for x in data):
        raise ValueError(f"expected a list of counts, got {data!r}")
    return tuple(data)


class Tensor(NamedTuple):
    """Where a tensor starts in its file, and the type that it has once it is read."""

    type: ArrayType
    offset: int
    # Its dtype in the file.
    code: str

    @property
    def bits(self) -> int:
        """The size of one element in the file, which is less than in memory if it is widened."""
        return _WIDENED[self.code][0] if self.code in _WIDENED else 8 * self.type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return -(-self.type.size * self.bits // 8)


class TensorFile:
    """An open file. Its `record` is None if another tool wrote it."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self._size = os.fstat(file.fileno()).st_size
        self._last_chunk: tuple[Any, bytes] = None, b""  # (name, offset), and the bytes
        with parsing(path):
            header = json.loads(self._read_header())
            self.record = self._read_record(header.pop("__metadata__", None) or {})
            self.tensors = self._locate(header, file.tell())

    def _read_header(self) -> bytes:
        start = self._file.read(32)
        length = int.from_bytes(start[:8], "little")
        if not may_be_safetensors(start) or length > _MAX_HEADER:
            guesses = [
                f": it looks like {x}" for y, x in _SIGNATURES.items() if start.startswith(y)
            ]
            raise CheckpointError(f"{self.path} is not a safetensors file{''.join(guesses)}.")
        if self._size < 8 + length:
            raise CheckpointError(
                f"{self.path} is truncated: it ends within its header, after {self._size} bytes."
            )
        self._file.seek(8)
        return self._file.read(length)

    def _read_record(self, metadata: Mapping[str, str]) -> Any:
        if not metadata.keys() & {"plax.version", "plax.record", "plax.checksum"}:
            return None
        if (version := int(metadata["plax.version"])) > VERSION:
            raise CheckpointError(
                f"{self.path} has format version {version}, and this release of plax reads up to "
                f"version {VERSION}.\nUpgrade plax."
            )
        if checksum(metadata["plax.record"].encode()) != metadata["plax.checksum"]:
            raise CheckpointError(f"{self.path} is corrupt: its header fails its checksum.")
        return json.loads(metadata["plax.record"])

    def _locate(self, header: Mapping[str, Any], base: int) -> dict[str, Tensor]:
        """The tensors that `header` lists, which must exactly fill the file from byte `base` on."""
        tensors, end = {}, base
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            if entry["dtype"] not in _CODES.keys() | _WIDENED.keys():
                raise CheckpointError(
                    f"{name!r} in {self.path} has the dtype {entry['dtype']}, which plax lacks."
                )
            if len(shape := as_counts(entry["shape"])) > MAX_RANK:
                raise CheckpointError(
                    f"{name!r} in {self.path} has {len(shape)} axes, and the most is {MAX_RANK}."
                )
            type = ArrayType(shape, _CODES.get(entry["dtype"], F32))
            tensor = tensors[name] = Tensor(type, end, entry["dtype"])
            if entry["data_offsets"] != [end - base, end - base + tensor.nbytes]:
                raise CheckpointError(
                    f"{self.path} is corrupt: {name!r} is {type}, which does not fit the bytes "
                    f"{entry['data_offsets']} that it is given."
                )
            end += tensor.nbytes
            if end > self._size:
                raise CheckpointError(
                    f"{self.path} is truncated: it has {self._size} bytes, and {name!r} ends "
                    f"at byte {end}."
                )
        if end < self._size:
            raise CheckpointError(
                f"{self.path} is corrupt: {self._size - end} bytes follow its last tensor."
            )
        return tensors

    def read(self, name: str, type: ArrayType, corner: Sequence[int], out: NDArray) -> None:
        """Fill `out` with the block of tensor `name` that starts at the index `corner`.

        The tensor must hold an array of `type`.
        """
        found = self.tensors[name].type if name in self.tensors else "missing"
        if found is not _storage_type(type):
            raise CheckpointError(
                f"{self.path} is corrupt: {name!r} should be {type}, but is {found}."
            )
        # Without its axes of size one, it has room for the axis that a scalar needs.
        axes = [i for i, size in enumerate(type.shape) if size > 1]
        box = out.squeeze(tuple(i for i in range(type.ndim) if i not in axes))[None]
        shape, start = (1, *(type.shape[i] for i in axes)), (0, *(corner[i] for i in axes))
        self._read_box(name, 0, shape, start, box)
        self._last_chunk = None, b""  # as there may be hundreds of files

    def _read_box(self, name: str, at: int, shape: Shape, corner: Shape, out: NDArray) -> None:
        """Fill `out` with a block of the array of `shape` that starts at byte `at` of a tensor.

        About one chunk is in memory at a time: several rows, or by recursion part of a long one.
        """
        row = math.prod(shape[1:]) * out.itemsize
        step = _CHUNK // row
        for i in range(0, len(out), step or 1):
            start = at + (corner[0] + i) * row
            if not step:
                self._read_box(name, start, shape[1:], corner[1:], out[i])
                continue
            part = out[i : i + step]
            rows = self._read_values(name, start, start + len(part) * row).view(out.dtype)
            box = [slice(x, x + size) for x, size in zip(corner[1:], out.shape[1:], strict=True)]
            part[...] = rows.reshape(-1, *shape[1:])[:, *box]

    def _read_values(self, name: str, start: int, stop: int) -> NDArray:
        """A range of the bytes that a tensor has once it is widened."""
        tensor = self.tensors[name]
        if tensor.code not in _WIDENED:
            return np.frombuffer(self._read_bytes(name, start, stop), np.uint8)
        first, last, per_byte = start // F32.itemsize, stop // F32.itemsize, 8 // tensor.bits
        data = self._read_bytes(name, first // per_byte, -(-last // per_byte))
        shifts = np.arange(0, 8, tensor.bits, dtype=np.uint8)  # the low bits come first
        codes = (np.frombuffer(data, np.uint8)[:, None] >> shifts) & (2**tensor.bits - 1)
        values: NDArray = codes.reshape(-1).view(_WIDENED[tensor.code][1]).astype(F32)
        return values[first % per_byte :][: last - first]

    def _read_bytes(self, name: str, start: int, stop: int) -> bytes:
        starts = range(start - start % _CHUNK, stop, _CHUNK)
        return b"".join(self._chunk(name, x)[max(start - x, 0) : stop - x] for x in starts)

    def _chunk(self, name: str, start: int) -> memoryview:
        """The chunk of a tensor that starts at byte `start`, once it has passed its checksum."""
        if self._last_chunk[0] != (name, start):
            tensor = self.tensors[name]
            self._file.seek(tensor.offset + start)
            data = self._file.read(min(_CHUNK, tensor.nbytes - start))
            with parsing(self.path):
                sums = None if self.record is None else self.record["checksums"][name]
                if sums is not None and checksum(data) != sums[start // _CHUNK]:
                    raise CheckpointError(f"{self.path} is corrupt: {name!r} fails its checksum.")
            self._last_chunk = (name, start), data
        return memoryview(self._last_chunk[1])
