"""LAPACK for compiled programs: jaxlib's wrappers around SciPy's copy of it."""

import functools

from lowering.runtime.bindings.versions import xla


@functools.cache
def load_lapack() -> None:
    """Make the wrappers known to XLA. To call one before this ends the process."""
    # Deferred, as it imports scipy.linalg, which takes longer than all of plax.
    from jaxlib.cpu import _lapack

    _lapack.initialize()
    for name, target in _lapack.registrations().items():
        if name.endswith("_ffi"):
            xla.register_custom_call_target(name, target, "cpu", api_version=1)
