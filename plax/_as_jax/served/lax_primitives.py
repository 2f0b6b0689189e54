"""JAX's primitives on arrays, `lax.*_p`, and what binding each of them does.

`jaxpr_equations.py` says which operations of a tape are shown as these.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from plax import lax
from plax._as_jax.placeholders import serve_placeholders
from plax._as_jax.registry import EXTEND_PRIMITIVES, serve_as
from plax._as_jax.served.jaxpr_view import broadcast_in_dim_p, own_primitive
from plax._as_jax.served.primitives import Builtin
from plax._core.array import Array, from_literal, with_weakness
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.named_axes import look_up, pairs
from plax._core.promotion import converted
from plax._transforms.autodiff.checkpoint import checkpoint_name
from plax.lax._operands import of_one_dtype, of_one_shape
from txpr.primitives.reduce_window import reduction_of

# Every primitive of `jax.lax`, by the name that a jaxpr prints.
LAX: dict[str, Builtin] = {}


def serve_in_lax(primitive: Builtin) -> Builtin:
    """Offer `primitive` in `jax.lax` and among the primitives of `jax.extend`."""
    name = primitive.name.replace("-", "_")
    serve_as(primitive, f"jax.lax.{name}_p", f"{EXTEND_PRIMITIVES}.{name}_p")
    LAX[primitive.name] = primitive
    return primitive


def _define(name: str, function: Callable[..., Any] | None = None, **traits: bool) -> None:
    """Serve a primitive that calls `function`, or else the function of `lax` with its name."""
    serve_in_lax(Builtin(name, function or _of_lax(name), **traits))


def _of_lax(name: str) -> Callable[..., Any]:
    """A function of `lax`, which is not loaded until it is called."""
    return lambda *operands, **params: getattr(lax, name)(*operands, **params)


# Elementwise.

PLAIN = """abs acos acosh add and asin asinh atan atan2 atanh ceil clamp clz complex cosh div eq erf
    erf_inv erfc floor ge gt imag is_finite le lt max min ne neg nextafter not or population_count
    pow real rem shift_left shift_right_arithmetic shift_right_logical sign sinh sub xor""".split()
WITH_ACCURACY = "cbrt cos exp exp2 expm1 log log1p logistic rsqrt sin sqrt tan tanh".split()
# JAX's name for each special function of plax.
SPECIAL = {
    **{x: x for x in "bessel_i0e bessel_i1e digamma igamma igammac lgamma polygamma zeta".split()},
    "betainc": "regularized_incomplete_beta",
}


def _elementwise(
    name: str, *operands: Any, accuracy: Any = None, out_dtype: Any = None, input_dtype: Any = None
) -> Array:
    if out_dtype is not None:
        operands = tuple(converted(x, out_dtype, name) for x in operands)
    return apply(name, *of_one_shape(name, of_one_dtype(name, operands)))


def _convert(x: Any, *, new_dtype: Any, weak_type: bool = False, sharding: None = None) -> Array:
    return with_weakness(lax.convert_element_type(x, new_dtype), weak_type)


def _bitcast(x: Any, *, new_dtype: Any) -> Array:
    return apply("bitcast_convert_type", as_array(x, "bitcast"), dtype=new_dtype)


for _name in (*PLAIN, *WITH_ACCURACY, "conj", "mul"):
    _define(_name, functools.partial(_elementwise, _name), takes_scalars=True)
for _name, _jax_name in SPECIAL.items():
    _define(_jax_name, _of_lax(_name), takes_scalars=True)
for _name in "integer_pow reduce_precision round select_n square stop_gradient".split():
    _define(_name)
_define("convert_element_type", _convert)
_define("bitcast_convert_type", _bitcast)
_define("optimization_barrier", lambda *xs: lax.optimization_barrier(xs), multiple_results=True)

name_p = Builtin("name", checkpoint_name)
serve_as(name_p, f"{EXTEND_PRIMITIVES}.name_p")
serve_as(LAX["stop_gradient"], "jax._src.ad_util.stop_gradient_p")
serve_as(Builtin("add_any", lax.add), f"{EXTEND_PRIMITIVES}.add_jaxvals_p")

# Shapes and indexing.


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any = None, sharding: None = None) -> Array:
    return lax.reshape(x, new_sizes, dimensions)


def _iota(*, dtype: Any, shape: Any, dimension: int, sharding: None = None) -> Array:
    return lax.broadcasted_iota(dtype, shape, dimension)


def _dynamic_slice(x: Any, *starts: Any, slice_sizes: Sequence[int]) -> Any:
    return own_primitive("dynamic_slice").bind(x, *starts, sizes=tuple(slice_sizes))


def _scatter(
    name: str, *operands: Any, update_jaxpr: Any = None, update_consts: Any = (), **params: Any
) -> Any:
    return getattr(lax, name.replace("-", "_"))(*operands, **params)


for _name in "gather pad rev slice squeeze transpose".split():
    _define(_name)
for _name in ("split", "unstack"):
    _define(_name, multiple_results=True)
for _name in "scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub".split():
    _define(_name, functools.partial(_scatter, _name))
_define("concatenate", lambda *operands, dimension: lax.concatenate(operands, dimension))
_define("copy", lambda x: as_array(x, "copy").copy())
_define("dynamic_slice", _dynamic_slice)
_define("iota", _iota)
_define("reshape", _reshape)
_define("stack", lambda *operands, axis: lax.stack(operands, axis))
serve_in_lax(broadcast_in_dim_p)

# Reductions, sorting, products and collectives.

REDUCTIONS = "reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_xor".split()
CUMULATIVE = "cumlogsumexp cummax cummin cumprod cumsum".split()
# JAX's primitive for each combiner of plax's `reduce_window` that has one.
POOLINGS = {"add": "reduce_window_sum", "max": "reduce_window_max", "min": "reduce_window_min"}


def _arg_extremum(name: str, x: Any, *, axes: Sequence[int], index_dtype: Any) -> Any:
    return getattr(lax, name)(x, *axes, index_dtype)


def _reduce_window(combiner: str, x: Any, **geometry: Any) -> Any:
    x = as_array(x, "reduce_window")
    start = from_literal(x.type.with_shape(()), reduction_of(combiner).identity(x.dtype))
    return lax.reduce_window(x, start, getattr(lax, combiner), **geometry)


def _all_reduce(by: str, x: Any, *, axes: Any, axis_index_groups: Any = None) -> Any:
    named, groups = pairs(look_up(f"p{by}", axes)), axis_index_groups
    groups = groups and tuple(map(tuple, groups))
    return own_primitive("all_reduce").bind(x, by=by, axes=named, groups=groups)


for _name in (*REDUCTIONS, *CUMULATIVE, "reduce_sum", "dot_general", "conv_general_dilated"):
    _define(_name)
for _name in ("argmax", "argmin"):
    _define(_name, functools.partial(_arg_extremum, _name))
for _combiner, _name in POOLINGS.items():
    _define(_name, functools.partial(_reduce_window, _combiner))
for _by in ("sum", "max", "min"):
    _define(f"p{_by}", functools.partial(_all_reduce, _by))
_define("sort", lambda *operands, **params: lax.sort(operands, **params), multiple_results=True)
_define("top_k", multiple_results=True)

# These have JAX's names, and plax's parameters.
for _name in """all_gather all_to_all axis_index dynamic_update_slice fft linear_solve ppermute
    reduce_window sharding_constraint""".split():
    serve_in_lax(own_primitive(_name))
for _name in "cholesky eig eigh lu qr schur svd triangular_solve".split():
    serve_as(own_primitive(_name), f"jax.lax.linalg.{_name}_p", f"{EXTEND_PRIMITIVES}.{_name}_p")
serve_as(own_primitive("threefry2x32"), f"{EXTEND_PRIMITIVES}.threefry2x32_p")

# Interpreters have rules for these too, but no equation here has one.
for _module in ("jax.lax", EXTEND_PRIMITIVES):
    serve_placeholders(
        _module,
        """after_all_p approx_top_k_p create_token_p device_put_p eq_to_p igamma_grad_a_p le_to_p
        lt_to_p reduce_p rng_bit_generator_p rng_uniform_p select_and_gather_add_p
        select_and_scatter_add_p select_and_scatter_p tile_p""",
    )
serve_placeholders(
    EXTEND_PRIMITIVES,
    "custom_lin_p random_bits_p random_fold_in_p random_gamma_p random_seed_p random_split_p",
)
