"""What each option may be, and contexts that set one for a block."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from lowering.runtime import client
from plax._base.options import TRANSFER_GUARDS, Options, from_environment, options, set_for_process
from plax._base.precision import precision_or_algorithm
from plax._base.tracebacks import public, published
from plax.errors import ArgumentError
from txpr.types import KEYS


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
_GUARD = one_of("allow", "log", "disallow", "log_explicit", "disallow_explicit")
CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(
        """enable_x64 tuning log_compiles explain_cache_misses disable_jit debug_nans debug_infs
        dynamic_axes check_tracer_leaks no_tracing no_execution threefry_partitionable auto_pcast
        remove_size_one_mesh_axis_from_type enable_custom_prng allow_f16_reductions""".split(),
        _FLAG,
    ),
    **dict.fromkeys(TRANSFER_GUARDS, _GUARD),
    "numpy_rank_promotion": one_of("allow", "warn", "raise"),
    "numpy_dtype_promotion": one_of("standard", "strict"),
    "explicit_x64_dtypes": one_of("allow", "narrow"),
    "legacy_prng_key": one_of("allow", "warn", "error"),
    "default_prng_impl": one_of(*KEYS),
    "default_matmul_precision": lambda name, value: value and precision_or_algorithm(value, name),
    "default_device": _device,
}
for _name in (
    "numpy_rank_promotion",
    "numpy_dtype_promotion",
    "legacy_prng_key",
    "default_prng_impl",
    "default_matmul_precision",
    *TRANSFER_GUARDS,
):
    if _text := from_environment(_name):
        set_for_process(_name, CHECKS[_name](_name, _text))


# JAX's options for which plax has one behaviour.
FIXED: dict[str, Any] = {"debug_key_reuse": False}
# Those that change no result, and their last values.
IGNORED: dict[str, Any] = dict.fromkeys(
    """cpu_enable_async_dispatch disable_most_optimizations enable_checks
    logging_level persistent_cache_enable_xla_caches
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
    """A context of JAX's, for an option that changes nothing here."""

    def accept(new_val: Any = True) -> _Context:
        return options.changed()

    summary = "A context that programs written for JAX may enter. It changes nothing."
    return _documented(accept, name, summary, "Ignored.")


enable_checks = _without_effect("enable_checks")
softmax_custom_jvp = _without_effect("softmax_custom_jvp")


def _for_a_block(name: str, value: Any) -> _Context:
    return options.changed(**{name: CHECKS[name](name, value)})


class Option:
    """A function that sets the option of its name for a block, and that can also read it."""

    def __init__(self, context: Callable[..., _Context]) -> None:
        functools.update_wrapper(self, context)
        self.name, self._context = context.__name__, public(context)

    def __call__(self, *args: Any, **kwargs: Any) -> _Context:
        return self._context(*args, **kwargs)

    @property
    def value(self) -> Any:
        """The value in effect on this thread."""
        return getattr(options, self.name)

    def get_global(self) -> Any:
        """The value for the process, whatever a block has set."""
        return getattr(Options, self.name)

    def set_global(self, value: Any) -> None:
        set_for_process(self.name, CHECKS[self.name](self.name, value))

    def __reduce__(self) -> str:
        return self.name


def _option(name: str, summary: str, value: str) -> Option:
    """The context that sets an option. `value` explains its argument."""

    def set_to(new_val: Any = True) -> _Context:
        return _for_a_block(name, new_val)

    return Option(_documented(set_to, name, summary, value))


enable_x64 = _option(
    "enable_x64",
    "Make float64 and int64 the default dtypes, and let NumPy's 64 bits enter as they are.",
    "False makes 32 bits the default, inside a block or a process that has 64.",
)
log_compiles = _option(
    "log_compiles",
    "Log each compilation with its reason, such as the argument whose shape has changed.",
    "Whether to log.",
)
debug_nans = _option(
    "debug_nans",
    "Raise at the first NaN, division by zero or index out of range, as `debug.checks` does.",
    "Whether to check.",
)
debug_infs = _option(
    "debug_infs",
    "Raise at the first operation that makes an infinity of finite values, in derivatives too.",
    "Whether to check.",
)
check_tracer_leaks = _option(
    "check_tracer_leaks",
    "Raise as soon as a transform ends if your program has kept one of its traced arrays.\n\n"
    "The error names the variable. The 100,000 objects nearest to your variables are searched.\n"
    "Without this, only a later use of the array is an error.",
    "Whether to check, which makes tracing slower.",
)
checking_leaks = check_tracer_leaks
explain_cache_misses = _option(
    "explain_cache_misses",
    "Log why a jitted function is traced, as `log_compiles` does.",
    "Whether to log.",
)
allow_f16_reductions = _option(
    "allow_f16_reductions",
    "Choose whether `lax.reduce_sum` may add up floats of 16 bits, as it does by default.",
    "False makes that an error.",
)
enable_custom_prng = _option(
    "enable_custom_prng",
    "Have `random.PRNGKey` give a typed key, as `random.key` does.",
    "False has it give a raw key again.",
)
no_tracing = _option(
    "no_tracing",
    "Make it an error for a jitted function to be traced. It says which argument has changed.",
    "False allows tracing again.",
)
no_execution = _option(
    "no_execution",
    "Make it an error to compute anything, as when a model must be built without its arrays.",
    "False allows computing again.",
)


