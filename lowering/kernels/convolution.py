"""The plan of a convolution, which native/convolution.cc runs.

A layer relates images `x`, images `y` and weights. A `conv` computes either `y` or, with the batch
and the channels exchanged, the gradient of the weights. Every `conv` can be read in both ways.

If `x` is dilated, outputs that are a *period* apart meet its pixels with the same few taps. Each
such *phase* is a plain convolution, so nothing is multiplied by the zeros in between.

Vectors run along the outputs of a group, or in a depthwise layer across the groups. Groups of two
or four channels are run in that way too. So is a layer with *few outputs*: over its inputs for each
output, whose lanes are then added.

The weights are cut into *pieces* that stay in the cache: a *chunk* of the input channels by a
*strip* of the output channels. The pixels are cut into *blocks*, and a task takes a *slab* of them.
"""

import itertools
import math
from typing import NamedTuple

from lowering.kernels.images import RANK, as_images, block_within
from lowering.kernels.plan import Plan, UnplannableError, planner
from lowering.kernels.rounding import VECTOR, divide_up
from lowering.kernels.views import FLOATS, Factor, View, size_of, written
from txpr.tape import Op
from txpr.types import F32, Shape

# A plan lists each tap and each phase.
_MAX_LISTED = 2**12
# In float32s: a piece of the weights, a block's inputs, and the most that either may ever have.
_PIECE, _BLOCK, _MAX_SCRATCH = 2**16, 2**15, 2**19
# In float32s: all slabs' shares of a gradient.
_MAX_SHARES = 2**19
# The columns of the widest product of any variant.
_PANEL = 64
# A task that cannot keep its piece for the next must copy it, which so many pixels make up for.
_SLAB_PIXELS = 2**10
# A smaller task takes less time than waking a thread for it.
_TASK_PRODUCTS = 2**21
_MAX_TASKS = 64


class _Sweep(NamedTuple):
    """How the outputs pass over the inputs along one axis.

    Output `period * i + phase` has a term for each `(tap, offset)` of `phases[phase]`, which reads
    the input `origin + spacing * (step * i + offset)`. No offset is as large as `reach`.
    """

    period: int
    step: int
    origin: int
    spacing: int
    reach: int
    phases: list[list[tuple[int, int]]]


