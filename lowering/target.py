"""What a tape is lowered for: the platform, and the facts about the processor that tuning needs."""

import functools
import itertools
import os
from dataclasses import dataclass, replace
from pathlib import Path

from lowering.kernels.library import has_kernels
from lowering.runtime import client
from lowering.runtime.bindings import gpu_libraries
from lowering.runtime.processes import process_count

# Virtual machines report caches that they do not have, so one is believed only within these.
_CACHE_RANGE = 2**18, 2**21
# Even where there are wider vectors, XLA asks LLVM for 256 bits in the loops that it fuses.
_MAX_LOOP_VECTOR_BYTES = 32
# From this compute capability and from cuDNN 9.11, every GPU has the kernels for attention.
_AMPERE, _MIN_CUDNN = 8.0, 91100


@dataclass(frozen=True)
class Target:
    """The defaults describe the reference machine: two cores of AMD's Zen 3, with AVX2."""

    platform: str
    # Whether XLA's partitioner will shard the program over a mesh.
    is_partitioned: bool = False
    cores: int = 2
    vector_bytes: int = 32
    # The largest cache that a core has to itself.
    cache_bytes: int = 2**19
    # Whether plax's own kernels can run.
    has_kernels: bool = False
    # Whether cuDNN's kernels for attention can.
    has_fused_attention: bool = False
    # Without thresholds a rewrite applies wherever it is legal, so that small programs test it.
    has_thresholds: bool = True
    # Whether a rewrite of a loop must decide alike for all its lengths, as for `dynamic_axes`.
    has_varying_lengths: bool = False

    @property
    def loop_lanes(self) -> int:
        """The float32s that one instruction of a fused loop works on."""
        return min(self.vector_bytes, _MAX_LOOP_VECTOR_BYTES) // 4

    def threshold(self, least: int) -> int:
        """The size from which a rewrite gains: `least`, or 0 on a target without thresholds."""
        return least if self.has_thresholds else 0


def target_for(platform: str, is_partitioned: bool = False) -> Target:
    """The target of a program that is to run here.

    The processes of a group must compile one program, and may be on unlike machines. So they all
    take the reference machine, and use kernels only if all have the same.
    """
    if platform == "cuda":
        return Target(platform, is_partitioned, has_fused_attention=_runs_fused_attention())
    if platform != "cpu" or process_count() > 1:
        return Target(
            platform, is_partitioned, has_kernels=platform == "cpu" and client.shares_kernels
        )
    machine = _this_machine()
    return replace(machine, is_partitioned=True) if is_partitioned else machine


def _runs_fused_attention() -> bool:
    """Whether there are GPUs in use, and they and cuDNN are recent enough."""
    clients = [x for x in client.started() if "cuda" in x.platform_version]
    gpus = [gpu for x in clients for gpu in x.devices()]
    oldest = min((float(x.compute_capability) for x in gpus), default=0)
    return oldest >= _AMPERE and gpu_libraries.version_of("cudnn") >= _MIN_CUDNN


@functools.cache
def _this_machine() -> Target:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return replace(read_machine(Path("/"), cores or 1), has_kernels=has_kernels())


def read_machine(root: Path, cores: int) -> Target:
    """The processor that Linux describes under `root`. What it does not say keeps its default."""
    return Target(
        "cpu",
        cores=cores,
        vector_bytes=_vector_bytes(root / "proc/cpuinfo") or Target.vector_bytes,
        cache_bytes=_cache_bytes(root / "sys/devices/system/cpu/cpu0/cache") or Target.cache_bytes,
    )


def _vector_bytes(cpuinfo: Path) -> int | None:
    try:
        with cpuinfo.open(encoding="latin-1") as file:  # of which the first core will do
            words = set("".join(itertools.takewhile(str.strip, file)).split())
    except OSError:
        return None
    widths = {"avx512f": 64, "avx": 32, "sse2": 16, "asimd": 16}
    return max((width for feature, width in widths.items() if feature in words), default=None)


def _cache_bytes(caches: Path) -> int | None:
    try:
        for cache in sorted(caches.glob("index*")):
            if int((cache / "level").read_bytes()) == 2:
                size = 1024 * int((cache / "size").read_bytes().strip().removesuffix(b"K"))
                return min(max(size, _CACHE_RANGE[0]), _CACHE_RANGE[1])
    except (OSError, ValueError):
        pass
    return None
