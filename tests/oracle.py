"""JAX, the oracle. It runs each of its programs once, so compiling them is all that takes time."""

import jax
from jax._src import compiler

# XLA's older code generator for the CPU is three times as quick, where it is still there.
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def compile_quickly():
    """Not through XLA_FLAGS, as plax's programs must be compiled as they are for users."""
    jax.config.update("jax_disable_most_optimizations", True)
    usual = compiler.get_compile_options

    def options(*args, env_options_overrides=None, **kwargs):
        overrides = _QUICK | (env_options_overrides or {})
        return usual(*args, env_options_overrides=overrides, **kwargs)

    compiler.get_compile_options = options
