"""Under XLA itself, the kernels give the same bits in every run and on any number of cores."""

import os

import pytest

from tests.kernels import needs_kernels
from tests.support import python

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
# Long sums of each kind, over numbers that round. It runs on the cores that are its arguments.
PROGRAM = """
    import hashlib, os, sys
    os.sched_setaffinity(0, map(int, sys.argv[1:]))

    import numpy as np
    import plax
    from plax import lax, nn

    def loss(images, filters, weights):
        x = lax.conv_general_dilated(images, filters, (1, 1), "SAME", None, None, layout)
        x = (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        x = (x.reshape(8, 256, 32) @ weights).reshape(8, 256, 4, 32) / 8
        return nn.gelu(nn.dot_product_attention(x, x, x, is_causal=True)).sum()

    layout, rng = ("NHWC", "HWIO", "NHWC"), np.random.default_rng(0)
    arrays = [rng.normal(size=x).astype("f4") for x in [(8, 32, 32, 16), (3, 3, 16, 32), (32, 128)]]
    step = plax.jit(plax.value_and_grad(loss, (0, 1, 2))).lower(*arrays).compile()
    for name in ("tiles", "product", "convolution", "pooling"):
        assert f"plax_{name}" in step.as_text(), name
    for _ in range(10):
        results = [np.asarray(x) for x in plax.tree.leaves(step(*arrays))]
        assert all(np.isfinite(x).all() and x.any() for x in results)
        print(hashlib.sha1(b"".join(x.tobytes() for x in results)).hexdigest())
"""


@needs_kernels
@pytest.mark.cpu
@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores, and a way to choose them")
def test_a_training_step_gives_the_same_bits_on_one_core_and_on_all():
    # With the tests' four devices, XLA would have four threads even on one core.
    runs = [python(PROGRAM, *map(str, cores), XLA_FLAGS=None) for cores in (CORES[:1], CORES)]
    assert [x.stderr for x in runs if x.returncode] == []
    digests = [digest for x in runs for digest in x.stdout.split()]
    assert digests == digests[:1] * 20
