"""Questions that are answered while tracing."""

from collections.abc import Callable
from typing import Any

from lowering.runtime.client import default_device
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.promotion import promotion_of
from plax.errors import ArgumentError
from txpr.types import DType

__all__ = ["dtype", "platform_dependent"]


@public
def dtype(x: Any) -> DType:
    """The dtype that `x` has as an operand."""
    return promotion_of([x])[0]


@public
def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function for the default device's platform: `cpu`, `cuda`, `rocm` or `tpu`."""
    platform = (options.default_device or default_device()).backend
    function = per_platform.get(platform, default)
    if function is None:
        raise ArgumentError(
            f"platform_dependent: there is no function for {platform}.\nGive one, or a default."
        )
    return function(*args)
