"""grad, vmap and jit for NumPy-style Python."""

import importlib
from typing import TYPE_CHECKING, Any

from lowering.runtime.client import Device
from plax import config, errors, lax, numpy, tree, tree_util
from plax._absent import no_attribute
from plax._array import Array
from plax._devices import (
    block_until_ready,
    default_backend,
    device_count,
    device_get,
    device_put,
    devices,
    effects_barrier,
    from_numpy,
)
from plax._dtypes import float0
from plax._transforms.arguments import ShapeDtypeStruct
from plax._transforms.autodiff import grad, jvp, linear_transpose, linearize, value_and_grad, vjp
from plax._transforms.custom import custom_jvp
from plax._transforms.inspection import eval_shape, make_tape, named_scope
from plax._transforms.jacobians import hessian, jacfwd, jacrev
from plax._transforms.jit import jit
from plax._transforms.vmap import vmap

if TYPE_CHECKING:
    from plax import debug, nn, ops, random, scipy

__version__ = "0.1.0"

jacobian = jacrev
make_jaxpr = make_tape

__all__ = [
    "Array",
    "Device",
    "ShapeDtypeStruct",
    "block_until_ready",
    "config",
    "custom_jvp",
    "debug",
    "default_backend",
    "device_count",
    "device_get",
    "device_put",
    "devices",
    "dlpack",
    "dtypes",
    "effects_barrier",
    "errors",
    "eval_shape",
    "flatten_util",
    "float0",
    "from_numpy",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linear_transpose",
    "linearize",
    "make_jaxpr",
    "make_tape",
    "named_scope",
    "nn",
    "numpy",
    "ops",
    "optim",
    "random",
    "scipy",
    "test_util",
    "tree",
    "tree_util",
    "typing",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> Any:
    """Load the remaining public modules on first use."""
    if name in __all__:
        return importlib.import_module(f"plax.{name}")
    raise no_attribute(__name__, name)
