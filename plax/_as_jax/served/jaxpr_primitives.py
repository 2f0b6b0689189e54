"""JAX's primitives on arrays, `lax.*_p`: how each is bound, and which operations it shows.

An operation that is not translated here keeps plax's name and parameters.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from plax import lax
from plax._as_jax.placeholders import serve_placeholders
from plax._as_jax.registry import serve_as
from plax._as_jax.served.jaxpr_view import (
    TRANSLATIONS,
    Builtin,
    Step,
    broadcast_in_dim_p,
    own_primitive,
)
from plax._core.array import Array, from_literal, with_weakness
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.named_axes import look_up, pairs
from plax._core.promotion import converted
from plax._transforms.autodiff.checkpoint import checkpoint_name
from plax.lax._operands import of_one_dtype, of_one_shape
from txpr.lists import at, moving
from txpr.primitives.reduce_window import reduction_of
from txpr.primitives.windows import Windows
from txpr.tape import Op
from txpr.values import Value

EXTEND = "jax.extend.core.primitives"
_Params = Callable[[Op], dict[str, Any]]


def served(primitive: Builtin, name: str = "") -> Builtin:
    """Offer `primitive` in `jax.lax` and among the primitives of `jax.extend`."""
    name = name or primitive.name.replace("-", "_")
    serve_as(primitive, f"jax.lax.{name}_p", f"{EXTEND}.{name}_p")
    return primitive


def shows(name: str, primitive: Builtin, params: _Params = lambda op: dict(op.params)) -> None:
    """Show each operation `name` as one equation of `primitive`, with the same operands."""
    TRANSLATIONS[name] = lambda op: [Step(primitive, op.operands, op.results, params(op))]


def _renamed(*unset: str, **ours: str) -> _Params:
    """JAX's parameters from plax's, and None for those that are `unset`."""
    return lambda op: {**{x: op.params[own] for x, own in ours.items()}, **dict.fromkeys(unset)}


def _define(
    name: str,
    function: Callable[..., Any],
    params: _Params = lambda op: dict(op.params),
    ours: str = "",
    multiple_results: bool = False,
) -> Builtin:
    primitive = served(Builtin(name, function, multiple_results))
    shows(ours or name, primitive, params)
    return primitive


def _lax(name: str) -> Callable[..., Any]:
    """A function of `lax`, which is not loaded until it is called."""
    return lambda *operands, **params: getattr(lax, name)(*operands, **params)


# Elementwise.


def _elementwise(
    name: str, *operands: Any, accuracy: Any = None, out_dtype: Any = None, input_dtype: Any = None
) -> Array:
    if out_dtype is not None:
        operands = tuple(converted(x, out_dtype, name) for x in operands)
    return apply(name, *of_one_shape(name, of_one_dtype(name, operands)))


def _define_elementwise(names: str, params: _Params) -> None:
    for name in names.split():
        _define(name, functools.partial(_elementwise, name), params).takes_scalars = True


_define_elementwise(
    "abs acos acosh add and asin asinh atan atan2 atanh ceil clamp clz complex cosh div eq erf "
    "erf_inv erfc floor ge gt imag is_finite le lt max min ne neg nextafter not or "
    "population_count real rem shift_left shift_right_arithmetic shift_right_logical sign sinh "
    "sub xor pow",
    _renamed(),
)
serve_as(
    _define("stop_gradient", lax.stop_gradient, _renamed()), "jax._src.ad_util.stop_gradient_p"
)
_define_elementwise(
    "cbrt cos exp exp2 expm1 log log1p logistic rsqrt sin sqrt tan tanh", _renamed("accuracy")
)
_define_elementwise("mul", _renamed("out_dtype"))
_define_elementwise("conj", lambda op: {"input_dtype": op.operands[0].dtype})


def _define_special(name: str, jax_name: str = "") -> None:
    """Its derivatives are the same operation with a parameter `by`, and keep plax's form."""
    function = served(Builtin(jax_name or name, _lax(name), takes_scalars=True))

    def steps(op: Op) -> list[Step]:
        if not any(op.params["by"]):
            return [Step(function, op.operands, op.results, {})]
        return [Step(derivative, op.operands, op.results, dict(op.params))]

    derivative = Builtin(f"{name}_derivative", lambda *xs, by: own_primitive(name).bind(*xs, by=by))
    TRANSLATIONS[name] = steps


