"""The keywords that say where a result is to go: `device`, `out_sharding` and `out`."""

from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._core.array import Array, with_weakness
from plax._core.named_axes import made_varying, varying_of
from plax._core.trace import current_trace
from plax._sharding.constraints import as_place, put, sharded_like
from plax.errors import ArgumentError
from txpr.mesh import block_type


def placed(x: Array, name: str, device: Any = None, out_sharding: Any = None) -> Array:
    """`x` where the keywords say. Inside a transform, its arguments decide on the device."""
    where = device if out_sharding is None else out_sharding
    if where is None or where is x._device:
        return x
    place, trace = as_place(where, name, x), current_trace()
    if isinstance(place, Device) and trace is not None:
        return x
    if x._buffer is None and trace is None and x._trace is None:  # it is sent when first needed
        if isinstance(place, NamedSharding):
            block_type(name, x.type, place.dims, place.mesh.shape_tuple)
        return Array(x.type, x.weak_type, x._data, None, place)
    return put(x, place, name)


def placed_like(x: Array, name: str, model: Any, device: Any, out_sharding: Any) -> Array:
    """`x` where the keywords say, or else where `model` is. In a `shard_map`, it varies alike."""
    if options.axes and type(model) is Array:
        x = made_varying(x, varying_of(model))
    is_under_jit = type(model) is Array and getattr(model._trace, "transform", "") == "jit"
    if is_under_jit and x.shape == model.shape and device is out_sharding is None:
        return with_weakness(sharded_like([x], [model])[0], x.weak_type)
    return placed(x, name, device or _place_like(model, x), out_sharding)


def _place_like(model: Any, x: Array) -> Any:
    place = model._device if type(model) is Array else getattr(model, "sharding", None)
    return place.mesh if isinstance(place, NamedSharding) and x.shape != model.shape else place


def refuse_out(name: str, out: None) -> None:
    """NumPy's own functions pass `out=None` to the methods of the same name."""
    if out is not None:
        raise ArgumentError(f"{name}: cannot write into an array given as out=.\nUse the result.")
