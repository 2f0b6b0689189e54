"""`plax python --compiler-only` and `plax.accelerate_jax`, where JAX traces and plax compiles."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, python

pytestmark = pytest.mark.cpu
CHECKS = Path(__file__).with_name("programs") / "compiler_only.py"


def run_checks(*names):
    command = [sys.executable, "-m", "plax_startup", "python", "--compiler-only", CHECKS, *names]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == list(names)


def test_programs_keep_their_meaning():
    run_checks("rewrites", "donation", "callbacks", "ordered_effects", "layouts", "options")


@pytest.mark.slow
def test_the_rest_of_jax_works():
    run_checks(
        *("meshes", "memories", "unknown_dtypes", "constants", "pallas", "sparse", "bridges"),
        *("kernels", "disk_cache", "children"),
    )


@pytest.mark.slow
def test_accelerate_jax_may_follow_the_import_and_excludes_as_jax():
    code = """
        import subprocess, sys
        import jax, plax
        plax.accelerate_jax()
        plax.accelerate_jax()
        with jax.log_compiles():
            print(jax.jit(abs)(-2.0))
        try:
            plax.as_jax()
        except plax.errors.PlatformError as error:
            print(error.message.splitlines()[0], flush=True)
        subprocess.run([sys.executable, "-c", "import jax; jax.jit(lambda x: -x)(1)"],
                       env={**__import__("os").environ, "PLAX_LOG_COMPILES": "1"})
    """
    done = python(code)
    assert done.stdout.startswith("2.0\nas_jax: JAX itself has been imported already")
    assert done.stderr.count("Compiled jit_abs through plax.") == 1
    assert done.stderr.count("Compiled jit__lambda through plax.") == 1
