"""The padding rule of calls of Python, which is shown only the real elements."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from txpr.axes import ArrayAxes, PaddedValues, capacities
from txpr.builder import bind_all
from txpr.compose import concatenate, reshape
from txpr.host import HostObject
from txpr.lists import split_list
from txpr.padding import cropped, extended
from txpr.primitive import Primitive, Types, Values
from txpr.tape import Op
from txpr.types import NDArray

# The tapes of two sizes are equal only if their callbacks have the same names.
_same_calls: weakref.WeakValueDictionary[Hashable, HostObject] = weakref.WeakValueDictionary()


def call_unpadded(op: Op, operands: PaddedValues, results: ArrayAxes) -> Values | None:
    """Record a callback that crops the operands, runs the NumPy rule of `op`, and pads again."""
    axes = [axis for own in (*(x.axes for x in operands), *results) for axis in own]
    if not any(axis.varies for axis in axes):
        return None
    lengths = concatenate([reshape(axis.length, [1]) for axis in axes], 0)
    params = {name: x for name, x in op.params.items() if name != "shapes"}
    key = op.primitive, *params.items()
    function = _same_calls.setdefault(key, _cropping(op.primitive, params))
    values = [lengths, *(x.value for x in operands)]
    if "shapes" not in op.params:
        return bind_all("debug_callback", values, function=function)
    shapes = tuple(map(capacities, results))
    return bind_all(op.name, values, **params | {"function": function, "shapes": shapes})


def _cropping(primitive: Primitive, params: dict[str, Any]) -> HostObject:
    def call(types: Types, lengths: NDArray, *arrays: NDArray) -> Sequence[NDArray]:
        ranks = [x.ndim for x in arrays] + [type.ndim for type in types]
        shapes = split_list(lengths.tolist(), *ranks)
        declared = {"shapes": tuple(shapes[len(arrays) : -1])} if "dtypes" in params else {}
        results = primitive.evaluate(list(map(cropped, arrays, shapes)), (), **params, **declared)
        return [extended(y, type.shape) for y, type in zip(results, types, strict=True)]

    return HostObject(params.get("function", primitive.name).partition("#")[0], call)
