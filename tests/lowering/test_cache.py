"""The disk cache of executables."""

import os
import stat
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from lowering.runtime.compile import cache, cache_key, executable
from lowering.runtime.compile.options import compile_options
from plax import NamedSharding, P
from plax.errors import ArgumentError
from tests.support import assert_same, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses modes, links and limits")

X = np.arange(8, dtype=np.float32)
KEY = bytes(range(32))
CHECKSUM = "1c19ffd72b086499c3a3efa6e02a09f5b07cfe7e5b3d2794c63ace69911ee253"
SAMPLE = b"plax executable 1\n" + bytes.fromhex(CHECKSUM) + b"contents"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PLAX_CACHE_MAX_SIZE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Run `function` as a new process would, and count how often XLA compiles."""
    calls, compiled = [], executable._compiled
    monkeypatch.setattr(executable, "_compiled", lambda *args: calls.append(1) or compiled(*args))
    monkeypatch.setattr("plax._core.program.compile_text", executable.compile_text.__wrapped__)

    def count(function=lambda x: x * x + 1, x=X, expected=X * X + 1):
        calls.clear()
        assert_same(plax.jit(lambda x: function(x))(x), expected)
        return len(calls)

    return count


def test_the_tests_leave_the_users_cache_alone():
    assert cache.folder() is None
    assert (
        python("from lowering.runtime.compile import cache; print(cache.folder())").stdout
        == "None\n"
    )


@pytest.mark.parametrize(
    ("environment", "options", "expected"),
    [
        ({}, {}, "/home/me/.cache/plax"),
        ({"XDG_CACHE_HOME": "/x"}, {}, "/x/plax"),
        ({"XDG_CACHE_HOME": "relative"}, {}, "/home/me/.cache/plax"),
        ({"PLAX_CACHE_DIR": "~/a"}, {}, "/home/me/a"),
        ({"PLAX_CACHE_DIR": ""}, {}, None),
        ({"PLAX_CACHE_MAX_SIZE": "0"}, {}, None),
        ({"PLAX_CACHE_DIR": ""}, {"jax_compilation_cache_dir": Path("/b")}, "/b"),
        ({"PLAX_CACHE_DIR": "/a"}, {"compilation_cache_dir": ""}, None),
        ({"PLAX_CACHE_DIR": "/a"}, {"jax_enable_compilation_cache": False}, None),
    ],
)
def test_the_folder(environment, options, expected, monkeypatch, option):
    monkeypatch.setattr(os, "environ", {"HOME": "/home/me", **environment})
    for name, value in options.items():
        option(name, value)
    assert cache.folder() == (expected and Path(expected))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("compilation_cache_dir", 3),
        ("compilation_cache_max_size", "1 GB"),
        ("compilation_cache_max_size", -2),
        ("enable_compilation_cache", "no"),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ArgumentError, match=name):
        plax.config.update(name, value)


def test_the_format_of_an_entry(folder):
    cache.write(folder, KEY, b"contents")
    (entry,) = folder.iterdir()
    assert (entry.name, entry.read_bytes()) == (f"{KEY.hex()}.plax", SAMPLE)
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, entry)] == [0o700, 0o600]
    assert cache.read(folder, KEY) == b"contents"


def test_a_program_is_compiled_once(compiles):
    assert [compiles(), compiles(), compiles(lambda x: x + 2, expected=X + 2)] == [1, 0, 1]
    assert cache.usage().entries == 2


def test_large_constants_and_callbacks_are_bound_anew(compiles):
    def program(n):
        table = np.full(1000, n, np.float32)
        return lambda x: plax.pure_callback(lambda x: x * n, x, x) + pnp.sum(table)

    assert [compiles(program(n), X, X * n + 1000 * n) for n in (2, 3)] == [1, 0]
    with pytest.raises(ZeroDivisionError):
        compiles(lambda x: plax.pure_callback(lambda x: 1 // 0, x, x) + pnp.sum(np.ones(1000)))


@pytest.mark.cpu
def test_a_loaded_program_has_its_shardings_donation_and_analyses(compiles, monkeypatch):
    mesh = plax.make_mesh((2, 2), ("a", "b"))
    whole = np.arange(16, dtype=np.float32).reshape(4, 4)

    def observed():
        x = plax.device_put(whole, NamedSharding(mesh, P("a", "b")))
        step = plax.jit(lambda x: (x + 1, x.sum(0)), donate_argnums=0).lower(x).compile()
        assert_same(step(x), (whole + 1, whole.sum(0)))
        found = step.as_text(), step.cost_analysis(), str(step.memory_analysis())
        return *found, step.output_shardings, step.collectives(), x.is_deleted()

    first = observed()
    monkeypatch.setattr(executable, "_compiled", None)
    assert observed() == first


@pytest.mark.cpu
def test_each_device_has_its_own_entry(compiles):
    first, second = (plax.device_put(X, device) for device in plax.devices()[:2])
    assert [compiles(x=x) for x in (first, second, first, second)] == [1, 1, 0, 0]


CHANGES = {
    "flags": lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
    "jaxlib": lambda patch: patch.setattr(cache_key, "BUILD", ("9.9.9", "")),
    "processor": lambda patch: patch.setattr(cache_key, "_processor", lambda: (1, "flags: sse2")),
    "process": lambda patch: patch.setattr(plax.devices()[0], "process_index", 1),
}


@pytest.mark.cpu
@pytest.mark.parametrize("change", CHANGES)
def test_the_key_changes_with_what_an_executable_depends_on(change, monkeypatch):
    devices = plax.devices()[:1]
    before = cache_key.key_of("text", compile_options(devices), devices)
    assert before == cache_key.key_of("text", compile_options(devices), devices)
    assert before != cache_key.key_of("text", compile_options(plax.devices()[1:2]), devices)
    CHANGES[change](monkeypatch)
    assert cache_key.key_of("text", compile_options(devices), devices) not in (before, None)


def test_the_key_for_a_gpu_changes_with_cudnn(monkeypatch):
    devices, keys = plax.devices()[:1], set()
    options = compile_options(devices)
    monkeypatch.setattr(devices[0], "backend", "cuda")
    for version in (91100, 91200):
        monkeypatch.setattr(cache_key.gpu_libraries, "version_of", {"cudnn": version}.get)
        keys.add(cache_key.key_of("text", options, devices))
    assert len(keys) == 2


def test_a_dump_needs_the_compiler(compiles, monkeypatch, tmp_path):
    assert compiles() == 1
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path}")
    assert compiles() == 1


def flip(path, position):
    contents = bytearray(path.read_bytes())
    contents[position] ^= 1
    path.write_bytes(contents)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "another version": lambda path: flip(path, 16),
    "a flipped bit": lambda path: flip(path, -1000),
    "of another key": lambda path: path.write_bytes(SAMPLE),
    "no executable": lambda path: cache.write(path.parent, bytes.fromhex(path.stem), b"contents"),
    "others can write it": lambda path: path.chmod(0o666),
    "a link": lambda path: path.symlink_to(path.rename(path.parent.parent / "elsewhere")),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "no folder": lambda path: (path.unlink(), path.parent.rmdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(damage, compiles, folder):
    compiles()
    DAMAGE[damage](*folder.iterdir())
    assert [compiles(), compiles()] == [1, 0]


def test_a_file_in_the_place_of_the_folder(compiles, folder):
    folder.write_text("mine")
    assert [compiles(), compiles(), folder.read_text(), cache.clear()] == [1, 1, "mine", (0, 0)]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777, "another owner"])
def test_a_folder_that_others_can_write_is_not_used(mode, compiles, folder, caplog, monkeypatch):
    compiles()
    if mode == "another owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.chmod(mode)
    assert [compiles(), compiles(lambda x: -x, expected=-X), cache.usage().entries] == [1, 1, 1]
    assert ["other users can write" in message for message in caplog.messages] == [True]


def test_a_read_only_folder_is_still_read(compiles, folder, monkeypatch):
    def refuse(*args):
        raise OSError("Read-only file system")

    compiles()
    opener = cache._open  # modes would not stop root
    monkeypatch.setattr(cache, "_open", lambda *x: (refuse if x[1] & os.O_CREAT else opener)(*x))
    monkeypatch.setattr(os, "utime", refuse)
    assert [compiles(), compiles(lambda x: -x, expected=-X), cache.usage().entries] == [0, 1, 1]


def test_a_full_disk_leaves_nothing_behind(folder):
    done = python("""
        import resource, plax
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(plax.jit(lambda x: x * x)(3))
    """)
    assert (done.stdout, done.stderr, list(folder.iterdir())) == ("9\n", "", [])


def test_the_entries_that_were_used_longest_ago_go_first(folder, option):
    option("compilation_cache_max_size", 10_000)
    keys = [bytes([i]) * 32 for i in range(30)]
    for age, key in enumerate(keys):
        cache.write(folder, key, bytes(950))
        os.utime(folder / f"{key.hex()}.plax", (age, age))
        (folder / "notes.plax").touch()
        assert cache.read(folder, keys[0]) and cache.usage().bytes <= 10_000
    cache.write(folder, KEY, bytes(10_000))
    assert [key for key in (*keys, KEY) if cache.read(folder, key)] == [keys[0], *keys[-8:]]
    assert cache.clear() == (9, 9000)
    assert [path.name for path in folder.iterdir()] == ["notes.plax"]


def test_readers_never_see_half_an_entry(folder):
    versions, seen = [bytes([i]) * 200_000 for i in range(4)], []
    cache.write(folder, KEY, versions[0])

    def work(contents):
        for _ in range(20):
            cache.write(folder, KEY, contents)
            seen.append(cache.read(folder, KEY) in versions)

    threads = [threading.Thread(target=work, args=[x]) for x in versions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (seen, cache.usage().entries) == ([True] * 80, 1)


# With an argument, it fails if anything is compiled.
PROLOGUE = """
import sys, plax, plax.numpy as np
if sys.argv[1:]:
    sys.modules["lowering.runtime.compile.executable"]._compiled = None
