"""examples/parallel_transformer.py gives the same losses however it is run."""

import contextlib
import io
import re
import runpy
import subprocess
import sys
from unittest import mock

import pytest

import plax
from tests.support import ROOT

pytestmark = pytest.mark.skipif(
    plax.default_backend() != "cpu" or plax.device_count() != 4, reason="needs four CPU devices"
)

SCRIPT = str(ROOT / "examples/parallel_transformer.py")
EXAMPLE = runpy.run_path(SCRIPT)
STEPS = 16
LAUNCH = [sys.executable, "-m", "plax", "launch", "-n", "2", "--devices", "2", SCRIPT]


def losses_in(output):
    return {int(step): float(x) for step, x in re.findall(r"step +(\d+)  loss (\S+)", output)}


def arguments(strategy, *more):
    return ["--strategy", strategy, "--steps", str(STEPS), *map(str, more)]


def train(*args):
    with (
        mock.patch("sys.argv", [SCRIPT, *arguments(*args)]),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        EXAMPLE["main"]()
    return losses_in(output.getvalue())


def train_in_two_processes(*args):
    command = [*LAUNCH, *arguments(*args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return losses_in(done.stdout)


@pytest.fixture(scope="module")
def expected():
    return train("single")


def assert_follows(losses, expected, start=0):
    assert losses == pytest.approx({i: expected[i] for i in range(start, STEPS)}, abs=1e-4)


def test_it_learns(expected):
    assert expected[STEPS - 1] < 0.8 * expected[0]


@pytest.mark.parametrize("strategy", ["data", "fsdp", "tensor", "expert", "pipeline"])
def test_four_devices(strategy, expected):
    assert_follows(train(strategy), expected)


@pytest.mark.parametrize(
    "strategy",
    ["fsdp", *(pytest.param(x, marks=pytest.mark.slow) for x in ("tensor", "expert", "pipeline"))],
)
def test_with_shardings_in_types(strategy, expected):
    assert_follows(train(strategy, "--explicit"), expected)


@pytest.mark.slow
def test_data_parallel_in_two_processes(expected):
    assert_follows(train_in_two_processes("data"), expected)


@pytest.mark.slow
def test_fsdp_in_two_processes_is_killed_and_resumes(expected, tmp_path):
    path, before = tmp_path / "state", {}
    command = [*LAUNCH, *arguments("fsdp", "--checkpoint", path, "--steps", 14)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as run:
        try:
            for line in run.stdout:
                before |= losses_in(line)
                if 9 in before:  # the second save is under way
                    break
        finally:
            run.terminate()
    assert before == pytest.approx({i: expected[i] for i in range(10)}, abs=1e-4)

    after = train("fsdp", "--checkpoint", path)
    assert min(after) in (5, 10)
    assert_follows(after, expected, min(after))


@pytest.mark.slow
def test_tensor_parallel_in_two_processes_resumes_from_a_pipeline(expected, tmp_path):
    train("pipeline", "--checkpoint", tmp_path / "state", "--steps", 5)
    assert_follows(
        train_in_two_processes("tensor", "--checkpoint", tmp_path / "state"), expected, 5
    )


def compiled_step(strategy):
    mesh = plax.sharding.Mesh(plax.devices(), EXAMPLE["AXIS"])
    with plax.set_mesh(mesh):
        state = EXAMPLE["initial_state"](strategy)
        batch = EXAMPLE["batch_for"](
            0, plax.NamedSharding(mesh, EXAMPLE["spec"](strategy, "batch"))
        )
        return EXAMPLE["train_step"].lower(state, batch, strategy).compile()


def test_with_fsdp_a_device_holds_a_quarter_of_the_state():
    whole, part = (compiled_step(strategy).memory_analysis() for strategy in ("data", "fsdp"))
    for figure in ("argument_size_in_bytes", "output_size_in_bytes", "alias_size_in_bytes"):
        assert getattr(part, figure) / getattr(whole, figure) == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize(
    ("strategy", "kinds"),
    [
        ("data", {"all_reduce"}),
        ("tensor", {"all_reduce"}),
        ("expert", {"all_reduce", "all_to_all"}),
        ("pipeline", {"all_reduce", "ppermute"}),
    ],
)
def test_no_weights_are_gathered_but_by_fsdp(strategy, kinds):
    found = compiled_step(strategy).collectives()
    assert {x.kind for x in found} == kinds
    assert {x.file for x in found} == {SCRIPT}
