"""Operands and results that are batches of images, as `Images` in native/images.h reads them."""

import math
from collections.abc import Callable, Sequence

from lowering.kernels.plan import UnplannableError
from lowering.kernels.views import Factor, View, merged
from txpr.types import Shape

# A batch and three axes of space. Images with fewer get axes of size 1 after the batch.
RANK = 4


def as_images(view: View, channel_axes: int) -> View:
    """`view`, whose axes are a batch, those of space and `channel_axes` more, as `Images`."""
    count = len(view.axes) - channel_axes
    if count > RANK or any(len(axis) > 1 for axis in view.axes[:count]):
        raise UnplannableError
    batch, *space = (axis[0] if axis else Factor(1, 0) for axis in view.axes[:count])
    *outer, row = batch, *[Factor(1, 0)] * (RANK - count), *space
    return view._replace(axes=(tuple(outer), (row,), merged(view.axes[count:])))


def block_within(grid: Shape, fits: Callable[[Shape], bool], units: Sequence[int]) -> Shape:
    """A box that `fits`, or else the least: `grid`, halved down to multiples of `units`."""
    block = [unit * math.ceil(size / unit) for size, unit in zip(grid, units, strict=True)]
    # Images have no pixels in common, and a row lies together in memory.
    urges = (math.inf, 1, 1, 1 / 4)
    while not fits(tuple(block)):
        long = [axis for axis in range(RANK) if block[axis] > units[axis]]
        if not long:
            break
        axis = max(long, key=lambda axis: urges[axis] * block[axis])
        block[axis] = units[axis] * math.ceil(block[axis] / (2 * units[axis]))
    return tuple(block)
