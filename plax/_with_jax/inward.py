"""A function of JAX as one of plax: JAX lowers it, and plax imports the StableHLO."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

from plax import random
from plax._array import with_weakness
from plax._boundary import public
from plax._dtypes import is_wide
from plax._entry import as_arrays
from plax._imported import call
from plax._options import options
from plax._transforms.arguments import check_callable, name_of, wrapping
from plax._with_jax.rules import tape_of
from plax._with_jax.trees import Skeleton, taken_apart
from txpr.tape import Tape
from txpr.types import Flags

_MAX_SIGNATURES = 256


@public
def from_jax(fun: Callable[..., Any]) -> Callable[..., Any]:
    """A function of JAX as one of plax, which works under every transform and keeps its pytrees.

    JAX traces `fun` once for each signature. Arrays and floats are traced; other leaves, such as
    integers and flags, are passed as they are. Derivatives are plax's own, and respect
    `stop_gradient`, `custom_jvp` and `custom_vjp` inside `fun`.

    >>> import jax, plax
    >>> softplus = plax.from_jax(jax.nn.softplus)
    >>> print(plax.grad(softplus)(0.0))
    0.5
    """
    check_callable(fun, "from_jax")

    @functools.lru_cache(maxsize=_MAX_SIGNATURES)
    def imported(
        skeleton: Skeleton, key: Hashable, specs: tuple[Any, ...], is_64: bool
    ) -> tuple[Tape, Skeleton, Flags]:
        found: list[Any] = []

        def flat(*arrays: Any) -> list[Any]:
            args, kwargs = skeleton.filled(arrays, jax.random.wrap_key_data)
            results, shape = taken_apart(fun(*args, **kwargs), "from_jax")
            found[:] = shape, tuple(jax.typeof(x).weak_type for x in results)
            return results

        with jax.enable_x64(is_64):
            types = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=weak) for t, weak in specs]
            return tape_of(flat, types, name_of(fun)), *found  # type: ignore[return-value]

    def converted(*args: Any, **kwargs: Any) -> Any:
        leaves, skeleton = taken_apart((args, kwargs), "from_jax")
        arrays = as_arrays(leaves, "from_jax")
        is_64 = options.enable_x64 or jax.enable_x64.value or any(is_wide(x.dtype) for x in arrays)
        specs = tuple((x._type, x._weak) for x in arrays)
        tape, shape, weak = imported(skeleton, skeleton.key, specs, bool(is_64))
        return shape.filled(
            list(map(with_weakness, call(tape, arrays), weak)), random.wrap_key_data
        )

    return wrapping(fun, public(converted))
