"""Start an accelerator while plax serves `jax`, which it must go on doing afterwards."""

import sys

import plax
from lowering.runtime import plugins

device = plax.local_devices()[0]  # before this program's own import of jax

import jax  # noqa: E402
import jax.nn  # noqa: E402

assert jax.Array is plax.Array
assert jax.nn.relu is plax.nn.relu
assert "jax._src.api" not in sys.modules
plugins.cuda_toolkit()
assert sys.modules["jax"] is jax
doubled = jax.jit(lambda x: 2 * x)(jax.numpy.array([1.0, 2.0]))
assert doubled.device is device
print(device.backend, jax.process_count(), doubled)
