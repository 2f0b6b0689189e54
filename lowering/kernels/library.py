"""Choosing a copy of the native library for this processor, and making it known to XLA."""

import ctypes
import functools
import os
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from lowering.kernels.variants import VARIANTS, library_path, variants_here
from lowering.runtime.bindings.kernels import capsule, register
from txpr.errors import ArgumentError


class Library(NamedTuple):
    handle: ctypes.CDLL
    # The name of its set of instructions.
    variant: str


class Absent(NamedTuple):
    reason: str


@functools.cache
def library() -> Library | Absent:
    """The fastest copy that can run here, or the one that `PLAX_KERNELS` names."""
    asked = os.environ.get("PLAX_KERNELS", "")
    if asked == "0":
        return Absent("PLAX_KERNELS is 0")
    usable = [x for x in variants_here() if all(map(__cpu_features__.get, x.features))]
    if asked and asked not in (x.name for x in usable):
        is_known = asked in (x.name for x in VARIANTS)
        raise ArgumentError(
            f"PLAX_KERNELS: {'this processor lacks' if is_known else 'there is no'} {asked}.\n"
            f"Use one of {', '.join([*(x.name for x in usable), '0'])}."
        )
    if not usable:
        return Absent("this processor has neither AVX2 nor NEON")
    variant = next(x for x in usable if asked in ("", x.name))
    if not (path := library_path(variant)).exists():
        return Absent("they are not built; install plax again with pip")
    try:
        return Library(ctypes.CDLL(str(path)), variant.name)
    except OSError as error:
        return Absent(str(error))


def has_kernels() -> bool:
    return isinstance(library(), Library)


def build_name() -> str:
    """What tells the loaded copy from one for other instructions or of other sources, or ""."""
    loaded = library()
    return os.path.basename(loaded.handle._name) if isinstance(loaded, Library) else ""


@functools.cache
def call_target(kernel: str) -> str:
    """The name under which XLA knows `kernel`, which this registers."""
    loaded, name = library(), f"plax_{kernel}"
    assert isinstance(loaded, Library)
    register(name, capsule(getattr(loaded.handle, name)), "cpu")
    return name
