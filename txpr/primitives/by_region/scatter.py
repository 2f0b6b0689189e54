"""Writing windows, and combining them with what is there."""

from txpr.builder import bind, bind_all, build, current
from txpr.compose import all_batched, iota, reshape, select, transpose
from txpr.cost import total_flops
from txpr.lists import split_list
from txpr.primitive import PRIMITIVES, Types, Values, primitive
from txpr.primitives.by_region.model import Modelled, check_alike, check_region, scalars
from txpr.primitives.scatter import Targets
from txpr.primitives.sliding import (
    on_elements,
)
from txpr.primitives.windows import Windows
from txpr.tape import Op, Tape
from txpr.types import Axes, Flags, counter_dtype
from txpr.values import Value


@primitive("scatter_by")
class ScatterBy(Modelled):
    """The operands are arrays, the indices, and updates for each array. Otherwise as `scatter`."""

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        unique: bool = False,
        window_dims: Axes = (),
        collapsed: Axes = (),
        index_map: Axes = (),
        operand_batch: Axes = (),
        index_batch: Axes = (),
    ) -> Types:
        arrays, indices, updates = split_list(types, len(types) // 2, 1)
        for group in (arrays, updates):
            check_alike(self.name, group)
        check_region(self.name, regions[0], scalars([*arrays, *updates]), scalars(updates))
        check_region(self.name, regions[0], scalars(arrays) * 2, scalars(arrays))
        axes = Windows(window_dims, collapsed, index_map, operand_batch, index_batch)._asdict()
        first = [arrays[0], *indices, updates[0]]
        PRIMITIVES["scatter"].infer_types(first, (), update="set", **axes)
        return arrays

    def model(self, region: Tape, *operands: Value, unique: bool, **axes: Axes) -> Values:
        arrays, (indices,), updates = split_list(operands, len(operands) // 2, 1)
        targets = Targets(arrays[0].type, indices, updates[0].type, Windows(**axes), unique)
        if unique:
            combined = on_elements(region, (), [*map(targets.read, arrays), *updates])
            return [targets.write("set", *pair) for pair in zip(arrays, combined, strict=True)]
        return _one_at_a_time(region, targets, arrays, updates)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        count, params = len(op.results), dict(op.params)
        wanted = [has or position == count for position, has in enumerate(batched)]
        params.update(Windows.of(op).with_batch(True, batched[count])._asdict())
        operands = all_batched(operands, tuple(wanted), size)
        return bind_all(self.name, operands, op.regions, **params), (True,) * count

    def count_flops(self, op: Op) -> int:
        return op.operands[-1].type.size * total_flops(op.body)


def _one_at_a_time(region: Tape, targets: Targets, arrays: Values, updates: Values) -> Values:
    """A loop over the elements of the updates, window after window."""
    size, length, windows = targets.operand.size, targets.updates.size, targets.windows
    numbers = reshape(iota((size,), 0, counter_dtype(size)), targets.operand.shape)
    order = (*windows.index_dims(targets.updates.ndim), *windows.window_dims)
    rows = [
        reshape(transpose(x, order), [length])
        for x in (targets.read(numbers), targets.kept(), *updates)
    ]
    flat = [reshape(x, [size]) for x in arrays]

    def step(*values: Value) -> Values:
        held, (position, is_kept), given = split_list(values, len(flat), 2)
        old = [reshape(bind("dynamic_slice", x, position, sizes=(1,)), ()) for x in held]
        new = current().replay(region, [*old, *given])
        return [
            bind("dynamic_update_slice", x, reshape(select(is_kept, after, before), [1]), position)
            for x, after, before in zip(held, new, old, strict=True)
        ]

    types = [*(x.type for x in flat), *scalars([x.type for x in rows])]
    body = build("update", types, step, current().source)
    results = bind_all("scan", [*flat, *rows], (body,), length=length, shared=0, carried=len(flat))
    return [reshape(x, targets.operand.shape) for x in results]
