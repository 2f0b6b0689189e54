"""Making keys from seeds and from other keys, and converting between typed and raw keys."""

from __future__ import annotations

from collections.abc import Sequence

from plax import numpy as xp
from plax._base.options import from_environment, options
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.replay import replayed
from plax._core.static_arguments import as_ints
from plax.errors import ArgumentError, DTypeError
from plax.random._cipher import WORD, Key, as_key, as_keys
from txpr.types import BITS, INTEGER, KEY, DType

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

_GENERATOR = "threefry2x32"
_FROM_ENVIRONMENT = from_environment("default_prng_impl")


def _check_generator(name: str, *choices: object) -> None:
    for choice in [x for x in choices if x is not None] or [_FROM_ENVIRONMENT]:
        if choice not in (None, _GENERATOR) and choice is not KEY:
            raise ArgumentError(
                f"{name}: the only generator is {_GENERATOR!r}, got {choice!r}.\nLeave it out."
            )


def _integer_scalar(value: ArrayLike, name: str) -> Array:
    x = as_array(value, name, INTEGER)
    if x.ndim or x.type.kind not in BITS:
        hint = "\nMap over several with vmap." if x.ndim else ""
        raise ArgumentError(f"{name}: expected an integer scalar, got {x.type}.{hint}")
    return x


def _seeded(seed: ArrayLike, name: str) -> Key:
    x = _integer_scalar(seed, name)
    if x.itemsize == 8 and (x is seed or options.enable_x64):
        return Key.of(x)
    return Key(xp.zeros((), WORD), cast(x, WORD))


def _typed_like(model: ArrayLike, keys: Key) -> Array:
    """`keys` as raw keys if `model` is raw, and otherwise as typed keys."""
    return keys.raw() if as_array(model, "key").dtype == WORD else keys.typed()


@operation
def key(seed: ArrayLike, *, impl: str | None = None, dtype: DTypeLike = None) -> Array:
    """Make a random key from an integer seed.

    Args:
        seed: An integer scalar, which may be traced. As in JAX only its low 32 bits count, unless
            it is a 64-bit plax array or `enable_x64` is on.
        impl: The generator: None or "threefry2x32", which is the only one.
        dtype: None or `key_dtype()`, which is the only dtype of keys.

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
    _check_generator("key", impl, dtype)
    return _seeded(seed, "key").typed()


@operation
def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> Array:  # noqa: N802
    """Make a raw random key from an integer seed. It gives the same numbers as `key(seed)`.

    Prefer `key`, whose result cannot be mistaken for an array of numbers.

    Args:
        seed: An integer scalar, read as by `key`.
        impl: The generator: None or "threefry2x32", which is the only one.

    Returns:
        The two words of the key, as a uint32 array of shape `(2,)`.

    Examples:
        >>> from plax import random
        >>> random.PRNGKey(42)
        Array([ 0, 42], dtype=uint32)
    """
    _check_generator("PRNGKey", impl)
    return _seeded(seed, "PRNGKey").raw()


@operation
@replayed
def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """Derive several independent keys from one.

    Args:
        key: One key. Do not draw from it afterwards.
        num: The number of keys, or the shape of an array of them. Static under `jit`.

    Returns:
        An array of keys of that shape, which can be unpacked. If `key` is raw they are too, and
        have a last axis of size 2.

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
    return _typed_like(key, as_key(key, "fold_in").encrypt(0, counter))


@operation
def key_data(keys: ArrayLike) -> Array:
    """The bits of keys as plain integers, to store or to inspect. `wrap_key_data` is the inverse.

    Args:
        keys: A key or an array of keys. Raw keys are returned as they are.

    Returns:
        A uint32 array with a last axis of size 2 for the two words of each key.
    """
    keys = as_keys(keys, "key_data")
    return keys if keys.dtype == WORD else Key.of(keys).raw()


@operation
def wrap_key_data(
    key_bits_array: ArrayLike, *, impl: str | None = None, dtype: DTypeLike = None
) -> Array:
    """Make typed keys from their bits. It is the inverse of `key_data`.

    Args:
        key_bits_array: A uint32 array whose last axis has size 2, such as raw keys.
        impl: The generator: None or "threefry2x32", which is the only one.
        dtype: None or `key_dtype()`, which is the only dtype of keys.

    Returns:
        Typed keys, in the shape of the other axes.
    """
    _check_generator("wrap_key_data", impl, dtype)
    words = as_keys(key_bits_array, "wrap_key_data")
    if words.dtype == KEY:
        raise DTypeError(f"wrap_key_data: expected uint32 words, got the keys {words.type}.")
    return Key.of(words).typed()


@operation
def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind some keys.

    Args:
        keys: A key or an array of keys, typed or raw. Anything else is an error.

    Returns:
        "threefry2x32", which is the only generator.
    """
    as_keys(keys, "key_impl")
    return _GENERATOR


@operation
def key_dtype(impl_spec: str | None = None) -> DType:
    """The dtype of typed keys, for a `ShapeDtypeStruct` or a comparison.

    Args:
        impl_spec: The generator: None or "threefry2x32", which is the only one.

    Returns:
        The dtype that the result of `key` has.
    """
    _check_generator("key_dtype", impl_spec)
    return KEY


@operation
def clone(key: ArrayLike) -> Array:
    """The same key again. It tells a reader that a key is reused on purpose.

    Args:
        key: A key or an array of keys, typed or raw.

    Returns:
        Equal keys, which give the same numbers.
    """
    return as_keys(key, "clone")
