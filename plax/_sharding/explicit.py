"""JAX's explicit sharding, as constraints: the compiler lays out what the program does not."""

import functools
from collections.abc import Callable
from typing import Any

from plax._base.tracebacks import public
from plax._sharding.constraints import with_shardings
from plax._staging.functions import check_callable, wrapping


@public
def reshard(xs: Any, out_shardings: Any) -> Any:
    """The pytree `xs`, laid out as `out_shardings` say."""
    return with_shardings(xs, out_shardings, "reshard")


@public
def auto_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: Any = None
) -> Any:
    """`f`, with its result laid out as `out_sharding` says, here or in each call."""
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)
    check_callable(f, "auto_axes")

    def call(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        return with_shardings(f(*args, **kwargs), out_sharding, "auto_axes: out_sharding")

    return wrapping(f, public(call))


@public
def explicit_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: Any = None
) -> Any:
    """`f`, with its arguments laid out as `in_sharding` says, here or in each call."""
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)
    check_callable(f, "explicit_axes")

    def call(*args: Any, in_sharding: Any = in_sharding, **kwargs: Any) -> Any:
        return f(*with_shardings(args, in_sharding, "explicit_axes: in_sharding"), **kwargs)

    return wrapping(f, public(call))
