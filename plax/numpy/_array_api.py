"""What the Array API standard asks of a namespace, beside functions."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from lowering.runtime.client import Device, default_device
from plax._core.array import Array
from plax._core.dtypes import default
from plax._sharding.devices import devices
from plax.errors import ArgumentError
from plax.numpy._dtypes import isdtype
from txpr.types import DTYPES, MAX_RANK, DType

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2025.12"

_VERSIONS = [f"{year}.12" for year in range(2021, 2026)]
_STANDARD = [DTYPES[name] for name in "bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 c64 c128".split()]


def namespace_of(x: Array, /, *, api_version: str | None = None) -> ModuleType:
    """The module that has the Array API standard's functions for this array.

    Args:
        api_version: A version of the standard, from "2021.12" to "2025.12", or None for the latest.

    Returns:
        `plax.numpy`, whichever version is asked for.
    """
    if api_version not in (None, *_VERSIONS):
        raise ArgumentError(
            f"__array_namespace__: there is no version {api_version!r} of the standard here.\n"
            f"Use one of {', '.join(_VERSIONS)}."
        )
    return sys.modules["plax.numpy"]


class __array_namespace_info__:  # noqa: N801
    """What `plax.numpy` supports, in the terms of the Array API standard."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features of the standard. Masks as indices, and other shapes that depend on
        values, work only outside `jit` and so are not promised.
        """
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> Device:
        """The device that computes on arrays which were put on none."""
        return default_device()

    def devices(self) -> tuple[Device, ...]:
        """The devices of the default platform, as `plax.devices` lists them."""
        return tuple(devices())

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        """The dtypes that are used where none is asked for. They have 64 bits under `enable_x64`.

        Args:
            device: Ignored, as every device has the same.

        Returns:
            A dict with the keys "real floating", "complex floating", "integral" and "indexing".
        """
        kinds = {"real floating": "f", "complex floating": "c", "integral": "i", "indexing": "i"}
        return {words: default(kind) for words, kind in kinds.items()}

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, DType]:
        """The dtypes of the standard, all of which plax has.

        Args:
            device: Ignored, as every device has them all.
            kind: Which to list, in any form that `isdtype` takes. None lists all.

        Returns:
            A dict from their names to the dtypes.
        """
        return {dtype.name: dtype for dtype in _STANDARD if kind is None or isdtype(dtype, kind)}
