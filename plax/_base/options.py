"""The values of the options that `plax.config` sets."""

import contextlib
import operator
import os
import threading
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from lowering.runtime.client import Device, on_accelerator
from lowering.runtime.mesh import Mesh


def from_environment(name: str) -> str | None:
    """An option's first value, from PLAX_<NAME> or JAX_<NAME> in the environment."""
    return os.environ.get(f"PLAX_{name.upper()}") or os.environ.get(f"JAX_{name.upper()}") or None


def _flag(name: str, default: bool) -> bool:
    text = from_environment(name)
    return text.strip().lower() not in ("0", "false", "no", "off") if text else default


class Options(threading.local):
    """Every option. The class holds its value for the process; a thread may override that."""

    enable_x64: bool = _flag("enable_x64", False)
    tuning: bool = _flag("tuning", True)
    dynamic_axes: bool = _flag("dynamic_axes", False)
    log_compiles: bool = _flag("log_compiles", False)
    disable_jit: bool = _flag("disable_jit", False)
    debug_nans: bool = _flag("debug_nans", False)
    debug_infs: bool = _flag("debug_infs", False)
    check_tracer_leaks: bool = _flag("check_tracer_leaks", False)
    explain_cache_misses: bool = _flag("explain_cache_misses", False)
    no_tracing: bool = _flag("no_tracing", False)
    no_execution: bool = _flag("no_execution", False)
    allow_f16_reductions: bool = _flag("allow_f16_reductions", True)
    enable_custom_prng: bool = _flag("enable_custom_prng", False)
    threefry_partitionable: bool = _flag("threefry_partitionable", True)
    auto_pcast: bool = _flag("auto_pcast", True)
    remove_size_one_mesh_axis_from_type: bool = _flag("remove_size_one_mesh_axis_from_type", False)
    numpy_rank_promotion: str = "allow"
    numpy_dtype_promotion: str = "standard"
    legacy_prng_key: str = "allow"
    default_prng_impl: str = "threefry2x32"
    explicit_x64_dtypes: str = "allow"
    default_matmul_precision: str | None = None
    default_device: Device | None = None
    # The guard of a direction is None where the general one holds.
    transfer_guard: str = "allow"
    transfer_guard_host_to_device: str | None = None
    transfer_guard_device_to_device: str | None = None
    transfer_guard_device_to_host: str | None = None
    # While a function is traced to be lowered for other platforms than the present one.
    lowering_platforms: tuple[str, ...] | None = None
    # While a function is traced whose tape is going to be padded, for `dynamic_axes`.
    has_varying_sizes: bool = False
    # The options from `make_user_context` that are set for the process, and those that are set for
    # a block of this thread, as pairs of an option and its value.
    user_values: frozenset[tuple[Hashable, Hashable]] = frozenset()
    user_overrides: frozenset[tuple[Hashable, Hashable]] = frozenset()
    # To which a bare PartitionSpec refers.
    mesh: Mesh | None = None
    # Whether a sharding that the types leave ambiguous is an error, as it is under `set_mesh`.
    checks_shardings: bool = False
    # The mesh axes that shard the batch of an enclosing `vmap`, and whether `spmd_axis_name` did.
    mapped_axes: frozenset[tuple[str, bool]] = frozenset()
    # The function of the array library that the user has called, while it runs. The options that
    # act on the user's calls alone, and not on the library's own, set it and go by it.
    operation: str | None = None
    # Under strict promotion, the innermost such function, if it is the user who has called it,
    # and the arguments of that call.
    strict_operation: str | None = None
    strict_arguments: Any = None

    def of_this_thread(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Options.__annotations__}

    @contextlib.contextmanager
    def changed(self, **values: Any) -> Iterator[None]:
        """Set options for this thread and this block."""
        own = vars(self)
        before = {name: own[name] for name in values if name in own}
        own.update(values)
        watching.note(values)
        try:
            yield
        finally:
            for name in values:
                del own[name]
            own.update(before)


TRANSFER_GUARDS = tuple(x for x in Options.__annotations__ if x.startswith("transfer_guard"))
_WATCHED = {
    *TRANSFER_GUARDS,
    "debug_nans",
    "debug_infs",
    "no_execution",
    "default_device",
    "numpy_rank_promotion",
    "numpy_dtype_promotion",
    "explicit_x64_dtypes",
}


class _Watching:
    """Whether any thread has ever set an option that each operation must look at.

    Until one has, or an accelerator has started, an operation reads the flag `is_on` alone, which
    is quicker than a thread's options.
    """

    def __init__(self) -> None:
        self.is_on = Options.debug_nans or Options.debug_infs or Options.no_execution
        self.has_accelerator = False

    def note(self, names: Iterable[str]) -> None:
        self.is_on |= not _WATCHED.isdisjoint(names)

    def note_accelerator(self) -> None:
        self.is_on = self.has_accelerator = True


options = Options()
watching = _Watching()
on_accelerator.append(watching.note_accelerator)

# The options on which a trace may depend, and which are therefore part of its key in a cache.
TRACED = (
    "enable_x64",
    "debug_nans",
    "debug_infs",
    "lowering_platforms",
    "has_varying_sizes",
    "user_values",
    "user_overrides",
    "operation",
    "mesh",
    "checks_shardings",
    "mapped_axes",
    "auto_pcast",
    "remove_size_one_mesh_axis_from_type",
    "numpy_rank_promotion",
    "numpy_dtype_promotion",
    "legacy_prng_key",
    "default_prng_impl",
    "enable_custom_prng",
    "allow_f16_reductions",
    "explicit_x64_dtypes",
    "threefry_partitionable",
    "default_matmul_precision",
)
for_tracing = operator.attrgetter(*TRACED)
_for_running = operator.attrgetter(
    *TRACED, *TRANSFER_GUARDS, "tuning", "disable_jit", "default_device", "no_execution"
)
_of_process = _for_running(Options)


def for_running() -> Hashable:
    """The values of all options that decide which program a jitted function runs."""
    return _for_running(options) if options.__dict__ else _of_process


def set_for_process(name: str, value: Any) -> None:
    global _of_process
    setattr(Options, name, value)
    _of_process = _for_running(Options)
    watching.note([name])
