"""Checking a user's keys, and finding the generator to which they belong."""

import importlib
from typing import Any

from plax._base.options import options
from plax._core.array import Array
from plax._core.coercion import as_array
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.random._cipher import WORD, Key, ThreefryKey
from txpr.errors import warn
from txpr.types import GENERATORS, KEY, KEYS, DType


def key_class(dtype: DType) -> type[Key]:
    """The class for typed keys of this dtype."""
    if dtype is KEY:
        return ThreefryKey
    rbg = importlib.import_module("plax.random._rbg")  # which few programs need
    found: type[Key] = rbg.RbgKey if dtype == rbg.RbgKey.dtype else rbg.UnsafeRbgKey
    return found


def chosen_dtype(name: str, impl: Any = None, dtype: Any = None) -> DType:
    """The dtype of the keys of a generator that either argument may name, or of the default one."""
    if impl is not None and dtype is not None:
        raise ArgumentError(f"{name}: give impl or dtype, not both.")
    choice = dtype if impl is None else impl
    if choice is None:
        return KEYS[options.default_prng_impl]
    if not isinstance(choice, str | type(KEY)):
        raise ArgumentError(f"{name}: expected a generator's name or dtype, got {choice!r:.60}.")
    if (generator := GENERATORS.get(choice, choice)) not in KEYS:  # type: ignore[arg-type]
        raise ArgumentError(
            f"{name}: there is no generator {choice!r}.\nUse one of {', '.join(map(repr, KEYS))}."
        )
    return KEYS[str(generator)]


def as_keys(value: Any, name: str, raw_dtype: DType | None = None) -> tuple[Array, type[Key]]:
    """`value` as an array of typed or raw keys, and their class.

    Raw keys stand for typed ones of `raw_dtype`, by default those of the default generator.
    """
    keys = as_array(value, name)
    if keys.type.kind == "k":
        return keys, key_class(keys.dtype)
    dtype = KEYS[options.default_prng_impl] if raw_dtype is None else raw_dtype
    count = dtype.itemsize // WORD.itemsize
    if keys.dtype == WORD and keys.shape[-1:] == (count,):
        return keys, key_class(dtype)
    way_out = "Make one from a seed with random.key or random.PRNGKey."
    if keys.dtype == WORD and keys.shape[-1:] in ((2,), (4,)):
        way_out = "Name its generator in wrap_key_data, or in the option default_prng_impl."
    raise (ShapeError if keys.dtype == WORD else DTypeError)(
        f"{name}: expected a key, typed or u32[{count}], got {keys.type}.\n{way_out}"
    )


def _report_raw_key(name: str) -> None:
    message = (
        f"{name}: got a raw uint32 key, and the option legacy_prng_key is "
        f"{options.legacy_prng_key!r}.\nMake a typed one with random.key or random.wrap_key_data."
    )
    if options.legacy_prng_key == "error":
        raise DTypeError(message)
    warn(message, UserWarning)


def as_key(value: Any, name: str) -> Key:
    """`value`, which must be a single key, as a `Key`."""
    if isinstance(value, Key):
        return value
    key, words = as_keys(value, name)
    if key.dtype == WORD and options.legacy_prng_key != "allow":
        _report_raw_key(name)
    rank_of_one = 1 if key.dtype == WORD else 0
    if key.ndim > rank_of_one:
        raise ShapeError(
            f"{name}: expected one key, got the array of keys {key.type}.\n"
            "Take one of them, or map over them with vmap."
        )
    return words.of(key)
