"""What each option may be, and contexts that set one for a block."""

import contextlib
from collections.abc import Callable
from typing import Any

from lowering.runtime import client
from plax._base.options import options
from plax._base.precision import as_precision
from plax._base.tracebacks import public, published
from plax.errors import ArgumentError


def one_of(*choices: Any) -> Callable[[str, Any], Any]:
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
    "numpy_rank_promotion": one_of("allow", "warn", "raise"),
    "default_matmul_precision": lambda name, value: value and as_precision(value, name),
    "default_device": _device,
}


# JAX's options for which plax has one behaviour.
FIXED: dict[str, Any] = {
    "threefry_partitionable": True,
    "default_prng_impl": "threefry2x32",
    "numpy_dtype_promotion": "standard",
    "legacy_prng_key": "allow",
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


def _without_effect(name: str) -> Callable[..., contextlib.AbstractContextManager[None]]:
    def accept(new_val: Any = True) -> contextlib.AbstractContextManager[None]:
        if name in FIXED:
            one_of(FIXED[name])(name, new_val)
        return options.changed()

    what = f"takes only {FIXED[name]!r}" if name in FIXED else "changes nothing"
    return published(accept, name, f"A context of JAX's, which here {what}.")


(
    check_tracer_leaks, checking_leaks, default_prng_impl, enable_checks, numpy_dtype_promotion,
    threefry_partitionable, transfer_guard,
) = map(
    _without_effect,
    """check_tracer_leaks checking_leaks default_prng_impl enable_checks numpy_dtype_promotion
    threefry_partitionable transfer_guard""".split(),
)  # fmt: skip


def _for_a_block(name: str, summary: str) -> Callable[..., contextlib.AbstractContextManager[None]]:
    def change(new_val: Any = True) -> contextlib.AbstractContextManager[None]:
        return options.changed(**{name: CHECKS[name](name, new_val)})

    return published(change, name, f"A context in which {summary}.")


enable_x64 = _for_a_block("enable_x64", "64 bits are the default")
log_compiles = _for_a_block("log_compiles", "each compilation is logged with its reason")
debug_nans = _for_a_block("debug_nans", "the checks of `debug.checks` are made")
numpy_rank_promotion = _for_a_block(
    "numpy_rank_promotion", 'broadcasting to more axes is let pass ("allow"), or not'
)
default_matmul_precision = _for_a_block(
    "default_matmul_precision", "products and convolutions have this precision"
)
default_device = _for_a_block(
    "default_device", "work on arrays that were not put anywhere goes to this device"
)


@public
def disable_jit(disable: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context in which jitted functions, branches and loops run as plain Python."""
    return options.changed(disable_jit=_FLAG("disable_jit", disable))
