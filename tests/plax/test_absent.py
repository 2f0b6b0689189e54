"""Each of JAX's names exists, or is refused with a word on why."""

import importlib

import jax
import pytest

from plax._base.absent import _LACKING, _LEFT_OUT

MODULES = """
    ad_checkpoint custom_derivatives debug distributed dlpack dtypes experimental ffi flatten_util
    image lax lax.linalg nn nn.initializers numpy numpy.fft numpy.linalg ops random scipy scipy.fft
    scipy.linalg scipy.signal scipy.special scipy.stats sharding test_util tree typing
""".split()


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="the names are those of JAX 0.10.2")
@pytest.mark.parametrize("path", ["", *(f".{name}" for name in MODULES)])
def test_every_name_of_jaxs_exists_or_is_explained(path):
    theirs, ours = (importlib.import_module(root + path) for root in ("jax", "plax"))
    unexplained = []
    for name, value in vars(theirs).items():
        # Which submodules are there depends on what other tests have imported.
        if not name.startswith("_") and not isinstance(value, type(jax)):
            try:
                getattr(ours, name)
            except AttributeError as error:
                unexplained += [name] * ("has no attribute" in str(error))
    assert unexplained == []


def test_no_name_that_exists_is_listed_as_absent():
    listed = [(module, name) for module, names in _LACKING.items() for name in names.split()]
    listed += [tuple(path.rsplit(".", 1)) for path in _LEFT_OUT]
    assert [x for x in listed if hasattr(importlib.import_module(x[0]), x[1])] == []
