import re
import runpy
import shutil

import jax
import pytest

import plax
from tests.support import ROOT, assert_same, python

WORKLOADS, UNTUNED = (
    runpy.run_path(str(ROOT / "benchmarks" / file))["WORKLOADS"]
    for file in ("workloads.py", "untuned_workloads.py")
)


@pytest.mark.cpu
def test_digits_are_learnt_without_jax():
    done = python("""
        import runpy, sys
        runpy.run_path("examples/digits.py", run_name="__main__")
        assert "jax" not in sys.modules
    """)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"held-out accuracy: ([\d.]+)%", done.stdout)[1]) > 95


def output_of(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    return capsys.readouterr().out


def test_the_neural_ode_learns(capsys):
    errors = list(map(float, re.findall(r"error ([\d.]+)", output_of("neural_ode.py", capsys))))
    assert errors[-1] < errors[0] / 100


def test_per_example_gradients_find_the_wrong_labels(capsys):
    assert int(output_of("per_example_gradients.py", capsys).split()[0]) >= 18


def test_words_of_any_length_share_a_few_programs(capsys, caplog):
    assert float(re.findall(r"([\d.]+)% right", output_of("varying_lengths.py", capsys))[-1]) > 80
    assert 1 <= len(caplog.records) <= 4


@pytest.mark.cpu
@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_the_native_kernel_has_the_gradient_of_a_scan(capsys):
    kernel, scan = output_of("native_kernel/main.py", capsys).splitlines()
    assert kernel.split()[1:] == scan.split()[1:] != []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*WORKLOADS, *(pytest.param(x, marks=pytest.mark.slow) for x in UNTUNED)]
)
def test_workloads_give_jaxs_losses(name):
    def losses(px):
        step, state, batch = (WORKLOADS | UNTUNED)[name](px, px.numpy, px.lax)
        step = px.jit(step, donate_argnums=0)
        for _ in range(3):
            state, loss = step(state, batch)
            yield loss

    # Adam divides by the size of a gradient, which magnifies its rounding errors.
    assert_same(list(losses(plax)), list(losses(jax)), 2e-4)
