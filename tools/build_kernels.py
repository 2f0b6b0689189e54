"""Compile the native kernels: python tools/build_kernels.py [VARIANT ...].

pip runs this through the hook at its end. Run it by hand after changing the C++. The compiler is
the Clang in PyPI's `ziglang`, so that the machine needs none, and XLA's header comes from jaxlib.
"""

import argparse
import importlib.util
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
variants = SimpleNamespace(**runpy.run_path(str(ROOT / "lowering/kernels/variants.py")))

# Each operation rounds as the tape says, so nothing is contracted into a multiply-add unasked.
FLAGS = """
    -std=c++20 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fno-exceptions -fno-rtti
    -fno-threadsafe-statics -fvisibility=hidden -fPIC -Wall -Wextra
""".split()


def xla_headers() -> Path:
    jaxlib = importlib.util.find_spec("jaxlib")
    assert jaxlib is not None and jaxlib.origin is not None
    return Path(jaxlib.origin).parent / "include"


def zig(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "ziglang", *map(str, arguments)], check=True)


def build(variant: Any, path: Path, flags: Sequence[str] = ()) -> None:
    """Compile the library for `variant` to `path`."""
    # An old C library, so that a wheel runs wherever jaxlib's does.
    system = "macos" if sys.platform == "darwin" else "linux-gnu.2.27"
    target = ["-target", f"{variant.architecture}-{system}", f"-mcpu={variant.processor}"]
    options = [*target, *FLAGS, "-O2", "-g0", "-isystem", xla_headers(), *flags]
    sources = [x for x in variants.source_files() if x.suffix == ".cc"]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = [Path(folder, f"{x.stem}.o") for x in sources]
        list(pool.map(lambda x, to: zig("c++", *options, "-c", x, "-o", to), sources, objects))
        # Linked as C, which spares building a C++ runtime library that nothing calls.
        zig("cc", *target, "-shared", "-Wl,-z,defs", *objects, "-o", path)


def build_here(names: Sequence[str] = (), flags: Sequence[str] = ()) -> list[Path]:
    """Bring the libraries for this machine's architecture up to date, or those of these `names`."""
    variants.BUILT.mkdir(exist_ok=True)
    paths = []
    for variant in variants.variants_here():
        if variant.name in (names or [variant.name]):
            paths.append(path := variants.library_path(variant))
            if not path.exists():
                for outdated in variants.BUILT.glob(f"{variant.name}-*"):
                    outdated.unlink()
                build(variant, path, flags)
    return paths


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if importlib.util.find_spec("ziglang") is None:  # as on a platform without kernels
            return
        paths = build_here()
        if version != "editable":  # which finds them in the checkout
            build_data["artifacts"] += [str(x.relative_to(ROOT)) for x in paths]
            build_data.update(pure_python=False, infer_tag=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="VARIANT", help="such as avx2; by default all")
    build_here(parser.parse_args().names, ["-Werror"])
