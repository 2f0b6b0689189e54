"""What to say about a name that JAX has and plax does not."""

_REFERENCES = "Update an array with x.at[key].set(value), and return it."
_LEFT_OUT = {
    "plax.pmap": "Use plax.shard_map, or plax.jit on sharded arrays.",
    "plax.export": "Use plax.stablehlo.export and plax.stablehlo.load.",
    "plax.experimental.pallas": "Call a native kernel through plax.ffi or plax.extend.",
    **{f"plax.{name}": _REFERENCES for name in "Ref empty_ref free_ref freeze new_ref ref".split()},
}

# The public names of JAX 0.10.2, by module. Any that ends in "_p" is one of its primitives.
_LACKING = {
    "plax": """
        ad allow_f16_reductions api_util array_garbage_collection_guard auto_pcast
        check_tracer_leaks checking_leaks copy_to_host_async custom_batching debug_infs
        debug_key_reuse default_prng_impl ds enable_checks enable_custom_prng example_libraries
        explain_cache_misses fwd_and_bwd host_count host_id host_ids interpreters
        jax2tf_associative_scan_reductions legacy_prng_key lib live_arrays make_user_context
        memory monitoring no_execution no_tracing numpy_dtype_promotion print_environment_info
        profiler remove_size_one_mesh_axis_from_type smap softmax_custom_jvp
        stages thread_guard threefry_partitionable transfer_guard
        transfer_guard_device_to_device transfer_guard_device_to_host
        transfer_guard_host_to_device version""",
    "plax.ad_checkpoint": "Offloadable Recompute Saveable print_saved_residuals",
    "plax.custom_derivatives": "custom_vjp_primal_tree_values linear_call zero_from_primal",
    "plax.debug": "DebugEffect OrderedDebugEffect breakpoint inspect_array_sharding log",
    "plax.experimental": "EArray compilation_cache cur_qdd primal_tangent_dtype",
    "plax.ffi": """
        build_ffi_lowering_function ffi_lowering register_ffi_target_as_batch_partitionable
        register_ffi_type register_ffi_type_id""",
    "plax.lax": """
        AccuracyMode DotAlgorithm DotAlgorithmPreset RaggedDotDimensionNumbers RandomAlgorithm
        Tolerance after_all composite create_token dce_sink dtype pbroadcast platform_dependent
        precv psend ragged_all_to_all ragged_dot ragged_dot_general rng_bit_generator
        rng_uniform scaled_dot shape_as_value stage""",
    "plax.lax.linalg": "qdwh",
    "plax.nn": "get_scaled_dot_general_config scaled_dot_general scaled_matmul",
    "plax.numpy": """
        float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e8m0fnu int1 int2 int4 uint1 uint2
        uint4""",
    "plax.scipy": "cluster interpolate optimize spatial",
    "plax.scipy.linalg": "fiedler_companion funm rsf2csf",
    "plax.sharding": "AbstractDevice ManualAxisType make_single_device_sharding",
    "plax.test_util": "check_jvp check_vjp",
}


def no_attribute(module: str, name: str) -> AttributeError:
    if way_out := _LEFT_OUT.get(f"{module}.{name}"):
        return AttributeError(f"plax leaves out {name}. {way_out}")
    if name in _LACKING.get(module, "").split() or name.endswith("_p"):
        theirs = module.replace("plax", "jax", 1)
        return AttributeError(f"JAX has {theirs}.{name}, but plax does not provide it yet.")
    return AttributeError(f"module {module!r} has no attribute {name!r}")
