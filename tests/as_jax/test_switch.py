"""`plax python` and `plax.as_jax`: as Python would run a program, and with `jax` served."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.cpu
PLAX = [sys.executable, "-m", "plax_startup"]
PROGRAMS = Path(__file__).with_name("programs")
IS_SERVED = "import jax, plax; assert jax.Array is plax.Array"


def run(*words, cwd=ROOT, input="", **variables):
    path = [str(ROOT), *filter(None, [variables.pop("PYTHONPATH", None)])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), **variables}
    environment = {name: x for name, x in environment.items() if x is not None}
    options = {"capture_output": True, "text": True, "timeout": 240}
    return subprocess.run(words, cwd=cwd, input=input, env=environment, **options)


def output(*words, **options):
    done = run(*words, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("mode", [[], ["--compiler-only"]])
def test_plax_python_is_as_python(tmp_path, mode):
    code = textwrap.dedent("""\
        import signal, sys
        print(sys.argv, sys.path[0], __name__, sys.flags, sys.warnoptions, sys.orig_argv[1:])
        print(signal.getsignal(signal.SIGINT), "plax" in sys.modules, sys.stdin.read())
        raise SystemExit(7)
    """)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "show.py").write_text(code)
    for words, given in [
        (["sub/show.py", "-I", "--compiler-only", "--help"], "typed"),
        (["-O", "-W", "error", "-m", "sub.show", "-E"], "typed"),
        (["-XImporttime", "-Bc", code, "a b"], "typed"),
        (["-", "-h"], code),
        ([], code),
        (["-c", "1 / 0"], ""),
        (["absent.py"], ""),
    ]:
        ours = run(*PLAX, "python", *mode, *words, cwd=tmp_path, input=given)
        theirs = run(sys.executable, *words, cwd=tmp_path, input=given)
        assert vars(ours) | {"args": None} == vars(theirs) | {"args": None}


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program(number):
    code = "import signal as s, time; s.signal(2, s.default_int_handler); print(); time.sleep(200)"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*PLAX, "python", "-uc", code], cwd=ROOT, **pipes) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == -number


def test_flags_that_would_undo_it_are_refused(command):
    def refusal(flags):
        done = run(*PLAX, "python", *flags.split(), "train.py")
        assert done.returncode == 2
        return done.stderr

    for flags in ("-I", "-sE", "--check-hash-based-pycs never -I"):
        assert "call plax.as_jax()" in refusal(flags)
    assert "call plax.accelerate_jax()" in refusal("--compiler-only -I")
    assert "--compiler-only" in command("python --help")


def test_what_is_served_pickles_shards_and_explains_itself():
    names = "pickles shards dlpack bridges unserved compilations key_reuse threads switches".split()
    assert output(*PLAX, "python", PROGRAMS / "served.py", *names).split() == names


@pytest.mark.slow
@pytest.mark.parametrize("start", ["plax python", "as_jax"])
def test_children_inherit_it(start):
    python = [*PLAX, "python"] if start == "plax python" else [sys.executable]
    found = output(*python, PROGRAMS / "parent.py", start).split()
    assert found == ["spawn", "forkserver", "subprocess"]


@pytest.mark.slow
def test_the_workers_of_pytest_inherit_it(tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "test_it.py").write_text(f"def test_it(worker_id): {IS_SERVED}, worker_id")
    assert "1 passed" in output(*PLAX, "python", "-m", "pytest", "-n1", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("words", ["launch --as-jax", "python -m plax launch"])
def test_launched_processes_inherit_it(tmp_path, words):
    script = tmp_path / "script.py"
    script.write_text(f"{IS_SERVED}; jax.distributed.initialize(); print(jax.process_count())")
    lines = output(*PLAX, *words.split(), "-n2", script).splitlines()
    assert sorted(lines) == ["[0] 2", "[1] 2"]


@pytest.mark.slow
def test_as_jax_refuses_to_follow_jax_itself():
    done = python("import jax, plax; plax.as_jax()")
    assert "PlatformError: as_jax: JAX itself has been imported already" in done.stderr


@pytest.mark.slow
def test_an_array_that_jax_has_pickled_is_read(tmp_path):
    import jax.numpy as jnp

    path = tmp_path / "weights.pickle"
    path.write_bytes(pickle.dumps([jnp.asarray(np.eye(2), jnp.bfloat16), jnp.asarray(1.5)]))
    code = f"""{IS_SERVED}; import pickle, sys
a, b = pickle.load(open(sys.argv[1], "rb"))
print(type(a) is plax.Array, a.dtype, a.tolist(), a.weak_type, b, b.weak_type)"""
    found = output(*PLAX, "python", "-c", code, path)
    assert found == "True bfloat16 [[1.0, 0.0], [0.0, 1.0]] False 1.5 True\n"


@pytest.mark.slow
@pytest.mark.parametrize(("words", "count"), [("python", 1), ("launch -n2 --as-jax", 2)])
def test_a_plugin_is_started_by_jax_itself(tmp_path, words, count):
    """The plugin stands in for a GPU's. It registers itself as those do, but makes CPU devices."""
    plugin = tmp_path / "jax_plugins" / "rocm_stand_in.py"
    plugin.parent.mkdir()
    plugin.write_text(
        textwrap.dedent("""
            import jax._src.xla_bridge as bridge

            def initialize():
                bridge.register_backend_factory("rocm", bridge.make_cpu_client, fail_quietly=False)
        """)
    )
    variables = {"PYTHONPATH": tmp_path, "PLAX_PLATFORM": None, "JAX_PLATFORMS": "rocm"}
    done = run(*PLAX, *words.split(), PROGRAMS / "on_a_plugin.py", **variables)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.count(f"rocm {count} [2. 4.]\n") == count
