"""Making keys, and more keys from one."""

from collections.abc import Sequence
from typing import Any

from plax import numpy as xp
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_ints
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.replay import replayed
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


def _check_generator(name: str, *choices: Any) -> None:
    for choice in choices:
        if choice not in (None, _GENERATOR) and choice is not KEY:
            raise ArgumentError(
                f"{name}: the only generator is {_GENERATOR!r}, got {choice!r}.\nLeave it out."
            )


def _integer_scalar(value: ArrayLike, name: str) -> Array:
    x = as_array(value, name, INTEGER)
    if x.ndim or x.type.kind not in BITS:
        way_out = "\nMap over several with vmap." if x.ndim else ""
        raise ArgumentError(f"{name}: expected an integer scalar, got {x.type}.{way_out}")
    return x


def _seeded(seed: ArrayLike, name: str) -> Key:
    x = _integer_scalar(seed, name)
    if x.itemsize == 8 and (x is seed or options.enable_x64):
        return Key.of(x)
    return Key(xp.zeros((), WORD), cast(x, WORD))


def _like(model: ArrayLike, keys: Key) -> Array:
    return keys.raw() if as_array(model, "key").dtype == WORD else keys.typed()


@operation
def key(seed: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """The key for an integer seed: its low 32 bits, as in JAX, unless it is a 64-bit plax array."""
    _check_generator("key", impl, dtype)
    return _seeded(seed, "key").typed()


@operation
def PRNGKey(seed: ArrayLike, *, impl: Any = None) -> Array:  # noqa: N802
    """The same key as `key` gives, as two uint32 words."""
    _check_generator("PRNGKey", impl)
    return _seeded(seed, "PRNGKey").raw()


@operation
@replayed
def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """`num` new keys, typed if `key` is."""
    return _like(key, as_key(key, "split").spawn(as_ints(num, "split")))


@operation
@replayed
def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key that depends on the low 32 bits of the integer `data`, such as a step number."""
    counter = cast(_integer_scalar(data, "fold_in"), WORD)
    return _like(key, as_key(key, "fold_in").encrypt(0, counter))


@operation
def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, along a new last axis. Raw keys are that already."""
    keys = as_keys(keys, "key_data")
    return keys if keys.dtype == WORD else Key.of(keys).raw()


@operation
def wrap_key_data(key_bits_array: ArrayLike, *, impl: Any = None, dtype: Any = None) -> Array:
    """The typed keys whose `key_data` this is."""
    _check_generator("wrap_key_data", impl, dtype)
    words = as_keys(key_bits_array, "wrap_key_data")
    if words.dtype == KEY:
        raise DTypeError(f"wrap_key_data: expected uint32 words, got the keys {words.type}.")
    return Key.of(words).typed()


@operation
def key_impl(keys: ArrayLike) -> str:
    """The name of the generator behind `keys`, which is always "threefry2x32"."""
    as_keys(keys, "key_impl")
    return _GENERATOR


@operation
def key_dtype(impl_spec: Any = None) -> DType:
    """The dtype of typed keys."""
    _check_generator("key_dtype", impl_spec)
    return KEY


@operation
def clone(key: ArrayLike) -> Array:
    """The same key. It tells a reader that the key is used again on purpose."""
    return as_keys(key, "clone")
