"""Build a C++ kernel, make it a primitive, and differentiate through it. Needs a C++17 compiler."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import plax
import plax.numpy as np
from plax import extend


def build():
    source = Path(__file__).with_name("smooth.cc")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "smooth.so")
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-w", f"-I{plax.ffi.include_dir()}"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


smooth = extend.Primitive("smooth")
smooth.def_kernel(build().smooth)


@smooth.def_type
def smooth_type(x, *, decay, reverse):
    if x.dtype != np.float32 or x.ndim == 0:
        raise TypeError(f"smooth needs a float32 array with an axis, got {x}")
    return x


@smooth.def_jvp
def smooth_jvp(primals, tangents, **params):
    # It is linear, so it is its own derivative.
    return smooth(*primals, **params), smooth(*tangents, **params)


@smooth.def_transpose
def smooth_transpose(cotangent, x, *, decay, reverse):
    return (smooth(cotangent, decay=decay, reverse=not reverse),)


@smooth.def_batching
def smooth_batching(operands, batched, **params):
    # The kernel takes any number of rows already.
    return smooth(*operands, **params)


def with_kernel(x):
    return np.sum(smooth(x, decay=0.5, reverse=False) ** 2)


def with_scan(x):
    return np.sum(plax.lax.scan(lambda y, x: (x + 0.5 * y,) * 2, 0.0, x)[1] ** 2)


if __name__ == "__main__":
    xs = np.array([[1.0, 0, 0], [1, 2, 3]])
    for function in (with_kernel, with_scan):
        print(f"{function.__name__:11}", plax.jit(plax.vmap(plax.grad(function)))(xs).tolist())
