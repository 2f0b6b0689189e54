"""The copies of the native library, one for each set of instructions, and where they lie.

The build runs this too, so it imports only the standard library.
"""

import platform
import zlib
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).parent / "native"
BUILT = Path(__file__).parent / "built"


class Variant(NamedTuple):
    name: str
    # As the compiler names the architecture, and the processor that has these instructions.
    architecture: str
    processor: str
    # As NumPy names the instructions.
    features: tuple[str, ...]


_AVX2 = ("AVX2", "FMA3", "F16C")
# The fastest first.
VARIANTS = (
    Variant("avx512", "x86_64", "x86_64_v4", (*_AVX2, "AVX512_SKX")),
    Variant("avx2", "x86_64", "x86_64_v3", _AVX2),
    Variant("neon", "aarch64", "baseline", ("ASIMD",)),
)


def variants_here() -> list[Variant]:
    """Those for this machine's architecture, whether or not its processor can run them."""
    machine = platform.machine().replace("arm64", "aarch64")
    return [x for x in VARIANTS if x.architecture == machine]


def source_files() -> list[Path]:
    return sorted(x for x in SOURCES.iterdir() if x.suffix in (".cc", ".h"))


def library_path(variant: Variant) -> Path:
    """The name has a checksum of the sources, so a checkout never loads an outdated build."""
    checksum = zlib.crc32(b"".join(x.read_bytes() for x in source_files()))
    return BUILT / f"{variant.name}-{checksum:08x}.so"
