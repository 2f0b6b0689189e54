"""Making keys from seeds and from other keys, and converting between typed and raw keys."""

from __future__ import annotations

from collections.abc import Sequence

from plax import numpy as xp
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.replay import replayed
from plax._core.static_arguments import as_ints
from plax.errors import ArgumentError, DTypeError
from plax.random._cipher import WORD, Key, ThreefryKey
from plax.random._generators import as_key, as_keys, chosen_dtype, key_class
from txpr.types import BITS, GENERATORS, INTEGER, DType

__all__ = [
    "PRNGKey",
    "clone",
    "fold_in",
    "key",
    "key_data",
    "key_dtype",
    "key_impl",
    "split",
    "wrap_key_data",
]


def _integer_scalar(value: ArrayLike, name: str) -> Array:
    x = as_array(value, name, INTEGER)
    if x.ndim or x.type.kind not in BITS:
        hint = "\nMap over several with vmap." if x.ndim else ""
        raise ArgumentError(f"{name}: expected an integer scalar, got {x.type}.{hint}")
    return x


def _seeded(seed: ArrayLike, name: str, dtype: DType) -> Key:
    x = _integer_scalar(seed, name)
    if x.itemsize == 8 and (x is seed or options.enable_x64):
        return key_class(dtype).seeded(*ThreefryKey.of(x))
    return key_class(dtype).seeded(xp.zeros((), WORD), cast(x, WORD))


def _typed_like(model: ArrayLike, keys: Key) -> Array:
    """`keys` as raw keys if `model` is raw, and otherwise as typed keys."""
    return keys.raw() if as_array(model, "key").dtype == WORD else keys.typed()


@operation
def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike = None) -> Array:
    """Make a random key from an integer seed.

    Args:
        seed: An integer scalar, which may be traced. As in JAX only its low 32 bits count, unless
            it is a 64-bit plax array or `enable_x64` is on.
        impl: The generator, by default the option `default_prng_impl`, which is "threefry2x32".
            "rbg" draws its bits from `lax.rng_bit_generator`, and "unsafe_rbg" also makes fresh
            keys with it. As in JAX, `vmap` over keys of those two draws all from the first key.
            On the CPU they are slower than the default.
        dtype: Instead of `impl`, the generator's `key_dtype`.

    Returns:
        A typed key: an array of shape `()` on which arithmetic is refused. `key_data` shows its
        bits.

    Examples:
        >>> from plax import random
        >>> key = random.key(42)
        >>> print(key.shape, random.key_data(key))
        () [ 0 42]
        >>> print(random.normal(key) == random.normal(key))
        True
    """
    return _seeded(seed, "key", chosen_dtype("key", impl, dtype)).typed()


@operation
def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:  # noqa: N802
    """Make a raw random key from an integer seed. It gives the same numbers as `key(seed)`.

    Prefer `key`, whose result cannot be mistaken for an array of numbers.

    Args:
        seed: An integer scalar, read as by `key`.
        impl: The generator, as for `key`. A raw key does not record it: functions take it for one
            of the option `default_prng_impl`.

    Returns:
        The words of the key, as a uint32 vector: two for "threefry2x32", and otherwise four.

    Examples:
        >>> from plax import random
        >>> random.PRNGKey(42)
        Array([ 0, 42], dtype=uint32)
    """
    if options.enable_custom_prng:
        return key(seed, impl=impl)
    return _seeded(seed, "PRNGKey", chosen_dtype("PRNGKey", impl)).raw()


@operation
@replayed
def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """Derive several independent keys from one.

    Args:
        key: One key. Do not draw from it afterwards.
        num: The number of keys, or the shape of an array of them. Static under `jit`.

    Returns:
        An array of keys of that shape, which can be unpacked. If `key` is raw they are too, and
        have a last axis for their words.

    Examples:
        >>> from plax import random
        >>> key, subkey = random.split(random.key(0))
        >>> print(random.uniform(key) == random.uniform(subkey))
        False
        >>> random.split(key, (2, 3)).shape
        (2, 3)
    """
    return _typed_like(key, as_key(key, "split").spawn(as_ints(num, "split")))


@operation
@replayed
def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """Derive a key from a key and an integer, such as the number of a step or of a device.

    `fold_in(key, i)` is `split(key, n)[i]`, so do not use both on one key.

    Args:
        key: One key. It may be used again with other `data`.
        data: An integer scalar, which may be traced. Only its low 32 bits count.

    Returns:
        One key, which is typed if `key` is.

    Examples:
        >>> from plax import random
        >>> key = random.key(0)
        >>> [int(random.randint(random.fold_in(key, step), (), 0, 100)) for step in range(3)]
        [91, 22, 59]
    """
    counter = cast(_integer_scalar(data, "fold_in"), WORD)
    return _typed_like(key, as_key(key, "fold_in").folded(counter))


@operation
def key_data(keys: ArrayLike) -> Array:
    """The bits of keys as plain integers, to store or to inspect. `wrap_key_data` is the inverse.

    Args:
        keys: A key or an array of keys. Raw keys are returned as they are.

    Returns:
        A uint32 array with a last axis for the words of each key: two for
        "threefry2x32", and otherwise four.
    """
    keys, words = as_keys(keys, "key_data")
    return keys if keys.dtype == WORD else words.of(keys).raw()


@operation
def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: str | None = None, dtype: DTypeLike = None
) -> Array:
    """Make typed keys from their bits. It is the inverse of `key_data`.

    Args:
        key_bits_array: A uint32 array with the words of each key along its last axis.
        impl, dtype: The generator, as for `key`.

    Returns:
        Typed keys, in the shape of the other axes.
    """
    name = "wrap_key_data"
    keys, words = as_keys(key_bits_array, name, chosen_dtype(name, impl, dtype))
    if keys.dtype != WORD:
        raise DTypeError(f"{name}: expected uint32 words, got the keys {keys.type}.")
    return words.of(keys).typed()


@operation
def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind some keys.

    Args:
        keys: A key or an array of keys, typed or raw. Anything else is an error.

    Returns:
        "threefry2x32", "rbg" or "unsafe_rbg". For raw keys it is the option `default_prng_impl`.
    """
    return GENERATORS[as_keys(keys, "key_impl")[1].dtype]


@operation
def key_dtype(impl_spec: str | None = None) -> DType:
    """The dtype of typed keys, for a `ShapeDtypeStruct` or a comparison.

    Args:
        impl_spec: The generator, as `impl` is for `key`.

    Returns:
        The dtype that the result of `key` has.
    """
    return chosen_dtype("key_dtype", impl_spec)


@operation
def clone(key: ArrayLike) -> Array:
    """The same key again. It tells a reader that a key is reused on purpose.

    Args:
        key: A key or an array of keys, typed or raw.

    Returns:
        Equal keys, which give the same numbers.
    """
    return as_keys(key, "clone")[0]