for _name in ("bessel_i0e", "bessel_i1e", "digamma", "igamma", "igammac", "lgamma", "polygamma"):
    _define_special(_name)
_define_special("zeta")
_define_special("betainc", "regularized_incomplete_beta")

served(Builtin("square", lax.square))
_integer_pow = served(Builtin("integer_pow", lax.integer_pow))
shows("integer_pow", _integer_pow, _renamed(y="exponent"))
_define("reduce_precision", lax.reduce_precision)
_TIES = {"even": lax.RoundingMethod.TO_NEAREST_EVEN, "away": lax.RoundingMethod.AWAY_FROM_ZERO}
_define("round", lax.round, lambda op: {"rounding_method": _TIES[op.params["ties"]]})

_select_n = served(Builtin("select_n", lax.select_n))
TRANSLATIONS["select"] = lambda op: [Step(_select_n, at(op.operands, (0, 2, 1)), op.results, {})]


def _convert(x: Any, *, new_dtype: Any, weak_type: bool = False, sharding: None = None) -> Array:
    return with_weakness(lax.convert_element_type(x, new_dtype), weak_type)


_define(
    "convert_element_type",
    _convert,
    lambda op: {"new_dtype": op.params["dtype"], "weak_type": False, "sharding": None},
)
_define(
    "bitcast_convert_type",
    lambda x, *, new_dtype: apply("bitcast_convert_type", as_array(x, "bitcast"), dtype=new_dtype),
    _renamed(new_dtype="dtype"),
)
_define(
    "optimization_barrier",
    lambda *operands: lax.optimization_barrier(operands),
    ours="barrier",
    multiple_results=True,
)
_name_p = Builtin("name", checkpoint_name)
serve_as(_name_p, f"{EXTEND}.name_p")
shows("name", _name_p, _renamed(name="label"))

# Shapes.

shows(
    "broadcast_in_dim",
    served(broadcast_in_dim_p),
    _renamed("sharding", shape="shape", broadcast_dimensions="dims"),
)
_reshape = _define(
    "reshape",
    lambda x, *, new_sizes, dimensions=None, sharding=None: lax.reshape(x, new_sizes, dimensions),
    _renamed("dimensions", "sharding", new_sizes="shape"),
)
_transpose = _define("transpose", lax.transpose)
_define("rev", lax.rev, _renamed(dimensions="axes"))
_define(
    "iota",
    lambda *, dtype, shape, dimension, sharding=None: lax.broadcasted_iota(dtype, shape, dimension),
    _renamed("sharding", dtype="dtype", shape="shape", dimension="axis"),
)
_define(
    "slice", lax.slice, _renamed(start_indices="starts", limit_indices="stops", strides="strides")
)
_define("pad", lax.pad, _renamed(padding_config="padding"))
_define(
    "concatenate",
    lambda *operands, dimension: lax.concatenate(operands, dimension),
    _renamed(dimension="axis"),
)
_define("split", lax.split, multiple_results=True)

# These can be bound, but plax records them as others.
served(Builtin("squeeze", lax.squeeze))
served(Builtin("copy", lambda x: as_array(x, "copy").copy()))
served(Builtin("stack", lambda *operands, axis: lax.stack(operands, axis)))
served(Builtin("unstack", lax.unstack, multiple_results=True))
serve_as(Builtin("add_any", lax.add), f"{EXTEND}.add_jaxvals_p")

# Reductions and sorting.

_define("reduce_sum", lax.reduce_sum, _renamed("out_sharding", axes="axes"))
for _name in ("prod", "max", "min", "and", "or", "xor"):
    _define(f"reduce_{_name}", _lax(f"reduce_{_name}"))
