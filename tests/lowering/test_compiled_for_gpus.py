"""Compiling for an H100, which needs the CUDA plugin and no GPU. Nothing is run."""

import re
import runpy

import numpy as np
import pytest

import plax
import plax.numpy as xp
from lowering.runtime.bindings.versions import VERSION
from lowering.runtime.compile.deviceless import can_compile_for_gpus, compile_for
from lowering.runtime.compile.options import compile_options
from lowering.target import Target
from tests.emitted import lowered
from tests.lowering.test_accelerator_forms import arrays_of, clipped_mean, rows_of, together
from tests.support import ROOT
from tests.txpr.cases import CASES

pytestmark = [
    pytest.mark.cpu,
    pytest.mark.slow,
    pytest.mark.skipif(not can_compile_for_gpus(), reason="needs the CUDA plugin"),
]
BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/gpu_programs.py"))
PARTS = 4


def runs_on_gpus(function, arrays):
    """There is no Schur form, and cuDNN convolves few integers, for JAX neither."""
    text = str(plax.make_tape(function)(*map(plax.from_numpy, arrays)))
    return not re.search(r"= schur |: [iu]\d+\S* += conv ", text)


@pytest.mark.parametrize("part", range(PARTS))
def test_the_table_of_primitives_compiles(part):
    rows = [row for row in rows_of(CASES[part::PARTS]) if runs_on_gpus(*row)]
    module = lowered(Target("cuda"), *together(rows))
    assert compile_for(module.text).memory().output_size_in_bytes > 0


@pytest.mark.parametrize("name", BENCHMARK["PROGRAMS"])
def test_a_program_is_level_with_jaxs_or_known_to_be_behind(name):
    ours, theirs = BENCHMARK["of_program"](name)
    assert ours.is_behind(theirs) == (name in BENCHMARK["KNOWN_BEHIND"]), (ours, theirs)


@pytest.mark.skipif(VERSION < (0, 12), reason="XLA cannot say so without a GPU")
@pytest.mark.parametrize(
    "specs",
    ["f32", "f64", "bf16 i32", "f32 i32", "i32 f32", "u8 f16", "f64 i32", "f32 f32", "i64 u8 f32"],
)
def test_xla_would_give_a_long_sort_to_cub(specs, monkeypatch):
    def insisting(devices, user_options):
        mode = "xla_gpu_deviceless_cub_mode", "DEVICELESS_CUB_NO_FALLBACK"
        return compile_options(devices, user_options=(mode,))

    monkeypatch.setattr("lowering.runtime.compile.deviceless.compile_options", insisting)
    arrays = arrays_of(*(f"{dtype}[{2**18}]" for dtype in specs.split()))
    with pytest.raises(RuntimeError, match="Missing deviceless CUB scratch size"):
        compile_for(lowered("cuda", lambda *xs: plax.lax.sort(xs), *arrays).text)


def test_a_division_by_a_broadcast_stays_one_without_a_guard():
    def function(x, rows):
        return x / rows[:, None], x / x.max()

    text = lowered("cuda", function, *arrays_of("f32[64,256]", "f32[64]")).text
    compiled = compile_for(text).text()
    assert "select" not in text and " multiply(" not in compiled
    assert set(re.findall(r"f32\[(.*?)\]\S* divide\(", compiled)) == {"64,256"}


def test_a_sharded_batch_of_matrices_is_factored_where_it_lies():
    def factors(a):
        return xp.linalg.solve(a, a.mT), xp.linalg.cholesky(a), xp.linalg.eigh(a), xp.linalg.qr(a)

    text = compile_for(
        lowered("cuda", factors, *arrays_of("f32[8,5,5]"), count=4).text, count=4
    ).text()
    assert "cusolver_getrf_ffi" in text and "all-gather" not in text


def test_a_large_narrow_sum_is_exchanged_and_not_reduced():
    mesh = plax.make_mesh((4,), ("x",))
    summed = plax.shard_map(
        lambda x: plax.lax.psum(x, "x"), mesh=mesh, in_specs=plax.P("x"), out_specs=plax.P()
    )
    module = lowered("cuda", summed, np.zeros((4, 2**20), "bfloat16"), count=4)
    text = compile_for(module.text, count=4).text()
    assert " all-to-all" in text and " all-reduce" not in text


def test_the_rewrite_of_outer_products_compiles():
    target, arrays = Target("cuda", has_thresholds=False), arrays_of("f32[128,128]", "f32[4,128]")
    assert " conditional(" in compile_for(lowered(target, clipped_mean, *arrays).text).text()
