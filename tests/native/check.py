"""Check the native kernels outside XLA: python -m tests.native.check CALLS [CHECK ...].

CALLS is a folder of calls that the kernels' tests have recorded:

    PLAX_TEST_CALLS=CALLS pytest tests/lowering/kernels

Each check builds the kernels in one way, with warnings as errors. `driver.cc` then replays the
calls on several numbers of threads, and the results are compared with the interpreter's.

The check `python` is of the functions that Python calls without XLA. It runs their tests instead.
"""

import argparse
import functools
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from lowering.kernels.library import library
from lowering.kernels.plan import PLANNERS
from lowering.kernels.variants import SOURCES, VARIANTS, library_path, source_files, variants_here
from lowering.runtime.bindings.kernels import include_dir
from tools.build_kernels import FLAGS, LARGE_HEADERS, CompilationError, Compiler

DRIVER = Path(__file__).with_name("driver.cc")
NEON = next(x for x in VARIANTS if x.name == "neon")
# Where Debian's libc6-arm64-cross is.
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
SANITIZER_OPTIONS = {
    # Scratch memory starts as NaNs, so that a read of what was never written reaches a result.
    "ASAN_OPTIONS": "detect_stack_use_after_return=1:malloc_fill_byte=255:"
    "max_malloc_fill_size=100000000",
    "TSAN_OPTIONS": "halt_on_error=1:atexit_sleep_ms=0",
}
# Of an element, or of a typical one if that is larger. The tests themselves have tighter bounds.
TOLERANCES = {"float32": 1e-4, "float16": 2**-9, "bfloat16": 2**-6}
# For `--quick`: the size of a call from which on a slow check takes only a sample.
QUICK_WORK = {"address": 3e6, "thread": 5e5, "qemu": 5e5}
# The sources of the functions that Python calls, and the tests of those.
CALLED_BY_PYTHON = ["buffer.cc", "dispatch.cc", "exact.cc", "functions.cc"]
TESTS_FROM_PYTHON = [
    "tests/plax/test_fast_paths.py",
    "tests/lowering/kernels/test_exact.py",
    "tests/plax/test_utilities.py::test_an_array_is_a_read_only_buffer",
]
PYTEST_WITH_LIBRARY = """
import pathlib, sys, pytest, lowering.kernels.library as loader
loader.library()  # the installed one, on which the other depends
loader.library.cache_clear()
loader.library_path = lambda variant: pathlib.Path(sys.argv[1])
assert loader.has_kernels(), loader.library()
sys.exit(pytest.main(["-q", "--capture=sys", *sys.argv[2:]]))
"""


class CheckError(Exception):
    pass


