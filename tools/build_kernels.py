"""Compile the native kernels: python tools/build_kernels.py [VARIANT ...].

pip runs this through the hook at its end. Run it by hand after changing the C++. The compiler is
the Clang in PyPI's `ziglang`, so that the machine needs none.
"""

import argparse
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import sys_tags

ROOT = Path(__file__).resolve().parent.parent
variants = SimpleNamespace(**runpy.run_path(str(ROOT / "lowering/kernels/variants.py")))

# The platforms that have kernels, as a wheel's tag names them and as zig does. The C library is as
# old as jaxlib allows, and macOS as old as ziglang does.
TARGETS = {
    "manylinux_2_27_x86_64": "x86_64-linux-gnu.2.27",
    "manylinux_2_27_aarch64": "aarch64-linux-gnu.2.27",
    "macosx_13_0_arm64": "aarch64-macos.13.0",
}
# Each operation rounds as the tape says, so nothing is contracted into a multiply-add unasked.
# The compiler has one version and brings its own headers, so no machine sees another warning.
FLAGS = """
    -std=c++20 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fno-exceptions -fno-rtti
    -fno-threadsafe-statics -fvisibility=hidden -fPIC -Wall -Wextra -Werror
""".split()
# Parsing these for each file would be most of a build, so they are precompiled.
LARGE_HEADERS = """
#include <algorithm>
#include <array>
#include <span>
#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif
"""


class CompilationError(Exception):
    pass


class Compiler:
    """zig's Clang for one `variant` on one `platform`. It writes only in `folder`, its cache."""

    def __init__(self, variant: Any, platform: str, folder: Path) -> None:
        self.name = f"{variant.name}-{platform}"
        self.target = ["-target", TARGETS[platform], f"-mcpu={variant.processor}"]
        self.is_for_macos = platform.startswith("macosx")
        self.folder = folder / self.name
        self.folder.mkdir(parents=True, exist_ok=True)
        cache = str(folder / "cache")
        self.environment = os.environ | {
            "ZIG_GLOBAL_CACHE_DIR": cache,
            "ZIG_LOCAL_CACHE_DIR": cache,
        }

    def run(self, action: str, tool: str, *arguments: object) -> None:
        command = [sys.executable, "-m", "ziglang", tool, *self.target, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise CompilationError(
                f"Building plax's kernels for {self.name} failed in {action}, with status "
                f"{done.returncode}:\n{' '.join(command)}\n{done.stdout}{done.stderr}"
            )

    def compile(self, source: Path, *flags: object, suffix: str = ".o") -> Path:
        path = self.folder / f"{source.stem}{suffix}"
        options = [*FLAGS, "-O2", "-g0", "-D_LIBCPP_REMOVE_TRANSITIVE_INCLUDES", *flags]
        self.run(f"compiling {source.name}", "c++", *options, source, "-o", path)
        return path

    def link(self, objects: Sequence[Path], path: Path, is_library: bool = True) -> Path:
        # Not by `zig c++`, which would spend minutes on runtime libraries that nothing calls.
        flags = ["-O", "ReleaseFast", "-lc", "-fno-compiler-rt", "-fno-ubsan-rt", "-z", "defs"]
        if self.is_for_macos:  # where even a weak symbol, one of Python's, needs leave to be absent
            flags.append("-fallow-shlib-undefined")
        tool, *kind = ["build-lib", "-dynamic"] if is_library else ["build-exe"]
        self.run("linking", tool, *kind, *flags, *objects, f"-femit-bin={path}")
        return path

    def library(self) -> Path:
        """Compile all kernels into a shared library."""
        (headers := self.folder / "headers.cc").write_text(LARGE_HEADERS)
        as_header = ["-S", "-Xclang", "-emit-pch", "-Wno-unused-command-line-argument"]
        flags = ["-c", "-include-pch", self.compile(headers, *as_header, suffix=".pch")]
        sources = [x for x in variants.source_files() if x.suffix == ".cc"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda x: self.compile(x, *flags), sources))
        return self.link(objects, self.folder / "kernels.so")


def platform_here() -> str | None:
    """The entry of `TARGETS` whose libraries this Python can load."""
    return next((x.platform for x in sys_tags() if x.platform in TARGETS), None)


def build_in_checkout(chosen: Sequence[Any], platform: str, folder: Path) -> None:
    """Bring the checkout's libraries for the `chosen` variants up to date."""
    variants.BUILT.mkdir(exist_ok=True)
    for variant in chosen:
        if not (path := variants.library_path(variant)).exists():
            built = Compiler(variant, platform, folder).library()
            for outdated in variants.BUILT.glob(f"{variant.name}-*"):
                outdated.unlink()
            shutil.move(built, path)


class KernelsHook(BuildHookInterface):
    """Adds the kernels to a wheel or an editable install, if its platform has any."""

    def platform(self) -> str | None:
        return None if os.environ.get("PLAX_KERNELS") == "0" else platform_here()

    def dependencies(self) -> list[str]:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        return project["optional-dependencies"]["kernels"] if self.platform() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Not under HOME, which may be missing or read-only.
        self.scratch = tempfile.TemporaryDirectory()
        folder, platform = Path(self.scratch.name), self.platform()
        if platform is None or importlib.util.find_spec("ziglang") is None:
            self.app.display_warning("plax is built without its kernels, to run on XLA alone.")
            return
        try:
            if version == "editable":
                build_in_checkout(variants.variants_here(), platform, folder)
                return
            for variant in variants.variants_here():
                built = Compiler(variant, platform, folder).library()
                place = variants.library_path(variant).relative_to(ROOT)
                build_data["force_include"][str(built)] = place.as_posix()
        except CompilationError as error:
            sys.exit(f"{error}To install plax without its kernels, set PLAX_KERNELS=0.")
        # The libraries are loaded by ctypes, so any Python will do.
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


def main() -> None:
    here = {x.name: x for x in variants.variants_here()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="VARIANT", help="such as avx2; by default all")
    names, platform = parser.parse_args().names, platform_here()
    if platform is None:
        parser.error(f"there are kernels only for {', '.join(TARGETS)} and later")
    if not here.keys() >= set(names):
        parser.error(f"the variants for this machine are {', '.join(here)}")
    if importlib.util.find_spec("ziglang") is None:
        parser.error("the compiler is missing: pip install -e '.[kernels]'")
    try:
        build_in_checkout([here[x] for x in names or here], platform, ROOT / "build/kernels")
    except CompilationError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
