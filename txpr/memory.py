"""Keeping Python's cycle collector out of long passes."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turn Python's cycle collector off within the block.

    Operations form no cycles, yet it would spend a quarter of a pass walking them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
