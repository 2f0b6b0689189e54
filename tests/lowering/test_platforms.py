"""What is emitted for accelerators, as far as that can be checked without one."""

import functools
import re
import types

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.pipeline import lower
from lowering.runtime import plugins
from lowering.runtime.bindings import mlir
from lowering.runtime.compile.options import compile_options
from plax.errors import PlatformError
from plax.scipy import linalg, special
from tests.support import generator, sample
from tests.txpr.cases import CASES

# The custom calls that each platform has, as patterns.
CALLS = {
    "cuda": "cu(solver|sparse|hybrid)?_.*|xla_ffi_python_gpu_callback",
    "rocm": "hip(solver|sparse|hybrid)?_.*|xla_ffi_python_gpu_callback",
    "tpu": "Qr|ProductOfElementaryHouseholderReflectors|LuDecomposition|Eigh|ApproxTopK",
}
MATRIX, VECTOR = np.eye(3, dtype="f4"), np.ones(3, "f4")


def summed(function):
    return lambda *x: sum(pnp.abs(y).sum() * 1.0 for y in plax.tree.leaves(function(*x)))


def tapes_of_the_table():
    for case in CASES:
        rng = generator(case.name)
        arguments = [plax.from_numpy(sample(spec, rng)) for spec in case.specs]
        yield case.name, plax.make_tape(functools.partial(case.function, plax.lax))(*arguments)


def tapes_of_linalg():
    of_one = "cholesky det eigh inv matrix_rank pinv qr slogdet svd cond".split()
    functions = [getattr(pnp.linalg, name) for name in of_one]
    functions += [linalg.lu, linalg.expm, linalg.polar]
    solvers = pnp.linalg.solve, pnp.linalg.lstsq, linalg.solve_triangular
    functions += [functools.partial(solver, b=VECTOR) for solver in solvers]
    for function in functions:
        yield str(function), plax.make_tape(plax.value_and_grad(summed(function)))(MATRIX)


def tapes_of_special():
    arities = {
        1: "digamma erfc erfinv expi exp1 gamma gammaln i0 i1e log_ndtr ndtri spence",
        2: "betaln gammainc gammaincc poch xlogy zeta",
        3: "betainc hyp1f1",
    }
    for arity, names in arities.items():
        for name in names.split():
            gradient = plax.value_and_grad(summed(getattr(special, name)), argnums=arity - 1)
            yield name, plax.make_tape(gradient)(*[VECTOR] * arity)


@pytest.mark.parametrize("tapes", [tapes_of_the_table, tapes_of_linalg, tapes_of_special])
def test_modules_verify_and_call_nothing_that_only_the_cpu_has(tapes):
    from jaxlib.mlir import ir

    context = mlir.new_context()
    for name, tape in tapes():
        # A TPU cannot call back, which a check does to raise.
        assert not tape.has_effects or tapes is tapes_of_the_table, name
        texts = set()
        for platform, calls in CALLS.items():
            if re.search("= (eig|schur) " if platform == "tpu" else "= schur ", str(tape)):
                with pytest.raises(PlatformError, match=f"not {platform}"):
                    lower(tape, platform)
            elif platform != "tpu" or not tape.has_effects:
                texts.add(text := lower(tape, platform).text)
                for target in re.findall(r'custom_call @"?([\w.]+)', text):
                    assert re.fullmatch(calls, target), name
        assert all(ir.Module.parse(text, context).operation.verify() for text in texts), name


@pytest.mark.parametrize("name", ["cholesky", "lu", "qr", "eigh", "svd"])
def test_factorisations_and_their_derivatives_multiply_in_full_precision(name):
    gradient = plax.value_and_grad(summed(getattr(plax.lax.linalg, name)))
    text = lower(plax.make_tape(gradient)(MATRIX), "tpu").text
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("platform", ["cuda", "rocm"])
def test_a_callback_asks_for_numpys_layout(platform):
    tape = plax.make_tape(lambda x: plax.debug.print("{}", x.T))(np.ones((2, 3)))
    text = lower(tape, platform).text
    assert re.search(r"python_gpu_callback.*operand_layouts = .*dense<\[1, 0\]>", text)
    assert mlir.parse(text).operation.verify()


def options_for(backend, platform, input_count=1):
    device = types.SimpleNamespace(id=0, backend=backend, platform=platform)
    return compile_options([device], input_count)


def test_the_compiler_is_told_what_each_accelerator_needs(monkeypatch):
    monkeypatch.setattr("jax._src.lib.cuda_path", "/toolkit")
    options = options_for("cuda", "gpu")
    assert options.executable_build_options.debug_options.xla_gpu_cuda_data_dir == "/toolkit"
    assert not options.env_option_overrides
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_cuda_data_dir=/own")
    assert plugins.cuda_toolkit() is None
    tupled = [options_for("tpu", "tpu", n).parameter_is_tupled_arguments for n in (2000, 2001)]
    assert tupled == [False, True]


@pytest.mark.parametrize("backend", [("cuda", "gpu"), ("tpu", "tpu")])
def test_the_compiler_makes_the_effort_that_jax_asks_for(backend):
    from jax._src.compiler import get_compile_options

    ours, theirs = options_for(*backend), get_compile_options(1, 1)
    assert ours.profile_version == theirs.profile_version
    for name in ("memory_fitting_level", "optimization_level"):
        assert len({getattr(x.executable_build_options, name) for x in (ours, theirs)}) == 1


def test_a_plugin_is_found_by_its_folder(tmp_path, monkeypatch):
    (tmp_path / "jax_plugins" / "xla_cuda13").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    assert plugins.is_installed("cuda") and not plugins.is_installed("abacus")
