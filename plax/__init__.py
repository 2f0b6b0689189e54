"""grad, vmap and jit for NumPy-style Python."""

import sys
from typing import TYPE_CHECKING

from plax import _start  # noqa: F401

# isort: split
from lowering.runtime.client import Device
from lowering.runtime.partition_spec import PartitionSpec as P
from lowering.runtime.sharding import NamedSharding
from plax import config, errors, lax, numpy, tree, tree_util
from plax._base.absent import Explainer
from plax._base.caches import clear_caches
from plax._base.lazy import on_demand
from plax._base.settings import (
    allow_f16_reductions,
    auto_pcast,
    check_tracer_leaks,
    checking_leaks,
    debug_infs,
    debug_nans,
    default_device,
    default_matmul_precision,
    default_prng_impl,
    disable_jit,
    enable_checks,
    enable_custom_prng,
    enable_x64,
    explain_cache_misses,
    legacy_prng_key,
    log_compiles,
    no_execution,
    no_tracing,
    numpy_dtype_promotion,
    numpy_rank_promotion,
    remove_size_one_mesh_axis_from_type,
    softmax_custom_jvp,
    threefry_partitionable,
    transfer_guard,
    transfer_guard_device_to_device,
    transfer_guard_device_to_host,
    transfer_guard_host_to_device,
)
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import Array
from plax._core.dtypes import float0
from plax._core.waiting import block_until_ready
from plax._sharding.devices import (
    default_backend,
    device_count,
    devices,
    local_device_count,
    local_devices,
    process_count,
    process_index,
    process_indices,
)
from plax._sharding.explicit import reshard
from plax._sharding.meshes import make_mesh, set_mesh
from plax._sharding.shards import (
    Shard,
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from plax._sharding.transfers import (
    copy_to_host_async,
    device_get,
    device_put,
    effects_barrier,
    from_numpy,
)
from plax._sharding.typeof import typeof
from plax._transforms.autodiff.grad import (
    grad,
    jvp,
    linear_transpose,
    linearize,
    value_and_grad,
    vjp,
)
from plax._transforms.custom.jvp import custom_jvp
from plax._transforms.jit.inspection import eval_shape, make_tape
from plax._transforms.jit.jit import jit
from plax._transforms.scopes import ensure_compile_time_eval, named_call, named_scope
from plax._transforms.vmap import vmap

__all__ = [
    "Array", "Device", "NamedSharding", "P", "Ref", "ShapeDtypeStruct", "Shard", "accelerate_jax",
    "ad", "ad_checkpoint", "allow_f16_reductions", "as_jax", "auto_pcast", "block_until_ready",
    "check_tracer_leaks", "checking_leaks", "checkpoint", "checkpoint_name", "checkpoint_policies",
    "clear_caches", "closure_convert", "config", "copy_to_host_async", "core", "custom_batching",
    "custom_derivatives", "custom_gradient", "custom_jvp", "custom_vjp", "debug", "debug_infs",
    "debug_nans", "default_backend", "default_device", "default_matmul_precision",
    "default_prng_impl", "device_count", "device_get", "device_put", "devices", "disable_jit",
    "distributed", "dlpack", "ds", "dtypes", "effects_barrier", "empty_ref", "enable_checks",
    "enable_custom_prng", "enable_x64", "ensure_compile_time_eval", "errors", "eval_shape",
    "example_libraries", "experimental", "explain_cache_misses", "export", "extend", "ffi",
    "flatten_util", "float0", "free_ref", "freeze", "from_jax", "from_numpy", "fwd_and_bwd", "grad",
    "hessian", "host_count", "host_id", "host_ids", "image", "interpreters", "io_callback",
    "jacfwd", "jacobian", "jacrev", "jit", "jvp", "lax", "legacy_prng_key", "linear_transpose",
    "linearize", "live_arrays", "load", "local_device_count", "local_devices", "log_compiles",
    "make_array_from_callback", "make_array_from_process_local_data",
    "make_array_from_single_device_arrays", "make_jaxpr", "make_mesh", "make_tape",
    "make_user_context", "memory", "named_call", "named_scope", "new_ref", "nn", "no_execution",
    "no_tracing", "numpy", "numpy_dtype_promotion", "numpy_rank_promotion", "ops", "optim", "pmap",
    "print_environment_info", "process_count", "process_index", "process_indices", "profiler",
    "pure_callback", "random", "ref", "remat", "remove_size_one_mesh_axis_from_type", "reshard",
    "save", "scipy", "set_mesh", "shard_map", "sharding", "smap", "softmax_custom_jvp", "stablehlo",
    "stages", "test_util", "threefry_partitionable", "to_jax", "transfer_guard",
    "transfer_guard_device_to_device", "transfer_guard_device_to_host",
    "transfer_guard_host_to_device", "tree", "tree_util", "typeof", "typing", "value_and_grad",
    "vjp", "vmap",
]  # fmt: skip

# What many programs never use is loaded on first use.
if TYPE_CHECKING:
    from plax import (
        ad,
        ad_checkpoint,
        checkpoint_policies,
        core,
        custom_batching,
        custom_derivatives,
        debug,
        distributed,
        dlpack,
        dtypes,
        example_libraries,
        experimental,
        export,
        extend,
        ffi,
        flatten_util,
        image,
        interpreters,
        memory,
        nn,
        ops,
        optim,
        profiler,
        random,
        ref,
        scipy,
        sharding,
        stablehlo,
        stages,
        test_util,
        typing,
    )
    from plax._as_jax.switch import accelerate_jax, as_jax
    from plax._base.environment import print_environment_info
    from plax._base.user_options import make_user_context
    from plax._interop.jax.bridges import from_jax, to_jax
    from plax._saving import load, save
    from plax._sharding.live_arrays import live_arrays
    from plax._transforms.autodiff.checkpoint import checkpoint, checkpoint_name
    from plax._transforms.autodiff.fwd_and_bwd import fwd_and_bwd
    from plax._transforms.autodiff.jacobians import hessian, jacfwd, jacrev
    from plax._transforms.callbacks import io_callback, pure_callback
    from plax._transforms.custom.closures import closure_convert
    from plax._transforms.custom.vjp import custom_gradient, custom_vjp
    from plax._transforms.pmap import pmap
    from plax._transforms.shard_map import shard_map
    from plax._transforms.smap import smap
    from plax.numpy._dynamic_slices import ds
    from plax.ref import Ref, empty_ref, free_ref, freeze, new_ref

    jacobian = jacrev
    remat = checkpoint
else:
    __getattr__, __dir__ = on_demand(__name__)

__version__ = "0.1.0"
# The release of JAX whose interface plax has: ported code compares this to choose what to call.
__version_info__ = (0, 10, 2)

sys.meta_path.append(Explainer())

host_count, host_id, host_ids = process_count, process_index, process_indices
make_jaxpr = make_tape
