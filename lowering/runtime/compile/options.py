"""What XLA's compiler is asked to do."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lowering.protobuf import field
from lowering.runtime.bindings.versions import xla
from lowering.runtime.client import Device
from lowering.runtime.plugins import cuda_toolkit

# The `compiler_options` that a user has given, in the order of their names.
UserOptions: TypeAlias = tuple[tuple[str, bool | int | float | str], ...]

# XLA takes these as fields of the build options, and all others as overrides of its flags.
_EFFORTS = (
    "exec_time_optimization_effort",
    "memory_fitting_effort",
    "memory_fitting_level",
    "optimization_level",
)
# Barriers stay until after fusion, or XLA folds the transpositions that tuning asked for back in.
_DISABLED_CPU_PASS = "cse_barrier_expander"
# A loop that touches less than this in a step becomes one kernel, instead of a dispatch for each of
# its operations. XLA's own limit is 1 KiB.
SMALL_LOOP_BYTES = 2**16
_CPU_BACKEND_OPTIONS = {
    # These take a fifth and an eighth of the compile time, and gain next to nothing.
    "xla_cpu_disable_loop_unrolling": "",
    "xla_cpu_disable_tiled_emitter": "",
    "xla_cpu_small_while_loop_byte_threshold": str(SMALL_LOOP_BYTES),
}
# As JAX asks: how hard XLA tries to fit a program into an accelerator's memory, and that it is not
# to look for a profile of earlier runs.
_EFFORT_O2, _NO_PROFILE = 29, -1
# A TPU takes more than these only as one tuple.
_MAX_TPU_INPUTS = 2000

# Field numbers on the way from CompileOptionsProto to a key of xla_backend_extra_options.
_BUILD_OPTIONS, _DEBUG_OPTIONS, _BACKEND_OPTIONS, _KEY, _VALUE = 3, 3, 500, 1, 2


def compile_options(
    devices: Sequence[Device], input_count: int = 0, user_options: UserOptions = ()
) -> Any:
    """XLA's options for a program on `devices` that has `input_count` inputs."""
    options = xla.CompileOptions()
    options.device_assignment = xla.DeviceAssignment.create(np.array([[x.id for x in devices]]))
    if len(devices) > 1:
        options.num_partitions = len(devices)
        build = options.executable_build_options
        build.use_spmd_partitioning = build.use_shardy_partitioner = True
        # Only the outputs that have no sharding yet are changed by this.
        build.allow_spmd_sharding_propagation_to_output = [True]
    if devices[0].platform != "cpu":
        options.executable_build_options.memory_fitting_level = _EFFORT_O2
        options.profile_version = _NO_PROFILE
    if devices[0].platform == "tpu":
        options.parameter_is_tupled_arguments = input_count > _MAX_TPU_INPUTS
    if devices[0].backend == "cuda" and (toolkit := cuda_toolkit()):
        options.executable_build_options.debug_options.xla_gpu_cuda_data_dir = toolkit
    if user_options:
        _override(options, user_options)
    return with_cpu_flags(options) if devices[0].platform == "cpu" else options


def _override(options: Any, user_options: UserOptions) -> None:
    build, flags = options.executable_build_options, dict(options.env_option_overrides)
    for name, value in user_options:
        if name in _EFFORTS and hasattr(build, name) and not isinstance(value, str):
            setattr(build, name, value)
        else:
            flags[name] = value
    options.env_option_overrides = list(flags.items())


def with_cpu_flags(options: Any) -> Any:
    """A copy of `options` that also has the flags on which plax's tuning counts."""
    options = _with_backend_options(options, _CPU_BACKEND_OPTIONS)
    overrides, name = dict(options.env_option_overrides), "xla_disable_hlo_passes"
    already = overrides.get(
        name, options.executable_build_options.debug_options.xla_disable_hlo_passes
    )
    overrides[name] = f"{already},{_DISABLED_CPU_PASS}" if already else _DISABLED_CPU_PASS
    options.env_option_overrides = list(overrides.items())
    return options


def _with_backend_options(options: Any, values: dict[str, str]) -> Any:
    """`options` with `values` among its `xla_backend_extra_options`.

    jaxlib has no setter for these, and XLA_FLAGS would change them for jax as well. Protocol
    buffers merge when they are joined, so this appends a message that holds only them.
    """
    _ = options.executable_build_options.debug_options  # which fills in XLA's defaults
    entries = b"".join(
        field(_BACKEND_OPTIONS, field(_KEY, name.encode()) + field(_VALUE, value.encode()))
        for name, value in values.items()
    )
    addition = field(_BUILD_OPTIONS, field(_DEBUG_OPTIONS, entries))
    return xla.CompileOptions.ParseFromString(options.SerializeAsString() + addition)
