"""The equations, with JAX's primitives and parameters, that a jaxpr shows for operations on arrays.

An operation that is not translated here keeps plax's name and parameters.
"""

import functools
from collections.abc import Callable
from typing import Any

from plax import lax
from plax._as_jax.served.jaxpr_view import Step, own_primitive, show_as, translation
from plax._as_jax.served.lax_primitives import (
    CUMULATIVE,
    LAX,
    PLAIN,
    POOLINGS,
    REDUCTIONS,
    SPECIAL,
    WITH_ACCURACY,
    name_p,
)
from plax._as_jax.served.primitives import Builtin
from txpr.lists import at, moving
from txpr.primitives.windows import Windows
from txpr.tape import Op
from txpr.values import Value

_Params = dict[str, Any]
_TIES = {"even": lax.RoundingMethod.TO_NEAREST_EVEN, "away": lax.RoundingMethod.AWAY_FROM_ZERO}


def _renamed(*unset: str, **ours: str) -> Callable[[Op], _Params]:
    """JAX's parameters from plax's, and None for those that are `unset`."""
    return lambda op: {**{x: op.params[own] for x, own in ours.items()}, **dict.fromkeys(unset)}


def _unchanged(op: Op) -> _Params:
    return dict(op.params)


def _arg_extremum(op: Op) -> _Params:
    return {"axes": (op.params["axis"],), "index_dtype": op.params["dtype"]}


def _conversion(op: Op) -> _Params:
    return {"new_dtype": op.params["dtype"], "weak_type": False, "sharding": None}


def _sort(op: Op) -> _Params:
    return {"dimension": op.params["axis"], "is_stable": True, "num_keys": op.params["keys"]}


def _top_k(op: Op) -> _Params:
    params = {"k": op.params["k"], "axis": op.operands[0].ndim - 1}
    return params if op.params["largest"] else {**params, "largest": False}


def _window_axes(op: Op) -> list[Any]:
    return [op.params[name] for name in Windows._fields]


def _gather(op: Op) -> _Params:
    return {
        "dimension_numbers": lax.GatherDimensionNumbers(*_window_axes(op)),
        "slice_sizes": op.params["sizes"],
        "unique_indices": False,
        "indices_are_sorted": False,
        "mode": lax.GatherScatterMode.CLIP,
        "fill_value": None,
    }


def _of_any_product(op: Op) -> _Params:
    precision = lax.Precision[op.params["precision"].upper()]
    return {
        "precision": None if precision is lax.Precision.DEFAULT else (precision, precision),
        "preferred_element_type": op.results[0].dtype,
        "out_sharding": None,
    }


def _dot(op: Op) -> _Params:
    axes = op.params["contracting"], op.params["batch"]
    return {"dimension_numbers": axes, **_of_any_product(op)}


# The operations that are one equation with the same name and operands, and its parameters.
_PARAMS: dict[str, Callable[[Op], _Params]] = {
    **dict.fromkeys((*PLAIN, "stop_gradient"), _renamed()),
    **dict.fromkeys(WITH_ACCURACY, _renamed("accuracy")),
    **dict.fromkeys((*REDUCTIONS, *CUMULATIVE), _unchanged),
    **dict.fromkeys(("reduce_precision", "split", "transpose"), _unchanged),
    "argmax": _arg_extremum,
    "argmin": _arg_extremum,
    "bitcast_convert_type": _renamed(new_dtype="dtype"),
    "broadcast_in_dim": _renamed("sharding", shape="shape", broadcast_dimensions="dims"),
    "concatenate": _renamed(dimension="axis"),
    "conj": lambda op: {"input_dtype": op.operands[0].dtype},
    "convert_element_type": _conversion,
    "dot_general": _dot,
    "dynamic_slice": _renamed(slice_sizes="sizes"),
    "gather": _gather,
    "integer_pow": _renamed(y="exponent"),
    "iota": _renamed("sharding", dtype="dtype", shape="shape", dimension="axis"),
    "mul": _renamed("out_dtype"),
    "pad": _renamed(padding_config="padding"),
    "reduce_sum": _renamed("out_sharding", axes="axes"),
    "reshape": _renamed("dimensions", "sharding", new_sizes="shape"),
    "rev": _renamed(dimensions="axes"),
    "round": lambda op: {"rounding_method": _TIES[op.params["ties"]]},
    "slice": _renamed(start_indices="starts", limit_indices="stops", strides="strides"),
    "sort": _sort,
    "top_k": _top_k,
}
for _name, _params in _PARAMS.items():
    show_as(_name, LAX[_name], _params)