def in_parallel(function, items):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def gcc(*arguments):
    command = ["g++", *FLAGS, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise CompilationError(f"{' '.join(command)}\n{done.stderr}")
    return done.stdout.strip()


def architecture_flag(variant):
    return "-march=" + ("armv8-a" if variant is NEON else variant.processor.replace("_", "-"))


def sanitizer_flags(sanitizers):
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-DPLAX_SANITIZED"]
    # Sanitizers make g++ warn of faults that are not there.
    return [*flags, "-O1", "-g1", "-w"]


def gcc_library(variant, folder, *flags):
    flags = [architecture_flag(variant), *flags]
    (headers := folder / "headers.h").write_text(LARGE_HEADERS)
    gcc(*flags, headers)

    def compiled(source):
        gcc(*flags, "-include", headers, "-c", source, "-o", path := folder / f"{source.stem}.o")
        return path

    objects = in_parallel(compiled, [x for x in source_files() if x.suffix == ".cc"])
    gcc(*flags, "-shared", *objects, "-o", path := folder / "kernels.so")
    return path


def gcc_driver(folder, *flags):
    gcc(*flags, "-rdynamic", "-isystem", include_dir(), DRIVER, "-o", path := folder / "driver")
    return path


# Each of these builds in `folder`, and gives the command that replays calls, if there is one.


def installed(variant, folder):
    """The library that plax itself loads, with a closed page after each array."""
    return [gcc_driver(folder, "-O1"), library_path(variant)]


def optimised_by_gcc(variant, folder):
    return [gcc_driver(folder, "-O1"), gcc_library(variant, folder, "-O2")]


def sanitized(sanitizers, variant, folder):
    flags = sanitizer_flags(sanitizers)
    # ThreadSanitizer cannot start where addresses are as random as some systems make them.
    fixed_addresses = ["setarch", "--addr-no-randomize"] if sanitizers == "thread" else []
    return [*fixed_addresses, gcc_driver(folder, *flags), gcc_library(variant, folder, *flags)]


def emulated_neon(folder):
    compiler = Compiler(NEON, "manylinux_2_27_aarch64", folder)
    compiled = compiler.compile(DRIVER, "-c", "-isystem", include_dir())
    driver = compiler.link([compiled], folder / "driver", is_library=False)
    return [*QEMU, driver, compiler.library()]


def macos(folder):
    """Only compiled and linked, as nothing here can run it."""
    Compiler(NEON, "macosx_13_0_arm64", folder).library()


def called_by_python(folder):
    """Run the tests with these functions sanitized. The installed library gives all the others."""
    variant = next(x for x in VARIANTS if x.name == library().variant)
    flags = [architecture_flag(variant), *sanitizer_flags("address,undefined"), "-shared"]
    sources = [SOURCES / name for name in CALLED_BY_PYTHON]
    path = folder / "from_python.so"
    gcc(*flags, *sources, "-Wl,--no-as-needed", library_path(variant), "-o", path)
    # The sanitizer must be loaded first, and the C++ library with it, as jaxlib throws exceptions.
    runtimes = [gcc(f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "PYTHONMALLOC": "malloc",  # so that the sanitizer knows each object
        # Python frees little as it exits. A test counts references instead.
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    command = [sys.executable, "-c", PYTEST_WITH_LIBRARY, path, *TESTS_FROM_PYTHON]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise CheckError(
            f"The tests ended with status {done.returncode}:\n{done.stdout}{done.stderr}"
        )


def checks_here():
    ways = {
        "installed": installed,
        "gcc": optimised_by_gcc,
        "address": functools.partial(sanitized, "address,undefined"),
        "thread": functools.partial(sanitized, "thread"),
    }
    usable = [x for x in variants_here() if all(map(__cpu_features__.get, x.features))]
    checks = {
        f"{name}-{x.name}": functools.partial(way, x) for name, way in ways.items() for x in usable
    }
    return checks | {"python": called_by_python, "qemu-neon": emulated_neon, "macos": macos}


@functools.cache
def expected(call):
    return pickle.loads(call.with_suffix(".pickle").read_bytes())


def assert_close(got, want, terms):
    if want.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(got, want)
        return
    if got.tobytes() == want.tobytes():
        return
    # NumPy may add `terms` of a sum one by one, and then it is the interpreter that is off.
    tolerance = max(TOLERANCES[want.dtype.name], terms / want.size * 2**-24)
    got, want = got.astype(np.float32), want.astype(np.float32)
    sizes = np.abs(want[np.isfinite(want) & (want != 0)])
    typical = max(np.median(sizes), 1) if sizes.size else 1
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * typical)


def replay(command, calls):
    """Run the driver's `command` on `calls`, and compare the results as they come."""
    command, environment = [*map(str, command), *calls], os.environ | SANITIZER_OPTIONS
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as driver,
    ):

        def failure(where):
            status = driver.wait()
            log.seek(0)
            return CheckError(f"The driver ended with status {status} {where}:\n{log.read()}")

        for call in calls:
            where = f"{call}, of {expected(call).test}"
            for position, want in enumerate(expected(call).results):
                data = driver.stdout.read(want.nbytes)
                if len(data) < want.nbytes:
                    raise failure(f"in {where}")
                got = np.frombuffer(data, want.dtype).reshape(want.shape)
                try:
                    assert_close(got, want, expected(call).largest_operand)
                except AssertionError as error:
                    raise CheckError(f"Result {position} is wrong in {where}:{error}") from None
        if driver.wait():
            raise failure("after its last call")


def sampled(calls, work):
    """The calls of up to this much `work`, and of those with n times as much about one in n."""
    return [x for x in calls if random.Random(x.name).random() * expected(x).work <= work]


def run_check(name, build, calls):
    start, count = time.monotonic(), os.cpu_count()
    with tempfile.TemporaryDirectory() as folder:
        if command := build(Path(folder)):
            in_parallel(functools.partial(replay, command), [calls[i::count] for i in range(count)])
    done = f"{len(calls)} calls agree" if command else "passed"
    print(f"{name}: {done}, in {time.monotonic() - start:.0f} s", flush=True)


def main():
    checks = checks_here()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("calls", type=Path, metavar="CALLS")
    parser.add_argument("names", nargs="*", metavar="CHECK", help=f"all, or of {' '.join(checks)}")
    parser.add_argument(
        "--quick", action="store_true", help="leave out most large calls where a check is slow"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - checks.keys():
        parser.error(f"this machine has no check {', '.join(sorted(unknown))}")
    calls = sorted(arguments.calls.glob("*.call"), key=lambda x: expected(x).work)
    if missing := set(PLANNERS.complete()) - {expected(x).kernel for x in calls}:
        parser.error(f"{arguments.calls} has no call of {', '.join(sorted(missing))}")
    for name in arguments.names or checks:
        work = QUICK_WORK.get(name.partition("-")[0]) if arguments.quick else None
        try:
            run_check(name, checks[name], sampled(calls, work) if work else calls)
        except (CheckError, CompilationError) as error:
            sys.exit(f"{name}: {error}")


if __name__ == "__main__":
    main()
