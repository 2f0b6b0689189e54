"""Have glibc keep a CPU program's scratch memory from one call to the next.

XLA allocates one block for each call. glibc maps a large block afresh each time, and the kernel
then clears it page by page, which can take as long as the program. The only remedy is `mallopt`,
which acts on the whole process, so `PLAX_KEEP_HEAP=0` turns all this off.

A thread's own heaps hold 64 MiB each, and both ways past that cost more than they gain: with one
arena for all threads, XLA compiles 40% longer, and with several blocks it cannot save a program.
"""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_HEAP_BYTES = 2**26
# A smaller block costs little. Of a larger one, a second copy (see `Keeper`) would cost too much.
_MIN_BYTES, _MAX_BYTES = 2**23, 160 * 2**20
_STATISTICS = Path("/proc/self/statm")


@functools.cache
def _libc() -> Any:
    """None where the heap is to be left alone."""
    is_glibc = "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ())
    if not is_glibc or os.environ.get("PLAX_KEEP_HEAP") == "0":
        return None
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "malloc_trim") and _STATISTICS.exists() else None


def keeper_for(scratch_bytes: int) -> "Keeper | None":
    """Let the heap hold a block of this size, if it can and that is worth it."""
    limit = _MAX_BYTES if os.environ.get("MALLOC_ARENA_MAX") == "1" else _HEAP_BYTES
    if not _MIN_BYTES <= scratch_bytes < limit or not (libc := _libc()):
        return None
    libc.malloc_trim(0)  # what the compiler left, in heaps that the program will not use
    if not libc.mallopt(_MMAP_THRESHOLD, limit):
        libc.mallopt(_MMAP_THRESHOLD, _HEAP_BYTES // 2)  # the most that an older glibc takes
    libc.mallopt(_TRIM_THRESHOLD, 2 * limit)
    libc.mallopt(_TOP_PAD, _HEAP_BYTES)  # or an empty heap is given back
    return Keeper(scratch_bytes)


class Keeper:
    """Gives memory back when a call has taken a new block although the last one's was free.

    glibc's aligned allocation can leave splinters beside a block, so that now and then the block
    is just too small for the next call. Unchecked, a dozen such blocks would stay in memory.
    XLA frees a block just after the results are ready, so one can escape until the next time.
    """

    def __init__(self, scratch_bytes: int) -> None:
        self._pages = scratch_bytes // os.sysconf("SC_PAGESIZE")
        # The resident pages at the start of the last call, if a block was among them.
        self._resident: int | None = None
        self._is_new = True
        self._results: Sequence[weakref.ref[Any]] = ()

    def before_call(self) -> None:
        # A call that is queued behind the last one might start before that has freed its block.
        for reference in self._results:
            with contextlib.suppress(RuntimeError, ValueError):  # deleted, or for a read to raise
                if (result := reference()) is not None:
                    result.block_until_ready()
        before, self._resident = self._resident, int(_STATISTICS.read_bytes().split()[1])
        if self._is_new:  # the first call's block was mapped, and is gone
            self._resident, self._is_new = None, False
        elif before is not None and 2 * (self._resident - before) > self._pages:
            _libc().malloc_trim(0)
            self._resident = None

    def after_call(self, results: Sequence[Any]) -> None:
        self._results = [weakref.ref(x) for x in (*results[-1:], *results[:1])]