def _guard(name: str, movement: str) -> Option:
    """The context of a transfer guard. The general one overrides those of the directions."""

    def set_to(new_val: Any = True) -> _Context:
        cleared = dict.fromkeys(TRANSFER_GUARDS) if name == "transfer_guard" else {}
        return options.changed(**{**cleared, name: _GUARD(name, new_val)})

    value = (
        '"allow", "log" or "disallow", of which the last two spare `device_put` and `device_get`; '
        'or "log_explicit" or "disallow_explicit", which do not. It must be given.'
    )
    return Option(_documented(set_to, name, f"Log or refuse the movement of {movement}.", value))


transfer_guard = _guard("transfer_guard", "arrays in any direction")
transfer_guard_host_to_device = _guard("transfer_guard_host_to_device", "NumPy's arrays into plax")
transfer_guard_device_to_device = _guard("transfer_guard_device_to_device", "arrays among devices")
transfer_guard_device_to_host = _guard("transfer_guard_device_to_host", "arrays off an accelerator")
numpy_rank_promotion = _option(
    "numpy_rank_promotion",
    "Choose what happens when broadcasting adds axes to an operand that is no scalar.",
    '"allow", "warn" or "raise". It must be given.',
)
numpy_dtype_promotion = _option(
    "numpy_dtype_promotion",
    "Choose whether arrays of different dtypes may meet in an operation without a conversion.",
    '"standard" promotes them. With "strict" that is an error, and only Python\'s numbers and '
    "other weak values adapt, to a dtype of their own kind or a higher one. It must be given.",
)
legacy_prng_key = _option(
    "legacy_prng_key",
    "Choose what happens when a random function is given a raw key, such as one from `PRNGKey`.",
    '"allow", "warn" or "error". It must be given.',
)
default_prng_impl = _option(
    "default_prng_impl",
    "Choose the generator of new keys that name none, and that of all raw keys.",
    '"threefry2x32", "rbg" or "unsafe_rbg". It must be given.',
)
auto_pcast = _option(
    "auto_pcast",
    "Choose whether, in a `shard_map`, values that vary along different axes may be combined.",
    "True, the default, lets them. The gradient of the one that varies less is then summed over "
    "devices. False asks for a `lax.pcast` first, which shows each such sum.",
)
remove_size_one_mesh_axis_from_type = _option(
    "remove_size_one_mesh_axis_from_type",
    "Choose whether the types of traced arrays leave out the mesh axes that have one device.",
    "True leaves them out, so that nothing along them is ambiguous. False, the default, has a "
    "program refused on a small mesh just where it would be on a large one.",
)
threefry_partitionable = _option(
    "threefry_partitionable",
    "Choose how a key's random bits are laid out over the elements of a draw.",
    "True, the default, computes each element by itself, which suits sharded arrays. False gives "
    "the bits, and the split keys, that JAX gave by default before 0.5.",
)
default_matmul_precision = _option(
    "default_matmul_precision",
    "Choose the precision of those products and convolutions that do not state one.\n\n"
    "It says how many bits of float32 an accelerator multiplies. The CPU always uses all.",
    '"default", "high", "highest", a `lax.Precision`, or a `lax.DotAlgorithmPreset` or its name. '
    "It must be given.",
)


@Option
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


@Option
def disable_jit(disable: bool = True) -> _Context:
    """Run jitted functions, branches and loops as plain Python, for `print` and a debugger.

    Args:
        disable: False compiles again, inside a block that does not.

    Returns:
        A context manager, which holds for this thread.
    """
    return _for_a_block("disable_jit", disable)