for _name in ("sum", "prod", "max", "min", "logsumexp"):
    _define(f"cum{_name}", _lax(f"cum{_name}"))


def _arg_extremum(name: str, x: Any, *, axes: Sequence[int], index_dtype: Any) -> Any:
    return getattr(lax, name)(x, *axes, index_dtype)


for _name in ("argmax", "argmin"):
    _define(
        _name,
        functools.partial(_arg_extremum, _name),
        lambda op: {"axes": (op.params["axis"],), "index_dtype": op.params["dtype"]},
    )

_define(
    "sort",
    lambda *operands, **params: lax.sort(operands, **params),
    lambda op: {"dimension": op.params["axis"], "is_stable": True, "num_keys": op.params["keys"]},
    multiple_results=True,
)
_define(
    "top_k",
    _lax("top_k"),
    lambda op: (
        {"k": op.params["k"], "axis": op.operands[0].ndim - 1}
        | ({} if op.params["largest"] else {"largest": False})
    ),
    multiple_results=True,
)


def _reduce_window(combiner: str, x: Any, **geometry: Any) -> Any:
    x = as_array(x, "reduce_window")
    start = from_literal(x.type.with_shape(()), reduction_of(combiner).identity(x.dtype))
    return lax.reduce_window(x, start, getattr(lax, combiner), **geometry)


_POOLINGS = {
    combiner: served(Builtin(f"reduce_window_{name}", functools.partial(_reduce_window, combiner)))
    for combiner, name in (("add", "sum"), ("max", "max"), ("min", "min"))
}


def _pooling_steps(op: Op) -> list[Step]:
    if op.params["combiner"] not in _POOLINGS:
        return [Step(own_primitive(op.name), op.operands, op.results, dict(op.params))]
    params = {
        **_renamed(window_dimensions="window", window_strides="strides")(op),
        "padding": ((0, 0),) * op.results[0].ndim,
        "base_dilation": (1,) * op.results[0].ndim,
        "window_dilation": op.params["dilation"],
    }
    return [Step(_POOLINGS[op.params["combiner"]], op.operands, op.results, params)]


TRANSLATIONS["reduce_window"] = _pooling_steps

# Indexing.

_define(
    "dynamic_slice",
    lambda x, *starts, slice_sizes: own_primitive("dynamic_slice").bind(
        x, *starts, sizes=tuple(slice_sizes)
    ),
    _renamed(slice_sizes="sizes"),
)
served(own_primitive("dynamic_update_slice"))


def _window_axes(op: Op) -> list[Any]:
    return [op.params[name] for name in Windows._fields]


_define(
    "gather",
    lax.gather,
    lambda op: {
        "dimension_numbers": lax.GatherDimensionNumbers(*_window_axes(op)),
        "slice_sizes": op.params["sizes"],
        "unique_indices": False,
        "indices_are_sorted": False,
        "mode": lax.GatherScatterMode.CLIP,
        "fill_value": None,
    },
)


def _scatter(name: str) -> Builtin:
    def function(
        *operands: Any, update_jaxpr: Any = None, update_consts: Any = (), **params: Any
    ) -> Any:
        return getattr(lax, name.replace("-", "_"))(*operands, **params)

    return served(Builtin(name, function))


_SCATTERS = {x: _scatter(f"scatter-{x}") for x in ("add", "sub", "mul", "min", "max")}
_SCATTERS["set"] = _scatter("scatter")


def _scatter_steps(op: Op) -> list[Step]:
    params = {
        "dimension_numbers": lax.ScatterDimensionNumbers(*_window_axes(op)),
        "indices_are_sorted": False,
        "unique_indices": op.params["unique"],
        "mode": lax.GatherScatterMode.FILL_OR_DROP,
        "update_jaxpr": None,
        "update_consts": (),
    }
    return [Step(_SCATTERS[op.params["update"]], op.operands, op.results, params)]


TRANSLATIONS["scatter"] = _scatter_steps

# Products.