def _sweep(outputs: int, taps: int, stride: int, before: int, apart: int, gap: int) -> _Sweep:
    """For inputs that are `apart`, and taps `gap` apart."""
    common = math.gcd(stride, apart)
    period, step = apart // common, stride // common
    if period > _MAX_LISTED or taps > _MAX_LISTED:
        raise UnplannableError
    phases = [
        [
            (tap, place // apart)
            for tap in range(taps)
            if (place := phase * stride + tap * gap - before) % apart == 0
        ]
        for phase in range(min(period, outputs))
    ]
    places = [place for phase in phases for _, place in phase] or [0]
    origin = min(places)
    spacing = math.gcd(step, *(place - origin for place in places))
    phases = [[(tap, (place - origin) // spacing) for tap, place in phase] for phase in phases]
    reach = (max(places) - origin) // spacing + 1
    return _Sweep(period, step // spacing, origin, spacing, reach, phases)


class _Layer(NamedTuple):
    """`x` and `y` are `[batch, *space, group, channel]`, `weights` `[*window, group, in, out]`."""

    x: View
    y: View
    weights: View
    strides: Shape
    dilation: Shape
    is_gradient: bool


def _layer(conv: Op, x: View, w: View, result: View) -> _Layer:
    strides, dilation, last = conv.params["strides"], conv.params["w_dilation"], len(x.axes) - 1
    if not _is_gradient(conv, x):
        return _Layer(x, result, w, strides, dilation, False)

    def ordered(view: View, *order: int) -> View:
        return view._replace(axes=tuple(view.axes[i] for i in order))

    x = ordered(x, last, *range(1, last), 0)
    y = ordered(w, last - 1, *range(last - 1), last)
    return _Layer(x, y, ordered(result, *range(1, last), 0, last), dilation, strides, True)


def _is_gradient(conv: Op, x: View) -> bool:
    """Whether `conv`, whose first operand is `x`, is better read as the gradient of weights."""
    w, result = conv.operands[1], conv.results[0]
    window, space = math.prod(w.shape[:-3]), math.prod(result.shape[1:-2])
    groups, inputs = w.shape[-3:-1]
    if groups > 1 and (inputs == 1) != (result.shape[0] == 1) and x.axes[-2][-1].stride == 1:
        return inputs > 1  # a depthwise layer has one input in each group
    if window > 16 * space or space > 16 * window:
        return window > space
    # The channels are what lies together in memory.
    for axis, is_batch in ((x.axes[-1], False), (x.axes[0], True)):
        if axis and axis[-1].stride == 1:
            return is_batch
    return window > space


def _even_share(total: int, most: int, unit: int) -> int:
    """The size of the fewest parts of `total`, in whole `unit`s, that have no more than `most`."""
    parts = math.ceil(total / max(most // unit * unit, unit))
    return min(unit * math.ceil(total / (parts * unit)), total)


class _Work(NamedTuple):
    """The sizes that decide how a layer is cut. A depthwise one counts as one group."""

    is_gradient: bool
    is_depthwise: bool
    is_winograd: bool
    has_few_outputs: bool
    groups: int
    inputs: int
    outputs: int
    taps: int
    grid: Shape
    sweeps: list[_Sweep]

    def piece(self) -> tuple[int, int]:
        """The channels of a chunk and of a strip."""
        taps = 16 if self.is_winograd else self.taps
        if self.has_few_outputs:
            return 1, self.outputs
        if self.is_depthwise and self.inputs > 1:
            return self.inputs, _even_share(self.outputs, _PANEL // 2, VECTOR)
        widest = min(max(_PIECE // (taps * self.inputs), _PANEL), 4 * _PANEL)
        strip = _even_share(self.outputs, widest, VECTOR)
        span = math.prod(x.reach for x in self.sweeps)  # which dilation can make large
        deepest = min(_PIECE // (taps * max(strip, VECTOR)), _MAX_SCRATCH // (4 * span))
        return _even_share(self.inputs, deepest, VECTOR), strip

    def block(self, chunk: int, strip: int) -> Shape:
        channels, columns = chunk * (strip if self.is_depthwise else 1), max(strip, VECTOR)
        pixels = min(_BLOCK // columns, 512)
        if self.is_winograd:  # whose transforms take four times the room, and sum over the tiles
            pixels = min(_BLOCK // (chunk + columns) // (1 if self.is_gradient else 2), 512)

        def copied(block: Shape) -> int:
            sides = ((n - 1) * x.step + x.reach for n, x in zip(block, self.sweeps, strict=True))
            return math.prod(sides) * channels

        # A window that is wide for its few taps would have most of its block copied in vain.
        room = min(max(_BLOCK, 4 * copied((1,) * RANK)), _MAX_SCRATCH)
        block = block_within(
            self.grid,
            lambda block: math.prod(block) <= pixels and copied(block) <= room,
            (1, 1, 2, 2) if self.is_winograd else (1,) * RANK,
        )
        if max(copied(block), self.taps * chunk * columns) > _MAX_SCRATCH:
            raise UnplannableError
        return block

    def slabs(self, block: Shape, chunk: int, pieces: int, piece_size: int) -> int:
        """A power of two, where there are so many blocks. Each has a task for each of `pieces`."""
        pixels = math.prod(self.grid)
        weights = self.taps * self.groups * self.inputs * max(self.outputs, VECTOR)
        products = pixels * weights * (8 if self.is_depthwise else 1)  # which wait for memory
        most = pixels // _SLAB_PIXELS if self.is_gradient or self.inputs > chunk else _MAX_TASKS
        if self.is_gradient:
            most = min(most, _MAX_SHARES // (pieces * piece_size))
        tasks = min(products // _TASK_PRODUCTS, _MAX_TASKS)
        least = 2 if pieces < 8 and pieces % 2 and tasks > 1 else 1
        count = 2 ** (max(min(most, tasks // pieces), least).bit_length() - 1)
        return min(
            count, math.prod(divide_up(n, size) for n, size in zip(self.grid, block, strict=True))
        )


def _add_taps(plan: Plan, sweeps: list[_Sweep], window: Shape) -> None:
    """The phases, and then their taps in that order. The taps that meet no input come last."""
    if max(math.prod(window), math.prod(len(x.phases) for x in sweeps)) > _MAX_LISTED:
        raise UnplannableError
    numbers = {tap: i for i, tap in enumerate(itertools.product(*map(range, window)))}
    phases: list[Shape] = []
    taps: list[Shape] = []
    for phase in itertools.product(*(enumerate(x.phases) for x in sweeps)):
        start, by_axis = zip(*phase, strict=True)
        phases.append((*start, len(taps), math.prod(map(len, by_axis))))
        for pairs in itertools.product(*by_axis):
            tap, offset = zip(*pairs, strict=True)
            taps.append((numbers.pop(tap), *offset))
    plan.add_list(phases)
    plan.add_list([*taps, *((number, *[0] * RANK) for number in numbers.values())])


def _read_body(plan: Plan) -> tuple[Op, _Layer]:
    """The body must be a `conv` of two views, whose result is at most reshaped and transposed."""
    after: list[Op] = []
    op = plan.producers[plan.body.outputs[0]] if len(plan.body.outputs) == 1 else None
    while op is not None and op.name in ("reshape", "transpose"):
        after.insert(0, op)
        op = plan.producers.get(op.operands[0])
    if op is None or op.name != "conv" or plan.body.has_effects:
        raise UnplannableError
    (x, w), (y,) = op.operands, op.results
    is_empty = 0 in (x.type.size, w.type.size, y.type.size)
    if is_empty or x.dtype not in FLOATS or y.dtype != F32:
        raise UnplannableError
    if (result := written(y, after)) is None:
        raise UnplannableError
    return op, _layer(op, plan.views[x], plan.views[w], result)


def _repeated(view: View, count: int) -> View:
    """`view`, with a last axis along which each element stands so many times."""
    return view._replace(axes=(*view.axes, (Factor(count, 0),) if count > 1 else ()))


def _has_few_outputs(taps: float, inputs: int, outputs: int) -> bool:
    """Whether vectors along the inputs are faster, by the instructions for each pixel."""
    along_inputs = outputs * (2 * (taps + 3) * math.ceil(inputs / VECTOR) + VECTOR)
    return inputs <= 8 * _PANEL and along_inputs < taps * inputs * math.ceil(outputs / VECTOR)


def _has_enough_tiles(grid: Shape) -> bool:
    """Whether tiles of 2 x 2 pay for transforming the weights, and for overhanging odd sides."""
    return math.prod(grid) >= 128 and math.prod(2 * math.ceil(n / 2) / n for n in grid[2:]) < 1.5


@planner
def convolution(plan: Plan) -> None:
    conv, layer = _read_body(plan)
    x, y, rank = as_images(layer.x, 2), as_images(layer.y, 2), len(layer.strides)
    *window, groups, inputs, outputs = map(size_of, layer.weights.axes)
    batch, *space = map(size_of, layer.y.axes[:-2])
    unit = [1] * (RANK - 1 - rank)
    befores = (before for before, _ in conv.params["padding"])
    by_axis = (space, window, layer.strides, befores, conv.params["x_dilation"], layer.dilation)
    sweeps = [_sweep(1, 1, 1, 0, 1, 1)] * (RANK - rank) + list(map(_sweep, *by_axis))
    grid = tuple(
        divide_up(n, x.period) for n, x in zip((batch, *unit, *space), sweeps, strict=True)
    )
    window = [1, *unit, *window]

    taps_each = math.prod(window) / math.prod(x.period for x in sweeps)
    has_few_outputs = groups == 1 and _has_few_outputs(taps_each, inputs, outputs)
    has_narrow_groups = inputs == outputs and inputs in (2, 4) and groups * inputs >= VECTOR
    is_depthwise = has_few_outputs or (groups > 1 and inputs == 1) or has_narrow_groups
    if has_few_outputs:
        if layer.is_gradient:
            y = as_images(_repeated(layer.y, inputs), 3)
        weights = layer.weights.grouped(range(rank), (rank + 2,), (rank + 1,))
        groups, inputs, outputs = outputs, 1, inputs
    elif is_depthwise:
        x = x if has_narrow_groups else as_images(_repeated(layer.x, outputs), 3)
        weights = layer.weights.grouped(range(rank), (rank + 1,), (rank, rank + 2))
        groups, outputs = 1, groups * outputs
    else:
        weights = layer.weights.grouped(range(rank), (rank, rank + 1), (rank + 2,))
    is_winograd = (
        window == [1, 1, 3, 3]
        and {*layer.strides, *layer.dilation, *conv.params["x_dilation"]} == {1}
        and conv.params.get("precision", "default") == "default"
        and min(inputs, outputs) >= VECTOR
        and _has_enough_tiles(grid)
    )

    kind = layer.is_gradient, is_depthwise, is_winograd, has_few_outputs
    channels = groups, inputs, outputs
    work = _Work(*kind, *channels, math.prod(window), grid, sweeps)
    chunk, strip = work.piece()
    block = work.block(chunk, strip)
    pieces = (
        groups * divide_up(outputs, strip) * (divide_up(inputs, chunk) if layer.is_gradient else 1)
    )
    piece_size = work.taps * chunk * _padded(strip)
    slabs = work.slabs(block, chunk, pieces, piece_size)
    if layer.is_gradient and slabs > 1:
        plan.workspace_bytes = 4 * pieces * slabs * piece_size

    plan.add(*map(int, kind), *channels)
    for field in zip(*(x[:-1] for x in sweeps), strict=True):
        plan.add(*field)
    plan.add(chunk, strip, slabs, piece_size, *block)
    _add_taps(plan, sweeps, tuple(window))
    plan.add_operand(x)
    (plan.add_operand if layer.is_gradient else plan.add_result)(y)
    (plan.add_result if layer.is_gradient else plan.add_operand)(weights)


def _padded(strip: int) -> int:
    """The most columns that a strip takes in any variant, whose panels all have one width."""
    return VECTOR * math.ceil(strip / VECTOR) if strip <= 32 else _PANEL * math.ceil(strip / _PANEL)
