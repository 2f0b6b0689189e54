"""Compile the same programs for an H100 through plax and through JAX, and compare what XLA makes.

    python benchmarks/gpu_programs.py [NAME ...] [--workloads FILE ...]

It needs `plax[cuda-compiler]`, and no GPU: nothing is run. Each figure is plax's, then JAX's. A
program is behind if it lacks a library call that JAX's makes or has more loops, or if it needs over
1.25 times JAX's launches or scratch memory, beyond a small allowance. The status is 1 if one
is behind that is not known to be.
"""

import argparse
import re
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import plax
from lowering.emit import emit
from lowering.inspection.hlo import executed
from lowering.inspection.launches import launches_in
from lowering.pipeline import prepare
from lowering.runtime.compile.deviceless import compile_for
from lowering.target import Target
from txpr.text.types import parse_type

HERE = Path(__file__).parent
MARGIN = 1.25
# A guard, such as the scaling of a matrix, is a few kernels and little memory whatever the size.
SPARE_LAUNCHES, SPARE_MEGABYTES = 6, 1


def convolution(stride, groups=1, layout=("NHWC", "HWIO", "NHWC")):
    def make(px):
        def loss(x, w):
            options = {"dimension_numbers": layout, "feature_group_count": groups}
            return (px.lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", **options) ** 2).sum()

        return px.grad(loss, (0, 1))

    return make


def attention(px):
    def loss(q, k, v, bias):
        return (px.nn.dot_product_attention(q, k, v, bias).astype("float32") ** 2).sum()

    return px.grad(loss, (0, 1, 2))


def add_at(px):
    return lambda x, i, updates: x.at[i].add(updates)


def set_rows(px):
    def loss(x, i, updates):
        distinct = i % 12 + 12 * px.numpy.arange(len(i))  # which the compiler cannot tell
        return (x.at[distinct].set(updates) ** 2).sum()

    return px.grad(loss, (0, 2))


def embedding(px):
    return px.grad(lambda table, i: (table[i].astype("float32") ** 2).sum())


def clipped_gradients(px):
    def mean(w, examples):
        gradient = px.grad(lambda w, x: px.numpy.tanh(x @ w).sum())
        each = px.vmap(gradient, (None, 0))(w, examples)
        norms = px.numpy.sqrt((each * each).sum((1, 2), keepdims=True))
        return (each * px.numpy.minimum(1, 1 / norms)).mean(0)

    return mean


def experts(px):
    return lambda x, w, sizes: px.lax.ragged_dot(x, w, sizes % 512)


IMAGES, MATRIX, HEADS = "f32[64,56,56,128]", "f32[1024,1024]", "bf16[8,512,8,64]"
FIRST = ("NCHW", "OIHW", "NCHW")
# Each gives a function for `plax` or `jax`, and has the types of its arguments.
PROGRAMS = {
    "conv_stride_2": (convolution(2), IMAGES, "f32[3,3,128,128]"),
    "conv_stride_4": (convolution(4), IMAGES, "f32[4,4,128,128]"),
    "conv_nchw": (convolution(2, layout=FIRST), "f32[64,128,56,56]", "f32[128,128,3,3]"),
    "conv_depthwise": (convolution(1, 128), IMAGES, "f32[3,3,1,128]"),
    "cholesky": (lambda px: px.numpy.linalg.cholesky, MATRIX),
    "solve": (lambda px: px.numpy.linalg.solve, MATRIX, MATRIX),
    "qr": (lambda px: px.numpy.linalg.qr, MATRIX),
    "eigh": (lambda px: px.numpy.linalg.eigh, MATRIX),
    "svd": (lambda px: px.numpy.linalg.svd, MATRIX),
    "scatter_complex128": (add_at, "c128[4096]", "i32[1048576]", "c128[1048576]"),
    "scatter_bfloat16": (add_at, "bf16[50000,1024]", "i32[256]", "bf16[256,1024]"),
    "top_k": (lambda px: lambda x: px.lax.top_k(x, 8), "f32[32,50257]"),
    "conv_grouped": (convolution(2, 4), IMAGES, "f32[3,3,32,128]"),
    "tridiagonal": (lambda px: px.lax.linalg.tridiagonal_solve, *["f32[4096]"] * 3, "f32[4096,8]"),
    "irfft2": (lambda px: px.numpy.fft.irfft2, "c64[16,512,257]"),
    "attention_biased": (attention, HEADS, HEADS, HEADS, "bf16[8,512,512]"),
    "set_gradient": (set_rows, "f32[50000,256]", "i32[4096]", "f32[4096,256]"),
    "sort_columns": (lambda px: lambda x: px.numpy.sort(x, axis=0), MATRIX),
    "sort": (lambda px: px.numpy.sort, "f32[1048576]"),
    "embedding_gradient": (embedding, "bf16[50000,1024]", "i32[16,1024]"),
    "clipped_gradients": (clipped_gradients, MATRIX, "f32[256,1024]"),
    "ragged_dot": (experts, "bf16[8192,1024]", "bf16[16,1024,2048]", "i32[16]"),
}
# These pay for something that the figures do not show: see docs/accelerators.md.
KNOWN_BEHIND = {"sort", "embedding_gradient", "clipped_gradients", "ragged_dot"}


class Figures(NamedTuple):
    calls: frozenset
    loops: int
    launches: int
    megabytes: float

    def is_behind(self, other):
        return (
            bool(other.calls - self.calls)
            or self.loops > other.loops
            or self.launches > MARGIN * other.launches + SPARE_LAUNCHES
            or self.megabytes > MARGIN * other.megabytes + SPARE_MEGABYTES
        )


def figures_of(text):
    compiled = compile_for(text)
    # Only the first of each set of branches counts. The others are fall-backs for extreme values.
    hlo = re.sub(r"(branch_computations=\{%[\w.-]+)[^}]*", r"\1", compiled.text())
    run = list(executed(hlo, lambda x: x.opcode != "fusion"))
    calls = {x.find(r'custom_call_target="(.*?)"') for x, *_ in run} - {""}
    loops = sum(x.opcode == "while" for x, *_ in run)
    launches = sum(x.times or 1 for x in launches_in(hlo, ()))
    megabytes = compiled.memory().temp_size_in_bytes / 2**20
    return Figures(frozenset(calls), loops, launches, megabytes)


def both_figures(make, donated=()):
    """plax's figures and JAX's, where `make(px)` gives a function and its arguments."""
    function, arguments = make(plax)
    donors = tuple(range(len(plax.tree.leaves([arguments[i] for i in donated]))))
    ours = emit(prepare(plax.make_tape(function)(*arguments), Target("cuda")), "cuda", donors).text
    function, arguments = make(jax)
    is_wide = any(x.dtype in (np.float64, np.complex128) for x in jax.tree.leaves(arguments))
    with jax.enable_x64(is_wide):
        traced = jax.jit(function, donate_argnums=donated).trace(*arguments)
        theirs = traced.lower(lowering_platforms=("cuda",)).as_text()
    return figures_of(ours), figures_of(theirs)


def of_program(name):
    make, *specs = PROGRAMS[name]
    types = list(map(parse_type, specs))
    return both_figures(
        lambda px: (make(px), [px.ShapeDtypeStruct(x.shape, x.dtype) for x in types])
    )


def of_workload(workload):
    def make(px):
        step, *arguments = workload(px, px.numpy, px.lax)
        return step, arguments

    return both_figures(make, donated=(0,))


def workloads_in(files):
    sys.path.insert(0, str(HERE))  # where they find each other
    return {k: v for file in files for k, v in runpy.run_path(file)["WORKLOADS"].items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="programs and workloads; by default, all")
    parser.add_argument("--workloads", nargs="+", default=[str(HERE / "workloads.py")])
    arguments = parser.parse_args()
    for px in (plax, jax):
        px.config.update("jax_platforms", "cpu")
    workloads = workloads_in(arguments.workloads)
    names, behind = arguments.names or [*PROGRAMS, *workloads], set()
    if unknown := [x for x in names if x not in PROGRAMS and x not in workloads]:
        parser.error(f"there is no {unknown[0]}; choose from {', '.join([*PROGRAMS, *workloads])}")
    print(f"{'':27}{'loops':>7}{'launches':>11}{'scratch, MB':>15}  calls that plax lacks")
    for name in names:
        ours, theirs = of_program(name) if name in PROGRAMS else of_workload(workloads[name])
        if ours.is_behind(theirs):
            behind.add(name)
        print(
            f"{name:21}{'BEHIND' if name in behind else 'level':6}"
            f"{f'{ours.loops}/{theirs.loops}':>7}{f'{ours.launches}/{theirs.launches}':>11}"
            f"{f'{ours.megabytes:.0f}/{theirs.megabytes:.0f}':>15}",
            *sorted(theirs.calls - ours.calls),
            flush=True,
        )
    print(f"{len(names) - len(behind)} of {len(names)} are level with JAX {jax.__version__}")
    return 1 if behind - KNOWN_BEHIND else 0


if __name__ == "__main__":
    sys.exit(main())