show_as("barrier", LAX["optimization_barrier"], _unchanged)
show_as("name", name_p, _renamed(name="label"))


@translation("select")
def _select(op: Op) -> list[Step]:
    return [Step(LAX["select_n"], at(op.operands, (0, 2, 1)), op.results, {})]


@functools.cache
def _derivative_of(name: str) -> Builtin:
    return Builtin(f"{name}_derivative", own_primitive(name).bind)


@translation(*SPECIAL)
def _special_function(op: Op) -> list[Step]:
    """Its derivatives are the same operation with a parameter `by`, and keep plax's form."""
    if any(op.params["by"]):
        return [Step(_derivative_of(op.name), op.operands, op.results, dict(op.params))]
    return [Step(LAX[SPECIAL[op.name]], op.operands, op.results, {})]


@translation("reduce_window")
def _pooling(op: Op) -> list[Step]:
    if op.params["combiner"] not in POOLINGS:
        return [Step(own_primitive(op.name), op.operands, op.results, dict(op.params))]
    params = {
        **_renamed(window_dimensions="window", window_strides="strides")(op),
        "padding": ((0, 0),) * op.results[0].ndim,
        "base_dilation": (1,) * op.results[0].ndim,
        "window_dilation": op.params["dilation"],
    }
    return [Step(LAX[POOLINGS[op.params["combiner"]]], op.operands, op.results, params)]


@translation("scatter")
def _scatter(op: Op) -> list[Step]:
    name = "scatter" if op.params["update"] == "set" else f"scatter-{op.params['update']}"
    params = {
        "dimension_numbers": lax.ScatterDimensionNumbers(*_window_axes(op)),
        "indices_are_sorted": False,
        "unique_indices": op.params["unique"],
        "mode": lax.GatherScatterMode.FILL_OR_DROP,
        "update_jaxpr": None,
        "update_consts": (),
    }
    return [Step(LAX[name], op.operands, op.results, params)]


@translation("conv")
def _convolution(op: Op) -> list[Step]:
    """plax's convolution has an axis for the groups, which JAX's merges with the features."""
    (x, w), (out,) = op.operands, op.results
    steps: list[Step] = []

    def merged(value: Value) -> Value:
        *leading, groups, features = value.shape
        return Value(value.type.with_shape((*leading, groups * features)))

    def reshape(source: Value, result: Value) -> Value:
        params = {"new_sizes": result.shape, "dimensions": None, "sharding": None}
        steps.append(Step(LAX["reshape"], [source], [result], params))
        return result

    order = tuple(moving(w.ndim, [w.ndim - 3], [w.ndim - 2]))
    moved = Value(w.type.with_shape(at(w.shape, order)))
    steps.append(Step(LAX["transpose"], [w], [moved], {"permutation": order}))
    last = x.ndim - 2
    image, kernel = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    params = {
        **_renamed(window_strides="strides", padding="padding")(op),
        **_renamed(lhs_dilation="x_dilation", rhs_dilation="w_dilation")(op),
        "dimension_numbers": lax.ConvDimensionNumbers(image, kernel, image),
        "feature_group_count": x.shape[-2],
        "batch_group_count": 1,
        **_of_any_product(op),
    }
    operands, result = [reshape(x, merged(x)), reshape(moved, merged(moved))], merged(out)
    steps.append(Step(LAX["conv_general_dilated"], operands, [result], params))
    reshape(result, out)
    return steps


@translation("all_reduce")
def _all_reduce(op: Op) -> list[Step]:
    axes = tuple(name for name, _ in op.params["axes"])
    params = {"axes": axes, "axis_index_groups": op.params["groups"]}
    return [Step(LAX[f"p{op.params['by']}"], op.operands, op.results, params)]
