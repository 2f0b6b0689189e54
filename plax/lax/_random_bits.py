"""XLA's own generators of random numbers. Most programs want `plax.random` instead."""

from __future__ import annotations

import enum
from collections.abc import Sequence

import numpy as np

from plax._core.array import Array, ArrayLike, from_host
from plax._core.coercion import as_array
from plax._core.dispatch import apply, apply_all
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_ints, check_choice
from plax._sharding.keywords import placed
from plax.errors import DTypeError, ShapeError
from plax.lax._operands import OutSharding, of_one_dtype
from plax.lax._shapes import reshape
from txpr.primitives.checks import check_kind, check_same_dtype
from txpr.types import DTYPES, REAL, ArrayType

__all__ = ["RandomAlgorithm", "rng_bit_generator", "rng_uniform"]

_U32, _U64 = DTYPES["u32"], DTYPES["u64"]


class RandomAlgorithm(enum.IntEnum):
    """A cipher for `rng_bit_generator`. The default is Philox, on every platform."""

    RNG_DEFAULT = 0
    RNG_THREE_FRY = 1
    RNG_PHILOX = 2

    def __str__(self) -> str:
        return self.name


@operation
def rng_bit_generator(
    key: ArrayLike,
    shape: Sequence[int],
    dtype: DTypeLike = "uint32",
    algorithm: RandomAlgorithm = RandomAlgorithm.RNG_DEFAULT,
    *,
    out_sharding: OutSharding = None,
) -> tuple[Array, Array]:
    """Draw random bits from a state, and give the state that follows.

    Under `vmap`, the bits of the whole batch are drawn from its first state, as in JAX.

    Args:
        key: The state: four uint32s or two uint64s.
        shape: The shape of the bits. Static under `jit`.
        dtype: An unsigned integer dtype.
        algorithm: The cipher.
        out_sharding: How to shard the bits. It does not change them.

    Returns:
        The next state, of the type of `key`, and the bits.
    """
    name = "rng_bit_generator"
    state, dtype = as_array(key, name, "u"), as_dtype(dtype)
    check_choice(name, "algorithm", algorithm, list(RandomAlgorithm))
    check_kind(name, ArrayType((), dtype), "u", "the dtype")
    if (state.shape, state.dtype) not in (((4,), _U32), ((2,), _U64)):
        raise DTypeError(f"{name}: the state must be u32[4] or u64[2], got {state.type}.")
    in_words = state.dtype == _U32
    if in_words:
        state = apply("bitcast_convert_type", reshape(state, (2, 2)), dtype=_U64)
    params = {
        "shape": as_ints(shape, name),
        "dtype": _U64 if dtype == _U64 else _U32,
        "algorithm": "threefry" if algorithm == RandomAlgorithm.RNG_THREE_FRY else "philox",
    }
    state, bits = apply_all(name, [state], (), params)
    if in_words:
        state = reshape(apply("bitcast_convert_type", state, dtype=_U32), (4,))
    return state, placed(cast(bits, dtype), name, None, out_sharding)


@operation
def rng_uniform(a: ArrayLike, b: ArrayLike, shape: Sequence[int]) -> Array:
    """Draw uniform numbers from XLA's hidden state, which cannot be seeded.

    Each call gives others, also under `jit`. There is no derivative.

    Args:
        a, b: Real scalars of one dtype. The numbers are from `a` up to, but not including, `b`.
        shape: The shape of the result. Static under `jit`.

    Returns:
        An array in the dtype of `a` and `b`.
    """
    name, sizes = "rng_uniform", as_ints(shape, "rng_uniform")
    low, high = of_one_dtype(name, (a, b))
    check_same_dtype(name, low.type, high.type)
    check_kind(name, low.type, REAL, "the limits")
    if low.ndim or high.ndim:
        raise ShapeError(f"{name}: the limits must be scalars, got {low.type} and {high.type}.")
    params = {
        "function": name,
        "operation": "stablehlo.rng",
        "attributes": "rng_distribution = #stablehlo<rng_distribution UNIFORM>",
        "shapes": (sizes,),
        "dtypes": (low.dtype,),
    }
    operands = low, high, from_host(np.array(sizes, np.int64))
    return apply_all("verbatim_effect", operands, (), params)[0]