def _product_params(op: Op) -> dict[str, Any]:
    precision = lax.Precision[op.params["precision"].upper()]
    return {
        "precision": None if precision is lax.Precision.DEFAULT else (precision, precision),
        "preferred_element_type": op.results[0].dtype,
        "out_sharding": None,
    }


_define(
    "dot_general",
    lax.dot_general,
    lambda op: {
        "dimension_numbers": (op.params["contracting"], op.params["batch"]),
        **_product_params(op),
    },
)
_conv = served(Builtin("conv_general_dilated", _lax("conv_general_dilated")))


def _conv_steps(op: Op) -> list[Step]:
    """plax's convolution has an axis for the groups, which JAX's merges with the features."""
    (x, w), (out,) = op.operands, op.results
    steps: list[Step] = []

    def merged(value: Value) -> Value:
        *leading, groups, features = value.shape
        return Value(value.type.with_shape((*leading, groups * features)))

    def reshape(source: Value, result: Value) -> Value:
        params = {"new_sizes": result.shape, "dimensions": None, "sharding": None}
        steps.append(Step(_reshape, [source], [result], params))
        return result

    order = tuple(moving(w.ndim, [w.ndim - 3], [w.ndim - 2]))
    moved = Value(w.type.with_shape(at(w.shape, order)))
    steps.append(Step(_transpose, [w], [moved], {"permutation": order}))
    last = x.ndim - 2
    image, kernel = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    params = {
        **_renamed(window_strides="strides", padding="padding")(op),
        **_renamed(lhs_dilation="x_dilation", rhs_dilation="w_dilation")(op),
        "dimension_numbers": lax.ConvDimensionNumbers(image, kernel, image),
        "feature_group_count": x.shape[-2],
        "batch_group_count": 1,
        **_product_params(op),
    }
    operands, result = [reshape(x, merged(x)), reshape(moved, merged(moved))], merged(out)
    steps.append(Step(_conv, operands, [result], params))
    reshape(result, out)
    return steps


TRANSLATIONS["conv"] = _conv_steps

# Collectives.


def _all_reduce(by: str, x: Any, *, axes: Any, axis_index_groups: Any = None) -> list[Array]:
    named, groups = pairs(look_up(f"p{by}", axes)), axis_index_groups
    groups = groups and tuple(map(tuple, groups))
    return own_primitive("all_reduce").bind(x, by=by, axes=named, groups=groups)  # type: ignore[no-any-return]


_ALL_REDUCES = {
    by: served(Builtin(f"p{by}", functools.partial(_all_reduce, by)))
    for by in ("sum", "max", "min")
}


def _all_reduce_steps(op: Op) -> list[Step]:
    axes = tuple(name for name, _ in op.params["axes"])
    params = {"axes": axes, "axis_index_groups": op.params["groups"]}
    return [Step(_ALL_REDUCES[op.params["by"]], op.operands, op.results, params)]


TRANSLATIONS["all_reduce"] = _all_reduce_steps

# These have JAX's names, and plax's parameters.
for _name in """all_gather all_to_all axis_index fft linear_solve ppermute reduce_window
    sharding_constraint""".split():
    served(own_primitive(_name))
for _name in "cholesky eig eigh lu qr schur svd triangular_solve".split():
    serve_as(own_primitive(_name), f"jax.lax.linalg.{_name}_p", f"{EXTEND}.{_name}_p")
serve_as(own_primitive("threefry2x32"), f"{EXTEND}.threefry2x32_p")

# Interpreters have rules for these too, but no equation here has one.
for _module in ("jax.lax", EXTEND):
    serve_placeholders(
        _module,
        """after_all_p approx_top_k_p create_token_p device_put_p eq_to_p igamma_grad_a_p le_to_p
        lt_to_p reduce_p rng_bit_generator_p rng_uniform_p select_and_gather_add_p
        select_and_scatter_add_p select_and_scatter_p tile_p""",
    )
serve_placeholders(
    EXTEND,
    "custom_lin_p random_bits_p random_fold_in_p random_gamma_p random_seed_p random_split_p",
)