"""


def test_a_second_process_compiles_nothing(folder):
    code = """
def f(x):
    plax.debug.print("{}", x.sum())
    return np.linalg.cholesky(x)
print(plax.jit(f)(4 * np.eye(2)).tolist())
"""
    for args in ([], ["again"]):
        done = python(PROLOGUE + code, *args)
        assert (done.stdout, done.stderr) == ("8.0\n[[2.0, 0.0], [0.0, 2.0]]\n", "")


@pytest.mark.cpu
def test_a_kernel_is_looked_up_when_the_program_is_loaded(folder):
    code = """
import os, numpy
from jaxlib.cpu import _lapack
if name := os.environ.get("KERNEL"):
    _lapack.initialize()
    plax.ffi.register_ffi_target("mine", _lapack.registrations()[name])
results = plax.ShapeDtypeStruct((1, 1), "float32"), plax.ShapeDtypeStruct((), "int32")
print(plax.ffi.ffi_call("mine", results)(np.full((1, 1), 9.0), uplo=numpy.uint8(ord("L")))[0])
"""
    for args in ([], ["again"]):
        assert python(PROLOGUE + code, *args, KERNEL="lapack_spotrf_ffi").stdout == "[[3.]]\n"
    assert "Register the kernel" in python(PROLOGUE + code).stderr


@pytest.mark.slow
@pytest.mark.cpu
def test_processes_of_a_group_need_not_hit_together(folder, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys, plax, numpy as np
if str(plax.process_index()) in sys.argv[1:]:
    sys.modules["lowering.runtime.compile.executable"]._compiled = None
elif sys.argv[1:]:
    plax.config.update("enable_compilation_cache", False)
x = plax.device_put(np.arange(4), plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P("i")))
print(plax.jit(lambda x: x.sum())(x))
""")
    launch = "import sys, plax.cli; sys.exit(plax.cli.main(['launch', '-n2', *sys.argv[1:]]))"
    for args in ([], ["1"]):
        done = python(launch, script, *args, XLA_FLAGS=None, PLAX_PLATFORM="cpu", PYTHONPATH=".")
        assert (sorted(done.stdout.splitlines()), done.stderr) == (["[0] 6", "[1] 6"], "")


def test_a_program_has_one_text_in_every_process():
    code = """
        import runpy, zlib, plax
        for name, make in runpy.run_path("benchmarks/workloads.py")["WORKLOADS"].items():
            step, *args = make(plax, plax.numpy, plax.lax)
            print(name, zlib.crc32(plax.jit(step).lower(*args).as_text().encode()))
    """
    first, second = (python(code, PYTHONHASHSEED=seed) for seed in "12")
    assert (first.stderr, first.stdout) == ("", second.stdout)
