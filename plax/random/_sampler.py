"""What all samplers share: checking their arguments, and running them eagerly or compiled."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, wide_kinds
from plax._core.dtypes import DTypeLike, as_dtype, of_kind
from plax._core.eager import SMALL
from plax._core.half_precision import is_narrow, widened
from plax._core.operation import operation
from plax._core.promotion import cast, common_shape, converted, promote
from plax._core.replay import replayed
from plax._core.static_arguments import as_ints
from plax._core.trace import current_context
from plax._sharding.keywords import placed
from plax._transforms.jit.jit import jit
from plax.errors import ArgumentError, ShapeError
from plax.random._cipher import Key
from plax.random._generators import as_key
from txpr.primitives.checks import check_kind
from txpr.types import FLOAT, KINDS, ORDERED, ArrayType, DType, Shape, accumulator

Sampler = Callable[..., Array]


def draw_dtype(name: str, dtype: DTypeLike, kinds: str, parameters: Iterable[Any] = ()) -> DType:
    """The dtype of a draw, which must be of one of `kinds`.

    For None it is of the first kind, with 64 bits if a parameter of that kind has them, else 32.
    """
    chosen = as_dtype(dtype, of_kind(kinds[0], kinds[0] in wide_kinds(parameters)))
    check_kind(name, ArrayType((), chosen), kinds, "the dtype")
    return chosen


def draw_shape(name: str, shape: Sequence[int] | None, *parameter_shapes: Shape) -> Shape:
    """The shape of a draw, to which the parameters must broadcast. For None it is their own."""
    common = common_shape(name, parameter_shapes)
    if shape is None:
        return common
    asked = as_ints(shape, name)
    if common_shape(name, (asked, common)) != asked:
        raise ShapeError(
            f"{name}: parameters of shape {common} do not broadcast to the shape {asked}.\n"
            "End the shape with that of the parameters."
        )
    return asked


def as_parameter(value: Any, dtype: DType, name: str) -> Array:
    """A parameter of a distribution, converted to `dtype`. A complex one needs a complex dtype."""
    if KINDS[dtype] != "c":
        check_kind(name, as_array(value, name, ORDERED).type, ORDERED, "a parameter")
    return converted(value, dtype, name)


def as_real(value: Any, name: str) -> Array:
    """A parameter as floats of its own precision, but of at least 32 bits."""
    (x,) = promote(name, (value,), "f")
    check_kind(name, x.type, FLOAT, "a parameter")
    return widened(x)


def _nearest(x: Array, dtype: DType, **parameters: Array) -> Array:
    return cast(x, dtype)


def rounded_between(
    x: Array, dtype: DType, lower: Array, upper: Array, is_open: bool = False
) -> Array:
    """`x` rounded to a narrow `dtype`, but kept below `upper` and, if `is_open`, above `lower`."""
    least, greatest = (cast(lax.stop_gradient(limit), dtype) for limit in (lower, upper))
    least, greatest = (
        lax.nextafter(least, greatest) if is_open else least,
        xp.where(greatest > least, lax.nextafter(greatest, least), least),
    )
    fixed = lax.stop_gradient(x)
    inside = xp.where(fixed > widened(greatest), widened(greatest), fixed)
    inside = xp.where(inside < widened(least), widened(least), inside)
    # The derivative stays that of `x`.
    return cast(xp.where(inside == fixed, x, x - fixed + inside), dtype)


def with_out_sharding(function: Sampler) -> Sampler:
    """Make a public operation of a sampler, and give it the keyword `out_sharding`."""

    @functools.wraps(function)
    def entry(*args: Any, out_sharding: Any = None, **kwargs: Any) -> Array:
        if not options.checks_shardings:
            return placed(function(*args, **kwargs), function.__name__, out_sharding=out_sharding)
        with options.changed(checks_shardings=False):  # how it gets its draws is its own affair
            return entry(*args, out_sharding=out_sharding, **kwargs)

    signature = inspect.signature(function)
    keyword = inspect.Parameter("out_sharding", inspect.Parameter.KEYWORD_ONLY, default=None)
    extended = signature.replace(parameters=[*signature.parameters.values(), keyword])
    entry.__signature__ = extended  # type: ignore[attr-defined]
    return operation(replayed(entry))


def sampler(
    parameters: str = "", kinds: str = FLOAT, rounding: Sampler = _nearest
) -> Callable[[Sampler], Sampler]:
    """Make a public sampler of a function `draw(key, shape, dtype, ...)`.

    Users pass any key, shape and dtype. `draw` receives a `Key`, a tuple, a dtype, and parameters
    of that dtype that broadcast to the shape. A caller that passes a `Key` is another sampler,
    whose arguments are in that form already and are not checked again.

    A narrow float has too few digits to draw in: bfloat16 has only 128 evenly spaced fractions. So
    `draw` is asked for float32, and its result is rounded.

    Args:
        parameters: The names of the distribution's parameters, separated by spaces.
        kinds: The kinds of dtype that may be asked for. The first is the default.
        rounding: `rounding(sample, dtype, **parameters)` rounds a sample to a narrow dtype.
    """
    names = parameters.split()

    def decorate(draw: Sampler) -> Sampler:
        name, signature = draw.__name__, inspect.signature(draw)
        default_shape = signature.parameters["shape"].default

        @functools.wraps(draw)
        def checked(*args: Any, **kwargs: Any) -> Array:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentError(f"{name}: {error}.") from None
            bound.apply_defaults()
            given = bound.arguments
            key, arrays = given.pop("key"), {x: given.pop(x) for x in names}
            if not isinstance(key, Key):
                key = as_key(key, name)
                given["dtype"] = draw_dtype(name, given["dtype"], kinds, arrays.values())
                wide = accumulator(given["dtype"])
                arrays = {x: as_parameter(value, wide, name) for x, value in arrays.items()}
                # Left at its default, even one of (), the shape is that of the parameters.
                shape = None if given["shape"] is default_shape else given["shape"]
                given["shape"] = draw_shape(name, shape, *(x.shape for x in arrays.values()))
            # A large eager draw is jitted, or each of its operations would be compiled apart.
            is_staged = current_context().is_staging
            run = _run if is_staged or math.prod(given["shape"]) <= SMALL else _run_compiled
            return run(draw, rounding, tuple(given.items()), key, arrays)

        checked.__signature__ = _as_users_see_it(signature, names)  # type: ignore[attr-defined]
        return with_out_sharding(checked)

    return decorate


def _as_users_see_it(signature: inspect.Signature, names: list[str]) -> inspect.Signature:
    """The signature for `help`: with the types that users pass, not those that `draw` receives."""
    types = dict.fromkeys(["key", *names], ArrayLike) | {"shape": Sequence[int] | None}
    own = signature.parameters.values()
    return signature.replace(
        parameters=[x.replace(annotation=types.get(x.name, x.annotation)) for x in own]
    )


def _run(draw: Sampler, rounding: Sampler, static: Any, key: Key, arrays: dict[str, Any]) -> Array:
    given = dict(static)
    dtype = given.pop("dtype")
    drawn = draw(key, dtype=accumulator(dtype), **given, **arrays)
    return rounding(drawn, dtype, **arrays) if is_narrow(dtype) else drawn


_run_compiled: Sampler = jit(_run, static_argnums=(0, 1, 2))
