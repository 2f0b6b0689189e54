"""The padding rule of calls of Python, which is shown only the real elements.

Each trace may have its own function or message, such as a closure or a text that states a size. So
the padded tape names none: an input gives the handle of the one to call.
"""

from collections.abc import Sequence

from txpr.axes import ArrayAxes, PaddedValues, Padder, capacities
from txpr.builder import bind_all
from txpr.host import HostObject, held
from txpr.padding import cropped, extended
from txpr.primitive import Types, Values
from txpr.tape import Op
from txpr.types import NDArray


def call_unpadded(op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
    """Record a callback that crops the operands, runs the NumPy rule of `op`, and pads again."""
    # Not through `op`, which would keep its constants alive.
    primitive, params, shapes = op.primitive, op.params, [x.shape for x in op.operands]

    def call(arrays: Sequence[NDArray]) -> Sequence[NDArray]:
        return primitive.evaluate(list(map(cropped, arrays, shapes)), (), **params)

    values = [padder.handle(call), *(x.value for x in operands)]
    if "shapes" not in params:
        return bind_all("debug_callback", values, function=_BY_HANDLE)
    changes = {"function": _BY_HANDLE, "shapes": tuple(map(capacities, results))}
    return bind_all(op.name, values, **{**params, **changes})


def _call_by_handle(types: Types, handle: NDArray, *arrays: NDArray) -> Sequence[NDArray]:
    results = held(int(handle))(arrays)
    return [extended(y, type.shape) for y, type in zip(results, types, strict=True)]


_BY_HANDLE = HostObject("unpadded", _call_by_handle)
