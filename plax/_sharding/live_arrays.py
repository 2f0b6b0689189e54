"""Which arrays there are, for finding out what holds a device's memory."""

import gc

from lowering.runtime import client
from plax._base.tracebacks import public
from plax._core.array import Array, has_elements, literal_of
from plax._core.buffers import devices


@public
def live_arrays(platform: str | None = None) -> list[Array]:
    """The arrays of this process that have not been deleted, whoever holds them.

    Args:
        platform: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        A list, in no order. It has the arrays that jitted functions have closed over, but none that
        is only a Python number. Two of them may share memory, as a copy may with its original.
    """
    wanted = set(client.devices(platform or client.default_device().backend))
    arrays = (x for x in gc.get_objects() if type(x) is Array and has_elements(x))
    # plax keeps some Python numbers as arrays for its own use, and those must not be deleted.
    return [x for x in arrays if (x.ndim or literal_of(x) is None) and devices(x) <= wanted]
