"""What each option may be, and contexts that set one for a block."""

import contextlib
from collections.abc import Callable
from typing import Any

from lowering.runtime import client
from plax._base.options import from_environment, options, set_for_process
from plax._base.precision import precision_or_algorithm
from plax._base.tracebacks import public, published
from plax.errors import ArgumentError


def one_of(*choices: Any) -> Callable[[str, Any], Any]:
    """A function `(name, value)` that returns the choice equal to `value`, or else raises."""

    def checked(name: str, value: Any) -> Any:
        if value not in choices:
            listed = " or ".join(map(repr, choices))
            raise ArgumentError(f"config: {name} must be {listed}, got {value!r:.60}.")
        return choices[choices.index(value)]

    return checked


def _device(name: str, value: Any) -> Any:
    if value is None or isinstance(value, client.Device):
        return value
    if not isinstance(value, str):
        raise ArgumentError(f"config: {name} must be a device or a platform, got {value!r:.60}.")
    return client.devices(value)[0]


_FLAG = one_of(True, False)
CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("enable_x64", "tuning", "log_compiles", "disable_jit", "debug_nans"), _FLAG),
    "threefry_partitionable": _FLAG,
    "numpy_rank_promotion": one_of("allow", "warn", "raise"),
    "numpy_dtype_promotion": one_of("standard", "strict"),
    "explicit_x64_dtypes": one_of("allow", "narrow"),
    "legacy_prng_key": one_of("allow", "warn", "error"),
    "default_matmul_precision": lambda name, value: value and precision_or_algorithm(value, name),
    "default_device": _device,
}
for _name in (
    "numpy_rank_promotion",
    "numpy_dtype_promotion",
    "legacy_prng_key",
    "default_matmul_precision",
):
    if _text := from_environment(_name):
        set_for_process(_name, CHECKS[_name](_name, _text))


# JAX's options for which plax has one behaviour.
FIXED: dict[str, Any] = {
    "default_prng_impl": "threefry2x32",
    "transfer_guard": "allow",
    **dict.fromkeys(("debug_infs", "debug_key_reuse", "enable_custom_prng"), False),
}
# Those that change no result, and their last values. An escaped tracer is always an error.
IGNORED: dict[str, Any] = dict.fromkeys(
    """check_tracer_leaks cpu_enable_async_dispatch disable_most_optimizations enable_checks
    explain_cache_misses logging_level persistent_cache_enable_xla_caches
    persistent_cache_min_compile_time_secs persistent_cache_min_entry_size_bytes
    softmax_custom_jvp traceback_filtering traceback_in_locations_limit
    use_shardy_partitioner""".split()
)


_Context = contextlib.AbstractContextManager[None]


def _documented(
    function: Callable[..., _Context], name: str, summary: str, value: str
) -> Callable[..., _Context]:
    doc = (
        f"{summary}\n\nArgs:\n    new_val: {value}\n\n"
        "Returns:\n    A context manager, which holds for this thread."
    )
    return published(function, name, doc)


def _without_effect(name: str) -> Callable[..., _Context]:
    """A context of JAX's, for an option of which plax has only one behaviour."""

    def accept(new_val: Any = True) -> _Context:
        if name in FIXED:
            one_of(FIXED[name])(name, new_val)
        return options.changed()

    summary = "A context that programs written for JAX may enter. It changes nothing."
    value = f"Must be {FIXED[name]!r}, which is how plax works." if name in FIXED else "Ignored."
    return _documented(accept, name, summary, value)


check_tracer_leaks = _without_effect("check_tracer_leaks")
checking_leaks = _without_effect("checking_leaks")
default_prng_impl = _without_effect("default_prng_impl")
enable_checks = _without_effect("enable_checks")
transfer_guard = _without_effect("transfer_guard")


def _for_a_block(name: str, value: Any) -> _Context:
    return options.changed(**{name: CHECKS[name](name, value)})


@public
def enable_x64(new_val: bool = True) -> _Context:
    """Make float64 and int64 the default dtypes, and let NumPy's 64 bits enter as they are.

    Args:
        new_val: False makes 32 bits the default, inside a block or a process that has 64.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("enable_x64", new_val)


@public
def log_compiles(new_val: bool = True) -> _Context:
    """Log each compilation with its reason, such as the argument whose shape has changed.

    Args:
        new_val: Whether to log.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("log_compiles", new_val)


@public
def debug_nans(new_val: bool = True) -> _Context:
    """Raise at the first NaN, division by zero or index out of range, as `debug.checks` does.

    Args:
        new_val: Whether to check.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("debug_nans", new_val)


@public
def numpy_rank_promotion(new_val: Any = True) -> _Context:
    """Choose what happens when broadcasting adds axes to an operand that is no scalar.

    Args:
        new_val: "allow", "warn" or "raise". It must be given.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("numpy_rank_promotion", new_val)


@public
def numpy_dtype_promotion(new_val: Any = True) -> _Context:
    """Choose whether arrays of different dtypes may meet in an operation without a conversion.

    Args:
        new_val: "standard" promotes them. With "strict" that is an error, and only Python's numbers
            and other weak values adapt, to a dtype of their own kind or a higher one. It must be
            given.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("numpy_dtype_promotion", new_val)


@public
def legacy_prng_key(new_val: Any = True) -> _Context:
    """Choose what happens when a random function is given a raw key, such as one from `PRNGKey`.

    Args:
        new_val: "allow", "warn" or "error". It must be given.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("legacy_prng_key", new_val)


@public
def threefry_partitionable(new_val: Any = True) -> _Context:
    """Choose how a key's random bits are laid out over the elements of a draw.

    Args:
        new_val: True, the default, computes each element by itself, which suits sharded arrays.
            False gives the bits, and the split keys, that JAX gave by default before 0.5.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("threefry_partitionable", new_val)


@public
def default_matmul_precision(new_val: Any = True) -> _Context:
    """Choose the precision of those products and convolutions that do not state one.

    It says how many bits of float32 an accelerator multiplies. The CPU always uses all.

    Args:
        new_val: "default", "high", "highest" or a `lax.Precision`. It must be given.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("default_matmul_precision", new_val)


@public
def default_device(new_val: Any = True) -> _Context:
    """Choose the device for work on arrays that were not put anywhere.

    Args:
        new_val: A device; a platform such as "cpu", for its first; or None. It must be given.

    Returns:
        A context manager, which holds for this thread.

    Examples:
        >>> import plax, plax.numpy as np
        >>> with plax.default_device(plax.devices("cpu")[0]):
        ...     print(np.ones(3).device)
        cpu:0
    """
    return _for_a_block("default_device", new_val)


@public
def disable_jit(disable: bool = True) -> _Context:
    """Run jitted functions, branches and loops as plain Python, for `print` and a debugger.

    Args:
        disable: False compiles again, inside a block that does not.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("disable_jit", disable)
