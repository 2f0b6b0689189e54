"""The options of `ffi_call`, on a kernel that jaxlib has: LAPACK's triangular solve."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import plax
from lowering.runtime.bindings.lapack import load_lapack
from plax import errors, jit, vmap
from plax.experimental.layout import Layout
from plax.ffi import ffi_call
from tests.support import assert_same, generator, sample

pytestmark = pytest.mark.cpu

LOWER = np.tril(sample("f32[5,3,3] 1 2", generator("a")))
RIGHT = sample("f32[3,2]", generator("b"))
SETTINGS = {"side": "L", "uplo": "L", "trans_x": "N", "diag": "N"}


def solve(a, b, vmap_method=None):
    """The kernel wants columns, and overwrites the right-hand side."""
    load_lapack()
    call = ffi_call(
        "lapack_strsm_ffi",
        b,
        vmap_method=vmap_method,
        input_layouts=[(1, 0), Layout((1, 0))],
        output_layouts=(1, 0),
        input_output_aliases={1: 0},
    )
    return call(a, b, **{name: np.uint8(ord(x)) for name, x in SETTINGS.items()})


def test_layouts_and_aliases_leave_the_callers_array_alone():
    right = plax.device_put(RIGHT)
    for way in (solve, jit(solve)):
        assert_same([way(LOWER[0], right), right], [np.linalg.solve(LOWER[0], RIGHT), RIGHT])


@pytest.mark.parametrize("method", ["sequential", "expand_dims", "broadcast_all"])
def test_layouts_and_aliases_hold_for_a_batch(method):
    got = vmap(lambda a: solve(a, RIGHT, method))(LOWER)
    assert_same(got, np.linalg.solve(LOWER, RIGHT[None]))


@pytest.mark.parametrize("has_side_effect", [False, True])
def test_only_a_call_with_a_side_effect_stays_when_unused(has_side_effect):
    call = ffi_call("kernel", RIGHT, has_side_effect=has_side_effect)
    text = jit(lambda x: (call(x), call(x), x)[2]).lower(RIGHT).as_text()
    assert text.count("has_side_effect = true") == text.count('@"kernel') == 2 * has_side_effect


def test_the_older_kind_of_call_takes_a_string():
    call = ffi_call("kernel", RIGHT, custom_call_api_version=2, legacy_backend_config="n=3")
    text = jit(call).lower(RIGHT).as_text("hlo")
    assert 'backend_config="n=3"' in text and "API_VERSION_STATUS_RETURNING" in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"input_layouts": [None]}, "1 layouts for 2 arrays"),
        ({"output_layouts": (0,)}, "of rank 2"),
        ({"output_layouts": (0, 0)}, "not an order"),
        ({"output_layouts": Layout((0, 1), tiling=[(8,)])}, "tiles"),
        ({"input_output_aliases": {2: 0}}, "of 2 operands"),
        ({"input_output_aliases": {0: 0}}, r"f32\[3,2\] and f32\[3,3\]"),
        ({"input_output_aliases": {1: 0}, "output_layouts": (1, 0)}, "layouts differ"),
        ({"legacy_backend_config": ""}, "under 4"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(errors.ArgumentError, match=words):
        ffi_call("kernel", RIGHT, **options)(LOWER[0], RIGHT)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_a_kernel_keeps_its_state_from_call_to_call(tmp_path):
    source, path = Path(__file__).with_name("stateful_kernel.cc"), tmp_path / "counter.so"
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", f"-I{plax.ffi.include_dir()}"]
    subprocess.run(["c++", *flags, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))

    def address_from(function):
        function.restype = ctypes.CFUNCTYPE(None)
        return plax.ffi.pycapsule(function())

    addresses = {"type_id": library.counter_id, "type_info": library.counter_info}
    plax.ffi.register_ffi_type("counter", {name: address_from(f) for name, f in addresses.items()})
    stages = {"instantiate": library.instantiate, "execute": library.execute}
    plax.ffi.register_ffi_target("count", stages)
    call = ffi_call("count", plax.ShapeDtypeStruct((), "int32"), has_side_effect=True)
    count = jit(lambda: call(start=np.int32(40)))
    assert [int(count()), int(count())] == [41, 42]
