"""Copying an array from devices to devices, in any two placements, without the host.

Each device of the source cuts out the pieces that are wanted of its block. They are sent, and each
device of the target joins those that it has got. A block that is wanted whole needs no program.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from lowering.pipeline import lower
from lowering.runtime import buffers
from lowering.runtime.buffers import Buffer
from lowering.runtime.client import Device
from lowering.runtime.compile.executable import Executable, compile_text
from lowering.runtime.sharding import Placement, as_sharding
from txpr.builder import bind, build
from txpr.compose import broadcast, concatenate
from txpr.types import ArrayType, DType, Shape, storage_dtype
from txpr.values import Literal, Value

# A part of an array: its positions along each axis.
_Box: TypeAlias = tuple[range, ...]


class _Piece(NamedTuple):
    """A part of the array, on a device of the source."""

    device: Device
    box: _Box


def copied(buffer: Buffer, type: ArrayType, source: Placement, target: Placement) -> Buffer | None:
    """A copy at `target` of a buffer at `source`.

    None if this process does not hold all that is wanted, or XLA has no way between the devices.
    """
    if (wanted := _pieces(type.shape, source, target)) is None:
        return None
    dtype, held = storage_dtype(type.dtype), _boxes(type.shape, source)
    ready: dict[_Piece, Buffer] = {}
    distinct = dict.fromkeys(itertools.chain.from_iterable(wanted.values()))
    for (device, whole), block in zip(held.items(), buffers.blocks_of(buffer, source), strict=True):
        ready[_Piece(device, whole)] = block
        if cuts := tuple(x.box for x in distinct if x.device is device and x.box != whole):
            parts = _cutter(dtype, whole, cuts, device).run([block])
            ready.update(zip([_Piece(device, box) for box in cuts], parts, strict=True))
    blocks = []
    for device, pieces in wanted.items():
        parts = [buffers.copy(ready[x], _type_of(x.box, dtype), device) for x in pieces]
        if len(parts) > 1:
            parts = _joiner(dtype, tuple(x.box for x in pieces), device).run(parts)
        blocks += parts
    return buffers.of_blocks(blocks, type, target)


def filled(literal: Literal, placement: Placement) -> Buffer | None:
    """A buffer that holds `literal`, and is made where it lies.

    None if this process has no device there.
    """
    number, shape, dtype = literal.scalar, literal.shape, storage_dtype(literal.dtype)
    blocks = [
        _filler(dtype, tuple(map(len, box)), device).run([buffers.put(number, device)])[0]
        for device, box in _boxes(shape, placement).items()
    ]
    return buffers.of_blocks(blocks, ArrayType(shape, dtype), placement) if blocks else None


def _type_of(box: _Box, dtype: DType) -> ArrayType:
    return ArrayType(tuple(map(len, box)), dtype)


def _boxes(shape: Shape, placement: Placement) -> dict[Device, _Box]:
    """What each device of this process holds."""
    indices = as_sharding(placement).addressable_devices_indices_map(shape)
    return {
        device: tuple(range(size)[span] for size, span in zip(shape, index, strict=True))
        for device, index in indices.items()
    }


def _overlap(a: _Box, b: _Box) -> _Box:
    return tuple(
        range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)
    )


def _size(box: _Box) -> int:
    return math.prod(map(len, box))


@functools.lru_cache(maxsize=1024)
def _pieces(
    shape: Shape, source: Placement, target: Placement
) -> dict[Device, list[_Piece]] | None:
    """The pieces of which each device of `target` makes its block, in row-major order."""
    held, needed = _boxes(shape, source), _boxes(shape, target)
    if 0 in shape or not needed or len({x.handle.client for x in (*held, *needed)}) > 1:
        return None
    holders = {box: device for device, box in held.items()}
    in_order = sorted(holders, key=lambda box: [span.start for span in box])
    wanted = {}
    for device, box in needed.items():
        pieces = [
            _Piece(device if held.get(device) == block else holders[block], common)
            for block in in_order
            if _size(common := _overlap(block, box))
        ]
        if sum(_size(x.box) for x in pieces) < _size(box):
            return None
        wanted[device] = pieces
    return wanted


@functools.lru_cache(maxsize=256)
def _cutter(dtype: DType, whole: _Box, cuts: tuple[_Box, ...], device: Device) -> Executable:
    """The program that gives the parts `cuts` of the block `whole`."""

    def cut(block: Value, box: _Box) -> Value:
        starts = tuple(x.start - origin.start for x, origin in zip(box, whole, strict=True))
        stops = tuple(start + len(x) for start, x in zip(starts, box, strict=True))
        return bind("slice", block, starts=starts, stops=stops, strides=(1,) * len(box))

    return _compiled(lambda block: [cut(block, box) for box in cuts], [whole], dtype, device)


@functools.lru_cache(maxsize=256)
def _joiner(dtype: DType, boxes: tuple[_Box, ...], device: Device) -> Executable:
    """The program that joins a grid of parts, which it takes in row-major order."""

    def joined(parts: Sequence[tuple[_Box, Value]], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0][1]
        rows = itertools.groupby(parts, lambda part: part[0][axis])
        return concatenate([joined(list(row), axis + 1) for _, row in rows], axis)

    return _compiled(lambda *x: [joined([*zip(boxes, x, strict=True)], 0)], boxes, dtype, device)


@functools.lru_cache(maxsize=256)
def _filler(dtype: DType, shape: Shape, device: Device) -> Executable:
    return _compiled(lambda number: [broadcast(number, shape, ())], [()], dtype, device)


def _compiled(
    function: Callable[..., Iterable[Value]], boxes: Sequence[_Box], dtype: DType, device: Device
) -> Executable:
    tape = build("transfer", [_type_of(box, dtype) for box in boxes], function)
    module = lower(tape, device.backend, tuned=False)
    return compile_text(module.text, (), module.output_types, device, len(boxes))
