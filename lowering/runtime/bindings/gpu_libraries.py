"""NVIDIA's libraries, as jaxlib's plugin sees them. Starting a GPU registers their calls."""

import functools


@functools.cache
def version_of(library: str) -> int:
    """The version of "cusolver" or "cudnn", as the library gives it, or 0 if it does not load."""
    from jaxlib.plugin_support import import_from_plugin

    versions = import_from_plugin("cuda", "_versions")
    try:
        return int(getattr(versions, f"{library}_get_version")()) if versions else 0
    except (RuntimeError, SystemError):  # the second, once XLA has loaded the plugin
        return 0


@functools.cache
def load_host_solvers() -> None:
    """Give SciPy's LAPACK to the GPU's calls that copy their matrix to the host."""
    from jaxlib import gpu_solver

    gpu_solver.initialize_hybrid_kernels()
