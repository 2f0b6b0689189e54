"""Time importing a program beside XLA's compiling it, and check its gradient against JAX's.

    python benchmarks/importing.py [--workloads FILE]

Each workload's forward loss is exported from JAX alone. A chain of operations shows how the time
grows with a program's size.
"""

import argparse
import runpy
import time
import types
from pathlib import Path

import jax
import numpy as np
from jaxlib import xla_client

import plax


class _Found(Exception):  # noqa: N818
    pass


def forward_loss(workload):
    """The function that a workload differentiates, and arguments for it."""

    def intercept(loss, **options):
        def stop(*args):
            raise _Found(loss, args)

        return stop

    def first_example(function, in_axes):
        return lambda *args: function(
            *(x if axis is None else x[0] for x, axis in zip(args, in_axes, strict=True))
        )

    px = types.SimpleNamespace(**{**vars(jax), "value_and_grad": intercept})
    step, state, batch = workload(px, jax.numpy, jax.lax)
    px.vmap = first_example
    try:
        step(*jax.device_put((state, batch)))
    except _Found as found:
        return found.args
    raise ValueError(f"{workload.__name__} takes no gradient")


def gradient_error(artifact, loss, args):
    """The largest difference from JAX's gradient, as a part of the largest element of its array."""
    imported = plax.stablehlo.load(artifact)
    params, rest = (list(map(np.asarray, jax.tree.leaves(x))) for x in (args[0], args[1:]))
    ours = plax.jit(plax.grad(lambda params, rest: imported(*params, *rest)[0]))(params, rest)
    theirs = jax.tree.leaves(jax.jit(jax.grad(loss))(*args))
    pairs = zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True)
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in pairs)


def best(function, *args):
    """The least processor time of three runs, in milliseconds."""
    times = []
    for _ in range(3):
        began = time.process_time()
        function(*args)
        times.append(time.process_time() - began)
    return 1e3 * min(times)


def exported(function, *args):
    return jax.export.export(jax.jit(function, keep_unused=True))(*args).mlir_module_serialized


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", default=str(Path(__file__).with_name("workloads.py")))
    device = jax.devices("cpu")[0]
    for name, workload in runpy.run_path(parser.parse_args().workloads)["WORKLOADS"].items():
        loss, args = forward_loss(workload)
        artifact = exported(loss, *args)
        importing = best(plax.stablehlo.load, artifact)
        compiling = best(
            device.client.compile_and_load, artifact, [device], xla_client.CompileOptions()
        )
        print(
            f"{name:14} import {importing:7.1f} ms  compile {compiling:7.1f} ms  "
            f"gradient within {gradient_error(artifact, loss, args):.0e}"
        )

    for count in (300, 3000, 30000):

        def chain(x, w, count=count):
            for _ in range(count // 3):
                x = jax.lax.tanh(jax.lax.add(jax.lax.dot(w, x), x))
            return x

        artifact = exported(chain, np.ones(8, "f4"), np.ones((8, 8), "f4"))
        importing = best(plax.stablehlo.load, artifact)
        print(
            f"chain of {count:5} import {importing:7.1f} ms  {1e3 * importing / count:.0f} us each"
        )


if __name__ == "__main__":
    main()
